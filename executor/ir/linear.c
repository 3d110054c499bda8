/* Index arithmetic as linear forms. A remainder is written as x - x / n * n, so the digits of a reshape cancel by
 * themselves when they are put together again. Arithmetic wraps, as that of the language does. */
#include "executor/ir/expr.h"

/* Taking apart a sum visits a shared part each time, so a larger expression counts as one term. */
enum { LARGEST_SUM = 200 };

static int64_t wrapping(int64_t a, int64_t factor, int64_t b) {
  return (int64_t)((uint64_t)a * (uint64_t)factor + (uint64_t)b);
}

/* Returns false if there are too many different terms. */
static bool add_whole_term(Linear *sum, Expr *x, int64_t factor) {
  int i = 0;
  while (i < sum->count && sum->terms[i].term != x) i++;
  if (i == MOST_TERMS) return false;

  if (i == sum->count) sum->terms[sum->count++] = (LinearTerm){x, 0};
  sum->terms[i].factor = wrapping(factor, 1, sum->terms[i].factor);
  return true;
}

/* Adds factor * x, taken apart as far as it is linear. */
static bool add_term(Linear *sum, Expr *x, int64_t factor) {
  if (x_is_const(x)) {
    sum->constant = wrapping(x->number.i, factor, sum->constant);
    return true;
  }
  if (x->kind != X_OP || x->size > LARGEST_SUM) return add_whole_term(sum, x, factor);

  Expr *a = x->args[0], *b = x->args[1];
  int64_t negated = wrapping(factor, -1, 0);
  if (x->op == OP_ADD) return add_term(sum, a, factor) && add_term(sum, b, factor);
  if (x->op == OP_SUB) return add_term(sum, a, factor) && add_term(sum, b, negated);
  if (x->op == OP_NEG) return add_term(sum, a, negated);
  if (x->op == OP_MUL && x_is_const(a)) return add_term(sum, b, wrapping(factor, a->number.i, 0));
  if (x->op == OP_MUL && x_is_const(b)) return add_term(sum, a, wrapping(factor, b->number.i, 0));
  return add_whole_term(sum, x, factor);
}

static bool comes_after(LinearTerm a, LinearTerm b) {
  return a.factor != b.factor ? a.factor < b.factor : a.term->id > b.term->id;
}

static void insert_in_order(Linear *sum, LinearTerm term) {
  int at = sum->count++;
  for (; at && comes_after(sum->terms[at - 1], term); at--) sum->terms[at] = sum->terms[at - 1];
  sum->terms[at] = term;
}

/* It is called very often, so it does not clear the terms that it leaves unused. */
Linear linear_of(Expr *x) {
  Linear loose;
  loose.constant = loose.count = 0;
  if (!add_term(&loose, x, 1)) return (Linear){0, 1, {{x, 1}}};

  Linear sum;
  sum.constant = loose.constant;
  sum.count = 0;
  for (int i = 0; i < loose.count; i++)
    if (loose.terms[i].factor) insert_in_order(&sum, loose.terms[i]);
  return sum;
}

static Expr *scale_add(ExprPool *pool, Expr *a, int64_t factor, Expr *b) {
  return x_op(pool, OP_ADD, b, x_op(pool, OP_MUL, a, x_int(pool, factor)));
}

static Expr *from_linear(ExprPool *pool, const Linear *sum) {
  Expr *x = x_int(pool, 0);
  for (int i = 0; i < sum->count; i++) x = scale_add(pool, sum->terms[i].term, sum->terms[i].factor, x);
  return x_op(pool, OP_ADD, x, x_int(pool, sum->constant));
}

Expr *x_canonical(ExprPool *pool, Expr *x) {
  if (x->kind != X_OP) return x;
  Linear sum = linear_of(x);
  return from_linear(pool, &sum);
}

Expr *x_scale_add(ExprPool *pool, Expr *a, int64_t factor, Expr *b) {
  return x_canonical(pool, scale_add(pool, a, factor, b));
}

/* x = whole * divisor + rest */
typedef struct {
  Expr *whole, *rest;
} Division;

