/* Lowering of maps, loops and branches. */
#include "executor/lower.h"
#include "ops/shape.h"
#include "ops/work.h"

#include <math.h>

enum {
  CHEAP_ARM = 100, /* an arm with this much work, and a little for each element, runs whether or not it is taken */
  CHEAP_PER_ELEMENT = 8,
  /* An inlined map stores a value for all its lanes at once. Past this many bytes, it runs a block of lanes at a time.
   */
  MOST_LANE_BYTES = 4 << 20,
  MOST_GPU_LANE_BYTES = 512 << 20,
  MOST_SUMMED_F32_LANES = 1 << 17,
  LARGEST_CHOSEN_CHAIN = 32,
  BLOCK_BYTES = 256 << 10,
  FEWEST_BLOCK_LANES = 32 /* enough to fill a register tile */
};

static bool can_inline(Lowering *l, const Node *node);

static bool body_can_inline(Lowering *l, const Region *body) {
  FOR_EACH(Node, node, body->nodes) {
    int device = device_of(l, node);
    /* In a branch it is better to change the tensor in place, in the arm that is taken. */
    bool changes = (node->op == OP_SET || node->op == OP_ADD_TO) && body->node->op == OP_IF;
    if (changes || !can_inline(l, node) || (device != NO_DEVICE && device != device_of(l, body->node))) return false;
  }
  return true;
}

static int map_depth(const Node *node) {
  int depth = 0;
  for (const Region *region = node->region; region->node; region = region->parent) depth += region->node->op == OP_MAP;
  return depth;
}

/* Several changes to one large tensor are better made in place than each by a pass over all of it. */
static bool changes_little(const Node *node) {
  const Node *before = node->args.at[0]->node;
  return type_count(&node->results.at[0]->type) > LARGEST_CHOSEN_CHAIN && before && before->region == node->region &&
         (before->op == OP_SET || before->op == OP_ADD_TO) &&
         node_work(node) * 8 < estimated_count(&node->args.at[0]->type);
}

static bool decide_inline(Lowering *l, const Node *node) {
  if (node->traits & EFFECTS || node->op == OP_ARGSORT || (node->op == OP_CUSTOM && node->traits)) return false;
  EACH(i, node->args)
    if (wants_on_host(l, node, i)) return false;
  if (node->op == OP_SET || node->op == OP_ADD_TO) return update_can_inline(node) && !changes_little(node);
  if (node->op == OP_MAP)
    return !l->options.lanes_only && !node->attributes.carries &&
           FIRST_LANE_SLOT + map_depth(node) < FIRST_SPARE_SLOT && body_can_inline(l, node->bodies[0]);
  if (node->op != OP_IF) return !is_loop(node);
  double allowed = CHEAP_ARM;
  FOR_EACH(Value, result, node->results)
    allowed += is_state(result) ? -HUGE_VAL : CHEAP_PER_ELEMENT * estimated_count(&result->type);
  for (int arm = 0; arm < 2; arm++)
    if (node->traits & ~CAN_FAIL || !body_can_inline(l, node->bodies[arm]) || region_work(node->bodies[arm]) > allowed)
      return false;
  return true;
}

/* Whether the node can be part of an expression, with no control flow. */
static bool can_inline(Lowering *l, const Node *node) {
  if (!l->inlines[node->id]) l->inlines[node->id] = decide_inline(l, node) ? 1 : -1;
  return l->inlines[node->id] > 0;
}

static void release_yields(Lowering *l, const Region *body) {
  FOR_EACH(Value, value, body->yields) lowered(l, value)->remaining--;
}

static Expr *row_of(Lowering *l, const Value *tensor, Expr *row) {
  return x_substitute_one(l->x, operand(l, tensor), axis_index(l, &tensor->type, 0), row);
}

static void define_elements(Lowering *l, const Node *node, Expr *trip) {
  for (int i = node->attributes.carries; i < node->args.count; i++) {
    Expr *row = row_of(l, node->args.at[i], trip);
    define(l, node->bodies[0]->params.at[i], row, row->kind == X_LOAD ? NO_DEVICE : l->device);
  }
}

