/* Maps and branches that need no control flow: a map only adds an index, and a branch chooses between two values. */
#include "executor/lower/lowering.h"
#include "ops/sizes/sizes.h"
#include "ops/work.h"

#include <math.h>

enum {
  CHEAP_ARM = 100, /* an arm with this much work, and a little for each element, runs whether or not it is taken */
  CHEAP_PER_ELEMENT = 8,
  LARGEST_CHOSEN_CHAIN = 32,
  BLOCK_BYTES = 256 << 10,
  FEWEST_BLOCK_LANES = 32, /* enough to fill a register tile */
};

/* -- What can be inlined -- */

static bool holds_a_size(Values values) {
  FOR_EACH(Value, value, values)
    if (value->is_size) return true;
  return false;
}

bool joins_inlined_body(Lowering *l, const Node *node) {
  const Node *owner = node->region->node;
  int device = device_of(l, node);

  /* In a branch it is better to change the tensor in place, in the arm that is taken. */
  bool changes = (node->op == OP_SET || node->op == OP_ADD_TO) && owner->op == OP_IF;
  return !changes && can_inline(l, node) && (device == NO_DEVICE || device == device_of(l, owner));
}

/* A size is the same for every element of a nest, so a body that has its own needs control flow. */
static bool body_can_inline(Lowering *l, const Region *body) {
  if (holds_a_size(body->params)) return false;

  FOR_EACH(Node, node, body->nodes)
    if (holds_a_size(node->results) || !joins_inlined_body(l, node)) return false;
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
  return estimated_count(&node->results.at[0]->type) > LARGEST_CHOSEN_CHAIN && before &&
         before->region == node->region && (before->op == OP_SET || before->op == OP_ADD_TO) &&
         node_work(node) * 8 < estimated_count(&node->args.at[0]->type);
}

static bool map_can_inline(Lowering *l, const Node *node) {
  bool has_slot = FIRST_LANE_SLOT + map_depth(node) < FIRST_SPARE_SLOT;
  return l->p->target->inlines_maps && !node->attributes.carries && has_slot && body_can_inline(l, node->bodies[0]);
}

/* Both arms will run, so they must be cheap, and do nothing that can be seen. */
static bool branch_can_inline(Lowering *l, const Node *node) {
  if (node->traits & ~CAN_FAIL) return false;

  double allowed = CHEAP_ARM;
  FOR_EACH(Value, result, node->results) {
    if (is_state(result)) return false;
    allowed += CHEAP_PER_ELEMENT * estimated_count(&result->type);
  }

  for (int arm = 0; arm < 2; arm++)
    if (!body_can_inline(l, node->bodies[arm]) || region_work(node->bodies[arm]) > allowed) return false;
  return true;
}

static bool decide_inline(Lowering *l, const Node *node) {
  if (node->traits & EFFECTS) return false;
  EACH(i, node->args)
    if (wants_on_host(l, node, i)) return false;

  switch (node->op) {
  case OP_ARGSORT: return false;
  case OP_CUSTOM: return !node->traits;
  case OP_SET:
  case OP_ADD_TO: return update_can_inline(node) && !changes_little(node);
  case OP_MAP: return map_can_inline(l, node);
  case OP_IF: return branch_can_inline(l, node);
  default: return !is_loop(node);
  }
}

bool can_inline(Lowering *l, const Node *node) {
  if (!l->inlines[node->id]) l->inlines[node->id] = decide_inline(l, node) ? 1 : -1;
  return l->inlines[node->id] > 0;
}

/* -- Branches -- */

/* Whether it is cheap and sure to come out the same each time. Scalar and vector code may round floats differently. */
static bool is_exact(Lowering *l, Expr *x) {
  Exprs parts = x_parts(l->x, ONE_EXPR(x), false);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_REDUCE || (is_float(part->dtype) && part->kind > X_LOAD)) return false;
  return true;
}

/* Only the arm that is taken can report a fault. */
static void lower_arms(Lowering *l, const Node *node) {
  const Value *condition = node->args.at[0];
  Expr *outer = l->taken;
  if (node->traits && !is_exact(l, lowered(l, condition)->expr)) store_value(l, condition);

  for (int arm = 0; arm < 2; arm++) {
    Expr *taken = node->traits ? operand(l, condition) : NULL;
    if (taken && arm) taken = x_op(l->x, OP_NOT, taken, NULL);
    l->taken = taken && outer ? x_op(l->x, OP_AND, outer, taken) : taken;

    count_readers(l, node->bodies[arm]);
    lower_nodes(l, node->bodies[arm]);
  }
  l->taken = outer;
  l->node = node;
}

