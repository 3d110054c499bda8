/* The values that would be copied if their maker and a reader were on different devices. */
#include "ops/work.h"
#include "placer/place_graph.h"

typedef struct {
  Arena *arena;
  Placement *placement;
  const Graph *graph;
  int *flow_of; /* by value: its flow's number plus one */
} Tracer;

/* A read of a variable is where the variable is, and an input starts on the host. */
static const Value *origin(const Tracer *t, const Value *value) {
  const Node *node = value->node;
  return node && node->op == OP_READ && t->placement->item_of[node->id] == NO_ITEM ? node->args.at[0] : value;
}

static void add_reader(Tracer *t, const Value *read, int reader) {
  Problem *problem = &t->placement->problem;
  const Value *value = origin(t, read);
  const Node *maker = value->node ? value->node : value->owner->node;
  int item =
      maker->op == OP_INPUT && input_device(t->graph, maker) == HOST ? NO_ITEM : t->placement->item_of[maker->id];
  if (item == reader || (item == NO_ITEM && maker->op != OP_INPUT)) return;
  if (!t->flow_of[value->id]) {
    Flow flow = {item,
                 estimated_bytes(&value->type),
                 region_trips(value_region(value)),
                 type_count(&value->type) == 1 && !is_state(value),
                 {0}};
    PUSH_MOVING(t->arena, problem->flows, flow);
    t->flow_of[value->id] = problem->flows.count;
  }
  PUSH(t->arena, problem->flows.at[t->flow_of[value->id] - 1].readers, reader);
}

void trace_flows(Arena *arena, const Graph *graph, Placement *placement) {
  Tracer t = {arena, placement, graph, NEW_ARRAY(arena, int, graph->values.count)};
  EACH(item, placement->nodes) {
    const Node *node = placement->nodes.at[item];
    EACH(i, node->args)
      if (!is_shape_operand(node, i)) add_reader(&t, node->args.at[i], item);
    for (int i = 0; i < body_count(node); i++)
      FOR_EACH(Value, value, node->bodies[i]->yields) add_reader(&t, value, item);
  }
  EACH(i, graph->outputs)
    if (!is_constant(graph->outputs.at[i].value)) add_reader(&t, graph->outputs.at[i].value, NO_ITEM);
}
