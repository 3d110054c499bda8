/* Neighbouring nests that each make one pass over the same rows, as those of a softmax do, run a few rows at a time.
 * The later passes then find their operands in the cache, and a value that only they read needs room for just those
 * rows. */
#include "executor/schedule/tile.h"

enum {
  LARGE_BYTES = 256 << 10, /* of all the rows; fewer are in the cache anyway */
  BLOCK_BYTES = 24 << 10,
  LONG_ROW_BYTES = 2 << 10, /* of which one fills enough vectors */
  SHORT_ROWS = 32,          /* enough to fill vectors across them */
  FEWEST_BLOCKS = 16,
  MOST_PASSES = 24
};

typedef struct {
  Buffer *buffer;
  int64_t stride;         /* from row to row, or 0 if it is not reached by row */
  bool written, in_place; /* it is; each row keeps to its own part of it */
  int passes;
  const Stmt *last;
  Buffer *block; /* that stands for it, if nothing else uses it */
} Operand;

typedef struct {
  Scheduler *s;
  Block passes;
  VEC(Operand) operands;
  Expr *first; /* row of the block */
} Fusion;

static Expr *row_index(const Stmt *nest) { return nest->loops.at[0].index; }

static Operand *operand_for(const Fusion *f, const Buffer *buffer) {
  EACH(i, f->operands)
    if (f->operands.at[i].buffer == buffer) return &f->operands.at[i];
  return NULL;
}

static Operand access_of(Scheduler *s, const Stmt *nest, Buffer *buffer, Expr *address) {
  Operand access = {buffer, .passes = 1, .last = nest};
  if (!x_stride(address, row_index(nest)->slot, &access.stride)) return (Operand){buffer, .stride = -1};
  const Expr *rest = x_scale_add(s->x, row_index(nest), -access.stride, address);
  access.in_place = rest->low >= 0 && rest->high < access.stride;
  if (access.stride && (double)rest->high - (double)rest->low >= (double)access.stride && !rest->reads)
    access.stride = -1;
  return access;
}

/* Adds the nest, unless it goes across the rows or needs other rows than its own of what the passes write. */
static bool join(Fusion *f, Stmt *nest) {
  Scheduler *s = f->s;
  if (nest->kind != STMT_NEST || !nest->loops.count || nest->width || on_gpu(s->p, nest->device) ||
      f->passes.count == MOST_PASSES || !can_repeat(s, nest) || tile_shapes(s, nest).count ||
      (f->passes.count && x_extent(row_index(nest)) != x_extent(row_index(f->passes.at[0]))))
    return false;
  const Store *store = &nest->stores.at[0];
  VEC(Operand) accesses = {0};
  PUSH(s->arena, accesses, access_of(s, nest, store->buffer, store->address));
  accesses.at[0].written = true;
  Exprs parts = x_parts(s->x, store_roots(s->p, nest->stores), true);
  FOR_EACH(Expr, load, parts)
    if (load->buffer) PUSH(s->arena, accesses, access_of(s, nest, load->buffer, load->args[0]));
  bool shares = !f->passes.count;
  EACH(i, accesses) {
    const Operand *access = &accesses.at[i], *known = operand_for(f, access->buffer);
    bool same_rows = known && known->in_place && access->in_place && known->stride == access->stride;
    if (access->stride < 0 || (access->written && (!access->in_place || known))) return false;
    if (known && known->written && !same_rows) return false;
    shares |= same_rows;
  }
  EACH(i, accesses) {
    Operand *known = shares ? operand_for(f, accesses.at[i].buffer) : NULL;
    if (shares && !known) PUSH(s->arena, f->operands, accesses.at[i]);
    if (known) known->passes += known->last != nest;
    if (known) known->last = nest;
  }
  if (shares) PUSH(s->arena, f->passes, nest);
  return shares;
}

static Expr *block_address(const Fusion *f, const Operand *operand, Expr *address) {
  return x_scale_add(f->s->x, f->first, -operand->stride, address);
}

static Expr *load_from_block(Expr *x, void *fusion) {
  const Operand *operand = x->buffer ? operand_for(fusion, x->buffer) : NULL;
  if (!operand || !operand->block) return x->reads ? NULL : x;
  ExprPool *pool = ((Fusion *)fusion)->s->x;
  return x_load(pool, operand->block,
                block_address(fusion, operand, x_rewrite(pool, x->args[0], load_from_block, fusion)));
}

/* Returns 0 if blocks would not gain. */
static int64_t block_rows(const Fusion *f, int64_t rows) {
  double bytes = 0;
  EACH(i, f->operands) bytes += (double)f->operands.at[i].stride * dtype_size(f->operands.at[i].buffer->dtype);
  if (f->s->forced) return f->s->forced == FORCE_TEAM ? 0 : MIN(3, rows - 1);
  int64_t size = bytes >= LONG_ROW_BYTES ? 1 : round_up((int64_t)(BLOCK_BYTES / bytes), SHORT_ROWS);
  return bytes * (double)rows < LARGE_BYTES || rows < size * FEWEST_BLOCKS ? 0 : size;
}

static void finish(Fusion *f, Block *out) {
  Scheduler *s = f->s;
  int64_t rows = f->passes.count > 1 ? x_extent(row_index(f->passes.at[0])) : 0, size = rows ? block_rows(f, rows) : 0;
  if (!size) {
    FOR_EACH(Stmt, nest, f->passes) PUSH(s->arena, *out, nest);
    return;
  }
  const Stmt *last = LAST(f->passes);
  Buffer *counter = counter_new(s->p, "block", divide_up(rows, size), last->node);
  Stmt *blocks = for_new(s->p, last->node, last->device, counter, divide_up(rows, size));
  blocks->parallel = blocks->generated = true;
  f->first = piece_start(s, x_scalar(s->p, counter), size, rows);
  EACH(i, f->operands) {
    Operand *operand = &f->operands.at[i];
    const Buffer *whole = operand->buffer;
    if (operand->written && is_used_only_by(s, whole, operand->passes))
      operand->block = buffer_new(s->p, whole->purpose, whole->dtype, size * operand->stride, whole->node);
  }
  FOR_EACH(Stmt, nest, f->passes) {
    Exprs indices = nest_indices(s->p, nest);
    Substitution within = {0};
    indices.at[0] = x_index(s->x, row_index(nest)->slot, size);
    substitution_add(&within, row_index(nest), x_scale_add(s->x, f->first, 1, indices.at[0]));
    Store store = stores_substituted(s->p, nest->stores, &within).at[0];
    const Operand *target = operand_for(f, store.buffer);
    store.value = x_rewrite(s->x, store.value, load_from_block, f);
    store.address = x_rewrite(s->x, store.address, load_from_block, f);
    if (target->block)
      store = (Store){target->block, block_address(f, target, store.address), store.value, .adds = false};
    PUSH(s->arena, blocks->blocks[0], nest_new(s->p, nest->node, nest->device, indices, store));
  }
  PUSH(s->arena, *out, blocks);
}

Block fuse_rows(Scheduler *s, Block block) {
  Block out = {0};
  Fusion fusion = {.s = s};
  FOR_EACH(Stmt, stmt, block) {
    if (join(&fusion, stmt)) continue;
    bool was_empty = !fusion.passes.count;
    finish(&fusion, &out);
    fusion = (Fusion){.s = s};
    if (was_empty || !join(&fusion, stmt)) PUSH(s->arena, out, stmt);
  }
  finish(&fusion, &out);
  return out;
}
