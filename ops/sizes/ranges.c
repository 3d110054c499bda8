/* The least and the most that each integer can be. They bound sizes, and spare slices the work of cutting themselves
 * short. They hold even after a fault, when a kernel goes on with a safe subscript or divisor. */
#include "ops/shape.h"
#include "ops/sizes/sizes.h"

/* Looking through a larger constant would take longer than it is worth. */
enum { MOST_READ_ELEMENTS = 1 << 16 };

typedef struct {
  int64_t low, high;
} Range;

#define WHOLE ((Range){INT64_MIN, INT64_MAX})
#define EMPTY ((Range){INT64_MAX, INT64_MIN})

static Range range_of(const Value *value) {
  return is_float(value->type.dtype) ? WHOLE : (Range){value->low, value->high};
}

static Range either(Range a, Range b) { return (Range){MIN(a.low, b.low), MAX(a.high, b.high)}; }

static Range any_of(Values values, int first) {
  Range range = EMPTY;
  for (int i = first; i < values.count; i++) range = either(range, range_of(values.at[i]));
  return range;
}

static Range of_constant(const Node *node) {
  const Type *type = &node->results.at[0]->type;
  int64_t count = type_count(type);
  if (count > MOST_READ_ELEMENTS) return WHOLE;

  Range range = EMPTY;
  for (int64_t i = 0; i < count; i++) {
    int64_t number = scalar_load(node->data, type->dtype, i).i;
    range = either(range, (Range){number, number});
  }
  return range;
}

static bool overflows(OpCode op, int64_t a, int64_t b, int64_t *result) {
  if (op == OP_ADD) return __builtin_add_overflow(a, b, result);
  if (op == OP_SUB) return __builtin_sub_overflow(a, b, result);
  return __builtin_mul_overflow(a, b, result);
}

static Range of_arithmetic(OpCode op, Range a, Range b) {
  Range range = EMPTY;
  for (int corner = 0; corner < 4; corner++) {
    int64_t end;
    if (overflows(op, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low, &end)) return WHOLE;
    range = either(range, (Range){end, end});
  }
  return range;
}

static Range of_elementwise(const Node *node) {
  Range a = range_of(node->args.at[0]), b = range_of(LAST(node->args));
  switch (node->op) {
  case OP_ADD:
  case OP_SUB:
  case OP_MUL: return of_arithmetic(node->op, a, b);
  case OP_NEG: return of_arithmetic(OP_SUB, (Range){0, 0}, a);
  case OP_MINIMUM: return (Range){MIN(a.low, b.low), MIN(a.high, b.high)};
  case OP_MAXIMUM: return (Range){MAX(a.low, b.low), MAX(a.high, b.high)};
  case OP_MOD: return b.low > 0 ? (Range){0, b.high - 1} : WHOLE;
  case OP_FLOORDIV: return b.low > 0 ? (Range){MIN(a.low, 0), MAX(a.high, 0) / b.low} : WHOLE;
  case OP_WHERE: return any_of(node->args, 1);
  case OP_CAST: return a;
  default: return WHOLE;
  }
}

static Range of_reduction(const Node *node) {
  const Value *x = node->args.at[0];
  Range terms = {1, 1};
  for (int axis = 0; axis < x->type.rank; axis++) {
    int64_t size = x->type.dims[axis];
    if (reduced_axes(node) >> axis & 1) terms = of_arithmetic(OP_MUL, terms, (Range){MAX(size, 0), size_bound(size)});
  }

  if (node->op == OP_SUM) return of_arithmetic(OP_MUL, terms, range_of(x));
  if (node->op == OP_ARGMAX || node->op == OP_ARGMIN) return (Range){0, MAX(terms.high - 1, 0)};
  return (node->op == OP_MAX || node->op == OP_MIN) && terms.low > 0 ? range_of(x) : WHOLE;
}

/* A failed subscript reads element 0, which a tensor that may be empty need not have. */
static Range of_index(const Node *node) {
  const Value *x = node->args.at[0];
  return node->traits & CAN_FAIL && type_count(&x->type) <= 0 ? WHOLE : range_of(x);
}

static Range of_control(const Node *node, int position) {
  if (position < node->attributes.carries) return WHOLE;

  Range range = EMPTY;
  for (int i = 0; i < body_count(node); i++) range = either(range, range_of(node->bodies[i]->yields.at[position]));
  return range;
}

static Range of_result(const Node *node, int position) {
  if (op_is_elementwise(node->op)) return of_elementwise(node);
  if (op_is(node->op, IS_REDUCTION)) return of_reduction(node);
  if (op_is(node->op, IS_CONTROL)) return of_control(node, position);
  if (op_is(node->op, IS_VIEW)) return range_of(node->args.at[0]);

  const Type *type = &node->results.at[0]->type;
  switch (node->op) {
  case OP_CONST: return of_constant(node);
  case OP_DIMENSION: return (Range){0, node->attributes.length};
  case OP_RANGE:
  case OP_ARGSORT: return (Range){0, MAX(size_bound(type->dims[type->rank - 1]) - 1, 0)};
  case OP_INDEX: return of_index(node);
  case OP_FILL: return range_of(node->args.at[1]);
  case OP_STACK:
  case OP_CONCAT: return any_of(node->args, 0);
  default: return WHOLE;
  }
}

void find_ranges(Node *node) {
  FOR_EACH(Value, result, node->results) {
    if (result->type.dtype == BERTH_U64) continue;
    if (!is_integer(result->type.dtype) || is_state(result) || !type_count(&result->type)) continue;

    /* A range that passes that of the dtype may wrap, and so tells nothing. */
    Range range = of_result(node, result->position);
    if (range.low < result->low || range.high > result->high || range.low > range.high) continue;
    result->low = range.low;
    result->high = range.high;
  }
}

void inherit_range(Value *value, const Value *equal) {
  if (!is_integer(value->type.dtype) || value->type.dtype != equal->type.dtype || is_state(value)) return;
  if (equal->low > value->high || equal->high < value->low) return;

  value->low = MAX(value->low, equal->low);
  value->high = MIN(value->high, equal->high);
}
