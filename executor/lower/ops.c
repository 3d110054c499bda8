/* Lowering of ops: the expression for one element of a result, from those of the operands. */
#include "executor/lower/lower.h"
#include "ops/custom.h"
#include "ops/shape.h"

#include <math.h>
#include <stdlib.h>

/* A concat this short is a choice between its parts, which unrolling resolves. A longer one is stored. */
enum { LONGEST_CHOSEN_CONCAT = 4 };

#define ARG(i) (l->node->args.at[i])
#define RESULT (&l->node->results.at[0]->type)

/* How often a reader over the lanes in `slots` and the axes of `type` evaluates each element of `x`. */
static double repeats_of(Lowering *l, const Expr *x, const Type *type, Slots slots) {
  double repeats = 1;
  Exprs indices = indices_among(l, type, (slots | AXIS_SLOTS) & ~x->free);
  FOR_EACH(Expr, index, indices) repeats *= (double)x_extent(index);
  return repeats;
}

static Slots operand_slots(const Lowering *l) {
  Slots slots = 0;
  FOR_EACH(Value, arg, l->node->args) slots |= lowered(l, arg)->expr->free;
  return slots;
}

Expr *broadcast_over(Lowering *l, const Value *value, const Type *to, Slots lanes) {
  return repeated_operand(l, value, repeats_of(l, lowered(l, value)->expr, to, lanes));
}

static Expr *broadcast_operand(Lowering *l, const Value *value, const Type *to) {
  return broadcast_over(l, value, to, operand_slots(l));
}

/* The element of a value at these indices, one for each of its axes. */
static Expr *element(Lowering *l, Expr *x, const Type *type, Expr *const *indices) {
  Substitution s = {0};
  for (int axis = 0; axis < type->rank; axis++) substitution_add(&s, axis_index(l, type, axis), indices[axis]);
  return x_substitute(l->x, x, &s);
}

/* A kernel goes on after a fault, with an operand that is safe. */
static Expr *guard_second_operand(Lowering *l, Expr *a, Expr *b) {
  bool is_power = l->node->op == OP_POW;
  Expr *holds = x_op(l->x, is_power ? OP_GE : OP_NE, b, x_number(l->x, b->dtype, 0));
  return x_where(l->x, checked(l, is_power ? FAULT_POWER : FAULT_DIVISION, 0, holds, is_power ? b : a), b,
                 x_number(l->x, b->dtype, 1));
}

/* Whether the operand is a product that nothing else needs rounded. A subtraction never fuses, so that a product minus
 * itself, or minus the largest of its kind, is exactly zero. */
static bool fuses_into_sum(const Lowering *l, int position) {
  if (l->node->op != OP_ADD) return false;

  const Value *value = ARG(position);
  return x_is_product(lowered(l, value)->expr) && l->reads[value->id] == 1;
}

static Expr *elementwise(Lowering *l) {
  const Node *node = l->node;
  Expr *args[3] = {0};
  EACH(i, node->args) args[i] = broadcast_operand(l, ARG(i), RESULT);
  if (node->op == OP_WHERE) return x_where(l->x, args[0], args[1], args[2]);
  if (node->op == OP_CAST) return x_cast(l->x, args[0], RESULT->dtype);
  if (node->traits & CAN_FAIL) args[1] = guard_second_operand(l, args[0], args[1]);
  if (fuses_into_sum(l, 1)) return x_add_fused(l->x, args[0], args[1]);
  if (fuses_into_sum(l, 0)) return x_add_fused(l->x, args[1], args[0]);
  return x_op(l->x, node->op, args[0], args[1]);
}