/* Whether it is cheap and sure to come out the same each time. Scalar and vector code may round floats differently. */
static bool is_exact(Lowering *l, Expr *x) {
  Exprs parts = x_parts(l->x, ONE_EXPR(x), false);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_REDUCE || (is_float(part->dtype) && part->kind > X_LOAD)) return false;
  return true;
}

/* Both arms are computed, but only the one that is taken can report a fault. */
static void lower_select(Lowering *l, const Node *node) {
  Expr *outer = l->taken;
  if (node->traits && !is_exact(l, lowered(l, node->args.at[0])->expr)) store_value(l, node->args.at[0]);
  for (int arm = 0; arm < 2; arm++) {
    Expr *taken = node->traits ? operand(l, node->args.at[0]) : NULL;
    if (taken && arm) taken = x_op(l->x, OP_NOT, taken, NULL);
    l->taken = taken && outer ? x_op(l->x, OP_AND, outer, taken) : taken;
    count_readers(l, node->bodies[arm]);
    lower_nodes(l, node->bodies[arm]);
  }
  l->taken = outer;
  l->node = node;
  FOR_EACH(Value, result, node->results) {
    const Value *values[] = {node->args.at[0], node->bodies[0]->yields.at[result->position],
                             node->bodies[1]->yields.at[result->position]};
    Slots slots = 0;
    Expr *parts[3];
    for (int i = 0; i < 3; i++) slots |= lowered(l, values[i])->expr->free;
    for (int i = 0; i < 3; i++) parts[i] = broadcast_over(l, values[i], &result->type, slots);
    define(l, result, x_where(l->x, parts[0], parts[1], parts[2]), l->device);
  }
  for (int arm = 0; arm < 2; arm++) release_yields(l, node->bodies[arm]);
}

/* Lowers the body for `count` lanes from `first` on, and returns each result's expression over those lanes. */
static Exprs inline_lanes(Lowering *l, const Node *node, Expr *first, int64_t count) {
  const Region *body = node->bodies[0];
  Expr *index = x_index(l->x, FIRST_LANE_SLOT + l->lanes.count, count), *outer = l->lane;
  Expr *lane = x_scale_add(l->x, first, 1, index);
  PUSH(l->arena, l->lanes, index);
  if (!outer) l->lane = lane;
  count_readers(l, body);
  define_elements(l, node, lane);
  lower_nodes(l, body);
  Exprs results = {0};
  FOR_EACH(Value, value, body->yields) {
    Expr *x = broadcast_over(l, value, &value->type, index->free);
    PUSH(l->arena, results, x_substitute_one(l->x, x, index, x_index(l->x, value->type.rank, count)));
  }
  release_yields(l, body);
  l->lanes.count--;
  l->lane = outer;
  return results;
}

/* What a real body hides of the frame around it. */
typedef struct {
  Frame frame, *outer;
  Values inherited;
  Lowered *saved;
} Nesting;

static Lowered *snapshot(Lowering *l, Values values) {
  Lowered *saved = NEW_ARRAY(l->arena, Lowered, values.count);
  EACH(i, values) saved[i] = *lowered(l, values.at[i]);
  return saved;
}

static void restore(Lowering *l, Values values, const Lowered *saved) {
  EACH(i, values) *lowered(l, values.at[i]) = saved[i];
}

static Values inherited_values(Lowering *l, const Node *node) {
  Values values = {0};
  FOR_EACH(Value, capture, node->captures) PUSH(l->arena, values, capture);
  for (int i = node->attributes.carries; i < node->args.count; i++) PUSH(l->arena, values, node->args.at[i]);
  return values;
}

