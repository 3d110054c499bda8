#include "placer/place_graph.h"

#include "placer/cost.h"

typedef struct {
  Arena *arena;
  const Specialised *specialised;
  const PlacementRules *rules;
  Placement *placement;
  Table wishes;  /* by the text and place of a request */
  Table anchors; /* by target of `colocate` that is gone: the first item colocated with it */
  VEC(const Node *) gone;
  Table offered; /* the words for each set of dtypes */
} Poser;

void add_bad_name(Arena *arena, Solution *solution, const char *text, const char *problem, Location where) {
  Conflict conflict = {BAD_DEVICE_NAME, NO_ITEM,
                       .message = arena_format(arena, "\"%s\" is not a device name: %s", text, problem)};
  if (where.source)
    PUSH(arena, conflict.remarks, (Remark){where, "a name looks like /gpu:0 or /job:worker/task:1/device:GPU:0"});
  PUSH(arena, solution->conflicts, conflict);
}

static const char *request_of(const Node *node) { return node->scope ? node->scope->request_text : NULL; }

static bool same_request(const Node *a, const Node *b) {
  return request_of(a) && request_of(b) ? device_name_equal(&a->scope->request, &b->scope->request) : !request_of(a);
}

/* Print always runs on the host, and a node with a request of its own leaves the body's group. */
static bool joins_body(const Node *node) {
  return node->region->node && node->op != OP_PRINT && same_request(node, node->region->node);
}

static Wish *wish_new(const Poser *p, const char *text, Location where, const DeviceName *name) {
  DeviceName kind = ANY_DEVICE;
  kind.type = name->type;
  Wish wish = {text, where, devices_matching(p->rules->devices, name), devices_matching(p->rules->devices, &kind),
               false};
  return arena_copy(p->arena, &wish, sizeof wish);
}

static const Wish *wish_for(Poser *p, const Node *node) {
  if (!request_of(node) || node->op == OP_PRINT || joins_body(node)) return NULL;
  const Scope *scope = node->scope;
  Wish **wish = (Wish **)table_slot(p->arena, &p->wishes, (const void *)&scope->request_text, sizeof(char *));
  if (!*wish) *wish = wish_new(p, scope->request_text, scope->request_where, &scope->request);
  return *wish;
}

/* A cast, a comparison and the like need both their dtypes on the device. */
static unsigned dtypes_used(const Node *node) {
  unsigned dtypes = 0;
  FOR_EACH(Value, arg, node->args) dtypes |= 1U << arg->type.dtype;
  FOR_EACH(Value, result, node->results) dtypes |= 1U << result->type.dtype;
  return dtypes;
}

static void find_kernels(Poser *p, const Node *node, Item *item) {
  Dtype dtype = node_dtype(node);
  item->dtype = berth_dtype_name(dtype);
  EACH(i, p->rules->devices->all) {
    const Device *device = &p->rules->devices->all.at[i];
    unsigned dtypes = kernel_of(p->rules->kernels, node, device->kind)->dtypes & device->dtypes;
    unsigned lacking = dtypes_used(node) & ~device->dtypes;
    const char **words = (const char **)table_slot(p->arena, &p->offered, &dtypes, sizeof dtypes);
    if (!*words) *words = dtypes_named(p->arena, dtypes);
    item->offered[device->kind] = dtypes ? *words : NULL;
    if (lacking) item->dtype = berth_dtype_name(__builtin_ctz(lacking));
    if (dtypes >> dtype & 1 && !lacking) item->runs_on |= only_device(i);
  }
}

static void add_item(Node *node, void *poser) {
  Poser *p = poser;
  Placement *placement = p->placement;
  placement->item_of[node->id] = NO_ITEM;
  if (node->is_sizing || ((node->op == OP_CONST || node->op == OP_READ) && !node->label)) return;
  Item item = {node->name, node_title(node), node->where, wish_for(p, node),
               .follows = node->op == OP_CONST || node->op == OP_INPUT || node->op == OP_PRINT};
  /* A device that does not exist is an error even if only the gradient of what asked for it is left. */
  if (node->derived && item.wish && item.wish->matches) {
    item.preferred = item.wish;
    item.wish = NULL;
  }
  item.derived = node->derived;
  item.requested = request_of(node);
  item.is_input = node->op == OP_INPUT;
  item.prominence = item.follows || node->op == OP_VAR ? 0 : node->bodies[0] && !node->region->node ? 2 : 1;
  for (int kind = 0; kind < DEVICE_KINDS; kind++) item.nanoseconds[kind] = node_nanoseconds(node, kind);
  if (p->rules->few_threads && p->rules->few_threads[node->id])
    item.nanoseconds[DEVICE_GPU] = narrow_nanoseconds(node, p->rules->few_threads[node->id]);
  find_kernels(p, node, &item);
  if (input_device(p->specialised->graph, node) != HOST) {
    item.runs_on = only_device(input_device(p->specialised->graph, node));
    item.wish = NULL;
    item.is_resident = true;
  }
  placement->item_of[node->id] = placement->nodes.count;
  PUSH(p->arena, placement->nodes, node);
  PUSH_MOVING(p->arena, placement->problem.items, item);
}