void lower_select(Lowering *l, const Node *node) {
  lower_arms(l, node);

  FOR_EACH(Value, result, node->results) {
    const Value *values[] = {node->args.at[0], node->bodies[0]->yields.at[result->position],
                             node->bodies[1]->yields.at[result->position]};
    Slots slots = 0;
    for (int i = 0; i < LENGTH(values); i++) slots |= lowered(l, values[i])->expr->free;

    Expr *parts[LENGTH(values)];
    for (int i = 0; i < LENGTH(values); i++) parts[i] = broadcast_over(l, values[i], &result->type, slots);
    define(l, result, x_where(l->x, parts[0], parts[1], parts[2]), l->device);
  }
  for (int arm = 0; arm < 2; arm++) release_yields(l, node->bodies[arm]);
}

/* -- Maps -- */

/* Lowers the body for `count` lanes from `first` on, and returns each result's expression over those lanes. */
static Exprs inline_lanes(Lowering *l, const Node *node, Expr *first, Expr *count) {
  const Region *body = node->bodies[0];
  Expr *index = x_index_to(l->x, FIRST_LANE_SLOT + l->lanes.count, count);
  Expr *lane = x_plus(l->x, first, index), *outer_lane = l->lane;
  PUSH(l->arena, l->lanes, index);
  if (!outer_lane) l->lane = lane;

  count_readers(l, body);
  define_elements(l, node, lane);
  lower_nodes(l, body);

  /* The lane becomes the first axis of each result. */
  Exprs results = {0};
  FOR_EACH(Value, value, body->yields) {
    Expr *x = broadcast_over(l, value, &value->type, index->free);
    PUSH(l->arena, results, x_substitute_one(l->x, x, index, x_index_to(l->x, value->type.rank, count)));
  }

  release_yields(l, body);
  l->lanes.count--;
  l->lane = outer_lane;
  return results;
}

/* The indices of a map's result, with another number of rows. */
static Exprs with_rows(Lowering *l, const Value *result, Expr *rows) {
  Exprs indices = axis_indices(l, &result->type);
  indices.at[0] = x_index_to(l->x, result->type.rank - 1, rows);
  return indices;
}

typedef struct {
  Expr *number, *first;
  Expr *lanes; /* in this one */
  Expr *done;  /* the lanes in those before it */
} LaneBlock;

/* Stores the results of a block of lanes, or only their reduction. */
static void store_block(Lowering *l, const Value *result, Expr *x, Buffer *buffer, LaneBlock block) {
  if (!type_count(&result->type)) return;

  Exprs indices = with_rows(l, result, block.lanes), row = {indices.at + 1, indices.count - 1, 0};
  Expr *row_size = x_total(l->x, row);
  const Node *fold = folded_by(l, result);
  if (!fold) {
    append_store_over(l, buffer, x_scaled(l->x, block.first, row_size), indices, x);
    return;
  }

  /* The lanes that the block before has done must not count twice. */
  Expr *lane = x_fresh_index_to(l->x, x->free | x->bound, block.lanes);
  Expr *term = x_substitute_one(l->x, x, indices.at[0], lane);
  if (block.first != block.done) {
    Expr *is_new = x_op(l->x, OP_GE, x_plus(l->x, block.first, lane), block.done);
    term = x_where(l->x, is_new, term, x_identity(l->x, fold->op, x->dtype));
  }
  append_store_over(l, buffer, x_scaled(l->x, block.number, row_size), row, x_reduce(l->x, fold->op, lane, term));
}

/* Where it can, the last block overlaps the one before it rather than being shorter. The body is pure, so both write
 * the same. */
static LaneBlock block_at(Lowering *l, Expr *number, int64_t lanes, Expr *length) {
  Expr *done = x_op(l->x, OP_MUL, number, x_int(l->x, lanes));
  if (!x_is_const(length)) return (LaneBlock){number, done, x_piece_size(l->x, length, done, lanes), done};
  return (LaneBlock){number, x_op(l->x, OP_MINIMUM, done, x_int(l->x, length->low - lanes)), x_int(l->x, lanes), done};
}

