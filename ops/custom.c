#include "ops/custom.h"

#include "ops/shape.h"

#include <string.h>

const CustomOp *custom_find(const CustomOps *ops, const char *name) {
  for (int i = 0, count = custom_count(ops); i < count; i++)
    if (!strcmp(ops->at[i]->is.name, name)) return ops->at[i];
  return NULL;
}

const char *custom_operand_names(const CustomOp *op) {
  static const char *const NAMES[MOST_CUSTOM_OPERANDS + 1] = {
      "", "a", "a b", "a b c", "a b c d", "a b c d e", "a b c d e f", "a b c d e f g", "a b c d e f g h"};
  return NAMES[op->is.operands];
}

Type infer_custom(Graph *g, Node *node) {
  const berth_op_definition *op = &custom_of(node)->is;
  if (!op->shape) return infer_elementwise(g, node);
  Type operands[MOST_CUSTOM_OPERANDS] = {0}, given = {0}, type;
  Text types = {.arena = g->arena};
  EACH(i, node->args) {
    operands[i] = node->args.at[i]->type;
    require_dtype(g, node, operands[i].dtype);
  }
  if (node->args.count) given = infer_same(g, node);
  const char *complaint = op->shape(op->user, operands, &given);
  EACH(i, node->args) text_add(&types, "%s%s", i ? ", " : " of ", type_string(g->arena, &operands[i]));
  if (complaint) graph_fail(g, "%s%s: %s", op->name, text_string(&types), complaint);
  berth_error *wrong = type_from(given.dtype, given.rank, given.dims, !g->origin, NOWHERE, &type);
  if (!wrong) return type;
  complaint = berth_error_message(arena_adopt_error(g->arena, wrong));
  graph_fail(g, "the shape rule of %s%s gave no type: %s", op->name, text_string(&types), complaint);
}

/* An effect keeps its place in the program as a print does. A gradient's copy of it is only there to be pruned. */
unsigned custom_traits(const Node *node) {
  const CustomOp *op = custom_of(node);
  return op->source ? 0 : CAN_FAIL | (op->is.has_effects && !node->derived ? PRINTS : 0);
}

const char *custom_compute(const Node *node, const void *const *args, void *out) {
  const berth_op_definition *op = &custom_of(node)->is;
  Tensor views[MOST_CUSTOM_OPERANDS], result = {1, node->results.at[0]->type, .data = out};
  const Tensor *operands[MOST_CUSTOM_OPERANDS] = {0};
  EACH(i, node->args) {
    views[i] = (Tensor){1, node->args.at[i]->type, .data = (void *)args[i]};
    operands[i] = &views[i];
  }
  return op->compute(op->user, operands, &result);
}
