#include "ops/rewrite.h"

#include "ops/build.h"
#include "ops/custom.h"
#include "ops/shape.h"

Rewriter rewriter_new(Arena *arena, const Graph *from, const Liveness *live, bool simplify) {
  Graph *to = graph_new(arena_child(arena));
  to->lasting = arena;
  to->tables = live->arena;
  arena = to->arena;
  to->simplify = simplify;
  if (from->lasting == arena) to->names = from->names;
  EACH(i, from->inputs) {
    PUSH(arena, to->inputs, from->inputs.at[i]);
    LAST(to->inputs).node = NULL;
  }
  EACH(i, from->variables) PUSH(arena, to->variables, (Variable){.name = from->variables.at[i].name});
  return (Rewriter){from, to, live, NEW_ARRAY(live->arena, Value *, from->values.count),
                    .nodes = NEW_ARRAY(live->arena, Node *, from->node_count)};
}

static bool is_live(const Rewriter *r, const Value *value) { return r->live->values[value->id]; }

void rewriter_stand_at(Rewriter *r, const Node *node) {
  Graph *g = r->to;
  g->origin = node;
  g->where = node->where;
  g->scope = node->scope;
}

Node *rewriter_copy(Rewriter *r, const Node *node) {
  Node *copy = node_new(r->to, node->op);
  copy->shown = node->shown;
  copy->attributes = node->attributes;
  copy->data = node->data;
  copy->texts = node->texts;
  copy->bounded = node->bounded;
  copy->label = node->label;
  copy->name = node->name;
  return copy;
}

static void map_value(Rewriter *r, const Value *value, Value *copy) {
  r->values[value->id] = copy;
  if (!copy->name && !is_constant(copy)) copy->name = value->name;
}

Value *rewrite_source(Rewriter *r, const Node *node, Type type, bool with_operand) {
  Graph *g = r->to;
  Node *copy = rewriter_copy(r, node);
  if (with_operand && node->args.count && rewritten(r, node->args.at[0]))
    PUSH(g->arena, copy->args, rewritten(r, node->args.at[0]));
  result_new(g, copy, type)->variable = node->results.at[0]->variable;
  *(node->op == OP_INPUT ? &g->inputs.at[node->attributes.slot].node : &g->variables.at[node->attributes.slot].node) =
      copy;
  return graph_add(g, copy)->results.at[0];
}

/* An operand of a loop lives with the parameter that receives it, and a target of a grad with its gradient. */
static bool operand_is_live(const Rewriter *r, const Node *node, int i) {
  if (node->op == OP_GRAD && i && node->args.at[i]->shapes && is_live(r, node->results.at[i - 1]))
    graph_fail(r->to, "this gradient is taken in a value that a shape is computed from, which is fixed with the plan");
  if (node->op == OP_GRAD) return !i || is_live(r, node->results.at[i - 1]);
  return !is_loop(node) || is_live(r, node->bodies[0]->params.at[i]);
}

static void rewrite_body(Rewriter *r, const Node *node, Node *copy, int which) {
  Graph *g = r->to;
  const Region *body = node->bodies[which];
  Region *region = region_open(g, copy, which);
  FOR_EACH(Value, param, body->params) {
    if (!is_live(r, param)) continue;
    const Type *operand = &copy->args.at[region->params.count]->type;
    Value *twin = param_new(g, region, param->position < node->attributes.carries ? *operand : type_row(operand));
    twin->variable = param->variable;
    twin->summed = param->summed;
    map_value(r, param, twin);
  }
  rewrite_nodes(r, body);
  EACH(i, body->yields)
    if (i == node->results.count || is_live(r, node->results.at[i]))
      PUSH(g->arena, region->yields, rewritten(r, body->yields.at[i]));
  region_close(g);
  rewriter_stand_at(r, node);
}

/* The function of an elementwise op is promised operands of one shape. */
static void prepare_custom(Graph *g, Node *node) {
  const berth_op_definition *op = &custom_of(node)->is;
  if (op->has_effects && node->derived)
    graph_fail(
        g,
        "a gradient would have to run %s again, but it has effects: call it outside the body, and pass its result in",
        op->name);
  if (op->shape) return;
  Type type = infer_custom(g, node);
  EACH(i, node->args)
    if (!type_equal(&node->args.at[i]->type, &type))
      node->args.at[i] = ADD(g, OP_BROADCAST, node->args.at[i], add_shape(g, &type));
}

static Node *rewrite_plain(Rewriter *r, const Node *node) {
  Graph *g = r->to;
  Node *copy = rewriter_copy(r, node);
  EACH(i, node->args) {
    if (operand_is_live(r, node, i))
      PUSH(g->arena, copy->args, rewritten(r, node->args.at[i]));
    else if (i < node->attributes.carries)
      copy->attributes.carries--;
  }
  if (node->op == OP_CONST) result_new(g, copy, node->results.at[0]->type);
  if (node->op == OP_CUSTOM) prepare_custom(g, copy);
  if (node->derived && node->op == OP_SCAN && !copy->attributes.carries) copy->op = copy->shown = OP_MAP;
  if (is_loop(node) && node->op != OP_WHILE) infer_length(g, copy);
  for (int i = 0; i < body_count(node); i++) rewrite_body(r, node, copy, i);
  copy = graph_add(g, copy);
  int next = 0;
  FOR_EACH(Value, result, node->results)
    if (is_live(r, result)) map_value(r, result, copy->results.at[next++]);
  return copy;
}

/* Builds the nodes that are not copied one for one. The last node of an expansion answers to the original's name. */
static Value *rewrite_special(Rewriter *r, const Node *node) {
  if (node->op == OP_INPUT || node->op == OP_VAR)
    return r->source ? r->source(r, node) : rewrite_source(r, node, node->results.at[0]->type, true);
  if (node->op == OP_STOP_GRADIENT) return add_stop_gradient(r->to, rewritten(r, node->args.at[0]));
  int first_new = r->to->node_count;
  Value *value = NULL;
  if (op_is(node->op, IS_COMPOSITE)) value = expand_composite(r->to, node, rewritten(r, node->args.at[0]));
  if (node->op == OP_REDUCE && (r->to->simplify || r->to->before_gradients)) value = expand_reduce(r, node);
  if (value && value->node && value->node->id >= first_new && !is_constant(value)) {
    value->node->name = node->name;
    value->node->label = node->label;
    if (op_is(node->op, IS_COMPOSITE)) value->node->shown = node->op;
  }
  return value;
}

void rewrite_nodes(Rewriter *r, const Region *region) {
  FOR_EACH(Node, node, region->nodes) {
    if (!r->live->nodes[node->id]) continue;
    rewriter_stand_at(r, node);
    Value *value = rewrite_special(r, node);
    if (value) map_value(r, node->results.at[0], value);
    r->nodes[node->id] = value ? value->node : rewrite_plain(r, node);
  }
}

void rewrite_graph(Rewriter *r, Outputs outputs, bool keep_updates) {
  rewrite_nodes(r, r->from->top);
  rewrite_results(r, outputs, keep_updates);
}

void rewrite_results(Rewriter *r, Outputs outputs, bool keep_updates) {
  Graph *g = r->to;
  EACH(i, outputs) PUSH(g->arena, g->outputs, (Output){outputs.at[i].name, rewritten(r, outputs.at[i].value)});
  EACH(i, g->variables) {
    const Value *state = r->from->variables.at[i].state;
    if (keep_updates && state) g->variables.at[i].state = rewritten(r, state);
  }
}
