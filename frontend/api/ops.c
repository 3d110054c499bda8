/* The functions that add ops, updates and effects to a graph. */
#include "frontend/api/builder.h"

#include <inttypes.h>

static OpCode callable_op(berth_graph *g, const char *name) {
  OpCode op;
  if (!name) graph_fail(g->graph, "the name of an op is NULL");
  if (op_find(name, &op) && !op_is(op, NOT_CALLABLE)) return op;
  Guess guess = {.typed = name};
  for (int i = 0; i < OP_COUNT; i++)
    if (!op_is(i, NOT_CALLABLE)) guess_offer(&guess, OPS[i].name);
  graph_fail(g->graph, "there is no op `%s`%s", name, guess_hint(&g->arena, &guess));
}

static void check_operand_count(berth_graph *g, OpCode op, int count) {
  int wanted = OPS[op].operands;
  if (wanted == ANY_COUNT && !count) graph_fail(g->graph, "%s needs at least one operand", OPS[op].name);
  if (wanted == ANY_COUNT || count == wanted) return;
  const char *hint = "";
  if (op_is(op, TAKES_AXES) && count == 2)
    hint = op == OP_TRANSPOSE ? "; give the order as axes=" : "; give an axis as axis=";
  if ((op == OP_MAX || op == OP_MIN) && count == 2)
    hint = "; give an axis as axis=, or compare two values with maximum or minimum";
  graph_fail(g->graph, "%s takes %d operand%s (%s), not %d%s", OPS[op].name, wanted, plural(wanted),
             OPS[op].operand_names, count, hint);
}

static void set_axes(berth_graph *g, Node *node, int count, const int64_t *axes) {
  require_array(g, count, axes);
  if (count && !op_is(node->op, TAKES_AXES)) graph_fail(g->graph, "%s takes no axis", OPS[node->op].name);
  if (count > MAX_RANK) graph_fail(g->graph, "a tensor has at most %d axes", MAX_RANK);
  for (int i = 0; i < count; i++) {
    if (axes[i] < -MAX_RANK || axes[i] >= MAX_RANK)
      graph_fail(g->graph, "%s: there is no axis %" PRId64, OPS[node->op].name, axes[i]);
    node->attributes.axes[node->attributes.axis_count++] = (int8_t)axes[i];
  }
}

/* The operands that share a dtype meet each other, and the rest settle. */
static void type_operands(berth_graph *g, Node *node) {
  int first = node->op == OP_WHERE, end = node->args.count;
  if (OPS[node->op].shape_operands) end = node->op == OP_LINSPACE ? 2 : 0;
  literals_meet(g, node->op, end - first, node->args.at + first);
  EACH(i, node->args) node->args.at[i] = literal_settles(g, node->args.at[i]);
}

static Value *apply(berth_graph *g, const char *name, int count, const berth_value *args, int axis_count,
                    const int64_t *axes) {
  Node *node = node_new(g->graph, callable_op(g, name));
  require_array(g, count, args);
  check_operand_count(g, node->op, count);
  set_axes(g, node, axis_count, axes);
  for (int i = 0; i < count; i++) PUSH(&g->arena, node->args, operand_of(g, args[i]));
  Value *folded = literals_fold(g, node);
  if (folded) return folded;
  type_operands(g, node);
  return graph_add(g->graph, node)->results.at[0];
}

berth_value berth_op_along(berth_graph *g, const char *op, int count, const berth_value *args, int axis_count,
                           const int64_t *axes) {
  BUILDING(g, NO_VALUE);
  return handle_of(g, apply(g, op, count, args, axis_count, axes));
}

berth_value berth_op(berth_graph *g, const char *op, int count, const berth_value *args) {
  return berth_op_along(g, op, count, args, 0, NULL);
}

static Value *cast(berth_graph *g, Value *x, Dtype dtype) {
  if (!berth_dtype_name(dtype)) graph_fail(g->graph, "%d is not a dtype", (int)dtype);
  if (!x->literal) return add_cast(g->graph, x, dtype);
  /* A cast asks for what meeting refuses, so such a literal is cast from its 64 bits. */
  bool narrows = dtype == BERTH_BOOL || (is_float(x->type.dtype) && !is_float(dtype));
  return add_cast(g->graph, literal_meets(g, x, narrows ? x->type.dtype : dtype), dtype);
}

berth_value berth_cast(berth_graph *g, berth_value x, berth_dtype dtype) {
  BUILDING(g, NO_VALUE);
  return handle_of(g, cast(g, operand_of(g, x), dtype));
}

