/* The order in which a region's nodes are lowered. A tensor can be changed in place only if its old value has no reader
 * left, so the readers go first wherever they can:
 *
 *   r = set(q[i], s)                 old = q[i]
 *   y = r[i - 1] + q[i]      =>      q[i] = s
 *                                    y = q[i - 1] + old
 */
#include "executor/lower/lowering.h"
#include "ops/work.h"

enum { MOST_DELAYED = 16, FARTHEST_READER = 256, DEEPEST_NEED = 16, SMALL_TENSOR = 32 };

typedef struct {
  Lowering *l;
  Nodes nodes;
  bool *done; /* by position */
  int next;   /* the first position that has not had its turn */
} Order;

static bool is_among(const Value *value, Values values) {
  FOR_EACH(Value, other, values)
    if (other == value) return true;
  return false;
}

static bool reads(const Node *node, const Value *value) {
  return is_among(value, node->args) || is_among(value, node->captures);
}

static bool is_changed_copy(const Node *node) {
  return (node->op == OP_SET || node->op == OP_ADD_TO) && !is_update(node);
}

/* The tensors that the node would like to overwrite. */
static Values changed_by(const Node *node) {
  if (node->op == OP_IF) return node->captures;
  return (Values){node->args.at, is_changed_copy(node) ? 1 : node->attributes.carries, 0};
}

/* -- Taking a later node out of turn -- */

/* The position of the node that gives the value, if it is one of the region's and is still to come; or -1. */
static int position_to_come(const Order *o, const Value *value, int before) {
  for (int at = before - 1; at >= o->next; at--)
    if (o->nodes.at[at] == value->node) return o->done[at] ? -1 : at;
  return -1;
}

static bool is_lowered(const Order *o, const Value *value, Nodes waiting) {
  FOR_EACH(Node, node, waiting)
    if (value->node == node) return false;
  return position_to_come(o, value, MIN(o->next + FARTHEST_READER, o->nodes.count)) < 0;
}

static bool touches_a_state(const Node *node) {
  Values lists[] = {node->args, node->captures};
  for (int i = 0; i < LENGTH(lists); i++)
    FOR_EACH(Value, value, lists[i])
      if (is_state(value)) return true;
  return false;
}

/* Lowers a node and what it needs, unless that takes one of those that are waiting. Returns whether it has. */
static bool lower_early(const Order *o, int at, Nodes waiting, int depth) {
  const Node *node = o->nodes.at[at];
  if (depth == DEEPEST_NEED || node->traits & ~CAN_FAIL || node->is_sizing || touches_a_state(node)) return false;

  Values lists[] = {node->args, node->captures};
  for (int i = 0; i < LENGTH(lists); i++)
    FOR_EACH(Value, value, lists[i]) {
      int needed = position_to_come(o, value, at);
      if (needed >= 0 ? !lower_early(o, needed, waiting, depth + 1) : !is_lowered(o, value, waiting)) return false;
    }

  lower_node(o->l, node);
  return o->done[at] = true;
}

/* A fault that comes early would stop what the nodes in between print or check. */
static void lower_readers_of(const Order *o, const Value *value, Nodes waiting) {
  int end = MIN(o->next + FARTHEST_READER, o->nodes.count);
  for (int at = o->next; at < end && lowered(o->l, value)->remaining > 1; at++) {
    const Node *node = o->nodes.at[at];
    if (node->traits & (EFFECTS | CHECKS_SIZES) || node->is_sizing) return;

    bool overwrites = node->op != OP_IF && is_among(value, changed_by(node));
    if (!o->done[at] && reads(node, value) && !overwrites) lower_early(o, at, waiting, 0);
  }
}

/* Lowers the first of those that are waiting, after the later readers of what it changes. */
static void lower_first(const Order *o, Nodes waiting) {
  const Node *node = waiting.at[0];
  bool may_be_passed = region_in_loop(node->region) && !(node->traits & (EFFECTS | CHECKS_SIZES));

  Values changed = changed_by(node);
  FOR_EACH(Value, value, changed)
    if (may_be_passed && !is_state(value) && estimated_count(&value->type) > SMALL_TENSOR)
      lower_readers_of(o, value, waiting);
  lower_node(o->l, node);
}

static void lower_waiting(const Order *o, Nodes *waiting) {
  for (Nodes left = *waiting; left.count; left.at++, left.count--) lower_first(o, left);
  waiting->count = 0;
}

/* -- In turn -- */

static bool must_wait_for(const Node *node, Nodes delayed) {
  FOR_EACH(Node, earlier, delayed)
    if (reads(node, earlier->results.at[0])) return true;
  return node->traits & (PRINTS | CAN_HANG);
}

/* A changed copy waits until something needs it. By then the old tensor may have no reader left. */
void lower_nodes(Lowering *l, const Region *region) {
  Order o = {l, region->nodes, NEW_ARRAY(l->arena, bool, region->nodes.count), 0};
  Nodes delayed = {0}, now = {0};
  EACH(at, region->nodes) {
    Node *node = region->nodes.at[at];
    o.next = at;
    if (!o.done[at] && (delayed.count == MOST_DELAYED || must_wait_for(node, delayed))) lower_waiting(&o, &delayed);
    if (o.done[at]) continue;

    o.next = at + 1;
    if (is_changed_copy(node)) {
      PUSH(l->arena, delayed, node);
      continue;
    }

    /* What is delayed counts as waiting too, though it goes on waiting. */
    now.count = 0;
    PUSH(l->arena, now, node);
    FOR_EACH(Node, change, delayed) PUSH(l->arena, now, change);
    lower_first(&o, now);
  }

  o.next = region->nodes.count;
  lower_waiting(&o, &delayed);
  if (region->node) l->node = region->node;
}
