/* The tile schedule on a GPU. A block of threads owns a tile of results, each thread a few rows and columns of it in
 * registers:
 *
 *   for each slab of the reduction's terms:
 *     stage what the slab reads along each of the two indices into shared memory
 *     each thread: for each term of the slab, update its totals
 *   each thread: finish and store its results
 *
 * Past the edges of the result, threads repeat the last row or column and do not store it. */
#include "executor/schedule/tile.h"

enum {
  THREADS_DOWN = 8,
  THREADS_ACROSS = 16,
  SLAB_TERMS = 16,
  RUN = 4, /* neighbouring results of one thread, which it reads from shared memory in one instruction */
  NARROWEST = 16,
  ENOUGH_TILES = 128,
  MOST_EXTRACTED = 1 << 27
};

/* How one index of the result is cut up. */
typedef struct {
  Expr *index;
  int64_t size;       /* of a tile */
  Expr *tile;         /* which tile */
  Expr *run, *member; /* which of the thread's results */
  Expr *local;        /* that result's place in the tile */
} Side;

typedef struct {
  Scheduler *s;
  const Stmt *nest;
  Side sides[2];
  Expr *k, *slab_start, *term;
  Slots used;
  Block stages;
} Staging;

static Side cut_side(Staging *t, Expr *index, int each, int threads, Expr *thread) {
  ExprPool *x = t->s->x;
  int run = MIN(each, RUN);
  Side side = {index, (int64_t)each * threads,
               .tile = next_index(t->s, &t->used, divide_up(x_extent(index), (int64_t)each * threads))};
  side.run = next_index(t->s, &t->used, each / run);
  side.member = next_index(t->s, &t->used, run);
  side.local = x_scale_add(x, x_scale_add(x, side.run, threads, thread), run, side.member);
  return side;
}

static Expr *clamped(ExprPool *x, Expr *place, const Expr *index) {
  return x_op(x, OP_MINIMUM, place, x_int(x, x_extent(index) - 1));
}
static Expr *place_in(ExprPool *x, const Side *side, Expr *local) {
  return x_scale_add(x, side->tile, side->size, local);
}

static bool runs_along(Scheduler *s, Expr *x, const Expr *index) {
  Exprs parts = x_parts(s->x, ONE_EXPR(x), true);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_LOAD && x_is_contiguous(part->args[0], index->slot)) return true;
  return false;
}

/* Stages the largest expressions that use the term and only one of the two indices. */
static Expr *stage(Expr *x, void *staging) {
  Staging *t = staging;
  Scheduler *s = t->s;
  bool down = x_uses(x, t->sides[0].index->slot), across = x_uses(x, t->sides[1].index->slot);
  if (!x_uses(x, t->k->slot) || !(down || across) || !x->reads || x->kind == X_CHECK) return x;
  if (down && across) return x->kind == X_LOAD ? x : NULL;
  const Side *side = &t->sides[across];
  /* The padding spreads the threads that write one column over the banks of shared memory. */
  int64_t pitch = side->size + RUN;
  Expr *place = x_fresh_index(s->x, t->used, side->size),
       *term = x_fresh_index(s->x, t->used | place->free, SLAB_TERMS);
  Substitution source = {0};
  substitution_add(&source, side->index, clamped(s->x, place_in(s->x, side, place), side->index));
  substitution_add(&source, t->k, clamped(s->x, x_scale_add(s->x, t->slab_start, 1, term), t->k));
  Buffer *slab = buffer_new(s->p, "slab", x->dtype, SLAB_TERMS * pitch, t->nest->node);
  bool terms_last = runs_along(s, x, t->k);
  Exprs order = {(Expr *[]){terms_last ? place : term, terms_last ? term : place}, 2, 2};
  PUSH(s->arena, t->stages,
       nest_new(s->p, t->nest->node, t->nest->device, order,
                (Store){slab, x_scale_add(s->x, term, pitch, place), x_substitute(s->x, x, &source), .adds = false}));
  return x_load(s->x, slab, x_scale_add(s->x, t->term, pitch, side->local));
}