berth_subscript berth_pick(berth_value index) { return (berth_subscript){.index = index}; }

berth_subscript berth_slice(berth_value start, berth_value stop, berth_value step) {
  return (berth_subscript){.start = start, .stop = stop, .step = step};
}

static void add_subscripts(berth_graph *g, Node *node, int count, const berth_subscript *at) {
  require_array(g, count, at);
  if (count > MAX_RANK) graph_fail(g->graph, "%d subscripts, but a tensor has at most %d axes", count, MAX_RANK);
  for (int i = 0; i < count; i++) {
    const berth_value parts[] = {at[i].index, at[i].start, at[i].stop, at[i].step};
    unsigned form = berth_is_none(parts[0]) ? SLICE : PICK;
    for (int part = 0; part < (form == PICK ? 1 : 4); part++) {
      if (berth_is_none(parts[part])) continue;
      PUSH(&g->arena, node->args, literal_settles(g, operand_of(g, parts[part])));
      if (part) form |= SLICE << part;
    }
    node->attributes.subscripts[node->attributes.subscript_count++] = (uint8_t)form;
  }
}

berth_value berth_index(berth_graph *g, berth_value x, int count, const berth_subscript *at) {
  BUILDING(g, NO_VALUE);
  Node *node = node_new(g->graph, OP_INDEX);
  PUSH(&g->arena, node->args, literal_settles(g, operand_of(g, x)));
  add_subscripts(g, node, count, at);
  return handle_of(g, graph_add(g->graph, node)->results.at[0]);
}

static Value *change(berth_graph *g, OpCode op, Value *x, int count, const berth_subscript *at, berth_value value) {
  Node *node = node_new(g->graph, op);
  PUSH(&g->arena, node->args, x);
  PUSH(&g->arena, node->args, operand_of(g, value));
  literals_meet(g, op, 2, node->args.at);
  add_subscripts(g, node, count, at);
  return graph_add(g->graph, node)->results.at[0];
}

berth_value berth_set(berth_graph *g, berth_value x, int count, const berth_subscript *at, berth_value value) {
  BUILDING(g, NO_VALUE);
  return handle_of(g, change(g, OP_SET, operand_of(g, x), count, at, value));
}

berth_value berth_add_to(berth_graph *g, berth_value x, int count, const berth_subscript *at, berth_value value) {
  BUILDING(g, NO_VALUE);
  return handle_of(g, change(g, OP_ADD_TO, operand_of(g, x), count, at, value));
}

Value *state_of(berth_graph *g, berth_value variable) {
  const Value *value = value_of(g, variable);
  if (!is_state(value))
    graph_fail(g->graph,
               "this is a value, not a variable: declare one with `var`, or make a changed copy with set or add_to");
  return g->graph->variables.at[value->variable].state;
}

berth_value berth_read(berth_graph *g, berth_value variable) {
  BUILDING(g, NO_VALUE);
  return handle_of(g, ADD(g->graph, OP_READ, state_of(g, variable)));
}

void berth_assign(berth_graph *g, berth_value variable, int count, const berth_subscript *at, berth_value value) {
  BUILDING(g, );
  set_state(g, change(g, OP_SET, state_of(g, variable), count, at, value));
}

void berth_assign_add(berth_graph *g, berth_value variable, int count, const berth_subscript *at, berth_value value) {
  BUILDING(g, );
  set_state(g, change(g, OP_ADD_TO, state_of(g, variable), count, at, value));
}

static void add_print(berth_graph *g, int count, const berth_value *values, const char *const *texts) {
  Node *node = node_new(g->graph, OP_PRINT);
  require_array(g, count, texts ? (const void *)texts : values);
  for (int i = 0; i < count; i++) {
    const char *text = texts && texts[i] ? arena_string(&g->arena, texts[i]) : NULL;
    PUSH(&g->arena, node->texts, text);
    if (!text) PUSH(&g->arena, node->args, literal_settles(g, operand_of(g, values ? values[i] : NO_VALUE)));
  }
  graph_add(g->graph, node);
}

void berth_print(berth_graph *g, int count, const berth_value *values, const char *const *texts) {
  BUILDING(g, );
  add_print(g, count, values, texts);
}

void berth_assert(berth_graph *g, berth_value condition, const char *message) {
  BUILDING(g, );
  Node *node = node_new(g->graph, OP_ASSERT);
  PUSH(&g->arena, node->args, literal_settles(g, operand_of(g, condition)));
  PUSH(&g->arena, node->texts, required_text(g, message, "the message of an assert"));
  graph_add(g->graph, node);
}