static void enter(Lowering *l, Nesting *n, const Node *node, Block *block, Buffers owned) {
  *n = (Nesting){{++l->frames, block, {0}}, l->frame, .inherited = inherited_values(l, node)};
  n->saved = snapshot(l, n->inherited);
  l->frame = &n->frame;
  FOR_EACH(Value, value, n->inherited) {
    lowered(l, value)->remaining = 0;
    PUSH(l->arena, n->frame.live, value);
  }
  FOR_EACH(Buffer, buffer, owned) buffer->owner = n->frame.id;
}

static void leave(Lowering *l, const Nesting *n, Buffers owned) {
  restore(l, n->inherited, n->saved);
  l->frame = n->outer;
  FOR_EACH(Buffer, buffer, owned) buffer->owner = l->frame->id;
}

static bool is_free_to_repeat(const Expr *x) { return x->size <= 1 || (!x->reads && !is_costly(x)); }

/* What a loop uses from outside is computed before it, once. */
static void prepare_loop(Lowering *l, const Node *node) {
  FOR_EACH(Value, capture, node->captures)
    if (!is_free_to_repeat(operand(l, capture))) store_value(l, capture);
  for (int i = node->attributes.carries; i < node->args.count; i++)
    if (is_costly(operand(l, node->args.at[i]))) store_value(l, node->args.at[i]);
}

/* The reduction over the first axis that is the only reader of a map's result, or NULL. */
static const Node *folded_by(Lowering *l, const Value *result) {
  if (lowered(l, result)->remaining != 1) return NULL;
  const Node *reader = lowered(l, result)->reader;
  bool folds = reader && op_is(reader->op, IS_REDUCTION) && reduced_axes(reader) & 1 && reader->op != OP_ARGMAX &&
               reader->op != OP_ARGMIN;
  return folds && result->type.dtype != BERTH_BOOL && type_bytes(&result->type) > MOST_LANE_BYTES ? reader : NULL;
}

/* The result of a map whose lanes have been folded into `rows` partial results. The other rows are the identity, so
 * the reduction that reads it needs no change. */
static void define_folded(Lowering *l, const Value *result, Buffer *partials, int64_t rows) {
  Type stored = result->type;
  stored.dims[0] = rows;
  Expr *row = axis_index(l, &result->type, 0), *last = x_int(l->x, rows - 1);
  Expr *partial = x_substitute_one(l->x, whole_load(l, partials, &stored), row, x_op(l->x, OP_MINIMUM, row, last));
  partial = x_cast(l->x, partial, stored.dtype);
  Expr *identity = x_const(l->x, stored.dtype, op_identity(folded_by(l, result)->op, stored.dtype));
  define(l, result, x_where(l->x, x_op(l->x, OP_LE, row, last), partial, identity), l->device);
}

static int64_t row_count(const Value *value) {
  Type row = type_row(&value->type);
  return type_count(&row);
}

static void define_results(Lowering *l, const Node *node, Buffers buffers) {
  EACH(i, buffers) define(l, node->results.at[i], whole_load(l, buffers.at[i], &node->results.at[i]->type), NO_DEVICE);
}

/* Stores the results of a block of lanes, or only their reduction, which leaves out the lanes of the block before. */
static void store_block(Lowering *l, const Value *result, Expr *x, Buffer *buffer, Expr *block, Expr *first,
                        int64_t lanes) {
  Type type = result->type, row = type_row(&type);
  type.dims[0] = lanes;
  const Node *fold = folded_by(l, result);
  if (!fold) {
    emit_store(l, buffer, x_op(l->x, OP_MUL, first, x_int(l->x, row_count(result))), &type, x);
    return;
  }
  Expr *lane = x_fresh_index(l->x, x->free | x->bound, lanes);
  Expr *is_new = x_op(l->x, OP_GE, x_scale_add(l->x, first, 1, lane), x_op(l->x, OP_MUL, block, x_int(l->x, lanes)));
  x = x_where(l->x, is_new, x_substitute_one(l->x, x, axis_index(l, &type, 0), lane),
              x_const(l->x, type.dtype, op_identity(fold->op, type.dtype)));
  emit_store(l, buffer, x_op(l->x, OP_MUL, block, x_int(l->x, row_count(result))), &row,
             x_reduce(l->x, fold->op, lane, x));
}

