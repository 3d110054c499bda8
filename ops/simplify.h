/* Constant folding, merging of equal nodes and hoisting, done on each node as it is added. */
#pragma once

#include "ops/graph.h"

/* Returns a node that stands for this one, or NULL after choosing the region that it goes in. */
Node *simplify_node(Graph *g, Node *node);

/* Computes a node whose operands are all constants. Returns NULL if it faults, unless `must` makes that an error. */
void *fold_node(Graph *g, const Node *node, bool must);
