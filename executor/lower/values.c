/* Lowering of values: when to inline one and when to store it, and when a buffer may be overwritten. */
#include "executor/lower/lower.h"

enum {
  CHEAP_SIZE = 12, /* an expression up to this size may be repeated freely */
  MOST_DELAYED = 16,
  MOST_LOWERINGS = 8,
  FEW_REPEATS = 4,       /* unrolling merges this many again */
  LARGEST_INLINED = 160, /* distinct parts */
  DEEPEST_INLINED = 80,  /* bounds the recursion over expressions */
  MOST_INLINED_REDUCTIONS = 6,
  SMALL_CARRY_BYTES = 16 << 10,
  LARGE_BUFFER = 1 << 20 /* elements */
};

static const char MANY_READERS;

int device_of(const Lowering *l, const Node *node) { return l->placement ? node_device(l->placement, node) : HOST; }
void emit_stmt(Lowering *l, Stmt *stmt) { PUSH(l->arena, *l->frame->block, stmt); }

Expr *axis_index(Lowering *l, const Type *type, int axis) {
  return x_index(l->x, type->rank - 1 - axis, type->dims[axis]);
}

Exprs axis_indices(Lowering *l, const Type *type) {
  Exprs indices = {NEW_ARRAY(l->arena, Expr *, type->rank), type->rank, type->rank};
  EACH(axis, indices) indices.at[axis] = axis_index(l, type, axis);
  return indices;
}

Exprs indices_among(Lowering *l, const Type *type, Slots slots) {
  Exprs indices = {0};
  FOR_EACH(Expr, lane, l->lanes)
    if (lane->free & slots) PUSH(l->arena, indices, lane);
  for (int axis = 0; axis < type->rank; axis++)
    if (axis_index(l, type, axis)->free & slots) PUSH(l->arena, indices, axis_index(l, type, axis));
  return indices;
}

static double count_of(Exprs indices) {
  double count = 1;
  FOR_EACH(Expr, index, indices) count *= (double)x_extent(index);
  return count;
}

Expr *whole_load(Lowering *l, Buffer *buffer, const Type *type) {
  return x_load(l->x, buffer, x_position(l->x, axis_indices(l, type)));
}

Buffer *whole_buffer(Lowering *l, const Value *value) {
  Expr *x = lowered(l, value)->expr;
  bool whole =
      x->kind == X_LOAD && x->buffer->count == type_count(&value->type) && x == whole_load(l, x->buffer, &value->type);
  return whole ? x->buffer : NULL;
}

Buffer *temporary(Lowering *l, const char *purpose, Dtype dtype, int64_t count) {
  Buffer *buffer = buffer_new(l->p, purpose, dtype, count, l->node);
  buffer->owner = l->frame->id;
  return buffer;
}

void emit_store(Lowering *l, Buffer *buffer, Expr *offset, const Type *type, Expr *value) {
  if (!type_count(type)) return;
  Exprs indices = axis_indices(l, type);
  emit_stmt(l,
            nest_new(l->p, l->node, l->device, indices,
                     (Store){buffer, x_scale_add(l->x, offset, 1, x_position(l->x, indices)), value, .adds = false}));
}

static const Node *producer(const Value *value) { return value->node ? value->node : value->owner->node; }

typedef struct {
  const Value *value;
  int device;
  Expr *stored; /* NULL while it is not */
} Earlier;

static Earlier *first_to_compute(Lowering *l, const Value *value) {
  const Lowered *v = lowered(l, value);
  Earlier **slot = (Earlier **)table_slot(l->arena, &l->frame->computed, &v->expr->id, sizeof v->expr->id);
  return *slot ? *slot : (*slot = arena_copy(l->arena, &(Earlier){value, v->device, NULL}, sizeof **slot));
}

/* The buffer has an axis only for each index that the value depends on. */
void store_value(Lowering *l, const Value *value) {
  Lowered *v = lowered(l, value);
  Exprs indices = indices_among(l, &value->type, v->expr->free);
  if (count_of(indices) > (double)MAX_ELEMENTS)
    fail(l->arena->trap, BERTH_ERROR_MEMORY, producer(value)->where,
         "out of memory: over all its lanes, this value has more than 2^48 elements");
  Buffer *buffer = temporary(l, "value", value->type.dtype, (int64_t)count_of(indices));
  buffer->node = producer(value);
  buffer->has_range = is_integer(buffer->dtype) && v->expr->low > INT32_MIN && v->expr->high < INT32_MAX;
  buffer->low = v->expr->low;
  buffer->high = v->expr->high;
  Expr *address = x_position(l->x, indices);
  emit_stmt(l, nest_new(l->p, buffer->node, v->device == NO_DEVICE ? l->device : v->device, indices,
                        (Store){buffer, address, v->expr, .adds = false}));
  if (l->lanes.count && is_costly(v->expr)) first_to_compute(l, value)->stored = x_load(l->x, buffer, address);
  v->expr = x_load(l->x, buffer, address);
  v->device = NO_DEVICE;
}