/* The last block overlaps the one before it rather than being shorter. The body is pure, so both write the same. */
static void lower_blocks(Lowering *l, const Node *node, int64_t lanes) {
  int64_t length = node->attributes.length, blocks = divide_up(length, lanes);
  prepare_loop(l, node);
  Buffers stacked = {0};
  FOR_EACH(Value, result, node->results)
    PUSH(l->arena, stacked,
         temporary(l, "stacked", result->type.dtype, (folded_by(l, result) ? blocks : length) * row_count(result)));
  Stmt *loop = for_new(l->p, node, l->device, counter_new(l->p, "block", blocks, node), blocks);
  loop->parallel = !on_gpu(l->p, l->device);
  Nesting nesting;
  enter(l, &nesting, node, &loop->blocks[0], (Buffers){0});
  Expr *block = x_scalar(l->p, loop->counter);
  Expr *first = x_op(l->x, OP_MINIMUM, x_op(l->x, OP_MUL, block, x_int(l->x, lanes)), x_int(l->x, length - lanes));
  Exprs results = inline_lanes(l, node, first, lanes);
  EACH(i, results) store_block(l, node->results.at[i], results.at[i], stacked.at[i], block, first, lanes);
  leave(l, &nesting, (Buffers){0});
  emit_stmt(l, loop);
  EACH(i, stacked) {
    const Value *result = node->results.at[i];
    if (folded_by(l, result))
      define_folded(l, result, stacked.at[i], blocks);
    else
      define(l, result, whole_load(l, stacked.at[i], &result->type), NO_DEVICE);
  }
}

/* The bytes that the statements from `first` on store for each of the map's lanes, other than its results. */
static double bytes_in_lanes(const Lowering *l, int first, Exprs results) {
  double bytes = 0;
  for (int i = first; i < l->frame->block->count; i++) {
    const Store *store = &l->frame->block->at[i]->stores.at[0];
    bool is_result = false;
    FOR_EACH(Expr, result, results) is_result |= result->buffer == store->buffer;
    if (!is_result && x_uses(store->address, FIRST_LANE_SLOT))
      bytes += nest_iterations(l->frame->block->at[i]) * dtype_size(store->buffer->dtype);
  }
  return bytes;
}

static int64_t lanes_per_block(double bytes, int64_t length) {
  double per_lane = bytes / (double)length;
  int64_t lanes = (int64_t)MAX(BLOCK_BYTES / per_lane, MIN(FEWEST_BLOCK_LANES, MOST_LANE_BYTES / per_lane));
  return clamp(lanes >= FEWEST_BLOCK_LANES ? lanes / FEWEST_BLOCK_LANES * FEWEST_BLOCK_LANES : lanes, 1, length);
}

static void lower_inlined_map(Lowering *l, const Node *node) {
  Values inherited = inherited_values(l, node);
  const Lowered *saved = snapshot(l, inherited);
  int first = l->frame->block->count;
  int64_t length = node->attributes.length;
  Exprs results = inline_lanes(l, node, x_int(l->x, 0), length);
  double bytes = l->lanes.count ? 0 : bytes_in_lanes(l, first, results);
  bool gpu = on_gpu(l->p, l->device);
  /* Blocks store the map's results, which a reader might otherwise fuse with and never store. */
  double result_bytes = 0;
  FOR_EACH(Value, result, node->results)
    result_bytes += (double)type_bytes(&result->type) / (folded_by(l, result) ? FEWEST_BLOCK_LANES : 1);
  if (bytes <= (gpu ? MOST_GPU_LANE_BYTES : MOST_LANE_BYTES) || 2 * bytes < result_bytes) {
    EACH(i, results) define(l, node->results.at[i], results.at[i], l->device);
    return;
  }
  l->frame->block->count = first;
  restore(l, inherited, saved);
  lower_blocks(l, node,
               gpu ? clamp((int64_t)(MOST_GPU_LANE_BYTES / bytes * (double)length), 1, length)
                   : lanes_per_block(bytes, length));
}

