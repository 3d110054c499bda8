/* Maps and branches that need no control flow: a map only adds an index, and a branch chooses between two values. */
#include "executor/lower/lower.h"
#include "ops/work.h"

#include <math.h>

enum {
  CHEAP_ARM = 100, /* an arm with this much work, and a little for each element, runs whether or not it is taken */
  CHEAP_PER_ELEMENT = 8,
  MOST_GPU_LANE_BYTES = 512 << 20, /* as MOST_LANE_BYTES is for a CPU */
  LARGEST_CHOSEN_CHAIN = 32,
  BLOCK_BYTES = 256 << 10,
  FEWEST_BLOCK_LANES = 32, /* enough to fill a register tile */
};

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

bool can_inline(Lowering *l, const Node *node) {
  if (!l->inlines[node->id]) l->inlines[node->id] = decide_inline(l, node) ? 1 : -1;
  return l->inlines[node->id] > 0;
}

/* Whether it is cheap and sure to come out the same each time. Scalar and vector code may round floats differently. */
static bool is_exact(Lowering *l, Expr *x) {
  Exprs parts = x_parts(l->x, ONE_EXPR(x), false);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_REDUCE || (is_float(part->dtype) && part->kind > X_LOAD)) return false;
  return true;
}

/* Both arms are computed, but only the one that is taken can report a fault. */
void lower_select(Lowering *l, const Node *node) {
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

static int64_t row_count(const Value *value) {
  Type row = type_row(&value->type);
  return type_count(&row);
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
  enter_body(l, &nesting, node, &loop->blocks[0], (Buffers){0});
  Expr *block = x_scalar(l->p, loop->counter);
  Expr *first = x_op(l->x, OP_MINIMUM, x_op(l->x, OP_MUL, block, x_int(l->x, lanes)), x_int(l->x, length - lanes));
  Exprs results = inline_lanes(l, node, first, lanes);
  EACH(i, results) store_block(l, node->results.at[i], results.at[i], stacked.at[i], block, first, lanes);
  leave_body(l, &nesting, (Buffers){0});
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

void lower_inlined_map(Lowering *l, const Node *node) {
  Values inherited = inherited_values(l, node);
  const Lowered *saved = save_values(l, inherited);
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
  l->frame->computed = (Table){0};
  restore_values(l, inherited, saved);
  lower_blocks(l, node,
               gpu ? clamp((int64_t)(MOST_GPU_LANE_BYTES / bytes * (double)length), 1, length)
                   : lanes_per_block(bytes, length));
}
