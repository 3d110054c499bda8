/* A float to a small whole power, by repeated squaring. Each squaring doubles the error so far, so the work is done
 * with twice the digits: an f32 in f64, and an f64 as the sum of two. The result is then as exact as that of `pow`. */
#include "executor/lower/lowering.h"

#include <math.h>

enum { LEAST_POWER = 5, MOST_POWER = 255 };

/* The exponent as an integer, or NULL. */
static Expr *as_integer(ExprPool *x, Expr *exponent) {
  if (exponent->kind == X_OP && exponent->op == OP_CAST && is_wide_signed(exponent->args[0]->dtype))
    return exponent->args[0];

  bool is_small = x_is_const(exponent) && fabs(exponent->number.f) <= MOST_POWER;
  return is_small && exponent->number.f == floor(exponent->number.f) ? x_int(x, (int64_t)exponent->number.f) : NULL;
}

bool is_whole_power(Lowering *l, const Expr *base, Expr *exponent) {
  /* Processors with wide vectors all have a multiply-add that rounds once. */
  bool has_digits = base->dtype == BERTH_F32 || (base->dtype == BERTH_F64 && l->p->target->vector_bytes >= 32);
  const Expr *count = has_digits && !on_gpu(l->p, l->device) ? as_integer(l->x, exponent) : NULL;
  return count && !(count->has & HAS_CHECK) && count->low >= 0 && count->high >= LEAST_POWER &&
         count->high <= MOST_POWER;
}

/* high + low, where `low` is what rounding took from `high`. It is NULL for 0, and is not kept for an f32. */
typedef struct {
  Expr *high, *low;
} Wide;

static Expr *fused(ExprPool *x, Expr *a, Expr *b, Expr *c) {
  return x_intern(x, (Expr){X_FUSED, .dtype = BERTH_F64, .args = {a, b, c}});
}

static Wide product(ExprPool *x, Wide a, Wide b, bool keeps_low) {
  Wide p = {x_op(x, OP_MUL, a.high, b.high), NULL};
  if (!keeps_low) return p;

  p.low = fused(x, a.high, b.high, x_op(x, OP_NEG, p.high, NULL));
  if (a.low) p.low = fused(x, a.low, b.high, p.low);
  if (b.low) p.low = fused(x, a.high, b.low, p.low);
  return p;
}

Expr *whole_power(Lowering *l, Expr *base, Expr *exponent) {
  ExprPool *x = l->x;
  Expr *count = x_cast(x, as_integer(x, exponent), BERTH_I64);
  Expr *zero = x_number(x, BERTH_F64, 0), *one = x_number(x, BERTH_F64, 1);
  bool keeps_low = base->dtype == BERTH_F64;

  Wide square = {x_cast(x, base, BERTH_F64), NULL}, total = {0};
  for (int64_t bit = 1; bit <= count->high; bit *= 2, square = product(x, square, square, keeps_low)) {
    Expr *is_set = x_op(x, OP_NE, x_op(x, OP_BIT_AND, count, x_int(x, bit)), x_int(x, 0));
    if (x_is_const(is_set) && !is_set->number.i) continue;

    Wide factor = {x_where(x, is_set, square.high, one), square.low ? x_where(x, is_set, square.low, zero) : NULL};
    total = total.high ? product(x, total, factor, keeps_low) : factor;
  }
  if (!total.low) return x_cast(x, total.high, base->dtype);

  /* Beside an infinity or a zero, the low part means nothing. */
  Expr *counts = x_op(x, OP_LT, x_op(x, OP_ABS, total.low, NULL), x_op(x, OP_ABS, total.high, NULL));
  return x_where(x, counts, x_op(x, OP_ADD, total.high, total.low), total.high);
}
