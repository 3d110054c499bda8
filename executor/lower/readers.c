/* Who reads each value, which decides whether it is stored and when its buffer is free. */
#include "executor/lower/lowering.h"

static const char MANY_READERS;

bool has_many_readers(const Lowering *l, const Value *value) { return l->readers[value->id] == &MANY_READERS; }

void note_reader(Lowering *l, const Region *region, const Value *value, const void *group) {
  lowered(l, value)->remaining++;
  if (value_region(value) != region) return;

  const void **readers = &l->readers[value->id];
  *readers = !*readers || *readers == group ? group : &MANY_READERS;
}

static bool compares(const Lowering *l, const Node *node) {
  if (op_is(node->op, IS_VIEW) || node->op == OP_INDEX) return l->compared[node->results.at[0]->id];
  return op_is(node->op, GIVES_BOOL) || node->op == OP_SUB || node->op == OP_MAX || node->op == OP_MIN;
}

/* Elementwise nodes whose results all flow into one node form a group. They end up in one nest at the same indices,
 * where interning computes a value once however many of them read it. */
static const void *group_of(const Lowering *l, const Node *node) {
  const void *group = op_is_elementwise(node->op) ? l->readers[node->results.at[0]->id] : NULL;
  return group && group != &MANY_READERS ? group : node;
}

/* It goes backwards, so that a node's own readers are known when it is reached. */
void count_readers(Lowering *l, const Region *region) {
  EACH(i, region->yields) note_reader(l, region, region->yields.at[i], (const void *)&region->yields.at[i]);

  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    const void *group = group_of(l, node);
    FOR_EACH(Value, arg, node->args) {
      note_reader(l, region, arg, group);
      lowered(l, arg)->reader = node;
      l->compared[arg->id] |= compares(l, node);
    }
    FOR_EACH(Value, capture, node->captures) note_reader(l, region, capture, node);
  }
}

static void count_reads_by(Node *node, void *counts) {
  int *reads = counts;
  FOR_EACH(Value, arg, node->args) reads[arg->id]++;
  for (int i = 0; i < body_count(node); i++)
    FOR_EACH(Value, value, node->bodies[i]->yields) reads[value->id]++;
}

void count_reads(Lowering *l) {
  const Graph *graph = l->p->graph;
  region_walk(graph->top, count_reads_by, l->reads);
  EACH(i, graph->outputs) l->reads[graph->outputs.at[i].value->id]++;
}