static Buffers take_carries(Lowering *l, const Node *node) {
  Buffers carries = {0};
  for (int i = 0; i < node->attributes.carries; i++) {
    PUSH(l->arena, carries, take_over(l, node->args.at[i], "carry"));
    if (!is_state(node->args.at[i])) LAST(carries)->carry = node->bodies[0]->params.at[i]->name;
  }
  return carries;
}

static void define_carries(Lowering *l, const Region *body, Buffers carries) {
  count_readers(l, body);
  EACH(i, carries) define(l, body->params.at[i], whole_load(l, carries.at[i], &body->params.at[i]->type), NO_DEVICE);
}

static void end_trip(Lowering *l, const Region *body, Buffers carries) {
  assign_all(l, carries, body->yields);
  release_yields(l, body);
}

/* Lanes whose large results are only summed add to one row, as they would to a variable. */
static Buffer *stacked_buffer(Lowering *l, const Value *result, Stmt *loop) {
  const Node *fold = folded_by(l, result);
  if (!fold || fold->op != OP_SUM || !loop->parallel)
    return temporary(l, "stacked", result->type.dtype, type_count(&result->type));
  Type row = type_row(&result->type);
  /* A running f32 total over very many lanes would lose the digits that `sum` promises. */
  bool has_f64 = !l->p->devices || l->p->devices->all.at[l->device].dtypes >> BERTH_F64 & 1;
  if (row.dtype == BERTH_F32 && result->type.dims[0] > MOST_SUMMED_F32_LANES && has_f64) row.dtype = BERTH_F64;
  Buffer *sum = temporary(l, "sum", row.dtype, type_count(&row));
  emit_store(l, sum, x_int(l->x, 0), &row, x_number(l->x, row.dtype, 0));
  PUSH(l->arena, loop->buffers, sum);
  return sum;
}

static void lower_counted(Lowering *l, const Node *node) {
  const Region *body = node->bodies[0];
  bool accumulates = node->op == OP_SCAN && only_accumulates(l, node), is_map = node->op == OP_MAP || accumulates;
  prepare_loop(l, node);
  Buffers carries = take_carries(l, node), stacked = {0}, newly_shared = {0};
  Stmt *loop =
      for_new(l->p, node, l->device, counter_new(l->p, is_map ? "lane" : "trip", node->attributes.length, node),
              node->attributes.length);
  loop->parallel = is_map && !(node->traits & PRINTS);
  for (int i = carries.count; i < node->results.count; i++)
    PUSH(l->arena, stacked, stacked_buffer(l, node->results.at[i], loop));
  EACH(i, carries) {
    if (body->params.at[i]->summed || accumulates) PUSH(l->arena, loop->buffers, carries.at[i]);
    if (is_map && !carries.at[i]->shared) PUSH(l->arena, newly_shared, carries.at[i]);
    carries.at[i]->shared |= is_map;
  }
  Nesting nesting;
  enter(l, &nesting, node, &loop->blocks[0], carries);
  loop->first_local = l->p->buffers.count;
  Expr *trip = x_scalar(l->p, loop->counter), *outer = l->lane;
  if (node->op == OP_MAP && !outer) l->lane = trip;
  define_carries(l, body, carries);
  define_elements(l, node, trip);
  lower_nodes(l, body);
  EACH(i, stacked) {
    const Value *row = body->yields.at[carries.count + i];
    bool sums = buffers_have(loop->buffers, stacked.at[i]);
    emit_store(l, stacked.at[i], sums ? x_int(l->x, 0) : x_op(l->x, OP_MUL, trip, x_int(l->x, type_count(&row->type))),
               &row->type, x_cast(l->x, operand(l, row), stacked.at[i]->dtype));
    if (sums) LAST(loop->blocks[0])->stores.at[0].adds = true;
  }
  end_trip(l, body, carries);
  l->lane = outer;
  loop->end_local = l->p->buffers.count;
  leave(l, &nesting, carries);
  FOR_EACH(Buffer, buffer, newly_shared) buffer->shared = false;
  emit_stmt(l, loop);
  define_results(l, node, carries);
  EACH(i, stacked) {
    const Value *result = node->results.at[carries.count + i];
    if (buffers_have(loop->buffers, stacked.at[i]))
      define_folded(l, result, stacked.at[i], 1);
    else
      define(l, result, whole_load(l, stacked.at[i], &result->type), NO_DEVICE);
  }
}

