/* The pass `share` makes the lanes of a map the tasks of a kernel. On a CPU, threads claim them. On a GPU, a lane that
 * is small gets one thread, and any other gets a team.
 *
 *   for lane < 10000, in any order {   =>   for lane < 10000, in any order, shared by threads {
 *     local carry: f32[3]                     local carry: f32[3], private
 */
#include "executor/schedule/pass.h"

/* A nest that computes more elements than this is worth several threads. */
enum { MOST_THREAD_ELEMENTS = 16 };

bool is_worth_sharing(const Scheduler *s, Stmt *stmt) {
  if (!s->at.on_host || stmt->driven || !has_independent_trips(stmt) || stmt->counted.trips < 2) return false;

  /* Nothing can be said of the work of a loop whose trips are not known. */
  return on_gpu(s->p, stmt->device) || stmt_work(s, stmt) >= s->thresholds->shared_lane_work ||
         stmt_traits(stmt) & CAN_HANG;
}

static bool only_moves(const Store *store) { return x_is_const(store->value) || store->value->kind == X_LOAD; }

const char *why_not_one_thread(const Scheduler *s, const For *lanes) {
  Buffers locals = locals_within(s->arena, lanes->body);
  int64_t bytes = 0;
  FOR_EACH(Buffer, buffer, locals)
    if (buffer->count > 1) bytes = MIN(bytes + buffer_bytes(buffer), MAX_ELEMENTS);
  if (bytes > s->thresholds->most_private_bytes) return "its arrays are too large for one thread";

  Block stmts = stmts_within(s->arena, lanes->body);
  FOR_EACH(Stmt, stmt, stmts) {
    /* However costly a scalar is, more threads could only repeat it. */
    if (stmt->kind != STMT_NEST) continue;
    if (!stmt->nest.loops.count && !(stmt->nest.stores.at[0].value->has & HAS_REDUCE)) continue;

    /* Clearing or copying one of those arrays is cheap, since they are small. */
    const Store *store = &stmt->nest.stores.at[0];
    bool is_local = buffers_have(locals, store->buffer);
    if (is_local && only_moves(store)) continue;

    bool is_wide = is_local && nest_iterations(&stmt->nest) > MOST_THREAD_ELEMENTS;
    if (is_wide || stmt_work(s, stmt) > s->thresholds->most_thread_work)
      return "it has a nest that is worth several threads";
  }
  return NULL;
}

void make_private(Scheduler *s, const For *lanes) {
  Buffers locals = locals_within(s->arena, lanes->body);
  FOR_EACH(Buffer, buffer, locals) buffer->is_private = true;
}

void share_out(Scheduler *s, Stmt *loop, const For *lanes) {
  const char *what = loop->counted.counter->purpose;
  long long trips = loop->counted.trips;
  loop->counted.sharing = SHARED_BY_WORKERS;
  if (!on_gpu(s->p, loop->device)) {
    applied(s, loop, "threads share its %lld %ss", trips, what);
    return;
  }

  const char *obstacle = why_not_one_thread(s, lanes);
  if (obstacle) {
    applied(s, loop, "each of its %lld %ss gets a team, since %s", trips, what, obstacle);
    return;
  }

  loop->counted.sharing = SHARED_BY_THREADS;
  make_private(s, lanes);
  applied(s, loop, "each of its %lld %ss gets a thread", trips, what);
}

static bool share(Scheduler *s, Stmt *stmt, Block *out) {
  (void)out;
  if (!s->at.on_host || stmt->driven || !has_independent_trips(stmt) || is_shared_loop(stmt)) return false;
  if (!is_worth_sharing(s, stmt)) return declined(s, stmt, "it has too little work to wake the other threads");
  if (stmt->counted.sums.count) return declined(s, stmt, "its lanes add to one buffer");

  share_out(s, stmt, &stmt->counted);
  return false;
}

void share_lanes(Scheduler *s) { rewrite(s, share); }
