/* The pass `rows`. Neighbouring nests that each make one pass over the same rows, as those of a softmax do, run a few
 * rows at a time. The later passes then find their operands in the cache, and a value that only they read needs room
 * for just those rows.
 *
 *   each i < 4096: top[i] = max(j: x[i, j])            for block < 128, in any order {
 *   each i < 4096, j: y[i, j] = x[i, j] - top[i]  =>     local top: f32[32]
 *                                                        each i < 32: top[i] = max(j: x[32 * block + i, j])
 *                                                        each i < 32, j: y[32 * block + i, j] = ...
 *                                                      }
 */
#include "executor/schedule/tile.h"

enum {
  BLOCK_BYTES = 24 << 10,
  LONG_ROW_BYTES = 2 << 10, /* of which one fills enough vectors */
  SHORT_ROWS = 32,          /* enough to fill vectors across them */
  MOST_PASSES = 24,
  ACROSS_ROWS = -1 /* a stride */
};

/* How the passes reach a buffer. */
typedef struct {
  Buffer *buffer;
  int64_t stride; /* from row to row; 0 if it is not reached by row, and negative if rows are not kept apart */
  bool written;
  bool in_place; /* each row keeps to its own part of it */
  int passes;
  const Stmt *last; /* of those */
  Buffer *block;    /* that stands for it, if nothing else uses it */
} Operand;
typedef VEC(Operand) Operands;

typedef struct {
  Scheduler *s;
  Uses uses;
  Body *scope;
  Block passes;
  Operands operands;
  Expr *first; /* row of the block */
} Fusion;

static Expr *row_index(const Stmt *pass) { return pass->nest.loops.at[0].index; }

static Operand *operand_for(const Fusion *f, const Buffer *buffer) {
  EACH(i, f->operands)
    if (f->operands.at[i].buffer == buffer) return &f->operands.at[i];
  return NULL;
}

/* -- Finding the passes -- */

static Operand access_of(const Scheduler *s, const Stmt *pass, Buffer *buffer, Expr *address) {
  Operand access = {buffer, .passes = 1, .last = pass};
  if (!x_stride(address, row_index(pass)->slot, &access.stride)) return (Operand){buffer, .stride = ACROSS_ROWS};

  const Expr *within = x_scale_add(s->x, row_index(pass), -access.stride, address);
  access.in_place = within->low >= 0 && within->high < access.stride;

  bool spans_rows = (double)within->high - (double)within->low >= (double)access.stride;
  if (access.stride && spans_rows && !within->reads) access.stride = ACROSS_ROWS;
  return access;
}

/* The store comes first. */
static Operands accesses_of(const Scheduler *s, const Stmt *pass) {
  const Store *store = &pass->nest.stores.at[0];
  Operands accesses = {0};
  PUSH(s->arena, accesses, access_of(s, pass, store->buffer, store->address));
  accesses.at[0].written = true;

  Exprs parts = x_parts(s->x, store_roots(s->p, pass->nest.stores), true);
  FOR_EACH(Expr, load, parts)
    if (load->buffer) PUSH(s->arena, accesses, access_of(s, pass, load->buffer, load->args[0]));
  return accesses;
}

/* A nest with the shape of a tile gains more from that. */
static bool is_row_pass(const Scheduler *s, const Stmt *stmt) {
  return is_plain_cpu_nest(s, stmt) && stmt->nest.loops.count && can_repeat(s, &stmt->nest) &&
         !tile_shapes(s, &stmt->nest).count;
}

/* A pass joins if it needs only its own rows of what the others write, and shares some rows with them. */
static bool can_join(const Fusion *f, const Stmt *pass, Operands accesses) {
  if (f->passes.count == MOST_PASSES) return false;
  if (f->passes.count && x_size(f->s->x, row_index(pass)) != x_size(f->s->x, row_index(f->passes.at[0]))) return false;

  bool shares = !f->passes.count;
  EACH(i, accesses) {
    const Operand *access = &accesses.at[i], *known = operand_for(f, access->buffer);
    bool same_rows = known && known->in_place && access->in_place && known->stride == access->stride;
    if (access->stride < 0 || (access->written && (!access->in_place || known))) return false;
    if (known && known->written && !same_rows) return false;
    shares |= same_rows;
  }
  return shares;
}

static void join(Fusion *f, Stmt *pass, Operands accesses) {
  EACH(i, accesses) {
    Operand *known = operand_for(f, accesses.at[i].buffer);
    if (!known) {
      PUSH(f->s->arena, f->operands, accesses.at[i]);
    } else if (known->last != pass) {
      known->passes++;
      known->last = pass;
    }
  }
  PUSH(f->s->arena, f->passes, pass);
}

/* -- Putting them in a loop -- */

static Expr *block_address(const Fusion *f, const Operand *operand, Expr *address) {
  return x_scale_add(f->s->x, f->first, -operand->stride, address);
}

