/* The functions that add ops, updates and effects to a graph. */
#include "frontend/builder/builder.h"

#include <inttypes.h>

#define REFUSE(arena, where, ...) fail((arena)->trap, BERTH_ERROR_GRAPH, where, __VA_ARGS__)

void offer_op_names(Guess *guess, const CustomOps *customs) {
  for (int i = 0; i < OP_COUNT; i++)
    if (!op_is(i, NOT_CALLABLE)) guess_offer(guess, OPS[i].name);
  for (int i = 0; i < custom_count(customs); i++) guess_offer(guess, customs->at[i]->is.name);
}

static void check_operand_count(Arena *arena, const Node *node, int count) {
  OpCode op = node->op;
  int wanted = node_operands(node);
  if (wanted == ANY_COUNT && count < 1) REFUSE(arena, node->where, "%s needs at least one operand", OPS[op].name);
  if (wanted == ANY_COUNT || count == wanted) return;
  if (op == OP_RANGE && (count == 2 || count == 3)) return;
  if (op == OP_RANGE)
    REFUSE(arena, node->where, "range takes (stop), (start, stop) or (start, stop, step), not %d operands", count);

  const char *hint = "";
  if (op_is(op, TAKES_AXES) && count == 2)
    hint = op == OP_TRANSPOSE ? "; give the order as axes=" : "; give an axis as axis=";
  if ((op == OP_MAX || op == OP_MIN) && count == 2)
    hint = "; give an axis as axis=, or compare two values with maximum or minimum";
  REFUSE(arena, node->where, "%s takes %d operand%s (%s), not %d%s", node_op_name(node), wanted, plural(wanted),
         node_operand_names(node), count, hint);
}

void name_op(Arena *arena, const CustomOps *customs, const char *name, int count, Node *node) {
  if (!name) REFUSE(arena, node->where, "the name of an op is NULL");
  if (!op_find(name, &node->op) || op_is(node->op, NOT_CALLABLE)) {
    Guess guess = {.typed = name};
    node->op = OP_CUSTOM;
    if (!(node->data = custom_find(customs, name))) offer_op_names(&guess, customs);
    if (!node->data) REFUSE(arena, node->where, "there is no op `%s`%s", name, guess_hint(arena, &guess));
    node->attributes.slot = custom_of(node)->number;
  }
  node->shown = node->op;
  check_operand_count(arena, node, count);
}

void set_axes(Arena *arena, Node *node, int count, const int64_t *axes) {
  if (count && !op_is(node->op, TAKES_AXES)) REFUSE(arena, node->where, "%s takes no axis", node_op_name(node));
  if (count < 0 || count > MAX_RANK) REFUSE(arena, node->where, "a tensor has at most %d axes", MAX_RANK);
  for (int i = 0; i < count; i++) {
    if (axes[i] < -MAX_RANK || axes[i] >= MAX_RANK)
      REFUSE(arena, node->where, "%s: there is no axis %" PRId64, OPS[node->op].name, axes[i]);
    node->attributes.axes[node->attributes.axis_count++] = (int8_t)axes[i];
  }
}

/* The operands that share a dtype meet each other, and the rest settle. */
static void type_operands(berth_graph *g, Node *node) {
  int first = node->op == OP_WHERE, end = node->args.count;
  if (OPS[node->op].shape_operands) end = node->op == OP_LINSPACE ? 2 : 0;
  if (custom_of(node) && custom_of(node)->is.shape && node_dtypes(node) & FLOATS && node_dtypes(node) & INTEGERS)
    end = MIN(end, 1);
  if (end) literals_meet(g, node_dtypes(node), end - first, node->args.at + first);
  EACH(i, node->args) node->args.at[i] = literal_settles(g, node->args.at[i]);
}

static Value *apply(berth_graph *g, const char *name, int count, const berth_value *args, int axis_count,
                    const int64_t *axes) {
  Node *node = node_new(g->graph, OP_CUSTOM);
  require_array(g, count, args);
  require_array(g, axis_count, axes);
  name_op(&g->arena, context_ops(g->context), name, count, node);
  set_axes(&g->arena, node, axis_count, axes);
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
  x->is_cast |= x->type.dtype == dtype;
  if (!x->literal) return add_cast(g->graph, x, dtype);
  /* A cast asks for what meeting refuses, so such a literal is cast from its 64 bits. */
  bool narrows = dtype == BERTH_BOOL || (is_float(x->type.dtype) && !is_float(dtype));
  Value *constant = literal_meets(g, x, narrows ? x->type.dtype : dtype);
  constant->is_cast = true;
  return add_cast(g->graph, constant, dtype);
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
  literals_meet(g, OPS[op].dtypes, 2, node->args.at);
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
