/* Faults. A check is an expression like any other, so it fuses with the work that it guards. */
#include "executor/lower/lowering.h"

int site_new(Lowering *l, FaultKind kind, int axis) {
  PUSH(l->arena, l->p->sites, (Site){l->node, kind, axis});
  return l->p->sites.count - 1;
}

static bool note_axis(Expr *x, void *by_slot) {
  if (x->kind == X_INDEX && x->slot < MAX_RANK) ((Expr **)by_slot)[x->slot] = x;
  return x->free;
}

/* Where an element comes in the order of the interpreter. Of several faults, the first in that order is reported. */
static Expr *position_of(Lowering *l, Expr *holds, Expr *value) {
  Exprs indices = {0};
  FOR_EACH(Expr, lane, l->lanes)
    if (lane->free & (holds->free | value->free)) PUSH(l->arena, indices, lane);

  Expr *axes[MAX_RANK] = {0};
  x_walk(l->x, EXPRS(holds, value), note_axis, (void *)axes);
  for (int slot = MAX_RANK - 1; slot >= 0; slot--)
    if (axes[slot]) PUSH(l->arena, indices, axes[slot]);
  return x_position(l->x, indices);
}

/* A check that is the same in every lane fails first in lane 0. */
static Expr *failing_lane(Lowering *l, Slots used) {
  if (!l->lane) return x_int(l->x, NO_LANE);

  Substitution first = {0};
  FOR_EACH(Expr, lane, l->lanes)
    if (!(lane->free & used)) substitution_add(&first, lane, x_int(l->x, 0));
  return x_substitute(l->x, l->lane, &first);
}

Expr *checked(Lowering *l, FaultKind kind, int axis, Expr *holds, Expr *value) {
  if (x_is_const(holds) && holds->number.i) return holds;

  /* An inlined arm that is not taken reports nothing, though it still needs a safe operand. */
  Expr *passes = l->taken ? x_op(l->x, OP_OR, holds, x_op(l->x, OP_NOT, l->taken, NULL)) : holds;
  Expr *position = position_of(l, passes, value);
  Expr *lane = failing_lane(l, passes->free | value->free);
  Expr *check = x_check(l->x, site_new(l, kind, axis), passes, x_cast(l->x, value, BERTH_I64), position, lane);
  return l->taken ? x_after(l->x, check, holds) : check;
}

void append_check(Lowering *l, Expr *check) {
  if (check->has & HAS_CHECK) append_assignment(l, temporary(l, "holds", BERTH_BOOL, 1), check);
}

void flush_checks(Lowering *l) {
  Values live = live_values(l);
  FOR_EACH(Value, value, live)
    if (lowered(l, value)->expr->has & HAS_CHECK) store_value(l, value);
}