bool is_costly(const Expr *x) { return x->has & (HAS_REDUCE | HAS_CHECK | HAS_SLOW_OP) || x->size > CHEAP_SIZE; }

/* Work stays on the device that it was placed on, and only its result crosses to a reader on another. */
Expr *operand(Lowering *l, const Value *value) {
  const Lowered *v = lowered(l, value);
  if (v->device != NO_DEVICE && v->device != l->device && !x_is_const(v->expr) && !whole_buffer(l, value))
    store_value(l, value);
  return v->expr;
}

Expr *repeated_operand(Lowering *l, const Value *value, double repeats) {
  const Expr *x = lowered(l, value)->expr;
  if (is_costly(x) && repeats > (x->has & HAS_REDUCE ? 1 : FEW_REPEATS)) store_value(l, value);
  return operand(l, value);
}

static Buffer *copy_of(Lowering *l, const Value *value, const char *purpose) {
  Buffer *buffer = temporary(l, purpose, value->type.dtype, type_count(&value->type));
  emit_store(l, buffer, x_int(l->x, 0), &value->type, operand(l, value));
  return buffer;
}

Buffer *in_buffer(Lowering *l, const Value *value) {
  int reader = l->device;
  if (lowered(l, value)->device != NO_DEVICE) l->device = lowered(l, value)->device;
  Buffer *buffer = whole_buffer(l, value);
  if (!buffer) {
    const Node *node = l->node;
    l->node = producer(value);
    buffer = copy_of(l, value, "value");
    l->node = node;
    lowered(l, value)->expr = whole_load(l, buffer, &value->type);
    lowered(l, value)->device = NO_DEVICE;
  }
  l->device = reader;
  return buffer;
}

/* Drops the values with no reader left from the frame's list, and returns it. */
static Values live_values(Lowering *l) {
  Values *live = &l->frame->live;
  int kept = 0;
  EACH(i, *live)
    if (lowered(l, live->at[i])->remaining) live->at[kept++] = live->at[i];
  live->count = kept;
  return *live;
}

/* A scalar is copied unless lanes share it, which leaves a loop's carry free to live in a register. */
bool can_take_over(Lowering *l, const Value *value) {
  const Buffer *buffer = whole_buffer(l, value);
  if (!buffer || buffer->owner != l->frame->id || buffer->has_range || lowered(l, value)->remaining != 1) return false;
  if (buffer->shared) return is_linear(l, value);
  return buffer->count > 1 || (l->node->op == OP_MAP && buffer->role == BUFFER_VARIABLE);
}

Buffer *take_over(Lowering *l, const Value *value, const char *purpose) {
  operand(l, value);
  if (!can_take_over(l, value)) return copy_of(l, value, purpose);
  Buffer *buffer = whole_buffer(l, value);
  l->frame->computed = (Table){0};
  Values live = live_values(l);
  FOR_EACH(Value, other, live)
    if (other != value && x_reads(l->x, lowered(l, other)->expr, buffer, NULL)) store_value(l, other);
  return buffer;
}

/* Whether the value can be written straight into buffer `at`, after the buffers before it have been written. */
static bool can_assign_directly(Lowering *l, Buffers buffers, const bool *changes, int at, const Value *value) {
  Expr *x = lowered(l, value)->expr;
  for (int i = 0; i < at; i++)
    if (changes[i] && x_reads(l->x, x, buffers.at[i], NULL)) return false;
  /* A tile may compute an element twice, so a nest with a reduction must not read what it writes. */
  bool in_place = buffers.at[at]->count == 1 || !(x->has & HAS_REDUCE);
  return !x_reads(l->x, x, buffers.at[at], in_place ? whole_load(l, buffers.at[at], &value->type) : NULL);
}