static Expr *load_from_block(Expr *x, void *fusion) {
  const Fusion *f = fusion;
  const Operand *operand = x->buffer ? operand_for(f, x->buffer) : NULL;
  if (!operand || !operand->block) return x->reads ? NULL : x;

  Expr *address = x_rewrite(f->s->x, x->args[0], load_from_block, fusion);
  return x_load(f->s->x, operand->block, block_address(f, operand, address));
}

static Stmt *over_block(Fusion *f, const Stmt *pass, Expr *size) {
  Scheduler *s = f->s;
  Exprs indices = nest_indices(s->p, &pass->nest);
  indices.at[0] = x_index_to(s->x, row_index(pass)->slot, size);
  Substitution within = {0};
  substitution_add(&within, row_index(pass), x_plus(s->x, f->first, indices.at[0]));

  Store store = store_substituted(s->p, pass->nest.stores.at[0], &within);
  store.value = x_rewrite(s->x, store.value, load_from_block, f);
  store.address = x_rewrite(s->x, store.address, load_from_block, f);

  const Operand *target = operand_for(f, store.buffer);
  if (target->block) store = store_of(target->block, block_address(f, target, store.address), store.value);
  return nest_like(s, pass, indices, store);
}

static Stmt *loop_over_blocks(Fusion *f, Expr *rows, int64_t size) {
  Scheduler *s = f->s;
  const Stmt *last = LAST(f->passes);
  Stmt *stmt = for_to(s->p, f->scope, last->node, last->device, "block", x_pieces(s->x, rows, size));
  For *blocks = &stmt->counted;
  blocks->independent = blocks->from_pass = true;

  /* The last block overlaps the one before it, or of a run-time size is shorter. */
  Expr *block = x_scalar(s->p, blocks->counter);
  f->first = x_is_const(rows) ? piece_start(s, block, size, rows->low) : x_times(s->x, block, size);
  Expr *in_block = x_is_const(rows) || size == 1 ? x_int(s->x, size) : x_piece_size(s->x, rows, f->first, size);

  EACH(i, f->operands) {
    Operand *operand = &f->operands.at[i];
    const Buffer *whole = operand->buffer;
    if (operand->written && is_used_only_by(f->uses, whole, operand->passes))
      operand->block =
          buffer_new(s->p, blocks->body, whole->purpose, whole->dtype, size * operand->stride, whole->node);
  }

  FOR_EACH(Stmt, pass, f->passes) PUSH(s->arena, blocks->body->stmts, over_block(f, pass, in_block));
  record_work(s, stmt);
  return stmt;
}

/* Appends the loop and returns true, if blocks would gain. */
static bool fuse(Fusion *f, Block *out) {
  const Thresholds *at = f->s->thresholds;
  const Stmt *last = LAST(f->passes);
  int64_t rows = x_extent(row_index(last));
  double bytes = 0;
  EACH(i, f->operands) bytes += (double)f->operands.at[i].stride * dtype_size(f->operands.at[i].buffer->dtype);
  if (bytes * (double)rows < at->row_bytes)
    return declined(f->s, last, "its %d passes fit the cache as they are", f->passes.count);

  int64_t size = bytes >= LONG_ROW_BYTES ? 1 : round_up((int64_t)(BLOCK_BYTES / bytes), SHORT_ROWS);
  size = MIN(size, at->most_block_rows);
  if (rows < size * at->fewest_row_blocks || !x_size(f->s->x, row_index(last))->high)
    return declined(f->s, last, "too few blocks for threads to share");

  PUSH(f->s->arena, *out, loop_over_blocks(f, x_size(f->s->x, row_index(last)), size));
  return applied(f->s, last, "%d passes, %lld row%s at a time", f->passes.count, (long long)size, plural(size));
}

/* Appends the passes so far, and starts afresh. */
static void finish(Fusion *f, Block *out) {
  if (f->passes.count < 2 || !fuse(f, out))
    FOR_EACH(Stmt, pass, f->passes) PUSH(f->s->arena, *out, pass);
  *f = (Fusion){f->s, f->uses, .scope = f->scope};
}

/* It looks at runs of statements, so this pass walks the bodies by itself. */
static void fuse_in_body(Scheduler *s, Uses uses, Body *body) {
  Block out = {0};
  Fusion fusion = {s, uses, .scope = body};
  FOR_EACH(Stmt, stmt, body->stmts) {
    bool is_pass = is_row_pass(s, stmt);
    Operands accesses = is_pass ? accesses_of(s, stmt) : (Operands){0};
    if (!is_pass || !can_join(&fusion, stmt, accesses)) finish(&fusion, &out);

    if (is_pass && can_join(&fusion, stmt, accesses))
      join(&fusion, stmt, accesses);
    else
      PUSH(s->arena, out, stmt);

    Bodies bodies = stmt_bodies(stmt);
    EACH(i, bodies) fuse_in_body(s, uses, bodies.at[i]);
  }

  finish(&fusion, &out);
  body->stmts = out;
}

void fuse_rows(Scheduler *s) { fuse_in_body(s, count_uses(s), s->p->body); }