static Expr *reduction(Lowering *l) {
  const Node *node = l->node;
  const Type *type = &ARG(0)->type;
  bool finds = node->op == OP_ARGMAX || node->op == OP_ARGMIN;
  if (node->traits & CAN_FAIL)
    return x_after(l->x, checked(l, FAULT_EMPTY, 0, x_number(l->x, BERTH_BOOL, 0), x_int(l->x, 0)),
                   x_number(l->x, RESULT->dtype, 0));
  if (!reduced_count(node)) return x_const(l->x, RESULT->dtype, op_identity(node->op, RESULT->dtype));
  Expr *body = operand(l, ARG(0));
  if (type->dtype == BERTH_BOOL) body = x_cast(l->x, body, finds ? BERTH_I32 : RESULT->dtype);

  /* One index for all the axes is best, unless finding them again takes divisions. */
  Substitution joined = {0}, apart = {0};
  Exprs axes = {0}, indices = {0};
  Slots used = body->free | body->bound;
  for (int axis = 0, kept = 0; axis < type->rank; axis++) {
    Expr *index = axis_index(l, type, axis);
    if (reduced_axes(node) >> axis & 1) {
      PUSH(l->arena, axes, index);
      PUSH(l->arena, indices, x_fresh_index(l->x, used, type->dims[axis]));
      used |= LAST(indices)->free;
      substitution_add(&apart, index, LAST(indices));
    } else {
      substitution_add(&apart, index, axis_index(l, RESULT, kept));
      substitution_add(&joined, index, axis_index(l, RESULT, kept++));
    }
  }
  Expr *flat = x_fresh_index(l->x, body->free | body->bound, reduced_count(node));
  substitute_digits(l->x, &joined, axes, flat);
  Expr *flat_body = x_substitute(l->x, body, &joined);
  if (finds || !op_may_regroup(node->op, type->dtype) || !(flat_body->has & HAS_QUOTIENT))
    return x_reduce(l->x, node->op, flat, flat_body);
  body = x_substitute(l->x, body, &apart);
  for (int i = indices.count - 1; i >= 0; i--) body = x_reduce(l->x, node->op, indices.at[i], body);
  return body;
}

static Expr *matmul(Lowering *l) {
  const Type *types[] = {&ARG(0)->type, &ARG(1)->type};
  int64_t terms = types[0]->dims[types[0]->rank - 1];
  if (!terms) return x_number(l->x, RESULT->dtype, 0);
  int has_rows = types[0]->rank > 1, has_columns = types[1]->rank > 1, batch = RESULT->rank - has_rows - has_columns;
  Expr *factors[2];
  for (int side = 0; side < 2; side++) {
    double lanes = repeats_of(l, lowered(l, ARG(side))->expr, types[side], operand_slots(l));
    double products = (double)type_count(RESULT) * (double)terms;
    factors[side] = repeated_operand(l, ARG(side), lanes * products / (double)type_count(types[side]));
  }
  Expr *k = x_fresh_index(l->x, factors[0]->bound | factors[1]->bound, terms);
  for (int side = 0; side < 2; side++) {
    int rank = types[side]->rank;
    Expr *indices[MAX_RANK] = {k};
    for (int axis = 0; axis < rank - 2; axis++) indices[axis] = axis_index(l, RESULT, batch - (rank - 2) + axis);
    if (rank > 1) {
      indices[rank - 1 - side] = k;
      indices[rank - 2 + side] = axis_index(l, RESULT, side ? RESULT->rank - 1 : batch);
    }
    factors[side] = element(l, factors[side], types[side], indices);
  }
  return x_reduce(l->x, OP_SUM, k, x_op(l->x, OP_MUL, factors[0], factors[1]));
}

static Expr *reshape(Lowering *l) {
  Substitution s = {0};
  substitute_digits(l->x, &s, axis_indices(l, &ARG(0)->type), x_position(l->x, axis_indices(l, RESULT)));
  return x_substitute(l->x, operand(l, ARG(0)), &s);
}

static Expr *transpose(Lowering *l) {
  Expr *indices[MAX_RANK] = {0};
  for (int axis = 0; axis < RESULT->rank; axis++) indices[l->node->attributes.axes[axis]] = axis_index(l, RESULT, axis);
  return element(l, operand(l, ARG(0)), &ARG(0)->type, indices);
}