void assign_all(Lowering *l, Buffers buffers, Values values) {
  const Node *node = l->node;
  bool *changes = NEW_ARRAY(l->arena, bool, buffers.count);
  int device = l->device, *devices = NEW_ARRAY(l->arena, int, buffers.count);
  EACH(i, buffers) devices[i] = lowered(l, values.at[i])->device; /* Storing a value forgets its device. */
  EACH(i, buffers) {
    changes[i] = whole_buffer(l, values.at[i]) != buffers.at[i] && type_count(&values.at[i]->type);
    if (changes[i] && !can_assign_directly(l, buffers, changes, i, values.at[i])) store_value(l, values.at[i]);
  }
  EACH(i, buffers) {
    const Lowered *v = lowered(l, values.at[i]);
    l->device = devices[i] == NO_DEVICE ? device : devices[i];
    l->node = values.at[i]->node && values.at[i]->node->name ? values.at[i]->node : node;
    if (changes[i]) emit_store(l, buffers.at[i], x_int(l->x, 0), &values.at[i]->type, v->expr);
  }
  l->device = device;
  l->node = node;
}

void flush_checks(Lowering *l) {
  Values live = live_values(l);
  FOR_EACH(Value, value, live)
    if (lowered(l, value)->expr->has & HAS_CHECK) store_value(l, value);
}

static bool note_index(Expr *x, void *indices) {
  if (x->kind == X_INDEX && x->slot < FIRST_SPARE_SLOT) ((Expr **)indices)[x->slot] = x;
  return x->free;
}

Expr *checked(Lowering *l, FaultKind kind, int axis, Expr *holds, Expr *value) {
  if (x_is_const(holds) && holds->number.i) return holds;
  Expr *safe = holds;
  if (l->taken) holds = x_op(l->x, OP_OR, holds, x_op(l->x, OP_NOT, l->taken, NULL));
  Expr *by_slot[FIRST_SPARE_SLOT] = {0};
  x_walk(l->x, (Exprs){(Expr *[]){holds, value}, 2, 2}, note_index, (void *)by_slot);
  Exprs indices = {0};
  Substitution first_lane = {0};
  FOR_EACH(Expr, lane, l->lanes)
    if (lane->free & (holds->free | value->free))
      PUSH(l->arena, indices, lane);
    else
      substitution_add(&first_lane, lane, x_int(l->x, 0));
  for (int slot = MAX_RANK - 1; slot >= 0; slot--)
    if (by_slot[slot]) PUSH(l->arena, indices, by_slot[slot]);
  PUSH(l->arena, l->p->sites, (Site){l->node, kind, axis});
  Expr *check = x_check(l->x, l->p->sites.count - 1, holds, x_cast(l->x, value, BERTH_I64), x_position(l->x, indices),
                        l->lane ? x_substitute(l->x, l->lane, &first_lane) : x_int(l->x, NO_LANE));
  return l->taken ? x_after(l->x, check, safe) : check;
}

void emit_check(Lowering *l, Expr *check) {
  if (check->has & HAS_CHECK)
    emit_store(l, temporary(l, "holds", BERTH_BOOL, 1), x_int(l->x, 0), &(Type){.dtype = BERTH_BOOL}, check);
}

/* Storing a value that is much larger than all it reads, such as a term of every pair, costs more than repeating it. */
static bool outgrows_its_sources(Lowering *l, const Value *value, Expr *x) {
  double count = count_of(indices_among(l, &value->type, x->free)), largest = 0;
  if (count < LARGE_BUFFER || x->has & HAS_REDUCE || !x->reads) return false;

  /* Two evaluations could differ in the last bit, and then the largest element would not equal the maximum. */
  if (x->has & HAS_APPROXIMATION && l->compared[value->id]) return false;

  Exprs parts = x_parts(l->x, ONE_EXPR(x), true);
  FOR_EACH(Expr, part, parts)
    if (part->buffer) largest = MAX(largest, (double)part->buffer->count);
  return count > FEW_REPEATS * largest;
}

static bool is_unwieldy(Lowering *l, Expr *x) {
  if (x->depth > DEEPEST_INLINED || __builtin_popcountll(x->bound) > MOST_INLINED_REDUCTIONS) return true;
  return x->size > LARGEST_INLINED && x_parts(l->x, ONE_EXPR(x), true).count > LARGEST_INLINED;
}

/* Two maps may do the same work, as one does that a gradient recomputes. What the first has stored serves the second.
 * A reduction that it has inlined is marked, to be stored when the graph is lowered again. */
static void share_work(Lowering *l, const Value *value) {
  Lowered *v = lowered(l, value);
  Earlier *earlier = first_to_compute(l, value);
  double bytes = count_of(indices_among(l, &value->type, v->expr->free)) * dtype_size(value->type.dtype);
  if (earlier->device != v->device) return;
  if (earlier->stored)
    *v = (Lowered){earlier->stored, NO_DEVICE, v->remaining, v->reader};
  else if (l->repeated[value->id])
    store_value(l, value);
  else if (earlier->value != value && v->expr->kind == X_REDUCE && bytes <= MOST_LANE_BYTES / 2.0 &&
           !l->repeated[earlier->value->id])
    l->found_repeat = l->repeated[earlier->value->id] = true;
}

