/* Lanes that add to one buffer run in a fixed number of chunks, each with sums of its own, which are then added up in
 * order. So the bits do not depend on the threads, and a CPU needs no atomic. A GPU uses them where it may. */
#include "executor/schedule/schedule.h"

enum {
  MOST_F32_LANES = 1024, /* in a chunk; with more, its running sums are f64, to keep their digits */
  ENOUGH_CHUNKS = 64,
  MOST_CHUNKS = 16384,
  CACHED_PARTIAL_BYTES = 1 << 20,
  MOST_PARTIAL_BYTES = 16 << 20,
  CACHE_LINE = 64,
};

typedef struct {
  Scheduler *s;
  const Buffer *shared;
  Buffer *partials;
  Expr *offset;
} Redirection;

static void redirect(Stmt *stmt, void *context) {
  const Redirection *r = context;
  EACH(i, stmt->stores) {
    Store *store = &stmt->stores.at[i];
    if (store->buffer != r->shared) continue;
    store->buffer = r->partials;
    store->value = x_cast(r->s->x, store->value, r->partials->dtype);
    store->address = x_scale_add(r->s->x, r->offset, 1, store->address);
  }
}

static int64_t padded_count(const Buffer *buffer) {
  return round_up(buffer_bytes(buffer), CACHE_LINE) / dtype_size(buffer->dtype);
}

int64_t chunk_count(Scheduler *s, Stmt *lanes) {
  int64_t bytes = 1;
  FOR_EACH(Buffer, sum, lanes->buffers) bytes += padded_count(sum) * dtype_size(sum->dtype);
  double affordable = s->forced ? MOST_CHUNKS : stmt_work(s, lanes) / (double)bytes;
  if (!on_gpu(s->p, lanes->device))
    affordable = MIN(affordable, MAX(ENOUGH_CHUNKS, CACHED_PARTIAL_BYTES / (double)bytes));
  int64_t chunks = (int64_t)MIN(affordable, (double)MIN(MIN(MOST_CHUNKS, lanes->trips), MOST_PARTIAL_BYTES / bytes));
  return chunks < 2 ? 1 : divide_up(lanes->trips, divide_up(lanes->trips, chunks));
}

Stmt *sum_in_chunks(Scheduler *s, Stmt *lanes, int64_t chunks, Block *totals) {
  ExprPool *x = s->x;
  Stmt *loop = for_new(s->p, lanes->node, lanes->device, counter_new(s->p, "chunk", chunks, lanes->node), chunks);
  loop->parallel = true;
  loop->generated = lanes->generated;
  loop->solo = lanes->solo;
  lanes->solo = false;
  loop->work = stmt_work(s, lanes);
  Expr *chunk = x_scalar(s->p, loop->counter), *length = x_int(x, divide_up(lanes->trips, chunks));
  lanes->begin = x_op(x, OP_MUL, chunk, length);
  lanes->end = x_op(x, OP_MINIMUM, x_op(x, OP_ADD, lanes->begin, length), lanes->end);

  FOR_EACH(Buffer, sum, lanes->buffers) {
    if (!sum->count) continue;
    bool widens =
        sum->dtype == BERTH_F32 && length->low > MOST_F32_LANES && !lanes->generated && !on_gpu(s->p, lanes->device);
    Buffer *partials =
        buffer_new(s->p, "partial", widens ? BERTH_F64 : sum->dtype, chunks * padded_count(sum), sum->node);
    Expr *offset = x_op(x, OP_MUL, chunk, x_int(x, padded_count(sum))), *i = x_index(x, 0, sum->count),
         *c = x_fresh_index(x, 0, chunks);
    stmt_walk(lanes, redirect, &(Redirection){s, sum, partials, offset});
    Store clear = {partials, x_scale_add(x, offset, 1, i), x_number(x, partials->dtype, 0), .adds = false};
    Expr *total =
        x_cast(x, x_reduce(x, OP_SUM, c, x_load(x, partials, x_scale_add(x, c, padded_count(sum), i))), sum->dtype);
    Expr *nothing = x_number(x, sum->dtype, -0.0); /* adding +0 would change a -0 that no lane has touched */
    Store add = {sum, i, x_where(x, x_op(x, OP_EQ, total, nothing), nothing, total), .adds = true};
    PUSH(s->arena, loop->blocks[0], nest_new(s->p, lanes->node, lanes->device, ONE_EXPR(i), clear));
    PUSH(s->arena, *totals, nest_new(s->p, lanes->node, lanes->device, ONE_EXPR(i), add));
  }
  PUSH(s->arena, loop->blocks[0], lanes);
  return loop;
}

Stmt *scatter_as_lanes(Scheduler *s, Stmt *nest) {
  const Store *store = &nest->stores.at[0];
  if (!store->adds || !nest->loops.count || !(nest->ordered & nest->loops.at[0].index->free) || !is_large(s, nest))
    return nest;
  Exprs indices = nest_indices(s->p, nest), rest = {indices.at + 1, indices.count - 1, 0};
  Substitution number = {0};
  Stmt *lanes = task_loop(s, nest, ONE_EXPR(indices.at[0]), true, &number);
  PUSH(s->arena, lanes->buffers, store->buffer);
  PUSH(s->arena, lanes->blocks[0],
       nest_new(s->p, nest->node, nest->device, rest, stores_substituted(s->p, nest->stores, &number).at[0]));
  LAST(lanes->blocks[0])->ordered = nest->ordered & ~indices.at[0]->free;
  lanes->work = stmt_work(s, nest);
  return lanes->trips >= ENOUGH_LANES && chunk_count(s, lanes) > 1 ? lanes : nest;
}

typedef struct {
  Buffers sums;
  bool needs_order;
} Adding;

static void check_order(Stmt *stmt, void *adding) {
  Adding *a = adding;
  EACH(i, stmt->stores) {
    const Store *store = &stmt->stores.at[i];
    a->needs_order |= buffers_have(a->sums, store->buffer) && is_float(store->buffer->dtype) && !store->address->reads;
  }
}

static void make_atomic(Stmt *stmt, void *adding) {
  EACH(i, stmt->stores) stmt->stores.at[i].atomic |= buffers_have(((Adding *)adding)->sums, stmt->stores.at[i].buffer);
}

bool add_atomically(Stmt *lanes) {
  Adding adding = {lanes->buffers, false};
  stmt_walk(lanes, check_order, &adding);
  if (!adding.needs_order) stmt_walk(lanes, make_atomic, &adding);
  return !adding.needs_order;
}
