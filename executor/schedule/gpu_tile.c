/* The pass `tile`, on a GPU. A team owns a tile of results, and each thread a few rows and columns of it in registers.
 *
 *   each i < 1024, j < 1024: c[i, j] = sum(k < 256: a[i, k] * b[j, k])
 *
 *   =>  for task < 128, shared by workers {
 *         alone: each r, c: totals[r, c] = 0
 *         for slab < 16 {
 *           each i < 64, k < 16: slab1[k, i] = a[...]        # in shared memory, filled by the whole team
 *           each j < 128, k < 16: slab2[k, j] = b[...]
 *           alone: for term < 16 { each r, c: totals[r, c] += slab1[term, r] * slab2[term, c] }
 *         }
 *         alone: each r, c: c[...] = totals[r, c]
 *       }
 *
 * Past the edges of the result, threads repeat the last row or column and do not store it.
 *
 * The reduction must be the nest's only one. If it is among others, the pass `pairs` first stores it by itself:
 *
 *   each i: y[i] = min(j: sum(k: ...))   =>   each i, j: pairs[i, j] = sum(k: ...)
 *                                             each i: y[i] = min(j: pairs[i, j])
 */
#include "executor/schedule/tile.h"

enum {
  THREADS_DOWN = 8,
  THREADS_ACROSS = 16,
  TILE_THREADS = THREADS_DOWN * THREADS_ACROSS,
  SLAB_TERMS = 16,
  RUN = 4, /* neighbouring results of one thread, which it reads from shared memory in one instruction */
  SMALL_TERM = 8,
  ENOUGH_TILES = 128,
  MOST_PAIRS = 1 << 27
};

/* -- Choosing -- */

typedef struct {
  const TileShape *shape; /* or NULL, and then: */
  const char *obstacle;
} Choice;

static const char *obstacle_to(const Scheduler *s, const TileShape *shape) {
  if (x_finds_index(shape->reduce)) return "it looks for an index";
  if (shape->reduce->args[1]->has & HAS_REDUCE) return "its terms are reductions too";
  if (MIN(x_extent(shape->down), x_extent(shape->across)) < s->thresholds->narrowest_tile)
    return "one side is too narrow";
  return NULL;
}

/* The shape with the largest sides, and of those one whose results lie along `across` in memory. */
static Choice best_shape(const Scheduler *s, const Stmt *stmt) {
  if (device_at(s->p, stmt->device)->limits.threads < TILE_THREADS)
    return (Choice){NULL, "the device's teams are too small"};

  Choice choice = {NULL, "its reduction has no two indices that each have a load to share"};
  TileShapes shapes = tile_shapes(s, &stmt->nest);
  double most = 0;
  EACH(i, shapes) {
    const TileShape *shape = &shapes.at[i];
    bool is_coalesced = x_is_contiguous(stmt->nest.stores.at[0].address, shape->across->slot);
    double score = (double)x_extent(shape->down) * (double)x_extent(shape->across) * (is_coalesced ? 2 : 1);
    choice.obstacle = obstacle_to(s, shape);
    if (choice.obstacle || score <= most) continue;

    most = score;
    choice.shape = shape;
  }
  return choice;
}

static bool stands_alone(const Scheduler *s, const Stmt *stmt, const TileShape *shape) {
  Exprs reductions = nest_reductions(s, &stmt->nest);
  return reductions.count == 1 && reductions.at[0] == shape->reduce;
}

static bool is_candidate(const Scheduler *s, const Stmt *stmt) {
  return is_launched_gpu_nest(s, stmt) && stmt->nest.stores.at[0].value->has & HAS_REDUCE;
}

/* -- pairs -- */

/* The reduction that can be tiled but is among others, or NULL. */
static Expr *buried_reduction(const Scheduler *s, const Stmt *stmt) {
  const TileShape *shape = is_candidate(s, stmt) && is_large(s, stmt) ? best_shape(s, stmt).shape : NULL;
  return shape && !stands_alone(s, stmt, shape) ? shape->reduce : NULL;
}

bool has_pairs_to_store(const Scheduler *s, const Stmt *nest) {
  Expr *reduce = buried_reduction(s, nest);
  return reduce && x_most(free_indices(s, &nest->nest, reduce)) <= MOST_PAIRS;
}

static bool store_if_buried(Scheduler *s, Stmt *stmt, Block *out) {
  Expr *reduce = buried_reduction(s, stmt);
  if (!reduce) return false;
  if (!has_pairs_to_store(s, stmt)) return declined(s, stmt, "its pairs would take too much memory");

  Exprs indices = free_indices(s, &stmt->nest, reduce);
  replace_reduction(s, stmt, reduce, stored_first(s, stmt, "pairs", indices, reduce, out));
  PUSH(s->arena, *out, stmt);
  return applied(s, stmt, "%.0f pairs", x_count(indices));
}

void store_pairs(Scheduler *s) { rewrite(s, store_if_buried); }