void define(Lowering *l, const Value *value, Expr *expr, int device) {
  Lowered *v = lowered(l, value);
  v->expr = type_count(&value->type) ? expr : x_number(l->x, value->type.dtype, 0);
  v->device = device;
  PUSH(l->arena, l->frame->live, (Value *)value);
  if (v->remaining && l->lanes.count && is_costly(v->expr)) share_work(l, value);
  bool shared_work =
      l->readers[value->id] == &MANY_READERS && is_costly(v->expr) && !outgrows_its_sources(l, value, v->expr);
  if (v->remaining && (shared_work || is_unwieldy(l, v->expr))) store_value(l, value);
}

static void note_reader(Lowering *l, const Region *region, const Value *value, const void *group) {
  lowered(l, value)->remaining++;
  const void **readers = &l->readers[value->id];
  if (value_region(value) == region) *readers = !*readers || *readers == group ? group : &MANY_READERS;
}

static bool compares(const Lowering *l, const Node *node) {
  if (op_is(node->op, IS_VIEW) || node->op == OP_INDEX) return l->compared[node->results.at[0]->id];
  return op_is(node->op, GIVES_BOOL) || node->op == OP_SUB || node->op == OP_MAX || node->op == OP_MIN;
}

/* Elementwise nodes whose results all flow into one node form a group. They end up in one nest at the same indices,
 * where interning computes a value once however many of them read it. */
void count_readers(Lowering *l, const Region *region) {
  EACH(i, region->yields) note_reader(l, region, region->yields.at[i], (const void *)&region->yields.at[i]);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    const void *group = op_is_elementwise(node->op) ? l->readers[node->results.at[0]->id] : NULL;
    if (!group || group == &MANY_READERS) group = node;
    FOR_EACH(Value, arg, node->args) {
      note_reader(l, region, arg, group);
      lowered(l, arg)->reader = node;
      l->compared[arg->id] |= compares(l, node);
    }
    FOR_EACH(Value, capture, node->captures) note_reader(l, region, capture, node);
  }
}

bool wants_on_host(const Lowering *l, const Node *node, int position) {
  const Value *value = node->args.at[position];
  bool is_there = value->node && (value->node->op == OP_CONST ||
                                  (value->node->op == OP_INPUT && input_device(l->p->graph, value->node) == HOST));
  return l->placement && position < MAX_RANK && host_operands(l->placement, node) >> position & 1 && !is_there &&
         !is_shape_operand(node, position);
}

/* Asks for a copy of each operand that the kernel table keeps in host memory. */
static void bring_to_host(Lowering *l, const Node *node) {
  EACH(i, node->args) {
    if (!wants_on_host(l, node, i)) continue;
    Stmt *copy = stmt_new(l->p, STMT_COPY, node, HOST);
    PUSH(l->arena, copy->buffers, in_buffer(l, node->args.at[i]));
    copy->why = arena_format(l->arena, "the kernel of `%%s` keeps `%s` in host memory",
                             operand_name(l->arena, node_operand_names(node), i));
    emit_stmt(l, copy);
  }
}

static void lower_node(Lowering *l, const Node *node) {
  int outer_device = l->device;
  l->node = node;
  if (device_of(l, node) != NO_DEVICE) l->device = device_of(l, node);
  if (node->traits & (PRINTS | CAN_HANG)) flush_checks(l);
  bring_to_host(l, node);
  if (op_is(node->op, IS_CONTROL)) {
    lower_control(l, node);
  } else if (node->op == OP_READ) {
    const Lowered *state = lowered(l, node->args.at[0]);
    define(l, node->results.at[0], state->expr, state->device);
  } else {
    Expr *expr = lower_op(l, node);
    if (expr) define(l, node->results.at[0], expr, node->args.count ? l->device : NO_DEVICE);
  }
  FOR_EACH(Value, arg, node->args) lowered(l, arg)->remaining--;
  FOR_EACH(Value, capture, node->captures) lowered(l, capture)->remaining--;
  l->device = outer_device;
}

static bool uses_any(Values used, Nodes nodes) {
  FOR_EACH(Value, value, used)
    FOR_EACH(Node, node, nodes)
      if (value->node == node) return true;
  return false;
}

static void lower_delayed(Lowering *l, Nodes *delayed) {
  FOR_EACH(Node, node, *delayed) lower_node(l, node);
  delayed->count = 0;
}

/* A changed copy waits until something needs it. By then the old tensor may have no reader left, and be changed in
 * place. */