/* A nest over one thread's results, unrolled so that its totals stay in registers. */
static Stmt *per_thread(const Staging *t, Exprs registers, Store store) {
  Stmt *nest = nest_new(t->s->p, t->nest->node, t->nest->device, registers, store);
  nest->solo = true;
  EACH(i, nest->loops) nest->loops.at[i].unroll = (int)x_extent(nest->loops.at[i].index);
  return nest;
}

static int results_each(const Stmt *nest, const TileShape *shape, const Expr *index, int threads) {
  const Expr *body = shape->reduce->args[1];
  bool roomy = dtype_size(body->dtype) == 4 && body->size <= 8 && !(nest->stores.at[0].value->has & HAS_SLOW_OP) &&
               nest_iterations(nest) >= ENOUGH_TILES * THREADS_DOWN * THREADS_ACROSS * 64.0;
  int each = roomy ? 2 * RUN : RUN;
  while (each > 1 && (int64_t)each / 2 * threads >= x_extent(index)) each /= 2;
  return each;
}

static Stmt *slab_loop(Staging *t, const TileShape *shape, Exprs registers, Expr *total, const Substitution *own) {
  Scheduler *s = t->s;
  ExprPool *x = s->x;
  int64_t terms = x_extent(t->k), slabs = divide_up(terms, SLAB_TERMS);
  Stmt *outer = for_new(s->p, t->nest->node, t->nest->device, counter_new(s->p, "slab", slabs, t->nest->node), slabs);
  Stmt *inner =
      for_new(s->p, t->nest->node, t->nest->device, counter_new(s->p, "term", SLAB_TERMS, t->nest->node), SLAB_TERMS);
  outer->generated = inner->generated = inner->solo = true;
  t->slab_start = x_op(x, OP_MUL, x_scalar(s->p, outer->counter), x_int(x, SLAB_TERMS));
  t->term = x_scalar(s->p, inner->counter);
  if (terms % SLAB_TERMS) inner->end = x_op(x, OP_MINIMUM, inner->end, x_op(x, OP_SUB, x_int(x, terms), t->slab_start));
  Substitution rest = *own;
  substitution_add(&rest, t->k, x_scale_add(x, t->slab_start, 1, t->term));
  Expr *body = x_substitute(x, x_rewrite(x, shape->reduce->args[1], stage, t), &rest);
  PUSH(s->arena, inner->blocks[0],
       per_thread(t, registers,
                  (Store){total->buffer, total->args[0], x_combine(x, shape->reduce->op, total, body), .adds = false}));
  outer->blocks[0] = t->stages;
  PUSH(s->arena, outer->blocks[0], inner);
  return outer;
}

typedef struct {
  Program *p;
  Substitution digits;
} Numbering;

static void number_tiles(Stmt *stmt, void *numbering) {
  const Numbering *n = numbering;
  stmt->stores = stores_substituted(n->p, stmt->stores, &n->digits);
}