/* -- tile -- */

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
  Expr *reduce;
  Slots used;
  Side down, across;
  Exprs registers;  /* the indices of a thread's results */
  Substitution own; /* from the nest's two indices to those */
  Expr *total;      /* of one of them */

  Stmt *slabs;             /* the loop over them */
  Expr *slab_start, *term; /* among the reduction's terms, and within the slab */
} Tiling;

/* Eight by eight results leave registers only for a small term, and give too few tiles unless the nest is large. */
static int results_each(const Tiling *t, const Expr *index, int threads) {
  const Nest *nest = &t->nest->nest;
  const Expr *term = t->reduce->args[1];
  bool is_light =
      arithmetic_size(term->dtype) == 4 && term->size <= SMALL_TERM && !(nest->stores.at[0].value->has & HAS_SLOW_OP);
  bool has_enough_tiles = nest_iterations(nest) >= (double)ENOUGH_TILES * TILE_THREADS * (2 * RUN) * (2 * RUN);

  int each = is_light && has_enough_tiles ? 2 * RUN : RUN;
  while (each > 1 && (int64_t)each / 2 * threads >= x_extent(index)) each /= 2;
  return each;
}

static Side cut_side(Tiling *t, Expr *index, int threads, Expr *thread) {
  ExprPool *x = t->s->x;
  int each = results_each(t, index, threads), run = MIN(each, RUN);

  Side side = {index, .size = (int64_t)each * threads};
  side.tile = next_index_to(t->s, &t->used, x_pieces(x, x_size(x, index), side.size));
  side.run = next_index(t->s, &t->used, each / run);
  side.member = next_index(t->s, &t->used, run);
  side.local = x_scale_add(x, x_scale_add(x, side.run, threads, thread), run, side.member);
  return side;
}

static Expr *clamped(ExprPool *x, Expr *place, const Expr *index) {
  Expr *last = x_op(x, OP_SUB, x_size(x, index), x_int(x, 1));
  return x_op(x, OP_MINIMUM, place, x_op(x, OP_MAXIMUM, last, x_int(x, 0)));
}

static Expr *place_in(ExprPool *x, const Side *side, Expr *local) {
  return x_scale_add(x, side->tile, side->size, local);
}

/* Gives each thread its results along one side. Returns whether such a result lies inside the nest's range. */
static Expr *take_results(Tiling *t, const Side *side) {
  ExprPool *x = t->s->x;
  PUSH(t->s->arena, t->registers, side->run);
  PUSH(t->s->arena, t->registers, side->member);

  Expr *place = place_in(x, side, side->local);
  bool is_whole = !side->index->limit && x_extent(side->index) % side->size == 0;
  substitution_add(&t->own, side->index, is_whole ? place : clamped(x, place, side->index));
  return is_whole ? x_number(x, BERTH_BOOL, 1) : x_op(x, OP_LT, place, x_size(x, side->index));
}

/* Adds a nest that copies one slab of an expression into shared memory, and returns the load from there. */
static Expr *stage_along(Tiling *t, Expr *x, const Side *side) {
  Scheduler *s = t->s;
  Expr *k = t->reduce->args[0];
  Expr *place = x_fresh_index(s->x, t->used, side->size),
       *term = x_fresh_index(s->x, t->used | place->free, SLAB_TERMS);
  Substitution source = {0};
  substitution_add(&source, side->index, clamped(s->x, place_in(s->x, side, place), side->index));
  substitution_add(&source, k, clamped(s->x, x_plus(s->x, t->slab_start, term), k));

  /* The padding spreads the threads that write one column over the banks of shared memory. */
  int64_t pitch = side->size + RUN;
  Body *body = t->slabs->counted.body;
  Buffer *slab = buffer_new(s->p, body, "slab", x->dtype, SLAB_TERMS * pitch, t->nest->node);
  Store store = store_of(slab, x_scale_add(s->x, term, pitch, place), x_substitute(s->x, x, &source));

  /* Neighbouring threads take the last index, so that is the one that runs along memory. */
  Exprs order = reads_along(s, x, k) ? EXPRS(place, term) : EXPRS(term, place);
  PUSH(s->arena, body->stmts, nest_like(s, t->nest, order, store));
  return x_load(s->x, slab, x_scale_add(s->x, t->term, pitch, side->local));
}

/* Stages the largest expressions that use the term and only one of the two indices. */
static Expr *stage(Expr *x, void *tiling) {
  Tiling *t = tiling;
  bool down = x_uses(x, t->down.index->slot), across = x_uses(x, t->across.index->slot);
  if (!x_uses(x, t->reduce->args[0]->slot) || !(down || across) || !x->reads || x->kind == X_CHECK) return x;
  if (down && across) return x->kind == X_LOAD ? x : NULL;
  return stage_along(t, x, across ? &t->across : &t->down);
}

/* A nest over one thread's results, unrolled so that its totals stay in registers. */
static Stmt *per_thread(const Tiling *t, Store store) {
  Stmt *stmt = nest_like(t->s, t->nest, t->registers, store);
  stmt->alone = true;
  EACH(i, stmt->nest.loops) stmt->nest.loops.at[i].unroll = (int)x_extent(stmt->nest.loops.at[i].index);
  return stmt;
}

