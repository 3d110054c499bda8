/* A literal that starts a carry takes the dtype of the loop's body.
 *
 * The carry has to have some dtype while the body is built, so it starts as any other literal settles: i64 or f32. If
 * it then meets another dtype, which would be an error, it changes. So does its *family*: every value so far that must
 * have the same dtype as it has. That works only if all of the family comes from literals. In
 *
 *   reduce (s = 0; w in weights) { s * 2 + w }
 *
 * the family is the 0, `s`, the 2 and their product, and all become f32 when the product meets `w`. */
#include "frontend/builder/builder.h"

typedef struct {
  berth_graph *g;
  Arena *arena;
  Dtype from, to;
  Nodes nodes;   /* the outermost open loop, and all that it holds */
  Table members; /* by value. Constants are not among them, since other nodes share those. */
  bool grew, can_change, has_open_carry;
} Family;

/* The places in a node that hold values of one dtype. */
typedef VEC(Value **) Places;
typedef void (*PlacesFn)(Family *f, Node *node, Places places);

static bool is_member(const Family *f, const Value *value) {
  return table_get(&f->members, &value->id, sizeof value->id);
}

static void add_place(Family *f, Places *places, Values *values, int position) {
  if (position < values->count) PUSH(f->arena, *places, &values->at[position]);
}

/* A carry ties its first value, its parameter, its next value and its result. An element is tied to its tensor, and a
 * further yield to its stacked result. */
static void visit_loop(Family *f, Node *loop, PlacesFn visit) {
  int carries = loop->attributes.carries;
  EACH(i, loop->args) {
    Places places = {0};
    add_place(f, &places, &loop->args, i);
    for (int which = 0; which < body_count(loop); which++) {
      add_place(f, &places, &loop->bodies[which]->params, i);
      if (i < carries) add_place(f, &places, &loop->bodies[which]->yields, i);
    }
    if (i < carries) add_place(f, &places, &loop->results, i);
    visit(f, loop, places);
  }

  for (int i = carries; i < loop->results.count; i++) {
    Places places = {0};
    add_place(f, &places, &loop->bodies[0]->yields, i);
    add_place(f, &places, &loop->results, i);
    visit(f, loop, places);
  }
}

static void visit_branch(Family *f, Node *branch, PlacesFn visit) {
  EACH(i, branch->results) {
    Places places = {0};
    for (int arm = 0; arm < 2; arm++) add_place(f, &places, &branch->bodies[arm]->yields, i);
    add_place(f, &places, &branch->results, i);
    visit(f, branch, places);
  }
}

/* Whether the operand is a subscript, a size or a seed, whose dtype has no bearing on the result's. */
static bool is_count(const Node *node, int position) {
  if (node->op == OP_INDEX) return position > 0;
  if (node->op == OP_SET || node->op == OP_ADD_TO) return position > 1;
  return is_shape_operand(node, position) || node->op == OP_UNIFORM || node->op == OP_NORMAL;
}

static bool gives_own_dtype(const Node *node) {
  return node->op == OP_LEN || node->op == OP_ARGMAX || node->op == OP_ARGMIN || node->op == OP_ARGSORT ||
         node->op == OP_CAST;
}

static void visit_op(Family *f, Node *node, PlacesFn visit) {
  Places places = {0};
  EACH(i, node->args) {
    if (is_count(node, i))
      f->can_change &= !is_member(f, node->args.at[i]) || is_integer(f->to);
    else if (node->args.at[i]->type.dtype == f->from)
      add_place(f, &places, &node->args, i);
  }

  /* These take any dtype, and tie nothing together. */
  if (node->op == OP_PRINT || gives_own_dtype(node)) places.count = 0;

  FOR_EACH(Value, result, node->results) {
    if (result->type.dtype == f->from && places.count)
      add_place(f, &places, &node->results, result->position);
    else if (is_member(f, result))
      f->can_change = false; /* its dtype comes from the op, and not from a literal */
  }
  visit(f, node, places);
}

static void visit_places(Family *f, PlacesFn visit) {
  FOR_EACH(Node, node, f->nodes) {
    if (is_loop(node))
      visit_loop(f, node, visit);
    else if (node->op == OP_IF)
      visit_branch(f, node, visit);
    else
      visit_op(f, node, visit);
  }
}

