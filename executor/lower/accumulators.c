/* Finds the scans that only add to their carries. Such a scan is a map with sums, which is how the gradient of a gather
 * is written. Each carry passes along one chain of add_to nodes, through inner loops and branches too. */
#include "executor/lower/lowering.h"

enum { BROKEN = -1 };

typedef struct {
  Lowering *l;
  int number;
  Values stages;
} Chain;

static int count_stages(const Chain *c, Values used) {
  int count = 0;
  FOR_EACH(Value, value, used) count += c->l->chains[value->id] == c->number;
  return count;
}

static int position_in(Values values, const Value *value) {
  EACH(i, values)
    if (values.at[i] == value) return i;
  return BROKEN;
}

static int follow(Chain *c, const Region *region, Value *stage);

/* Both arms must hand it on, as the same result. */
static int step_through_branch(Chain *c, const Node *node, Value *stage) {
  if (position_in(node->captures, stage) == BROKEN) return BROKEN;

  int at = follow(c, node->bodies[0], stage);
  return at != BROKEN && follow(c, node->bodies[1], stage) == at ? at : BROKEN;
}

/* Which of the node's results is the next stage. */
static int step_through(Chain *c, const Node *node, Value *stage) {
  if (node->op == OP_IF) return step_through_branch(c, node, stage);

  int at = position_in(node->args, stage);
  if (node->op == OP_ADD_TO) return at == 0 ? 0 : BROKEN;

  /* An inner loop must carry it, and hand it on in the same place. */
  if (at == BROKEN || at >= node->attributes.carries || node->op == OP_MAP) return BROKEN;
  for (int i = 0; i < body_count(node); i++)
    if (follow(c, node->bodies[i], node->bodies[i]->params.at[at]) != at) return BROKEN;
  return at;
}

static Value *mark(Chain *c, Value *stage) {
  c->l->chains[stage->id] = c->number;
  PUSH(c->l->arena, c->stages, stage);
  return stage;
}

/* Which of the region's yields is the end of the chain. */
static int follow(Chain *c, const Region *region, Value *stage) {
  mark(c, stage);
  FOR_EACH(Node, node, region->nodes) {
    int uses = count_stages(c, node->args) + count_stages(c, node->captures);
    if (!uses) continue;

    int next = uses == 1 ? step_through(c, node, stage) : BROKEN;
    if (next == BROKEN) return BROKEN;
    stage = mark(c, node->results.at[next]);
  }
  return count_stages(c, region->yields) == 1 ? position_in(region->yields, stage) : BROKEN;
}

bool find_accumulators(Lowering *l, const Node *scan) {
  const Region *body = scan->bodies[0];
  Chain chain = {.l = l};
  bool all = true;
  for (int i = 0; i < scan->attributes.carries && all; i++) {
    if (l->chains[body->params.at[i]->id]) continue; /* it is part of a chain from further out */
    chain.number = ++l->chain_count;
    all = follow(&chain, body, body->params.at[i]) == i;
  }

  if (!all)
    FOR_EACH(Value, stage, chain.stages) l->chains[stage->id] = 0;
  return all;
}