static Stmt *setting_totals(const Tiling *t, Expr *value) {
  return per_thread(t, store_of(t->total->buffer, t->total->args[0], value));
}

static Stmt *slab_loop(Tiling *t, Body *scope) {
  Scheduler *s = t->s;
  ExprPool *x = s->x;
  Expr *k = t->reduce->args[0];
  Expr *terms = x_size(x, k);

  t->slabs = for_to(s->p, scope, t->nest->node, t->nest->device, "slab", x_pieces(x, terms, SLAB_TERMS));
  t->slabs->counted.from_pass = true;
  t->slab_start = x_op(x, OP_MUL, x_scalar(s->p, t->slabs->counted.counter), x_int(x, SLAB_TERMS));

  Stmt *inner = for_new(s->p, t->slabs->counted.body, t->nest->node, t->nest->device, "term", SLAB_TERMS);
  inner->alone = inner->counted.from_pass = true;
  t->term = x_scalar(s->p, inner->counted.counter);

  /* The last slab may be short. */
  if (k->limit || x_extent(k) % SLAB_TERMS)
    inner->counted.end = x_op(x, OP_MINIMUM, inner->counted.end, x_op(x, OP_SUB, terms, t->slab_start));
  inner->counted.unrolled = x_is_const(inner->counted.end);

  Substitution rest = t->own;
  substitution_add(&rest, k, x_plus(x, t->slab_start, t->term));
  Expr *term = x_substitute(x, x_rewrite(x, t->reduce->args[1], stage, t), &rest);
  PUSH(s->arena, inner->counted.body->stmts, setting_totals(t, x_combine(x, t->reduce->op, t->total, term)));
  PUSH(s->arena, t->slabs->counted.body->stmts, inner);
  return t->slabs;
}

static void number_tiles(const Scheduler *s, const Body *body, const Substitution *digits) {
  Block stmts = stmts_within(s->arena, body);
  FOR_EACH(Stmt, stmt, stmts)
    if (stmt->kind == STMT_NEST) stmt->nest.stores = stores_substituted(s->p, stmt->nest.stores, digits);
}

static Stmt *build_tile(Scheduler *s, Stmt *stmt, const TileShape *shape) {
  ExprPool *x = s->x;
  Tiling t = {s, stmt, shape->reduce, .used = nest_slots(&stmt->nest)};

  /* The threads stand in a grid, and each takes its results along both sides. */
  Buffer *thread = counter_new(s->p, s->at.body, "thread", TILE_THREADS, stmt->node);
  t.down = cut_side(&t, shape->down, THREADS_DOWN, x_quotient(x, x_scalar(s->p, thread), THREADS_ACROSS));
  t.across = cut_side(&t, shape->across, THREADS_ACROSS, x_remainder(x, x_scalar(s->p, thread), THREADS_ACROSS));
  Expr *inside = take_results(&t, &t.down);
  inside = x_op(x, OP_AND, inside, take_results(&t, &t.across));

  /* A task is one tile, for one iteration of any other loops. */
  Exprs tiles = loops_except(s, &stmt->nest, shape->down, shape->across);
  PUSH(s->arena, tiles, t.down.tile);
  PUSH(s->arena, tiles, t.across.tile);
  Substitution digits = {0};
  stmt->work = stmt_work(s, stmt);
  Stmt *tasks = task_loop(s, stmt, tiles, &digits);
  tasks->counted.sharing = SHARED_BY_WORKERS;
  tasks->counted.over_tiles = true;
  tasks->counted.thread = thread;

  Body *body = tasks->counted.body;
  Buffer *totals = buffer_new(s->p, body, "totals", t.reduce->dtype, (int64_t)x_count(t.registers), stmt->node);
  totals->is_private = true;
  t.total = x_load(x, totals, x_position(x, t.registers));
  PUSH(s->arena, body->stmts, setting_totals(&t, x_identity(x, t.reduce->op, totals->dtype)));
  PUSH(s->arena, body->stmts, slab_loop(&t, body));

  replace_reduction(s, stmt, t.reduce, t.total);
  Store result = store_substituted(s->p, stmt->nest.stores.at[0], &t.own);
  result.guard = x_is_const(inside) ? NULL : inside;
  PUSH(s->arena, body->stmts, per_thread(&t, result));

  number_tiles(s, body, &digits);
  applied(s, stmt, "tiles of %lld by %lld", (long long)t.down.size, (long long)t.across.size);
  return tasks;
}

static bool tile(Scheduler *s, Stmt *stmt, Block *out) {
  if (!is_candidate(s, stmt)) return false;
  if (!is_large(s, stmt)) return declined(s, stmt, "it is small");

  Choice choice = best_shape(s, stmt);
  if (!choice.shape) return declined(s, stmt, "%s", choice.obstacle);
  if (!stands_alone(s, stmt, choice.shape)) return declined(s, stmt, "its reduction is among others");

  PUSH(s->arena, *out, build_tile(s, stmt, choice.shape));
  return true;
}

void tile_for_gpu(Scheduler *s) { rewrite(s, tile); }