/* The operand of a stack has no axis where its position is chosen, and so a length of 1 there. */
static int64_t part_length(const Lowering *l, const Value *part) {
  return l->node->op == OP_STACK ? 1 : part->type.dims[l->node->attributes.axes[0]];
}

static Expr *choose_part(Lowering *l, Expr *along) {
  Slots outer = operand_slots(l);
  Expr *chosen = NULL;
  int64_t end = x_extent(along);
  for (int i = l->node->args.count - 1; i >= 0; end -= part_length(l, ARG(i--))) {
    int64_t length = part_length(l, ARG(i));
    if (!length) continue;
    Expr *part = broadcast_over(l, ARG(i), &ARG(i)->type, outer);
    Expr *inside = x_op(l->x, OP_MAXIMUM, x_op(l->x, OP_SUB, along, x_int(l->x, end - length)), x_int(l->x, 0));
    if (length > 1) part = x_substitute_one(l->x, part, along, x_op(l->x, OP_MINIMUM, inside, x_int(l->x, length - 1)));
    chosen = chosen ? x_where(l->x, x_op(l->x, OP_LT, along, x_int(l->x, end)), part, chosen) : part;
  }
  return chosen;
}

static Expr *concat(Lowering *l) {
  Expr *along = axis_index(l, RESULT, l->node->attributes.axes[0]);
  bool cheap = x_extent(along) <= LONGEST_CHOSEN_CONCAT;
  FOR_EACH(Value, part, l->node->args) cheap &= !(lowered(l, part)->expr->has & HAS_REDUCE);
  if (cheap || x_is_const(along)) return choose_part(l, along);

  Slots outer = operand_slots(l), lanes = outer | AXIS_SLOTS;
  Exprs indices = indices_among(l, RESULT, lanes);
  Expr *address = x_position(l->x, indices);
  Buffer *buffer = temporary(l, "joined", RESULT->dtype, address->high + 1);
  int64_t start = 0;
  FOR_EACH(Value, part, l->node->args) {
    if (!part_length(l, part)) continue;
    Expr *place = x_scale_add(l->x, x_index(l->x, along->slot, part_length(l, part)), 1, x_int(l->x, start));
    Store store = {buffer, x_canonical(l->x, x_substitute_one(l->x, address, along, place)),
                   broadcast_over(l, part, &part->type, outer), .adds = false};
    emit_stmt(l, nest_new(l->p, l->node, l->device, indices_among(l, &part->type, lanes), store));
    start += part_length(l, part);
  }
  return x_load(l->x, buffer, address);
}

/* Where each element of the part lies in the whole. */
typedef struct {
  Expr *indices[MAX_RANK];
  Expr *unread;   /* the checks on axes that the whole's expression does not depend on */
  Slots gathered; /* the part's axes that come from an index tensor */
} Coordinates;

static Expr *pick(Lowering *l, const Access *access, int axis, Coordinates *c, Slots whole_slots) {
  const Value *subscript = access->axes[axis].index;
  if (lowered(l, subscript)->expr->has & HAS_REDUCE) store_value(l, subscript);
  Expr *axes[MAX_RANK] = {0}, *size = x_int(l->x, ARG(0)->type.dims[axis]), *zero = x_int(l->x, 0);
  for (int i = 0; i < subscript->type.rank; i++) {
    axes[i] = axis_index(l, &access->part, access->axes[axis].part_axis + i);
    c->gathered |= axes[i]->free;
  }
  Expr *index = x_cast(l->x, element(l, operand(l, subscript), &subscript->type, axes), BERTH_I64);
  Expr *wrapped = x_where(l->x, x_op(l->x, OP_LT, index, zero), x_op(l->x, OP_ADD, index, size), index);
  Expr *holds = x_op(l->x, OP_AND, x_op(l->x, OP_GE, index, x_int(l->x, -size->low)), x_op(l->x, OP_LT, index, size));
  Expr *safe =
      x_subscript(l->x, index, size->low, x_where(l->x, checked(l, FAULT_INDEX, axis, holds, index), wrapped, zero));
  if (!(whole_slots & axis_index(l, &ARG(0)->type, axis)->free)) c->unread = x_after(l->x, c->unread, safe);
  return safe;
}

