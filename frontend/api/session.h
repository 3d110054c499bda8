/* Sessions, and the plans that they make: one for each set of shapes and results. */
#pragma once

#include "executor/run.h"
#include "frontend/api/builder.h"
#include "frontend/api/options.h"
#include "placer/place_graph.h"

typedef struct Plan {
  Arena arena;
  struct Plan *next; /* less recently used */
  const int64_t *key;
  int key_length;
  Specialised specialised;
  Placement placement;
  Runner *runner; /* or, for a plan that is not compiled: */
  Interpreter *interpreter;
  Tensor **results;
} Plan;

struct berth_session {
  Trap trap;
  Arena arena;
  berth_graph *builder;
  const Graph *graph;
  Settings settings;
  Devices devices;
  KernelTable kernels;
  Compiler compiler;
  Pool *pool;

  Tensor **inputs; /* what was fed, or the default once it is computed; NULL until then */
  bool *fed;
  Tensor **variables;
  Residence *input_homes, *variable_homes; /* where those are up to date */
  Outputs selection;
  Arena *scratch; /* emptied by each call that uses it */

  Plan *plans;
  Plan *ready[2];   /* for a run and for a read-only one; NULL when something has changed */
  const Plan *last; /* that holds the results */
  bool *fresh;      /* by variable: it got its first value for a run that has not succeeded yet */
  bool has_fresh, warned_of_pruning, warned_of_compiler;
  RunStats stats;
  CompileStats compile_stats;
  double run_seconds;
};
typedef struct berth_session Session;

/* Starts a public function of a session. */
#define IN_SESSION(session)                                                                                            \
  if (CAUGHT(&(session)->trap)) return trap_take(&(session)->trap)

Request session_request(const Session *s, Purpose purpose);
Specialised session_specialise(const Session *s, Arena *arena, const Request *request);
/* Conflicts are in the result. */
Placement session_place(const Session *s, Arena *arena, const Specialised *specialised);
/* With no placement, everything is on the host. */
Program *session_schedule(const Session *s, Arena *arena, const Graph *graph, const Placement *placement, bool outline);

void session_log(const Session *s, berth_log_kind kind, Strings lines);

/* The plan for a request, made if need be. */
Plan *session_plan(Session *s, Arena *scratch, const Request *request);
berth_error *plan_run(Session *s, const Plan *plan, RunStats *stats);
/* Makes the host's tensor of a variable up to date. */
void variable_to_host(Session *s, int slot, RunStats *stats);
/* Gives every variable that has no value its first one. */
void session_start_variables(Session *s);
/* Fails unless the tensor, which `source` describes, can replace the variable. replace_variable then cannot fail. */
void check_variable(Session *s, int slot, const Tensor *tensor, const char *source);
void replace_variable(Session *s, int slot, Tensor *tensor);
void plans_free(Plan *plans);