static bool holds_member(const Family *f, Places places) {
  EACH(i, places)
    if (is_member(f, *places.at[i])) return true;
  return false;
}

static void admit(Family *f, const Value *value) {
  f->can_change &= !value->is_cast;
  if (value->from_literal) {
    f->can_change &= is_float(f->to) || !is_float(value->from_literal->type.dtype);
    return;
  }
  if (is_member(f, value) || value->type.dtype != f->from) return;

  const Node *outermost = f->nodes.at[0];
  bool is_inside = false;
  for (int which = 0; which < body_count(outermost); which++)
    is_inside |= region_contains(outermost->bodies[which], value_region(value));

  f->can_change &= is_inside && !is_state(value);
  f->has_open_carry |= value->owner && !value->owner->node->region;
  *table_slot(f->arena, &f->members, &value->id, sizeof value->id) = f;
  f->grew = true;
}

static void spread(Family *f, Node *node, Places places) {
  if (!holds_member(f, places)) return;

  bool has_own_rule = custom_of(node) && custom_of(node)->is.shape;
  f->can_change &= !has_own_rule && node_dtypes(node) >> f->to & 1;
  EACH(i, places) admit(f, *places.at[i]);
}

static void change(Family *f, Node *node, Places places) {
  (void)node;
  if (!holds_member(f, places)) return;

  EACH(i, places) {
    Value **place = places.at[i];
    if ((*place)->from_literal) *place = literal_meets(f->g, (*place)->from_literal, f->to);
  }
}

static void list_node(Node *node, void *family) {
  Family *f = family;
  PUSH(f->arena, f->nodes, node);
}

/* A node whose body is still open is in no region yet, so only the builder's blocks lead to it. */
static void list_nodes(Family *f) {
  EACH(i, f->g->blocks) {
    Node *node = f->g->blocks.at[i].node;
    if (!node || (!f->nodes.count && !node->attributes.carries)) continue;

    list_node(node, f);
    for (int which = 0; which < body_count(node); which++) region_walk(node->bodies[which], list_node, f);
  }
}

static void change_family(Family *f) {
  visit_places(f, change);

  FOR_EACH(Node, node, f->nodes) {
    FOR_EACH(Value, result, node->results)
      if (is_member(f, result)) result->type.dtype = f->to;
    for (int which = 0; which < body_count(node); which++)
      FOR_EACH(Value, param, node->bodies[which]->params)
        if (is_member(f, param)) param->type.dtype = f->to;
  }

  /* Bodies now use other constants, and an op that could fail on integers may be on floats. Inner nodes come first. */
  for (int i = f->nodes.count - 1; i >= 0; i--)
    if (f->nodes.at[i]->region) graph_summarise(f->g->graph, f->nodes.at[i]);
}

bool carry_takes(berth_graph *g, Value *value, Dtype dtype) {
  if (value->type.dtype == dtype || value->type.dtype == BERTH_BOOL || dtype == BERTH_BOOL || is_constant(value))
    return false;

  Family f = {g, arena_child(&g->arena), value->type.dtype, dtype, .can_change = true};
  list_nodes(&f);
  if (f.nodes.count) admit(&f, value);
  while (f.grew && f.can_change) {
    f.grew = false;
    visit_places(&f, spread);
  }

  bool changes = f.can_change && f.has_open_carry;
  if (changes) change_family(&f);
  arena_free(f.arena);
  return changes;
}

void carries_meet(berth_graph *g, unsigned dtypes, int count, Value **values) {
  bool wants_float = !(dtypes & ~(unsigned)FLOATS);
  Value *earlier = NULL;
  for (int i = 0; i < count; i++) {
    wants_float |= values[i]->literal && is_float(values[i]->type.dtype);
    if (values[i]->literal) continue;

    if (earlier && !carry_takes(g, earlier, values[i]->type.dtype)) carry_takes(g, values[i], earlier->type.dtype);
    earlier = values[i];
  }

  for (int i = 0; i < count && wants_float; i++)
    if (is_integer(values[i]->type.dtype)) carry_takes(g, values[i], BERTH_F32);
}