static Coordinates coordinates(Lowering *l, const Access *access, Slots whole_slots) {
  Coordinates c = {.unread = x_int(l->x, 0)};
  for (int axis = 0; axis < ARG(0)->type.rank; axis++)
    c.indices[axis] = access->axes[axis].index
                          ? pick(l, access, axis, &c, whole_slots)
                          : x_scale_add(l->x, axis_index(l, &access->part, access->axes[axis].part_axis),
                                        access->axes[axis].step, x_int(l->x, access->axes[axis].start));
  return c;
}

static Expr *gather(Lowering *l) {
  Access access = node_access(NULL, l->node);
  double picks = repeats_of(l, lowered(l, ARG(0))->expr, &ARG(0)->type, operand_slots(l));
  for (int axis = 0; axis < ARG(0)->type.rank; axis++)
    if (access.axes[axis].index && access.axes[axis].index->type.rank) picks = INFINITY;
  Expr *whole = repeated_operand(l, ARG(0), picks);
  Coordinates c = coordinates(l, &access, whole->free);
  return x_after(l->x, c.unread, element(l, whole, &ARG(0)->type, c.indices));
}

bool update_can_inline(const Node *node) {
  Access access = node_access(NULL, node);
  for (int axis = 0; axis < node->args.at[0]->type.rank; axis++)
    if (access.axes[axis].index ? access.axes[axis].index->type.rank : llabs(access.axes[axis].step) != 1) return false;
  return !is_update(node) && type_count(&node->results.at[0]->type);
}

/* In an inlined map, each element asks whether it lies in the part. */
static Expr *chosen_update(Lowering *l, const Access *access) {
  Expr *inside = x_number(l->x, BERTH_BOOL, 1), *places[MAX_RANK] = {0};
  Coordinates c = coordinates(l, access, 0);
  for (int axis = 0; axis < RESULT->rank; axis++) {
    Expr *at = axis_index(l, RESULT, axis), *wanted = c.indices[axis];
    if (!access->axes[axis].index) {
      int64_t start = access->axes[axis].start, step = access->axes[axis].step;
      int part_axis = access->axes[axis].part_axis;
      Expr *place = x_op(l->x, OP_MAXIMUM, x_scale_add(l->x, at, step, x_int(l->x, -start * step)), x_int(l->x, 0));
      places[part_axis] = x_op(l->x, OP_MINIMUM, place, x_int(l->x, access->part.dims[part_axis] - 1));
      wanted = x_scale_add(l->x, places[part_axis], step, x_int(l->x, start));
    }
    if (at != wanted) inside = x_op(l->x, OP_AND, inside, x_op(l->x, OP_EQ, at, wanted));
  }
  Expr *value = element(l, broadcast_operand(l, ARG(1), RESULT), &access->part, places);
  Expr *old = broadcast_operand(l, ARG(0), RESULT);
  return x_where(l->x, inside, l->node->op == OP_SET ? value : x_op(l->x, OP_ADD, old, value), old);
}

