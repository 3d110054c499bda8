/* Making expressions: interning, ranges, and the simplifications that keep every result as it was. */
#include "executor/ir/program.h"

#include <math.h>
#include <stddef.h>

/* An op that costs this much is worth storing rather than repeating. */
enum { SLOW_COST = 6, LARGEST_SIZE = 1 << 20, LONGEST_UNROLLED_REDUCTION = 4 };

static void set_range(Expr *x, int64_t low, int64_t high) {
  if (low < x->low || high > x->high) return; /* it may wrap */
  x->low = low;
  x->high = high;
}

static void find_arithmetic_range(Expr *x, const Expr *a, const Expr *b) {
  int64_t ends[4], low = INT64_MAX, high = INT64_MIN;
  for (int i = 0; i < 4; i++) {
    int64_t p = i & 1 ? a->high : a->low, q = i & 2 ? b->high : b->low;
    if (x->op == OP_ADD   ? __builtin_add_overflow(p, q, &ends[i])
        : x->op == OP_SUB ? __builtin_sub_overflow(p, q, &ends[i])
                          : __builtin_mul_overflow(p, q, &ends[i]))
      return;
    low = MIN(low, ends[i]);
    high = MAX(high, ends[i]);
  }
  set_range(x, low, high);
}

static void find_op_range(Expr *x) {
  const Expr *a = x->args[0], *b = x->args[1], *c = x->args[2];
  if (x->op == OP_ADD || x->op == OP_SUB || x->op == OP_MUL) find_arithmetic_range(x, a, b);
  if (x->op == OP_MINIMUM) set_range(x, MIN(a->low, b->low), MIN(a->high, b->high));
  if (x->op == OP_MAXIMUM) set_range(x, MAX(a->low, b->low), MAX(a->high, b->high));
  if (x->op == OP_WHERE) set_range(x, MIN(b->low, c->low), MAX(b->high, c->high));
  if (x->op == OP_MOD && b->low > 0) set_range(x, 0, b->high - 1);
  if (x->op == OP_CAST && !is_float(a->dtype)) set_range(x, a->low, a->high);
}

static void find_range(Expr *x) {
  x->high = x->dtype == BERTH_BOOL ? 1 : x->dtype == BERTH_I32 ? INT32_MAX : INT64_MAX;
  x->low = x->dtype == BERTH_BOOL ? 0 : -x->high - 1;
  if (is_float(x->dtype)) return;
  switch (x->kind) {
  case X_CONST: set_range(x, x->number.i, x->number.i); break;
  case X_SUBSCRIPT:
  case X_INDEX: set_range(x, 0, x->number.i - 1); break;
  case X_LOAD:
    if (x->buffer->has_range) set_range(x, x->buffer->low, x->buffer->high);
    break;
  case X_OP: find_op_range(x); break;
  case X_QUOTIENT: set_range(x, MAX(x->args[0]->low, 0) / x->number.i, x->args[0]->high / x->number.i); break;
  case X_REDUCE:
    if (x_finds_index(x)) set_range(x, 0, x->args[0]->high);
    break;
  default: break;
  }
}

static void derive(Expr *x) {
  static const unsigned OWN[] = {[X_REDUCE] = HAS_REDUCE,   [X_CHECK] = HAS_CHECK,       [X_RANDOM] = HAS_SLOW_OP,
                                 [X_FORMULA] = HAS_SLOW_OP, [X_QUOTIENT] = HAS_QUOTIENT, [X_VARIABLE] = 0};
  x->has = OWN[x->kind] | (x->kind == X_OP && op_cost(x->op) >= SLOW_COST ? HAS_SLOW_OP : 0);
  if (x->kind == X_FORMULA || (x->kind == X_OP && is_float(x->dtype) && op_is(x->op, APPROXIMATE)))
    x->has |= HAS_APPROXIMATION;
  x->free = x->kind == X_INDEX || x->kind == X_VARIABLE ? slot_bit(x->slot) : 0;
  x->reads = x->buffer ? (uint64_t)1 << x->buffer->id % 64 : 0;
  x->size = x->kind == X_FUSED ? 2 : x->kind > X_INDEX;
  for (; x->count < LENGTH(x->args) && x->args[x->count]; x->count++) {
    const Expr *arg = x->args[x->count];
    x->has |= arg->has;
    x->free |= arg->free;
    x->bound |= arg->bound;
    x->reads |= arg->reads;
    x->depth = MAX(x->depth, arg->depth + 1);
    if (x->kind != X_LOAD || arg->has & (HAS_ELEMENT | HAS_CHECK)) x->size = MIN(x->size + arg->size, LARGEST_SIZE);
  }
  if (x->kind == X_LOAD && !x_is_const(x->args[0])) x->has |= HAS_ELEMENT;
  if (x->kind == X_REDUCE) {
    x->free &= ~slot_bit(x->args[0]->slot);
    x->bound |= slot_bit(x->args[0]->slot);
  }
  find_range(x);
}

