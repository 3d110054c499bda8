/* The pass `spread`: the flat schedule on a GPU. Each result of a large nest becomes a task.
 *
 *   each i < 1000, j < 1000: y[1000 * i + j] = x[j]   =>   for task < 1000000, shared by threads {
 *                                                            y[task] = x[task % 1000]
 *                                                          }
 *
 * Neighbouring threads should read neighbouring memory, so a result that reduces along a row gets a team. */
#include "executor/schedule/pass.h"

/* With fewer results than this, a thread for each would leave most of a card idle. */
enum { FEW_RESULTS = 4096 };

static bool is_worth_a_team(const Scheduler *s, const Expr *reduce) {
  return !x_keeps_order(reduce) && x_extent(reduce->args[0]) >= s->thresholds->shortest_team_reduction;
}

bool reduces_along_rows(const Scheduler *s, const Nest *nest) {
  Exprs reductions = nest_reductions(s, nest);
  FOR_EACH(Expr, reduce, reductions)
    if (is_worth_a_team(s, reduce) && reads_along(s, reduce, reduce->args[0])) return true;
  return false;
}

static bool wants_teams(const Scheduler *s, const Nest *nest) {
  if (nest->ordered) return false;
  if (nest_iterations(nest) >= FEW_RESULTS) return reduces_along_rows(s, nest);

  Exprs reductions = nest_reductions(s, nest);
  FOR_EACH(Expr, reduce, reductions)
    if (is_worth_a_team(s, reduce)) return true;
  return false;
}

static bool spread(Scheduler *s, Stmt *stmt, Block *out) {
  if (!is_launched_gpu_nest(s, stmt)) return false;
  if (!is_large(s, stmt)) return declined(s, stmt, "one team does it sooner than a launch would");

  Nest *nest = &stmt->nest;
  stmt->work = stmt_work(s, stmt);
  collapse_loops(s, nest);

  /* Additions at computed places become atomic. Stores there stay in order, within each task. */
  if (nest->ordered && nest->stores.at[0].adds) {
    nest->stores.at[0].atomic = true;
    nest->ordered = 0;
  }

  bool teams = wants_teams(s, nest);
  Substitution digits = {0};
  Stmt *tasks = task_loop(s, stmt, take_unordered_loops(s, nest), &digits);
  tasks->counted.sharing = teams ? SHARED_BY_WORKERS : SHARED_BY_THREADS;
  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, tasks->counted.body->stmts, stmt);
  PUSH(s->arena, *out, tasks);
  return applied(s, stmt, "%lld %s%s", (long long)tasks->counted.trips, teams ? "team" : "thread",
                 plural(tasks->counted.trips));
}

void spread_over_threads(Scheduler *s) { rewrite(s, spread); }