static Expr *update(Lowering *l) {
  const Node *node = l->node;
  Access access = node_access(NULL, node);
  const Buffer *held = whole_buffer(l, ARG(0));
  if (!type_count(&access.part)) return operand(l, ARG(0));
  if (!node->attributes.subscript_count && !(held && held->shared && is_linear(l, ARG(0)))) {
    Expr *value = broadcast_operand(l, ARG(1), RESULT);
    return node->op == OP_SET ? value : x_op(l->x, OP_ADD, operand(l, ARG(0)), value);
  }
  if (l->lanes.count) return chosen_update(l, &access);
  Buffer *buffer = take_over(l, ARG(0), "changed");
  Expr *value = broadcast_operand(l, ARG(1), &access.part), *whole = whole_load(l, buffer, RESULT);
  Coordinates c = coordinates(l, &access, type_count(RESULT) ? whole->free : 0);
  if (!type_count(RESULT)) buffer = temporary(l, "nowhere", RESULT->dtype, 1);
  Expr *address =
      type_count(RESULT) ? x_canonical(l->x, element(l, whole->args[0], RESULT, c.indices)) : x_int(l->x, 0);
  Stmt *nest = nest_new(l->p, node, l->device, axis_indices(l, &access.part),
                        (Store){buffer, address, x_after(l->x, c.unread, value), .adds = node->op == OP_ADD_TO});
  nest->ordered = type_count(RESULT) ? c.gathered : nest_slots(nest);
  emit_stmt(l, nest);
  return whole;
}

static Expr *linspace(Lowering *l) {
  Dtype dtype = RESULT->dtype;
  Expr *start = broadcast_operand(l, ARG(0), RESULT), *stop = broadcast_operand(l, ARG(1), RESULT),
       *index = axis_index(l, RESULT, 0);
  if (x_is_const(index)) return start;
  Expr *last = x_int(l->x, RESULT->dims[0] - 1),
       *step = x_op(l->x, OP_DIV, x_op(l->x, OP_SUB, stop, start), x_cast(l->x, last, dtype));
  return x_where(l->x, x_op(l->x, OP_EQ, index, last), stop,
                 x_op(l->x, OP_ADD, start, x_op(l->x, OP_MUL, x_cast(l->x, index, dtype), step)));
}

static Expr *random_numbers(Lowering *l) {
  Expr *seed = repeated_operand(l, ARG(1), (double)type_count(RESULT)), *seeds[3];
  for (int i = 0; i < 3; i++)
    seeds[i] = i < type_count(&ARG(1)->type)
                   ? x_cast(l->x, element(l, seed, &ARG(1)->type, (Expr *[]){x_int(l->x, i)}), BERTH_I64)
                   : x_int(l->x, 0);
  Expr *position = x_position(l->x, axis_indices(l, RESULT)), *first = x_random(l->x, 0, position, seeds);
  if (l->node->op == OP_UNIFORM) return first;
  Expr *logarithm = x_op(l->x, OP_LOG, x_op(l->x, OP_SUB, x_number(l->x, BERTH_F32, 1), first), NULL);
  Expr *radius = x_op(l->x, OP_SQRT, x_op(l->x, OP_MUL, x_number(l->x, BERTH_F32, -2), logarithm), NULL);
  Expr *angle = x_op(l->x, OP_MUL, x_random(l->x, 1, position, seeds), x_number(l->x, BERTH_F32, 2 * M_PI));
  return x_op(l->x, OP_MUL, radius, x_op(l->x, OP_COS, angle, NULL));
}

static Expr *argsort(Lowering *l) {
  int64_t count = type_count(RESULT), length = RESULT->dims[RESULT->rank - 1];
  Stmt *sort = stmt_new(l->p, STMT_SORT, l->node, l->device);
  PUSH(l->arena, sort->buffers, in_buffer(l, ARG(0)));
  PUSH(l->arena, sort->buffers, temporary(l, "order", BERTH_I64, count));
  PUSH(l->arena, sort->buffers, temporary(l, "spare", BERTH_I64, length));
  Stmt *rows = for_new(l->p, l->node, l->device, counter_new(l->p, "row", count / length, l->node), count / length);
  rows->parallel = true;
  sort->begin = x_scale_add(l->x, x_scalar(l->p, rows->counter), length, x_int(l->x, 0));
  sort->trips = length;
  PUSH(l->arena, rows->blocks[0], sort);
  emit_stmt(l, rows);
  return whole_load(l, sort->buffers.at[1], RESULT);
}