static Buffer *scalar_holding(Lowering *l, const char *purpose, Expr *x) {
  Buffer *buffer = temporary(l, purpose, x->dtype, 1);
  emit_store(l, buffer, x_int(l->x, 0), &(Type){.dtype = x->dtype}, x);
  return buffer;
}

static bool is_limited(const Lowering *l, const Node *loop) { return l->options.max_trips && !loop->bounded; }

/* A `while` whose trips can be counted before it starts becomes a `for`, which needs no condition on each trip. */
static Stmt *as_counted(Lowering *l, const Node *node, Counter *counter) {
  int64_t trips = UNKNOWN_TRIPS;
  if (is_limited(l, node) || node->bodies[0]->nodes.count != 1 || !find_counter(node, counter)) return NULL;
  if (!known_trips(node, &trips) && (counter->step != 1 || counter->inclusive)) return NULL;
  Stmt *loop = for_new(l->p, node, l->device, counter_new(l->p, "trip", trips, node), trips);
  if (trips != UNKNOWN_TRIPS) return loop;
  /* The host counts, if the ends are at hand there, so that a loop that it drives reads nothing back. */
  Expr *ends[] = {x_cast(l->x, operand(l, node->args.at[counter->carry]), BERTH_I64),
                  x_cast(l->x, operand(l, counter->bound), BERTH_I64)};
  Expr *distance = x_op(l->x, OP_SUB, ends[1], ends[0]), *zero = x_int(l->x, 0);
  distance = x_where(l->x, x_op(l->x, OP_LT, distance, zero), x_int(l->x, INT64_MAX), distance);
  loop->end =
      ends[0] == zero && ends[1]->kind == X_LOAD && ends[1]->buffer->role == BUFFER_INPUT && ends[1]->buffer->count == 1
          ? ends[1]
          : x_scalar(l->p,
                     scalar_holding(l, "trips", x_where(l->x, x_op(l->x, OP_LT, ends[0], ends[1]), distance, zero)));
  return loop;
}

static void lower_test(Lowering *l, const Node *node, Stmt *loop, Buffers carries) {
  const Region *test = node->bodies[0];
  Nesting nesting;
  enter(l, &nesting, node, &loop->blocks[0], carries);
  define_carries(l, test, carries);
  lower_nodes(l, test);
  loop->condition = scalar_holding(l, "again", operand(l, LAST(test->yields)));
  loop->trips = UNKNOWN_TRIPS;
  end_trip(l, test, carries);
  leave(l, &nesting, carries);
}

static void limit_trips(Lowering *l, Buffer *trips) {
  Expr *done = x_scalar(l->p, trips), *limit = x_int(l->x, l->options.max_trips);
  Expr *check = checked(l, FAULT_TRIPS, 0, x_op(l->x, OP_LT, done, limit), limit);
  emit_store(l, trips, x_int(l->x, 0), &(Type){.dtype = BERTH_I64},
             x_after(l->x, check, x_op(l->x, OP_ADD, done, x_int(l->x, 1))));
}