void lower_nodes(Lowering *l, const Region *region) {
  Nodes delayed = {0};
  FOR_EACH(Node, node, region->nodes) {
    if (delayed.count == MOST_DELAYED || node->traits & (PRINTS | CAN_HANG) || uses_any(node->args, delayed) ||
        uses_any(node->captures, delayed))
      lower_delayed(l, &delayed);
    if ((node->op == OP_SET || node->op == OP_ADD_TO) && !is_update(node))
      PUSH(l->arena, delayed, node);
    else
      lower_node(l, node);
  }
  lower_delayed(l, &delayed);
  if (region->node) l->node = region->node;
}

static void lower_output(Lowering *l, int slot, const Value *value) {
  const Graph *graph = l->p->graph;
  if (is_state(value) && graph->variables.at[value->variable].state == value) {
    PUSH(l->arena, l->p->outputs, l->variables[value->variable]);
    return;
  }
  l->node = value->node;
  l->device = device_of(l, l->node) == NO_DEVICE ? HOST : device_of(l, l->node);
  Buffer *buffer = in_buffer(l, value);
  /* A small carry is better off in a GPU's shared memory than in the output. */
  bool carried = on_gpu(l->p, l->device) && is_loop(l->node) && value->position < l->node->attributes.carries &&
                 buffer_bytes(buffer) <= SMALL_CARRY_BYTES;
  if (buffer->role != BUFFER_TEMPORARY || carried) buffer = copy_of(l, value, "out");
  buffer->role = BUFFER_OUTPUT;
  buffer->purpose = "out";
  buffer->slot = slot;
  PUSH(l->arena, l->p->outputs, buffer);
}

static void count_reads(Node *node, void *counts) {
  int *reads = counts;
  FOR_EACH(Value, arg, node->args) reads[arg->id]++;
  for (int i = 0; i < body_count(node); i++)
    FOR_EACH(Value, value, node->bodies[i]->yields) reads[value->id]++;
}

/* Returns NULL if it has marked more values as repeated, and may try again. */
static Program *lower_once(Arena *arena, const Graph *graph, const Placement *placement, LowerOptions options,
                           bool *repeated, bool is_last) {
  Program *p = NEW(arena, Program);
  *p = (Program){arena, {.arena = arena}, .graph = graph, .devices = placement ? placement->problem.devices : NULL};
  Frame frame = {.id = 1, .block = &p->body};
  Lowering l = {p,
                &p->exprs,
                arena,
                placement,
                options,
                NEW_ARRAY(arena, Lowered, graph->values.count),
                NEW_ARRAY(arena, const void *, graph->values.count),
                NEW_ARRAY(arena, signed char, graph->node_count),
                NEW_ARRAY(arena, int, graph->values.count),
                .repeated = repeated,
                .reads = NEW_ARRAY(arena, int, graph->values.count),
                .compared = NEW_ARRAY(arena, bool, graph->values.count),
                .variables = NEW_ARRAY(arena, Buffer *, graph->variables.count),
                .frame = &frame,
                .frames = 1};
  region_walk(graph->top, count_reads, l.reads);
  EACH(i, graph->outputs) l.reads[graph->outputs.at[i].value->id]++;

  Values states = {0};
  EACH(i, graph->variables)
    if (graph->variables.at[i].state) PUSH(arena, states, graph->variables.at[i].state);
  FOR_EACH(Value, state, states) note_reader(&l, graph->top, state, state);
  EACH(i, graph->outputs) note_reader(&l, graph->top, graph->outputs.at[i].value, graph->outputs.at[i].value);
  count_readers(&l, graph->top);
  lower_nodes(&l, graph->top);
  if (l.found_repeat && !is_last) return NULL;

  EACH(i, graph->outputs) lower_output(&l, i, graph->outputs.at[i].value);
  Buffers variables = {0};
  FOR_EACH(Value, state, states) {
    PUSH(arena, variables, l.variables[state->variable]);
    l.node = state->node;
    if (lowered(&l, state)->device == NO_DEVICE)
      lowered(&l, state)->device = device_of(&l, graph->variables.at[state->variable].node);
  }
  assign_all(&l, variables, states);
  return p;
}

/* Once a reduction is shared, those that read it may turn out to be the same too: one more for each layer of a network.
 */
Program *lower(Arena *arena, const Graph *graph, const Placement *placement, LowerOptions options) {
  bool *repeated = NEW_ARRAY(arena, bool, graph->values.count);
  for (int tries = 1;; tries++) {
    Arena *own = arena_child(arena);
    Program *p = lower_once(own, graph, placement, options, repeated, tries == MOST_LOWERINGS);
    if (p) return p;
    arena_free(own);
  }
}
