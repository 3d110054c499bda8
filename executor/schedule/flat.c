/* The flat schedule on a CPU, for any nest that no other has taken. It is three small passes.
 *
 *                 each i < 1000, j < 1000: y[1000 * i + j] = x[1000 * i + j] + 1
 *   `collapse`    each i < 1000000: y[i] = x[i] + 1
 *   `vectorise`   each i < 1000000 (1 vector of 8): y[i] = x[i] + 1
 *   `tasks`       for task < 70, shared by workers {
 *                   each i < 1000000 (14288 from 14288 * task) (1 vector of 8): y[i] = x[i] + 1
 *                 }
 */
#include "executor/schedule/tile.h"

enum {
  LONGEST_UNROLLED_LOOP = 4,
  MOST_UNROLLED_SIZE = 400, /* of all the copies of an expression */
  SHARING_ROWS = 4,
  SMALL_SIZE = 8,
  MEDIUM_SIZE = 32,
};

/* -- collapse -- */

static bool collapse(Scheduler *s, Stmt *stmt, Block *out) {
  (void)out;
  if (!is_plain_cpu_nest(s, stmt) || stmt->nest.loops.count < 2) return false;

  int before = stmt->nest.loops.count;
  if (!collapse_loops(s, &stmt->nest))
    return declined(s, stmt, "it reduces, or its loops do not run through memory as one");
  applied(s, stmt, "%d loops become %d", before, stmt->nest.loops.count);
  return false;
}

void collapse_nests(Scheduler *s) { rewrite(s, collapse); }

/* -- vectorise -- */

/* A loop whose iterations all read the same vectors in a reduction, so that doing several at once saves loads. */
static Loop *loop_sharing_loads(const Scheduler *s, const Nest *nest, const Expr *vector) {
  Exprs reductions = nest_reductions(s, nest);
  for (int i = nest->loops.count - 1; i >= 0 && !nest->ordered; i--) {
    const Expr *index = nest->loops.at[i].index;
    if (index == vector || x_extent(index) < 2L * SHARING_ROWS) continue;

    FOR_EACH(Expr, reduce, reductions) {
      Exprs parts = x_parts(s->x, ONE_EXPR(reduce), true);
      if (x_uses(reduce, index->slot) && some_load_ignores(parts, reduce->args[0], vector, index))
        return &nest->loops.at[i];
    }
  }
  return NULL;
}

/* Unrolls the short loops whole, from the inside out, and returns them. */
static Loops unroll_short_loops(const Scheduler *s, Nest *nest, const Expr *vector) {
  Loops unrolled = {0};
  int64_t copies = 1, size = nest->stores.at[0].value->size;
  for (int i = nest->loops.count - 1; i >= 0; i--) {
    Loop *loop = &nest->loops.at[i];
    int64_t extent = x_extent(loop->index);
    if (loop->index == vector || loop->index->limit || nest->ordered & loop->index->free) continue;
    if (extent * copies > LONGEST_UNROLLED_LOOP || extent * size > MOST_UNROLLED_SIZE) continue;

    loop->unroll = (int)extent;
    copies *= extent;
    PUSH(s->arena, unrolled, *loop);
  }
  return unrolled;
}

/* A scalar that is cast, as the run-time size in a mean is, weighs no more than a number. */
static int size_in_lanes(const Scheduler *s, Expr *value) {
  int size = value->size;
  Exprs parts = x_parts(s->x, ONE_EXPR(value), true);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_OP && part->op == OP_CAST && !part->free) size -= part->size;
  return size;
}

/* A reduction in each lane is one long chain of additions. Several vectors side by side hide its latency, as far as
 * there are registers for their terms. */
static int vectors_side_by_side(const Scheduler *s, const Nest *nest, const Expr *vector) {
  int size = size_in_lanes(s, nest->stores.at[0].value);
  int most = size <= SMALL_SIZE ? 8 : size <= MEDIUM_SIZE ? 2 : 1;
  return (int)clamp(x_extent(vector) / nest->width, 1, most);
}

/* Orders the loops as: the others, the vector loop, and the short ones. `vector` may be NULL. */
static void arrange_loops(const Scheduler *s, Nest *nest, Expr *vector) {
  Loops shorts = unroll_short_loops(s, nest, vector);
  Loop along = {.index = vector, .unroll = 1};
  const Loop *sharing = NULL;
  if (vector && nest->stores.at[0].value->has & HAS_REDUCE && !shorts.count) {
    along.unroll = vectors_side_by_side(s, nest, vector);

    /* Two vectors leave registers for several rows. */
    if (along.unroll == 2) sharing = loop_sharing_loads(s, nest, vector);
  }

  Loops arranged = {0};
  EACH(i, nest->loops) {
    Loop loop = nest->loops.at[i];
    if (loop.index == vector || loop.unroll > 1) continue;
    if (&nest->loops.at[i] == sharing) loop.unroll = SHARING_ROWS;
    PUSH(s->arena, arranged, loop);
  }
  if (vector) PUSH(s->arena, arranged, along);
  EACH(i, shorts) PUSH(s->arena, arranged, shorts.at[i]);
  nest->loops = arranged;
}