static void lower_while(Lowering *l, const Node *node) {
  const Region *body = node->bodies[1];
  prepare_loop(l, node);
  Counter counter = {0};
  Stmt *loop = as_counted(l, node, &counter);
  Buffers carries = take_carries(l, node);
  Buffer *trips = is_limited(l, node) ? scalar_holding(l, "trips", x_int(l->x, 0)) : NULL;
  if (!loop) lower_test(l, node, loop = stmt_new(l->p, STMT_WHILE, node, l->device), carries);

  Nesting nesting;
  enter(l, &nesting, node, &loop->blocks[loop->kind == STMT_WHILE], carries);
  loop->first_local = l->p->buffers.count;
  if (trips) limit_trips(l, trips);
  define_carries(l, body, carries);
  if (loop->trips > 0) { /* The counter's range is then known, which spares the checks of subscripts. */
    Expr *start = x_cast(l->x, lowered(l, node->args.at[counter.carry])->expr, BERTH_I64);
    lowered(l, body->params.at[counter.carry])->expr =
        x_cast(l->x, x_scale_add(l->x, x_scalar(l->p, loop->counter), counter.step, start), counter.bound->type.dtype);
  }
  lower_nodes(l, body);
  end_trip(l, body, carries);
  leave(l, &nesting, carries);
  emit_stmt(l, loop);
  define_results(l, node, carries);
}

/* The value from outside the arm that this one is a changed version of, or NULL. */
static const Value *origin_of(const Region *arm, const Value *value) {
  while (value && value_region(value) == arm) {
    const Node *node = value->node;
    if (node->op == OP_IF) {
      const Value *origin = origin_of(node->bodies[0], node->bodies[0]->yields.at[value->position]);
      value = origin ? origin : origin_of(node->bodies[1], node->bodies[1]->yields.at[value->position]);
    } else if (node->op == OP_SET || node->op == OP_ADD_TO || value->position < node->attributes.carries) {
      value = node->args.at[value->position];
    } else {
      value = NULL;
    }
  }
  return value;
}

/* A result that is a changed version of a value that dies here takes over its buffer. */
static Buffer *result_buffer(Lowering *l, const Node *node, const Value *result, Buffers taken) {
  for (int arm = 0; arm < 2; arm++) {
    const Value *origin = origin_of(node->bodies[arm], node->bodies[arm]->yields.at[result->position]);
    bool available = origin && can_take_over(l, origin);
    FOR_EACH(Buffer, buffer, taken) available = available && buffer != whole_buffer(l, origin);
    if (available) return take_over(l, origin, "chosen");
  }
  return temporary(l, "chosen", result->type.dtype, type_count(&result->type));
}

static void lower_branch(Lowering *l, const Node *node) {
  Stmt *branch = stmt_new(l->p, STMT_IF, node, l->device);
  branch->condition = scalar_holding(l, "taken", operand(l, node->args.at[0]));
  FOR_EACH(Value, capture, node->captures)
    if (operand(l, capture)->has & HAS_CHECK) store_value(l, capture);
  Buffers results = {0};
  FOR_EACH(Value, result, node->results) PUSH(l->arena, results, result_buffer(l, node, result, results));
  for (int arm = 0; arm < 2; arm++) {
    Nesting nesting;
    enter(l, &nesting, node, &branch->blocks[arm], results);
    count_readers(l, node->bodies[arm]);
    lower_nodes(l, node->bodies[arm]);
    end_trip(l, node->bodies[arm], results);
    leave(l, &nesting, results);
  }
  emit_stmt(l, branch);
  define_results(l, node, results);
}

/* With no trips, the carries come out as they went in and the stacked results are empty. */
static void lower_no_trips(Lowering *l, const Node *node) {
  FOR_EACH(Value, result, node->results) {
    bool carried = result->position < node->attributes.carries;
    define(l, result, carried ? operand(l, node->args.at[result->position]) : NULL, l->device);
  }
}

void lower_control(Lowering *l, const Node *node) {
  if (node->op == OP_WHILE)
    lower_while(l, node);
  else if (node->op == OP_IF)
    (can_inline(l, node) ? lower_select : lower_branch)(l, node);
  else if (!node->attributes.length)
    lower_no_trips(l, node);
  else
    (can_inline(l, node) ? lower_inlined_map : lower_counted)(l, node);
}
