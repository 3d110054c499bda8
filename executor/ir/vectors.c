/* What vector code can do with an expression. Both the costs and the emitter go by this. */
#include "executor/ir/expr.h"

typedef struct {
  int slot, widest;
} Widths;

/* Addresses are worked out lane by lane, and random bits in parts of a vector, so they do not count. */
static bool note_width(Expr *x, void *widths) {
  Widths *w = widths;
  if (!x_uses(x, w->slot)) return false;

  bool is_position = x->kind == X_REDUCE && x_finds_index(x);
  if (x->dtype != BERTH_BOOL && !is_position) w->widest = MAX(w->widest, arithmetic_size(x->dtype));

  int64_t stride;
  return x->kind != X_LOAD && x->kind != X_RANDOM && x->kind != X_CHECK && !x_is_narrow_count(x, w->slot, &stride);
}

int widest_element(ExprPool *pool, Exprs roots, int slot) {
  Widths widths = {slot, dtype_size(BERTH_I32)};
  x_walk(pool, roots, note_width, &widths);
  return widths.widest;
}

/* Compilers turn a 32-bit division into a multiplication. They cannot for 64 bits, where only a shift will do. */
bool divides_by_constant(const Expr *x) {
  if ((x->op != OP_FLOORDIV && x->op != OP_MOD) || is_float(x->dtype) || !x_is_const(x->args[1])) return false;

  int64_t divisor = x->args[1]->low;
  return divisor > 0 && (dtype_size(x->dtype) == 4 || !(divisor & (divisor - 1)));
}

bool op_is_lanewise(const Expr *x) {
  if (op_is(x->op, LANEWISE)) return !divides_by_constant(x);
  return op_is(x->op, LANEWISE_INTEGERS) && !is_float(x->dtype);
}
