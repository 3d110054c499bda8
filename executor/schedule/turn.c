/* A nest that reads along one index and writes along another, as a transpose does, runs in tiles that stay in the
 * cache. Each pass does a square of vectors, which the emitter loads as they lie and turns round in registers. */
#include "executor/schedule/schedule.h"

enum { LONGEST_SIDE = 64, LARGEST_TURNED = 12 /* a square is many copies of the expression */ };

static Expr *contiguous_index(const Stmt *nest, Expr *address) {
  EACH(i, nest->loops)
    if (x_is_contiguous(address, nest->loops.at[i].index->slot)) return nest->loops.at[i].index;
  return NULL;
}

/* The index that some load runs along, if that load would be read across it. */
static Expr *reading_index(Scheduler *s, const Stmt *nest, const Expr *writing, int width) {
  Exprs parts = x_parts(s->x, store_values(s->p, nest->stores), false);
  FOR_EACH(Expr, load, parts) {
    int64_t stride;
    if (load->kind != X_LOAD || load->dtype == BERTH_BOOL || !x_stride(load->args[0], writing->slot, &stride)) continue;
    Expr *reading = stride && stride != 1 ? contiguous_index(nest, load->args[0]) : NULL;
    if (reading && x_extent(reading) >= width) return reading;
  }
  return NULL;
}

bool schedule_turn(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  const Store *store = &nest->stores.at[0];
  Expr *writing = contiguous_index(nest, store->address);
  if (!writing || nest->stores.count > 1 || !can_repeat(s, nest) || store->value->has & (HAS_REDUCE | HAS_SLOW_OP) ||
      store->value->size > LARGEST_TURNED)
    return false;
  int width = s->cpu.vector_bytes / widest_element(s->x, ONE_EXPR(store->value), writing->slot);
  Expr *sides[] = {reading_index(s, nest, writing, width), writing}, *inner[2];
  if (!sides[0] || x_extent(writing) < width) return false;

  Slots used = nest_slots(nest);
  Exprs outer = loops_except(s, nest, sides[0], sides[1]);
  Substitution pieces = {0}, digits = {0};
  for (int i = 0; i < 2; i++) {
    int64_t extent = x_extent(sides[i]), size = piece_size(extent, LONGEST_SIDE, width);
    PUSH(s->arena, outer, next_index(s, &used, divide_up(extent, size)));
    inner[i] = next_index(s, &used, size);
    substitution_add(&pieces, sides[i], x_scale_add(s->x, piece_start(s, LAST(outer), size, extent), 1, inner[i]));
  }
  nest->work = stmt_work(s, nest) / 2;
  Stmt *tasks = task_loop(s, nest, outer, parallel && is_large(s, nest), &digits);
  Stmt *tile = nest_new(s->p, nest->node, nest->device, (Exprs){inner, 2, 2},
                        stores_substituted(s->p, stores_substituted(s->p, nest->stores, &pieces), &digits).at[0]);
  tile->vector_slot = inner[1]->slot;
  tile->width = tile->loops.at[0].unroll = width;
  PUSH(s->arena, tasks->blocks[0], tile);
  add_tasks(s, tasks, out);
  return true;
}