/* Takes the multiples of the divisor out of x, if nothing wraps and the rest is not negative. */
static Division divide_terms(ExprPool *pool, Expr *x, int64_t divisor) {
  Linear sum = linear_of(x);
  Division d = {x_int(pool, 0), x_int(pool, sum.constant)};
  for (int i = 0; i < sum.count; i++) {
    int64_t factor = sum.terms[i].factor;
    if (factor % divisor)
      d.rest = scale_add(pool, sum.terms[i].term, factor, d.rest);
    else
      d.whole = scale_add(pool, sum.terms[i].term, factor / divisor, d.whole);
  }

  bool rest_fits = d.rest->low >= 0 && d.rest->high <= MAX_ELEMENTS;
  bool whole_fits = d.whole->low >= -MAX_ELEMENTS && d.whole->high <= MAX_ELEMENTS;
  return rest_fits && whole_fits && divisor <= MAX_ELEMENTS ? d : (Division){x_int(pool, 0), x};
}

static Expr *divide_rest(ExprPool *pool, Expr *rest, int64_t divisor) {
  bool range_decides = rest->low >= 0 && rest->low / divisor == rest->high / divisor;
  if (range_decides && !(rest->has & HAS_CHECK)) return x_int(pool, rest->low / divisor);

  /* x / a / b is x / (a * b). */
  int64_t product;
  if (rest->kind == X_QUOTIENT && !__builtin_mul_overflow(rest->number.i, divisor, &product)) {
    divisor = product;
    rest = rest->args[0];
  }
  return x_intern(pool, (Expr){X_QUOTIENT, .dtype = BERTH_I64, .number.i = divisor, .args = {x_canonical(pool, rest)}});
}

Expr *x_quotient(ExprPool *pool, Expr *x, int64_t divisor) {
  if (divisor == 1) return x;
  if (x_is_const(x)) return x_int(pool, x->number.i / divisor);

  Division d = divide_terms(pool, x, divisor);
  return x_plus(pool, divide_rest(pool, d.rest, divisor), d.whole);
}

Expr *x_remainder(ExprPool *pool, Expr *x, int64_t divisor) {
  return x_scale_add(pool, x_quotient(pool, x, divisor), -divisor, x);
}

Expr *x_position(ExprPool *pool, Exprs indices) {
  Expr *position = x_int(pool, 0);
  FOR_EACH(Expr, index, indices) position = x_scale_add(pool, position, x_extent(index), index);
  return position;
}

double x_count(Exprs indices) {
  double count = 1;
  FOR_EACH(Expr, index, indices) count *= (double)x_extent(index);
  return count;
}

void substitute_digits(ExprPool *pool, Substitution *s, Exprs indices, Expr *position) {
  /* The highest digit needs no remainder. */
  int first = 0;
  while (first < indices.count && x_is_const(indices.at[first])) first++;

  int64_t below = 1;
  for (int i = indices.count - 1; i >= first; i--) {
    int64_t extent = x_extent(indices.at[i]);
    Expr *digit = x_quotient(pool, position, below);
    below *= extent;
    if (i > first) digit = x_scale_add(pool, x_quotient(pool, position, below), -extent, digit);
    substitution_add(s, indices.at[i], digit);
  }
}

bool x_stride(Expr *address, int slot, int64_t *stride) {
  Linear sum = linear_of(address);
  *stride = 0;
  for (int i = 0; i < sum.count; i++) {
    if (!x_uses(sum.terms[i].term, slot)) continue;
    if (sum.terms[i].term->kind != X_INDEX) return false;
    *stride = sum.terms[i].factor;
  }
  return true;
}

bool x_is_contiguous(Expr *address, int slot) {
  int64_t stride;
  return x_stride(address, slot, &stride) && stride == 1;
}

bool x_is_narrow_count(const Expr *x, int slot, int64_t *stride) {
  return x->kind == X_OP && x->op == OP_CAST && x->args[0]->dtype == BERTH_I64 && x_fits_i32(x->args[0]) &&
         x_stride(x->args[0], slot, stride);
}