static void print(Lowering *l) {
  Stmt *stmt = stmt_new(l->p, STMT_PRINT, l->node, l->device);
  FOR_EACH(Value, arg, l->node->args) PUSH(l->arena, stmt->buffers, in_buffer(l, arg));
  stmt->site = l->p->sites.count;
  PUSH(l->arena, l->p->sites, (Site){.node = l->node});
  emit_stmt(l, stmt);
}

static Expr *custom(Lowering *l) {
  const Node *node = l->node;
  if (custom_of(node)->source) {
    Expr formula = {X_FORMULA, .dtype = RESULT->dtype, .number.i = custom_of(node)->number};
    EACH(i, node->args) formula.args[i] = operand(l, ARG(i));
    l->p->formulas[formula.number.i] = custom_of(node)->source;
    return x_intern(l->x, formula);
  }
  Stmt *call = stmt_new(l->p, STMT_CALL, node, l->device);
  FOR_EACH(Value, arg, node->args) PUSH(l->arena, call->buffers, in_buffer(l, arg));
  PUSH(l->arena, call->buffers, temporary(l, "called", RESULT->dtype, type_count(RESULT)));
  call->site = l->p->sites.count;
  call->begin = l->lane ? l->lane : x_int(l->x, NO_LANE);
  PUSH(l->arena, l->p->sites, (Site){node, .kind = FAULT_CUSTOM});
  emit_stmt(l, call);
  return whole_load(l, LAST(call->buffers), RESULT);
}

static Expr *external(Lowering *l, BufferRole role, const char *purpose) {
  Buffer *buffer = buffer_new(l->p, purpose, RESULT->dtype, type_count(RESULT), l->node);
  buffer->role = role;
  buffer->slot = l->node->attributes.slot;
  buffer->data = l->node->data;
  if (role == BUFFER_VARIABLE) l->variables[buffer->slot] = buffer;
  buffer->device = role == BUFFER_VARIABLE ? l->device : input_device(l->p->graph, l->node);
  /* A variable whose last state is kept gets all of that state at the end, so until then its buffer is free to use. */
  if (role == BUFFER_VARIABLE && l->p->graph->variables.at[buffer->slot].state) buffer->owner = l->frame->id;
  return whole_load(l, buffer, RESULT);
}

Expr *lower_op(Lowering *l, const Node *node) {
  switch (node->op) {
  case OP_PRINT: print(l); return NULL;
  case OP_ASSERT: emit_check(l, checked(l, FAULT_ASSERT, 0, operand(l, ARG(0)), x_int(l->x, 0))); return NULL;
  case OP_CONST: return external(l, BUFFER_CONSTANT, "constant");
  case OP_INPUT: return external(l, BUFFER_INPUT, "in");
  case OP_VAR: return node->args.count ? operand(l, ARG(0)) : external(l, BUFFER_VARIABLE, "var");
  case OP_CUSTOM: return custom(l);
  case OP_SET:
  case OP_ADD_TO: return update(l);
  default: break;
  }
  if (!type_count(RESULT)) return x_number(l->x, RESULT->dtype, 0);
  switch (node->op) {
  case OP_RESHAPE: return reshape(l);
  case OP_TRANSPOSE: return transpose(l);
  case OP_BROADCAST: return broadcast_operand(l, ARG(0), RESULT);
  case OP_FILL: return broadcast_operand(l, ARG(1), RESULT);
  case OP_CONCAT:
  case OP_STACK: return concat(l);
  case OP_INDEX: return gather(l);
  case OP_RANGE: return axis_index(l, RESULT, 0);
  case OP_LINSPACE: return linspace(l);
  case OP_UNIFORM:
  case OP_NORMAL: return random_numbers(l);
  case OP_MATMUL: return matmul(l);
  case OP_ARGSORT: return argsort(l);
  default: return op_is(node->op, IS_REDUCTION) ? reduction(l) : elementwise(l);
  }
}
