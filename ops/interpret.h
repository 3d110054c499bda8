/* The reference interpreter: one node at a time, in order, on one thread. It is the oracle of the tests, and it runs
 * graphs where no C compiler is installed. */
#pragma once

#include "ops/graph.h"

/* What a run of a graph with fixed shapes reads and writes, whether it is interpreted or compiled. */
typedef struct {
  Tensor **inputs;             /* one per input of the graph */
  Tensor **variables;          /* updated only by a run that succeeds */
  Tensor **outputs;            /* replaced or refilled */
  Tensor *const *destinations; /* by output: where the caller wants it, or NULL. The interpreter does not use them. */
  const int64_t *dimensions;   /* the size of each of the graph's bounds */
  const atomic_bool *cancelled;
  berth_log_fn log;
  void *log_user;
} RunData;

typedef struct Interpreter Interpreter;

/* `max_trips` limits each `while`, unless it is 0. */
Interpreter *interpreter_new(Arena *arena, Graph *g, int64_t max_trips);
berth_error *interpreter_run(Interpreter *interpreter, const RunData *data);
