/* Running a scheduled program: binding tensors to buffers, launching kernels on the pool, and driving host loops. */
#pragma once

#include "executor/program.h"
#include "ops/interpret.h"
#include "runtime/cpu.h"
#include "runtime/pool.h"

typedef struct {
  int64_t launches, interpreted, copies, copied_bytes, pool_wakes, work_bytes;
} RunStats;

typedef struct {
  Pool *pool;
  const Compiler *compiler;
  int vector_bytes;
  bool rollback;    /* a run that fails leaves the variables as they were */
  bool always_wake; /* so that tests of forced schedules meet real threads */
  CompileStats *compile_stats;
} RunnerOptions;

typedef struct Runner Runner;

/* Compiles the program, and sets aside all the memory that a run needs, until the program's arena is freed. */
Runner *runner_new(Program *p, const RunnerOptions *options);
/* Allocates only for results and variables that the caller still holds. */
berth_error *runner_run(Runner *runner, const RunData *data, RunStats *stats);
