/* The flat schedule on a CPU: vectors along the cheapest index, and tasks from the outer ones. */
#include "executor/schedule/tile.h"

enum {
  LONGEST_UNROLLED_LOOP = 4,
  MOST_UNROLLED_SIZE = 400,
  SHARING_ROWS = 4,
  ENOUGH_TASKS = 64,
  MOST_TASKS = 4096,
};

/* A loop whose iterations all read the same vectors in a reduction, so that doing several at once saves loads. */
static Loop *loop_sharing_loads(Scheduler *s, Stmt *nest, const Expr *vector) {
  Exprs reductions = nest_reductions(s, nest);
  for (int i = nest->loops.count - 1; i >= 0 && !nest->ordered; i--) {
    const Expr *index = nest->loops.at[i].index;
    if (index == vector || x_extent(index) < 2L * SHARING_ROWS) continue;
    FOR_EACH(Expr, reduce, reductions)
      if (x_uses(reduce, index->slot) &&
          some_load_ignores(x_parts(s->x, ONE_EXPR(reduce), true), reduce->args[0], vector, index))
        return &nest->loops.at[i];
  }
  return NULL;
}

/* Orders the loops as: the others, the vector loop, and the short ones, which are unrolled whole. */
static void arrange_loops(Scheduler *s, Stmt *nest, Expr *vector) {
  Exprs values = store_values(s->p, nest->stores);
  const Expr *value = values.at[0];
  int copies = 1, kept = 0;
  VEC(Loop) inner = {0};
  if (vector) {
    nest->may_repeat = can_repeat(s, nest);
    nest->vector_slot = vector->slot;
    nest->width = vector_width(s->x, values, vector, s->cpu.vector_bytes);
    PUSH(s->arena, inner, (Loop){.index = vector, .unroll = 1});
  }
  for (int i = nest->loops.count - 1; i >= 0; i--) {
    Loop *loop = &nest->loops.at[i];
    int64_t extent = x_extent(loop->index);
    if (loop->index == vector || nest->ordered & loop->index->free || extent * copies > LONGEST_UNROLLED_LOOP ||
        extent * value->size > MOST_UNROLLED_SIZE)
      continue;
    copies *= loop->unroll = (int)extent;
    PUSH(s->arena, inner, *loop);
  }
  /* A reduction in each lane is one long chain of additions; several vectors side by side hide its latency. */
  if (vector && value->has & HAS_REDUCE && copies == 1)
    inner.at[0].unroll = (int)clamp(x_extent(vector) / nest->width, 1,
                                    value->size <= 8    ? 8
                                    : value->size <= 32 ? 2
                                                        : 1);
  Loop *sharing = vector && value->has & HAS_REDUCE && copies == 1 && inner.at[0].unroll == 2
                      ? loop_sharing_loads(s, nest, vector)
                      : NULL;
  EACH(i, nest->loops) {
    Loop loop = nest->loops.at[i];
    if (loop.index == vector || loop.unroll > 1) continue;
    if (&nest->loops.at[i] == sharing) loop.unroll = SHARING_ROWS;
    nest->loops.at[kept++] = loop;
  }
  EACH(i, inner) nest->loops.at[kept++] = inner.at[i];
}

/* The first loops become digits of the task's number, and the last of those is cut into chunks. */
static Stmt *into_tasks(Scheduler *s, Stmt *nest) {
  int64_t wanted = s->forced ? ENOUGH_TASKS : clamp((int64_t)MIN(nest->work / TASK_WORK, MOST_TASKS), 2, MOST_TASKS),
          tasks = 1;
  Exprs indices = {0};
  while (indices.count + 1 < nest->loops.count && nest->loops.at[indices.count].index->slot != nest->vector_slot &&
         nest->loops.at[indices.count].unroll == 1 &&
         nest->loops.at[indices.count + 1].unroll != x_extent(nest->loops.at[indices.count + 1].index) &&
         tasks * x_extent(nest->loops.at[indices.count].index) < wanted) {
    tasks *= x_extent(nest->loops.at[indices.count].index);
    PUSH(s->arena, indices, nest->loops.at[indices.count].index);
  }
  nest->loops.at += indices.count;
  nest->loops.count -= indices.count;
  Loop *cut = &nest->loops.at[0];
  int64_t extent = x_extent(cut->index),
          pass = (int64_t)cut->unroll * (cut->index->slot == nest->vector_slot ? nest->width : 1);
  cut->chunk = round_up(divide_up(extent, divide_up(wanted, tasks)), pass);
  Expr *chunk = x_fresh_index(s->x, nest_slots(nest) | x_position(s->x, indices)->free, divide_up(extent, cut->chunk));
  PUSH(s->arena, indices, chunk);
  Substitution digits = {0};
  Stmt *loop = task_loop(s, nest, indices, true, &digits);
  if (!x_is_const(chunk))
    cut->begin = x_scale_add(s->x, x_substitute(s->x, chunk, &digits), cut->chunk, x_int(s->x, 0));
  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, loop->blocks[0], nest);
  return loop;
}

void schedule_flat(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  Expr *vector;
  collapse_loops(s, nest);
  if (schedule_turn(s, nest, parallel, out)) return;
  nest->work = nest_work(s, nest, &vector);
  arrange_loops(s, nest, vector);
  PUSH(s->arena, *out,
       parallel && nest->loops.count && !nest->ordered && is_large(s, nest) ? into_tasks(s, nest) : nest);
}