static void link_to(Poser *p, int anchor, int member, LinkKind kind, Location where) {
  if (anchor != NO_ITEM && anchor != member)
    PUSH_MOVING(p->arena, p->placement->problem.links, (Link){anchor, member, kind, where});
}

static int item_of_target(const Poser *p, const Node *with) {
  const Node *target = with->op == OP_READ ? p->specialised->graph->variables.at[with->args.at[0]->variable].node
                                           : p->specialised->image[with->id];
  return target ? p->placement->item_of[target->id] : NO_ITEM;
}

/* A target that was pruned asks for nothing, but still ties together what was colocated with it or through it. */
static void colocate_with(Poser *p, const Node *with, int item, Location where) {
  int anchor = item_of_target(p, with);
  if (anchor == NO_ITEM) {
    int **first = (int **)table_slot(p->arena, &p->anchors, &with->id, sizeof with->id);
    if (!*first) {
      *first = arena_copy(p->arena, &item, sizeof item);
      PUSH(p->arena, p->gone, with);
    }
    anchor = **first;
  }
  link_to(p, anchor, item, LINK_COLOCATE, where);
}

static void link_through_gone_targets(Poser *p) {
  EACH(i, p->gone) { /* The list grows meanwhile. */
    const Node *target = p->gone.at[i];
    int item = **(int **)table_slot(p->arena, &p->anchors, &target->id, sizeof target->id);
    for (const Scope *scope = target->scope; scope; scope = scope->parent)
      if (scope->with) colocate_with(p, scope->with, item, scope->where);
  }
}

static int leader_of(const Poser *p, const Node *node) {
  for (const Scope *scope = node->scope; scope; scope = scope->parent)
    if (scope->with && item_of_target(p, scope->with) != NO_ITEM) return item_of_target(p, scope->with);
  return item_of_target(p, node->source);
}

static void add_links(Poser *p, int item) {
  const Node *node = p->placement->nodes.at[item], *owner = node->region->node;
  const int *item_of = p->placement->item_of;
  if (owner && joins_body(node)) link_to(p, item_of[owner->id], item, LINK_BODY, owner->where);
  if (is_update(node))
    link_to(p, item_of[p->specialised->graph->variables.at[node->args.at[0]->variable].node->id], item, LINK_VARIABLE,
            node->where);
  if (node->derived) {
    p->placement->problem.items.at[item].leader = leader_of(p, node);
    return;
  }
  /* The blocks around a body's owner reach its members through the owner. */
  for (const Scope *scope = node->scope; scope && !(owner && scope == owner->scope) && node->op != OP_PRINT;
       scope = scope->parent)
    if (scope->with) colocate_with(p, scope->with, item, scope->where);
}

Placement place_graph(Arena *arena, const Specialised *specialised, const PlacementRules *rules) {
  Placement placement = {.problem = {rules->devices, .soft = rules->soft, .as_flags = rules->as_flags,
                                     .assumes_sizes = specialised->assumes_sizes},
                         .item_of = NEW_ARRAY(arena, int, specialised->graph->node_count)};
  Poser poser = {arena, specialised, rules, .placement = &placement};
  region_walk(specialised->graph->top, add_item, &poser);
  EACH(item, placement.nodes) add_links(&poser, item);
  link_through_gone_targets(&poser);
  placement.kernels = arena_copy(arena, rules->kernels, sizeof *rules->kernels);
  if (rules->devices->all.count > 1) trace_flows(arena, specialised->graph, &placement);
  DeviceName name;
  const char *problem = rules->default_request ? device_name_parse(arena, rules->default_request, &name) : NULL;
  if (rules->default_request && !problem && !device_name_is_empty(&name)) {
    Wish *wish = wish_new(&poser, rules->default_request, NOWHERE, &name);
    wish->is_default = true;
    placement.problem.default_wish = wish;
  }
  placement.solution = place(arena, &placement.problem);
  if (problem) add_bad_name(arena, &placement.solution, rules->default_request, problem, NOWHERE);
  return placement;
}