void lower_blocks(Lowering *l, const Node *node, int64_t lanes) {
  Expr *length = size_expr(l, node->attributes.length), *blocks = x_pieces(l->x, length, lanes);
  prepare_loop(l, node);

  Buffers stacked = {0};
  FOR_EACH(Value, result, node->results) {
    Buffer *buffer = folded_by(l, result)
                         ? temporary_over(l, "stacked", result->type.dtype, with_rows(l, result, blocks))
                         : temporary_for(l, "stacked", &result->type);
    PUSH(l->arena, stacked, buffer);
  }

  /* One block fills a GPU, and they take turns there so as to share their memory. */
  Stmt *stmt = loop_new(l, "block", blocks);
  stmt->counted.independent = !on_gpu(l->p, l->device);

  Nesting nesting;
  enter_body(l, &nesting, node, stmt->counted.body, (Buffers){0});
  LaneBlock block = block_at(l, x_scalar(l->p, stmt->counted.counter), lanes, length);
  Exprs results = inline_lanes(l, node, block.first, block.lanes);
  EACH(i, results) store_block(l, node->results.at[i], results.at[i], stacked.at[i], block);
  leave_body(l, &nesting);
  append_stmt(l, stmt);

  EACH(i, stacked) {
    const Value *result = node->results.at[i];
    if (folded_by(l, result))
      define_folded(l, result, stacked.at[i], blocks);
    else
      define_stored(l, result, stacked.at[i]);
  }
}

/* The bytes that the statements from `first` on store for all of the map's lanes, other than its results. */
static double bytes_in_lanes(const Lowering *l, int first, Exprs results) {
  Block stmts = l->frame->body->stmts;
  double bytes = 0;
  for (int i = first; i < stmts.count; i++) {
    if (stmts.at[i]->kind != STMT_NEST) continue;
    const Nest *nest = &stmts.at[i]->nest;
    const Store *store = &nest->stores.at[0];

    bool is_result = false;
    FOR_EACH(Expr, result, results) is_result |= result->buffer == store->buffer;
    if (is_result || !x_uses(store->address, FIRST_LANE_SLOT)) continue;

    /* The lanes count by their bound, so that those with none are always done in blocks, which need no allocation. */
    const Expr *lane = nest->loops.at[0].index;
    bytes +=
        nest_iterations(nest) / (double)x_extent(lane) * ((double)lane->high + 1) * dtype_size(store->buffer->dtype);
  }
  return bytes;
}

static double most_lane_bytes(const Lowering *l) {
  return l->p->target->thresholds.lane_bytes[device_at(l->p, l->device)->kind];
}

/* Blocks store the map's results, which a reader might otherwise fuse with and never store. */
static bool is_better_in_blocks(Lowering *l, const Node *node, double bytes) {
  double result_bytes = 0;
  FOR_EACH(Value, result, node->results)
    result_bytes += estimated_bytes(&result->type) / (folded_by(l, result) ? FEWEST_BLOCK_LANES : 1);
  return bytes > most_lane_bytes(l) && 2 * bytes >= result_bytes;
}

/* On a GPU as many as fit. On a CPU as many as fit the cache, but enough for a register tile if those fit at all. */
static int64_t lanes_per_block(const Lowering *l, double bytes, int64_t length) {
  double per_lane = bytes / (double)length, most = most_lane_bytes(l) / per_lane;
  if (on_gpu(l->p, l->device)) return clamp((int64_t)most, 1, length);

  int64_t lanes = (int64_t)MAX(BLOCK_BYTES / per_lane, MIN(FEWEST_BLOCK_LANES, most));
  if (lanes >= FEWEST_BLOCK_LANES) lanes -= lanes % FEWEST_BLOCK_LANES;
  return clamp(lanes, 1, length);
}

/* What the body stores is known only once it is lowered. If that is too much, it is taken back, and done in blocks. */
void lower_inlined_map(Lowering *l, const Node *node) {
  Values inherited = inherited_values(l, node);
  const Lowered *saved = save_values(l, inherited);
  Block *stmts = &l->frame->body->stmts;
  int first = stmts->count;

  Expr *length = size_expr(l, node->attributes.length);
  Exprs results = inline_lanes(l, node, x_int(l->x, 0), length);
  double bytes = l->lanes.count ? 0 : bytes_in_lanes(l, first, results);
  if (!is_better_in_blocks(l, node, bytes)) {
    EACH(i, results) define(l, node->results.at[i], results.at[i], l->device);
    return;
  }

  stmts->count = first;
  l->frame->computed = (Table){0};
  restore_values(l, inherited, saved);
  lower_blocks(l, node, lanes_per_block(l, bytes, MAX(length->high, 1)));
}