static bool vectorise_nest(Scheduler *s, Stmt *stmt, Block *out) {
  (void)out;
  if (!is_plain_cpu_nest(s, stmt)) return false;

  Nest *nest = &stmt->nest;
  Expr *vector;
  stmt->work = nest_work(s, stmt, &vector);
  nest->form = NEST_FLAT;
  if (vector) {
    nest->overlaps = can_repeat(s, nest);
    nest->vector_slot = vector->slot;
    nest->width = vector_width(s->x, store_values(s->p, nest->stores), vector, s->target->vector_bytes);
    applied(s, stmt, "vectors of %d along a loop of %lld", nest->width, (long long)x_extent(vector));
  } else if (nest->loops.count) {
    declined(s, stmt,
             nest->ordered ? "it must run in order" : "vectors along its loops would cost more than they save");
  }

  arrange_loops(s, nest, vector);
  return false;
}

void vectorise(Scheduler *s) { rewrite(s, vectorise_nest); }

/* -- tasks -- */

/* Whether the first loop can become a digit of the task's number, and leave one after it that can be cut. */
static bool can_be_digit(const Nest *nest) {
  if (nest->loops.count < 2) return false;

  const Loop *first = &nest->loops.at[0], *second = &nest->loops.at[1];
  return first->index->slot != nest->vector_slot && first->unroll == 1 && second->unroll != x_extent(second->index);
}

/* Removes the first loops for as long as they give fewer tasks than are wanted, and returns their indices. */
static Exprs take_digits(const Scheduler *s, Nest *nest, int64_t wanted) {
  Exprs digits = {0};
  while (can_be_digit(nest) && x_count(digits) * (double)x_extent(nest->loops.at[0].index) < (double)wanted) {
    PUSH(s->arena, digits, nest->loops.at[0].index);
    nest->loops = (Loops){nest->loops.at + 1, nest->loops.count - 1, 0};
  }
  return digits;
}

static Stmt *into_tasks(Scheduler *s, Stmt *stmt) {
  Nest *nest = &stmt->nest;
  const Thresholds *at = s->thresholds;
  Exprs limits = nest_limits(s->p, nest);
  int64_t wanted = MAX((int64_t)MIN(stmt->work / TASK_WORK, (double)at->most_tasks), at->fewest_tasks);
  Exprs indices = take_digits(s, nest, wanted);

  /* The next loop is cut into chunks, whose number is the last digit. */
  Loop *cut = &nest->loops.at[0];
  int64_t extent = x_extent(cut->index), chunks = divide_up(wanted, (int64_t)x_count(indices));
  cut->chunk = round_up(divide_up(extent, chunks), (int64_t)cut->unroll * loop_lanes(nest, cut));
  Slots used = nest_slots(nest) | x_position(s->x, indices)->free;
  Expr *chunk = next_index_to(s, &used, x_pieces(s->x, x_size(s->x, cut->index), cut->chunk));
  PUSH(s->arena, indices, chunk);

  Substitution digits = {0};
  Stmt *loop = task_loop(s, stmt, indices, &digits);
  loop->counted.sharing = SHARED_BY_WORKERS;
  loop->counted.scales = limits;
  if (!x_is_const(chunk)) cut->begin = x_times(s->x, x_substitute(s->x, chunk, &digits), cut->chunk);
  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, loop->counted.body->stmts, stmt);
  return loop;
}

static bool cut_if_large(Scheduler *s, Stmt *stmt, Block *out) {
  if (!is_cpu_nest(s, stmt) || !s->at.on_host || !stmt->nest.loops.count) return false;
  if (stmt->nest.form != NEST_PLAIN && stmt->nest.form != NEST_FLAT) return false;
  if (!is_large(s, stmt)) return declined(s, stmt, "it has too little work to wake the other threads");
  if (stmt->nest.ordered) return declined(s, stmt, "it must run in order");

  stmt->work = stmt_work(s, stmt);
  Stmt *loop = into_tasks(s, stmt);
  PUSH(s->arena, *out, loop);
  return applied(s, stmt, "%lld task%s", (long long)loop->counted.trips, plural(loop->counted.trips));
}

void cut_into_tasks(Scheduler *s) { rewrite(s, cut_if_large); }