Expr *x_intern(ExprPool *pool, Expr key) {
  Expr *x = table_get(&pool->interned, &key, offsetof(Expr, id));
  if (x) return x;
  key.id = pool->count++;
  derive(&key);
  x = arena_copy(pool->arena, &key, sizeof key);
  table_add(pool->arena, &pool->interned, x, offsetof(Expr, id));
  return x;
}

Expr *x_const(ExprPool *pool, Dtype dtype, Scalar number) {
  return x_intern(pool, (Expr){X_CONST, .dtype = dtype, .number = number});
}

Expr *x_number(ExprPool *pool, Dtype dtype, double number) {
  return x_const(pool, dtype, scalar_cast((Scalar){.f = number}, BERTH_F64, dtype));
}

Expr *x_int(ExprPool *pool, int64_t number) { return x_const(pool, BERTH_I64, (Scalar){.i = number}); }

Expr *x_identity(ExprPool *pool, OpCode reduction, Dtype dtype) {
  return x_const(pool, dtype, op_identity(reduction, dtype));
}

Expr *x_index(ExprPool *pool, int slot, int64_t extent) {
  return extent < 2 ? x_int(pool, 0)
                    : x_intern(pool, (Expr){X_INDEX, .dtype = BERTH_I64, .slot = slot, .number.i = extent});
}

Expr *x_fresh_index(ExprPool *pool, Slots used, int64_t extent) {
  Slots spare = ~used >> FIRST_SPARE_SLOT;
  if (!spare)
    fail(pool->arena->trap, BERTH_ERROR_SYSTEM, NOWHERE, "internal error: a kernel needs more than %d indices",
         SLOT_COUNT);
  return x_index(pool, FIRST_SPARE_SLOT + __builtin_ctzll(spare), extent);
}

Expr *x_load(ExprPool *pool, Buffer *buffer, Expr *address) {
  address = x_canonical(pool, address);
  if (buffer->role == BUFFER_CONSTANT && x_is_const(address) && address->low >= 0 && address->low < buffer->count)
    return x_const(pool, buffer->dtype, scalar_load(buffer->data, buffer->dtype, address->low));
  return x_intern(pool, (Expr){X_LOAD, .dtype = buffer->dtype, .buffer = buffer, .args = {address}});
}

static bool is_number(const Expr *x, int number) {
  return x_is_const(x) && (is_float(x->dtype) ? x->number.f == number : x->number.i == number);
}

/* A comparison of integers whose ranges decide it: 0 or 1, and otherwise -1. */
static int compare_ranges(OpCode op, const Expr *a, const Expr *b) {
  if (op == OP_GT || op == OP_GE) return compare_ranges(op == OP_GT ? OP_LT : OP_LE, b, a);
  if (op == OP_LT) return a->high < b->low ? 1 : a->low >= b->high ? 0 : -1;
  if (op == OP_LE) return a->high <= b->low ? 1 : a->low > b->high ? 0 : -1;
  return a->high < b->low || b->high < a->low ? op == OP_NE : -1;
}

/* Vector code holds true as -1, so bools are ordered as integers. */
static Expr *simplify_bools(ExprPool *pool, OpCode op, Expr *a, Expr *b) {
  if (op == OP_MAXIMUM || op == OP_MINIMUM) return x_op(pool, op == OP_MAXIMUM ? OP_OR : OP_AND, a, b);
  if (op >= OP_LT && op <= OP_GE) return x_op(pool, op, x_cast(pool, a, BERTH_I32), x_cast(pool, b, BERTH_I32));
  if (op != OP_AND && op != OP_OR) return NULL;
  if (x_is_const(a) && !x_is_const(b)) return simplify_bools(pool, op, b, a);
  return is_number(b, op == OP_AND) ? a : x_is_const(b) && !(a->has & HAS_CHECK) ? b : NULL;
}

