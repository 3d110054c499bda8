/* Users' ops. A node of one is OP_CUSTOM, and its data is the record here. */
#pragma once

#include "ops/graph.h"

enum { MOST_CUSTOM_OPS = 256, MOST_CUSTOM_OPERANDS = 8, MOST_EXPRESSION_OPERANDS = 3 };

struct CustomOp {
  berth_op_definition is;
  berth_context *context;
  int number;         /* in its context */
  const char *source; /* its expression with the marks of elementwise.def, or NULL */
  /* Builds its gradient rule, or is NULL. Gives each operand's cotangent, which is NULL for zeros. */
  void (*differentiate)(Graph *g, const CustomOp *op, Values operands, Value *result, Value *seed, Value **shares);
};

/* The ops of a context. Entries are only added, and each is whole before it is counted. */
typedef struct {
  const CustomOp *at[MOST_CUSTOM_OPS];
  atomic_int count;
} CustomOps;

/* `ops` may be NULL. */
static inline int custom_count(const CustomOps *ops) { return ops ? atomic_load(&ops->count) : 0; }
const CustomOp *custom_find(const CustomOps *ops, const char *name);
/* "a b c" for three operands. */
const char *custom_operand_names(const CustomOp *op);

Type infer_custom(Graph *g, Node *node);
unsigned custom_traits(const Node *node);
/* Calls the user's function on the elements of the operands and the result. Returns its complaint, or NULL. */
const char *custom_compute(const Node *node, const void *const *args, void *out);
/* Checks a C expression, and gives it the marks of elementwise.def (custom_expression.c). */
const char *custom_source(Arena *arena, const berth_op_definition *op);