static void build_tile(Scheduler *s, Stmt *nest, const TileShape *shape, Block *out) {
  ExprPool *x = s->x;
  Staging t = {s, nest, .k = shape->reduce->args[0], .used = nest_slots(nest)};
  Buffer *thread = counter_new(s->p, "thread", (int64_t)THREADS_DOWN * THREADS_ACROSS, nest->node);
  t.sides[0] = cut_side(&t, shape->down, results_each(nest, shape, shape->down, THREADS_DOWN), THREADS_DOWN,
                        x_quotient(x, x_scalar(s->p, thread), THREADS_ACROSS));
  t.sides[1] = cut_side(&t, shape->across, results_each(nest, shape, shape->across, THREADS_ACROSS), THREADS_ACROSS,
                        x_remainder(x, x_scalar(s->p, thread), THREADS_ACROSS));
  Exprs registers = {0}, tiles = {0};
  EACH(i, nest->loops)
    if (nest->loops.at[i].index != shape->down && nest->loops.at[i].index != shape->across)
      PUSH(s->arena, tiles, nest->loops.at[i].index);
  Substitution own = {0};
  Expr *inside = x_number(x, BERTH_BOOL, 1);
  for (const Side *side = t.sides; side < t.sides + 2; side++) {
    PUSH(s->arena, registers, side->run);
    PUSH(s->arena, registers, side->member);
    PUSH(s->arena, tiles, side->tile);
    Expr *place = place_in(x, side, side->local);
    bool whole = x_extent(side->index) % side->size == 0;
    substitution_add(&own, side->index, whole ? place : clamped(x, place, side->index));
    if (!whole) inside = x_op(x, OP_AND, inside, x_op(x, OP_LT, place, x_int(x, x_extent(side->index))));
  }
  Buffer *totals = buffer_new(s->p, "totals", shape->reduce->dtype, x_position(x, registers)->high + 1, nest->node);
  totals->is_private = true;
  Expr *total = x_load(x, totals, x_position(x, registers));

  Numbering numbering = {.p = s->p};
  stmt_work(s, nest);
  Stmt *tasks = task_loop(s, nest, tiles, true, &numbering.digits);
  tasks->tiled = true;
  tasks->thread = thread;
  Expr *identity = x_const(x, totals->dtype, op_identity(shape->reduce->op, totals->dtype));
  PUSH(s->arena, tasks->blocks[0], per_thread(&t, registers, (Store){totals, total->args[0], identity, .adds = false}));
  PUSH(s->arena, tasks->blocks[0], slab_loop(&t, shape, registers, total, &own));
  replace_in_stores(s, nest, shape->reduce, total);
  Store result = stores_substituted(s->p, nest->stores, &own).at[0];
  result.guard = x_is_const(inside) ? NULL : inside;
  PUSH(s->arena, tasks->blocks[0], per_thread(&t, registers, result));
  stmt_walk(tasks, number_tiles, &numbering);
  PUSH(s->arena, *out, tasks);
}

/* The shape with the largest sides, and of those one whose results lie along `across` in memory. */
static const TileShape *best_shape(Scheduler *s, const Stmt *nest) {
  if (gpu_limits(s->p, nest->device)->threads < THREADS_DOWN * THREADS_ACROSS) return NULL;

  TileShapes shapes = tile_shapes(s, nest);
  const TileShape *best = NULL;
  double most = 0;
  EACH(i, shapes) {
    const TileShape *shape = &shapes.at[i];
    int64_t down = x_extent(shape->down), across = x_extent(shape->across);
    if (x_finds_index(shape->reduce) || shape->reduce->args[1]->has & HAS_REDUCE ||
        (MIN(down, across) < NARROWEST && s->forced != FORCE_TILE))
      continue;
    double score =
        (double)down * (double)across * (x_is_contiguous(nest->stores.at[0].address, shape->across->slot) ? 2 : 1);
    if (score <= most) continue;
    most = score;
    best = shape;
  }
  return best;
}

static bool stands_alone(Scheduler *s, const Stmt *nest, const TileShape *shape) {
  Exprs reductions = nest_reductions(s, nest);
  return reductions.count == 1 && reductions.at[0] == shape->reduce;
}

bool extract_tile(Scheduler *s, Stmt *nest, Block *out) {
  const TileShape *shape = best_shape(s, nest);
  if (!shape || stands_alone(s, nest, shape)) return false;
  Exprs indices = free_indices(s, nest, shape->reduce);
  double count = 1;
  FOR_EACH(Expr, index, indices) count *= (double)x_extent(index);
  if (count > MOST_EXTRACTED) return false;
  Store store = {buffer_new(s->p, "pairs", shape->reduce->dtype, (int64_t)count, nest->node), x_position(s->x, indices),
                 shape->reduce, .adds = false};
  PUSH(s->arena, *out, nest_new(s->p, nest->node, nest->device, indices, store));
  replace_in_stores(s, nest, shape->reduce, x_load(s->x, store.buffer, store.address));
  return true;
}

bool schedule_gpu_tile(Scheduler *s, Stmt *nest, Block *out) {
  const TileShape *shape = best_shape(s, nest);
  if (!shape || !stands_alone(s, nest, shape)) return false;
  build_tile(s, nest, shape, out);
  return true;
}