static Expr *simplify_integers(ExprPool *pool, OpCode op, Expr *a, Expr *b) {
  int decided = op_is(op, GIVES_BOOL) && !((a->has | b->has) & HAS_CHECK) ? compare_ranges(op, a, b) : -1;
  if (decided >= 0) return x_number(pool, BERTH_BOOL, decided);
  /* A vector holds twice as many narrow indices. */
  if (op_is(op, GIVES_BOOL) && a->dtype == BERTH_I64 && a->free | b->free && x_fits_i32(a) && x_fits_i32(b) &&
      !((a->has | b->has) & (HAS_ELEMENT | HAS_CHECK)))
    return x_op(pool, op, x_cast(pool, a, BERTH_I32), x_cast(pool, b, BERTH_I32));
  if ((op == OP_ADD || op == OP_SUB) && is_number(b, 0)) return a;
  if (op == OP_ADD && is_number(a, 0)) return b;
  if ((op == OP_MINIMUM || op == OP_MAXIMUM) && a->high <= b->low && !((a->has | b->has) & HAS_CHECK))
    return op == OP_MINIMUM ? a : b;
  if ((op == OP_MINIMUM || op == OP_MAXIMUM) && b->high <= a->low && !((a->has | b->has) & HAS_CHECK))
    return op == OP_MINIMUM ? b : a;
  if (op == OP_MOD && a->low >= 0 && a->high < b->low && !(b->has & HAS_CHECK)) return a;
  if (op == OP_FLOORDIV && a->dtype == BERTH_I64 && a->low >= 0 && x_is_const(b) && b->low > 0)
    return x_quotient(pool, a, b->low);
  return NULL;
}

/* The powers that take at most three roundings' worth of error, with the infinities and zeros of `pow`. */
static Expr *simplify_power(ExprPool *pool, Expr *x, double power) {
  Expr *one = x_number(pool, x->dtype, 1);
  if (power == 1) return x;
  if (power == 2 || power == 4) return x_op(pool, OP_SQUARE, simplify_power(pool, x, power / 2), NULL);
  if (power == 3) return x_op(pool, OP_MUL, x_op(pool, OP_SQUARE, x, NULL), x);
  if (!is_float(x->dtype)) return NULL;
  if (power == -1 || power == -2) return simplify_power(pool, x_op(pool, OP_DIV, one, x), -power);
  if (fabs(power) != 0.5 && fabs(power) != 1.5) return NULL;
  Expr *base = x_where(pool, x_op(pool, OP_EQ, x, x_number(pool, x->dtype, -INFINITY)),
                       x_number(pool, x->dtype, INFINITY), x_op(pool, OP_ADD, x, x_number(pool, x->dtype, 0)));
  Expr *root = x_op(pool, OP_SQRT, base, NULL);
  if (power < 0) root = x_op(pool, OP_DIV, one, root);
  return fabs(power) == 0.5 ? root : x_op(pool, power < 0 ? OP_DIV : OP_MUL, root, base);
}

Expr *x_op(ExprPool *pool, OpCode op, Expr *a, Expr *b) {
  bool divides_by_zero = (op == OP_FLOORDIV || op == OP_MOD) && is_number(b, 0);
  Dtype dtype = op_is(op, GIVES_BOOL) ? BERTH_BOOL : a->dtype;
  if (x_is_const(a) && (!b || x_is_const(b)) && !divides_by_zero)
    return x_const(pool, dtype, op_apply(op, a->dtype, a->number, b ? b->number : a->number));
  if (op == OP_MUL && (is_number(a, 1) || is_number(b, 1))) return is_number(a, 1) ? b : a;
  if ((op == OP_LT || op == OP_GT) && is_float(a->dtype) && is_number(b, 0) && a->kind == X_OP && a->op == OP_SUB)
    return x_op(pool, op, a->args[0], a->args[1]);
  Expr *power = op == OP_POW && x_is_const(b)
                    ? simplify_power(pool, a, is_float(dtype) ? b->number.f : (double)b->number.i)
                    : NULL;
  if (power) return power;
  Expr *simpler = !b || is_float(a->dtype) ? NULL
                  : a->dtype == BERTH_BOOL ? simplify_bools(pool, op, a, b)
                                           : simplify_integers(pool, op, a, b);
  return simpler ? simpler : x_intern(pool, (Expr){X_OP, op, dtype, .args = {a, b}});
}

Expr *x_add_fused(ExprPool *pool, Expr *total, Expr *term) {
  if (!x_is_product(term)) return x_op(pool, OP_ADD, total, term);

  Expr *a = term->args[0], *b = term->op == OP_SQUARE ? a : term->args[1];
  return x_intern(pool, (Expr){X_FUSED, .dtype = term->dtype, .args = {a, b, total}});
}

