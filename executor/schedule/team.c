/* The team schedule on a GPU: a group of threads runs one task. Every thread computes the scalars, so all take the same
 * branches. The rest is dealt out among them, by these passes and `team-sums`.
 *
 *   `teams`        chooses how many threads there are; say 64
 *   `deal-lanes`   for lane < 100, in any order { ... }   =>   alone: for lane from thread < 100 by 64 { ... }
 *   `deal`         each i < 200: y[i] = x[i]              =>   alone: for item from thread < 200 by 64 { y[item] =
 * x[item] }
 */
#include "executor/schedule/pass.h"

enum { SMALLEST_TEAM = 32, LARGEST_TEAM = 256, ENOUGH_GROUPS = 128 };

/* Lanes that may fail run in order, so that the lowest is the one reported. */
static bool could_deal_lanes(Stmt *stmt) {
  return has_independent_trips(stmt) && stmt->counted.trips > 1 && !stmt->counted.sums.count &&
         !(stmt_traits(stmt) & CAN_FAIL);
}

/* -- teams -- */

static double useful_threads(const Scheduler *s, Stmt *stmt) {
  if (could_deal_lanes(stmt)) return (double)stmt->counted.trips;
  if (stmt->kind != STMT_NEST) return 1;

  double parts = 1;
  Exprs reductions = nest_reductions(s, &stmt->nest);
  FOR_EACH(Expr, reduce, reductions) {
    int64_t terms = x_extent(reduce->args[0]);
    if (terms > s->thresholds->longest_serial_reduction)
      parts = MAX(parts, (double)terms / (double)s->thresholds->terms_per_thread);
  }
  return nest_iterations(&stmt->nest) * parts;
}

/* A group runs on one multiprocessor, so few tasks reach more of those in small groups. */
static int group_of_lone_threads(int64_t tasks, int largest) {
  int threads = largest;
  while (threads / 2 >= SMALLEST_TEAM && tasks / threads < ENOUGH_GROUPS) threads /= 2;
  return threads;
}

static int team_size(const Scheduler *s, const Kernel *kernel) {
  int largest = MIN(LARGEST_TEAM, device_at(s->p, kernel->device)->limits.threads);
  if (kernel->thread) return (int)kernel->thread->high + 1;
  if (kernel->alone) return group_of_lone_threads(kernel->tasks, largest);

  double wanted = 0;
  Block stmts = stmts_within(s->arena, kernel->body);
  FOR_EACH(Stmt, stmt, stmts) {
    double useful = useful_threads(s, stmt);
    wanted = MAX(wanted, useful);
  }

  int threads = MIN(SMALLEST_TEAM, largest);
  while (2 * threads <= largest && threads < wanted) threads *= 2;
  return threads;
}

void size_teams(Scheduler *s) {
  FOR_EACH(Kernel, kernel, s->p->kernels) {
    if (!on_gpu(s->p, kernel->device)) continue;

    kernel->threads = team_size(s, kernel);
    if (!kernel->alone && !kernel->thread)
      kernel->thread = counter_new(s->p, kernel->body, "thread", kernel->threads, NULL);
    applied(s, NULL, "kernel %d has groups of %d threads", kernel->number, kernel->threads);
  }
}

/* -- deal-lanes -- */

/* Each thread takes every so many trips, starting from its own number. */
static void deal_trips(Scheduler *s, Stmt *loop) {
  loop->alone = true;
  loop->counted.begin = x_scalar(s->p, s->at.kernel->thread);
  loop->counted.step = s->at.kernel->threads;
}

typedef struct {
  Buffers own;
  bool found;
} Escape;

static void note_private_write(Buffer *buffer, bool writes, void *escape) {
  Escape *e = escape;
  e->found |= writes && lives_in_registers(buffer) && !buffers_have(e->own, buffer);
}

/* Every thread has its own copy of a buffer in registers, and the others' copies would miss what one lane writes. */
static bool writes_outer_registers(const Scheduler *s, Stmt *lanes) {
  Escape escape = {.own = locals_within(s->arena, lanes->counted.body)};
  FOR_EACH(Stmt, stmt, lanes->counted.body->stmts) stmt_touches_within(s->p, stmt, note_private_write, &escape);
  return escape.found;
}

static bool deal_if_small(Scheduler *s, Stmt *stmt, Block *out) {
  (void)out;
  if (!is_teams(s, stmt) || !has_independent_trips(stmt) || !x_is_const(stmt->counted.begin)) return false;
  if (!could_deal_lanes(stmt)) return declined(s, stmt, "they can fail, or add to one buffer");
  if (writes_outer_registers(s, stmt)) return declined(s, stmt, "their results are in every thread's registers");

  const char *obstacle = why_not_one_thread(s, &stmt->counted);
  if (obstacle) return declined(s, stmt, "%s", obstacle);

  make_private(s, &stmt->counted);
  deal_trips(s, stmt);
  applied(s, stmt, "%lld lanes", (long long)stmt->counted.trips);
  return false;
}

void deal_lanes(Scheduler *s) { rewrite(s, deal_if_small); }

/* -- deal -- */

static bool deal_nest(Scheduler *s, Stmt *stmt, Block *out) {
  if (!is_teams(s, stmt) || stmt->kind != STMT_NEST) return false;

  /* Every thread fills its own copy of a buffer in registers, which stays there only if its subscripts are constants.
   */
  Nest *nest = &stmt->nest;
  if (lives_in_registers(nest->stores.at[0].buffer)) {
    EACH(i, nest->loops)
      if (!nest->ordered && !nest->loops.at[i].index->limit)
        nest->loops.at[i].unroll = (int)x_extent(nest->loops.at[i].index);
    return false;
  }

  collapse_loops(s, nest);
  Substitution digits = {0};
  Stmt *loop = task_loop(s, stmt, take_unordered_loops(s, nest), &digits);
  loop->counted.counter->purpose = "item";
  deal_trips(s, loop);

  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, loop->counted.body->stmts, stmt);
  PUSH(s->arena, *out, loop);
  return applied(s, stmt, "%lld item%s", (long long)loop->counted.trips, plural(loop->counted.trips));
}

void deal_nests(Scheduler *s) { rewrite(s, deal_nest); }
