#include "executor/schedule/tile.h"

void nest_indices_by_slot(Scheduler *s, const Stmt *nest, Expr *by_slot[SLOT_COUNT]) {
  Exprs parts = x_parts(s->x, store_values(s->p, nest->stores), true);
  for (int slot = 0; slot < SLOT_COUNT; slot++) by_slot[slot] = NULL;
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_INDEX && (!by_slot[part->slot] || x_extent(by_slot[part->slot]) < x_extent(part)))
      by_slot[part->slot] = part;
  EACH(i, nest->loops) by_slot[nest->loops.at[i].index->slot] = nest->loops.at[i].index;
}

double extent_product(Expr *const by_slot[SLOT_COUNT], Slots slots) {
  double product = 1;
  for (; slots; slots &= slots - 1) product *= (double)x_extent(by_slot[__builtin_ctzll(slots)]);
  return product;
}

Exprs free_indices(Scheduler *s, const Stmt *nest, Expr *x) {
  Exprs indices = {0}, parts = x_parts(s->x, ONE_EXPR(x), true);
  Slots left = x->free;
  EACH(i, nest->loops) {
    if (left & nest->loops.at[i].index->free) PUSH(s->arena, indices, nest->loops.at[i].index);
    left &= ~nest->loops.at[i].index->free;
  }
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_INDEX && left & part->free) PUSH(s->arena, indices, part);
  return indices;
}

bool some_load_ignores(Exprs parts, const Expr *k, const Expr *used, const Expr *ignored) {
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_LOAD && x_uses(part, k->slot) && x_uses(part, used->slot) && !x_uses(part, ignored->slot))
      return true;
  return false;
}

TileShapes tile_shapes(Scheduler *s, const Stmt *nest) {
  TileShapes shapes = {0};
  if (nest->ordered || !(nest->stores.at[0].value->has & HAS_REDUCE) || nest->stores.at[0].adds) return shapes;
  Expr *by_slot[SLOT_COUNT], *reduce = NULL;
  nest_indices_by_slot(s, nest, by_slot);
  double most = 0;
  Exprs parts = x_parts(s->x, store_values(s->p, nest->stores), true);
  FOR_EACH(Expr, part, parts) {
    double terms = part->kind == X_REDUCE ? extent_product(by_slot, part->free) * (double)x_extent(part->args[0]) : 0;
    if (terms <= most) continue;
    most = terms;
    reduce = part;
  }
  if (!reduce) return shapes;
  parts = x_parts(s->x, ONE_EXPR(reduce), true);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_INDEX) by_slot[part->slot] = part;
  Slots loops = x_position(s->x, nest_indices(s->p, nest))->free;
  for (Slots first = reduce->free & loops; first; first &= first - 1)
    for (Slots second = reduce->free; second; second &= second - 1) {
      Expr *across = by_slot[__builtin_ctzll(first)], *down = by_slot[__builtin_ctzll(second)];
      if (some_load_ignores(parts, reduce->args[0], across, down) &&
          some_load_ignores(parts, reduce->args[0], down, across))
        PUSH(s->arena, shapes, (TileShape){reduce, across, down, down->free & loops});
    }
  return shapes;
}