Expr *x_combine(ExprPool *pool, OpCode reduction, Expr *total, Expr *term) {
  return reduction == OP_SUM ? x_add_fused(pool, total, term) : x_op(pool, OPS[reduction].combine, total, term);
}

Expr *x_where(ExprPool *pool, Expr *condition, Expr *a, Expr *b) {
  if (x_is_const(condition)) return condition->number.i ? a : b;
  return a == b ? x_after(pool, condition, a)
                : x_intern(pool, (Expr){X_OP, OP_WHERE, a->dtype, .args = {condition, a, b}});
}

Expr *x_cast(ExprPool *pool, Expr *x, Dtype dtype) {
  if (x->dtype == dtype) return x;
  if (x_is_const(x)) return x_const(pool, dtype, scalar_cast(x->number, x->dtype, dtype));
  if (dtype == BERTH_BOOL) return x_op(pool, OP_NE, x, x_number(pool, x->dtype, 0));
  if (x->dtype == BERTH_BOOL) return x_where(pool, x, x_number(pool, dtype, 1), x_number(pool, dtype, 0));
  return x_intern(pool, (Expr){X_OP, OP_CAST, dtype, .args = {x}});
}

Expr *x_reduce(ExprPool *pool, OpCode op, Expr *index, Expr *body) {
  bool finds = op == OP_ARGMAX || op == OP_ARGMIN;
  if (x_is_const(index)) return finds ? x_after(pool, body, index) : body;
  if (op == OP_SUM && body->kind == X_OP && body->op == OP_NEG)
    return x_op(pool, OP_SUB, x_number(pool, body->dtype, 0), x_reduce(pool, op, index, body->args[0]));
  if (finds || x_extent(index) > LONGEST_UNROLLED_REDUCTION || body->has & HAS_REDUCE)
    return x_intern(pool, (Expr){X_REDUCE, op, finds ? BERTH_I64 : body->dtype, .args = {index, body}});
  Expr *total = x_substitute_one(pool, body, index, x_int(pool, 0));
  for (int k = 1; k < x_extent(index); k++)
    total = x_combine(pool, op, total, x_substitute_one(pool, body, index, x_int(pool, k)));
  return total;
}

Expr *x_planned(ExprPool *pool, const Expr *reduce, ReductionPlan plan) {
  return x_intern(
      pool, (Expr){X_REDUCE, reduce->op, reduce->dtype, .plan = plan, .args = {reduce->args[0], reduce->args[1]}});
}

Expr *x_reduce_like(ExprPool *pool, const Expr *reduce, Expr *index, Expr *body) {
  Expr *x = x_reduce(pool, reduce->op, index, body);
  bool is_same_loop = x->kind == X_REDUCE && x->args[0] == index;
  return is_same_loop && reduce->plan.totals ? x_planned(pool, x, reduce->plan) : x;
}

Expr *x_check(ExprPool *pool, int site, Expr *holds, Expr *value, Expr *position, Expr *lane) {
  if (is_number(holds, 1)) return holds;
  return x_intern(pool, (Expr){X_CHECK, .dtype = BERTH_BOOL, .number.i = site, .args = {holds, value, position, lane}});
}

Expr *x_after(ExprPool *pool, Expr *check, Expr *x) {
  return check->has & HAS_CHECK ? x_intern(pool, (Expr){X_AFTER, .dtype = x->dtype, .args = {check, x}}) : x;
}

Expr *x_subscript(ExprPool *pool, Expr *index, int64_t size, Expr *safe) {
  if (!(safe->has & HAS_CHECK) || safe == index || !size) return safe;
  return x_intern(pool, (Expr){X_SUBSCRIPT, .dtype = BERTH_I64, .number.i = size, .args = {index, safe}});
}

Expr *x_random(ExprPool *pool, int word, Expr *position, Expr *const seeds[3]) {
  return x_intern(
      pool, (Expr){X_RANDOM, .dtype = BERTH_F32, .number.i = word, .args = {position, seeds[0], seeds[1], seeds[2]}});
}

Expr *x_variable(ExprPool *pool, Dtype dtype, const char *name, int vector_slot) {
  Expr *x = x_intern(pool, (Expr){X_VARIABLE, .dtype = dtype, .slot = vector_slot, .number.i = pool->count});
  x->name = name;
  x->name_slot = vector_slot;
  return x;
}
