#include "ops/race.h"

#include "ops/shape.h"

typedef struct {
  Graph *g;
  const Node *map;
  int variable;
  /* Bit i: every access so far has the lane's number as its subscript on axis i. */
  unsigned own_axes;
  const Node *first_assign, *first_read;
  const Node *culprit; /* the access that left no such axis */
  bool culprit_reads;
  Table rows; /* values that are a read, or a row of one, with the `Row` that each is */
} Scan;

/* What integer subscripts on the first axes have selected of a variable. */
typedef struct {
  int axes;
  unsigned own_axes;
} Row;

static bool is_lane_number(const Scan *s, const Value *value) {
  if (!value || value->owner != s->map->bodies[0] || value->position < s->map->attributes.carries) return false;
  const Node *tensor = s->map->args.at[value->position]->node;
  if (!tensor || tensor->op != OP_RANGE) return false;

  /* A range that could pass below 0 might name one element twice, since a negative subscript counts from the end. */
  int64_t start = 0, step = 1;
  bool known = tensor->args.count == 1 || known_integer(tensor->args.at[0], 0, &start);
  if (tensor->args.count == 3) known &= known_integer(tensor->args.at[2], 0, &step);
  return known && start >= 0 && step > 0;
}

static void touch(Scan *s, const Node *node, unsigned own_axes) {
  s->own_axes &= own_axes;
  if (!s->own_axes && !s->culprit) s->culprit = node;
}

/* Applies the node's subscripts to a row. Returns whether the result is still a row. */
static bool select_part(const Scan *s, const Node *node, Row *row) {
  Access access = node_access(NULL, node);
  bool is_row = true;
  for (int i = 0; i < node->attributes.subscript_count; i++) {
    const Value *index = access.axes[i].index;
    if (is_lane_number(s, index)) row->own_axes |= 1U << (row->axes + i);
    is_row &= index && !index->type.rank;
  }
  row->axes += node->attributes.subscript_count;
  return is_row;
}

static void remember(Scan *s, const Node *node, Row row) {
  *table_slot(s->g->arena, &s->rows, &node->results.at[0]->id, sizeof(int)) = arena_copy(s->g->arena, &row, sizeof row);
}

static const Row *row_of(const Scan *s, const Value *value) { return table_get(&s->rows, &value->id, sizeof(int)); }

static void use(Scan *s, const Node *user, const Value *value) {
  const Row *row = row_of(s, value);
  if (!row) return;
  if (!s->first_read) s->first_read = user;
  if (!s->culprit) s->culprit_reads = !(s->own_axes & row->own_axes);
  touch(s, user, row->own_axes);
}

static void scan_region(Scan *s, const Region *region) {
  FOR_EACH(Node, node, region->nodes) {
    Row row = {0};
    const Row *indexed = node->op == OP_INDEX ? row_of(s, node->args.at[0]) : NULL;
    if (node->op == OP_READ && node->args.at[0]->variable == s->variable) remember(s, node, row);
    if (is_update(node) && node->args.at[0]->variable == s->variable) {
      if (node->op == OP_SET && !s->first_assign) s->first_assign = node;
      select_part(s, node, &row);
      touch(s, node, row.own_axes);
    }
    if (indexed) {
      row = *indexed;
      bool is_row = select_part(s, node, &row);
      remember(s, node, row);
      if (!is_row) use(s, node, node->results.at[0]);
    }
    for (int i = indexed != NULL; i < node->args.count && node->op != OP_LEN; i++) use(s, node, node->args.at[i]);
    for (int i = 0; i < body_count(node); i++) scan_region(s, node->bodies[i]);
  }
  FOR_EACH(Value, value, region->yields) use(s, value->node, value);
}

void check_races(Graph *g, const Node *map, Value *carry) {
  Scan s = {.g = g, .map = map, .variable = carry->variable, .own_axes = ~0U};
  scan_region(&s, map->bodies[0]);
  carry->summed = !s.own_axes;
  if (s.own_axes || !(s.first_assign || s.first_read)) return;
  const char *name = g->variables.at[s.variable].name;
  const char *race = s.first_assign && !s.culprit_reads ? "several lanes could assign the same element"
                                                        : "one lane could read what another writes";
  g->where = s.first_assign || !s.first_read ? s.culprit->where : s.first_read->where;
  graph_fail(g,
             "the lanes of the map on line %d race on `%s`: %s. Lanes may add to a variable with `+=` and not read it, "
             "or map over "
             "range(n) and use only their own element `%s[i]`. To run in order, use scan or while",
             map->where.line, name, race, name);
}
