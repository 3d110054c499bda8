/* The pass `tile`, on a CPU. Results are held in `rows` by `vectors` registers, with the vectors along `across`.
 *
 *   each i < 960, j < 1024: c[i, j] = sum(k < 256: a[i, k] * b[j, k])
 *
 *   =>  each panel, k, lane: packed[panel, k, lane] = b[16 * panel + lane, k]       # one register tile wide
 *       for task < 60, shared by workers {                                # a block of rows, and a group of panels
 *         each i < 96 (6 at a time), panel < 12, lane < 16 (2 vectors of 8):
 *           c[...] = sum(k < 256: a[..., k] * packed[panel, k, lane])
 *       }
 *
 * The last panel and the last block overlap those before them, so that one body serves every size. */
#include "executor/schedule/tile.h"

enum {
  GROUP_BYTES = 192 << 10, /* of panels that one task sweeps; they should stay in the second-level cache */
  MOST_GROUP_LANES = 256,
  FEWEST_TASKS = 16,
  LEAST_USEFUL_SHARE = 32, /* the last group may repeat one panel in this many */
};

/* -- Factors: arithmetic that ignores `across` would be done again for every panel -- */

typedef struct {
  Scheduler *s;
  const Stmt *nest;
  const TileShape *shape;
  Block *out;
} Hoisting;

static int64_t stride_along(Expr *address, const Expr *index) {
  int64_t stride;
  x_stride(address, index->slot, &stride);
  return stride;
}

/* Into the order in which the address runs through memory. */
static void sort_by_stride(Exprs indices, Expr *address) {
  for (int i = 1; i < indices.count; i++) {
    Expr *index = indices.at[i];
    int at = i;
    for (; at && stride_along(address, index) > stride_along(address, indices.at[at - 1]); at--)
      indices.at[at] = indices.at[at - 1];
    indices.at[at] = index;
  }
}

/* It is stored if that takes no more room than one of its operands does, and then lies as that one does. */
static Expr *hoist(Expr *x, void *hoisting) {
  const Hoisting *h = hoisting;
  if (!x_is_arithmetic(x) && x->kind != X_REDUCE) return x;
  if (x_uses(x, h->shape->across->slot) || x->has & (HAS_REDUCE | HAS_CHECK)) return NULL;
  if (!x_uses(x, h->shape->down->slot) || !x_uses(x, h->shape->reduce->args[0]->slot)) return x;

  Exprs indices = free_indices(h->s, &h->nest->nest, x), parts = x_parts(h->s->x, ONE_EXPR(x), false);
  FOR_EACH(Expr, load, parts) {
    if (!load->buffer || load->free != x->free || x_count(indices) > (double)load->buffer->count) continue;

    sort_by_stride(indices, load->args[0]);
    return stored_first(h->s, h->nest, "factor", indices, x, h->out);
  }
  return x;
}

/* Returns whether it has stored any. */
static bool store_factors(Scheduler *s, Stmt *nest, const Tile *t, Block *out) {
  int before = out->count;
  if (x_extent(t->shape.across) <= s->thresholds->few_panels * t->vectors * t->width) return false;

  Expr *lighter = x_rewrite(s->x, t->shape.reduce, hoist, &(Hoisting){s, nest, &t->shape, out});
  replace_reduction(s, nest, t->shape.reduce, lighter);
  return out->count > before;
}

/* -- Panels -- */

/* The indices that stand for `across`. */
typedef struct {
  Scheduler *s;
  const Stmt *nest;
  const TileShape *shape;
  Slots loops;
  Expr *group, *panel, *lane;
  Expr *across; /* in terms of those */
  Block *out;
} Panels;

/* The panels in one task: as many as the cache holds, if that leaves enough tasks. */
static int64_t group_size(const Tile *t, int64_t panels, int64_t other_tasks) {
  const Expr *reduce = t->shape.reduce;
  int64_t lanes = (int64_t)t->vectors * t->width;
  int64_t panel_bytes = lanes * x_extent(reduce->args[0]) * dtype_size(reduce->args[1]->dtype);
  int64_t most = MIN(MIN(GROUP_BYTES / panel_bytes, MOST_GROUP_LANES / lanes), panels * other_tasks / FEWEST_TASKS);

  int64_t size = clamp(most, 1, panels);
  while (round_up(panels, size) - panels > panels / LEAST_USEFUL_SHARE) size--;
  return size;
}

static Panels cut_across(Scheduler *s, const Stmt *nest, const Tile *t, int64_t other_tasks, Slots *used) {
  int64_t extent = x_extent(t->shape.across), lanes = (int64_t)t->vectors * t->width, panels = divide_up(extent, lanes);
  int64_t size = group_size(t, panels, other_tasks);

  Panels p = {s, nest, &t->shape, .loops = x_position(s->x, nest_indices(s->p, &nest->nest))->free};
  p.group = next_index(s, used, divide_up(panels, size));
  p.panel = next_index(s, used, size);
  p.lane = next_index(s, used, lanes);
  p.across = x_plus(s->x, piece_start(s, x_scale_add(s->x, p.group, size, p.panel), lanes, extent), p.lane);
  return p;
}

/* A panel's terms lie one after another, with its lanes innermost, which is the order that the tile reads them in. */
static Exprs packing_order(const Panels *p, Expr *x) {
  Scheduler *s = p->s;
  Indices found = {0};
  Exprs parts = x_parts(s->x, ONE_EXPR(x), true), order = {0};
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_INDEX && part != p->shape->across) found.by_slot[part->slot] = part;

  for (int slot = SLOT_COUNT - 1; slot >= 0; slot--)
    if (found.by_slot[slot] && p->loops & slot_bit(slot)) PUSH(s->arena, order, found.by_slot[slot]);
  PUSH(s->arena, order, p->group);
  PUSH(s->arena, order, p->panel);

  for (int slot = SLOT_COUNT - 1; slot >= 0; slot--)
    if (found.by_slot[slot] && !(p->loops & slot_bit(slot))) PUSH(s->arena, order, found.by_slot[slot]);
  PUSH(s->arena, order, p->lane);
  return order;
}

/* Packing takes the largest expressions that ignore `down`, so their arithmetic too is done once. */
static Expr *pack(Expr *x, void *panels) {
  const Panels *p = panels;
  if (!x_uses(x, p->shape->across->slot) || x->kind == X_CHECK) return x;
  if (x->has & HAS_REDUCE || x_uses(x, p->shape->down->slot)) return x->kind == X_LOAD ? x : NULL;

  bool is_in_reduction = x->free & ~p->loops;
  if (!is_in_reduction || !x->reads) return x;

  Expr *value = x_substitute_one(p->s->x, x, p->shape->across, p->across);
  return stored_first(p->s, p->nest, "packed", packing_order(p, x), value, p->out);
}

/* -- The tile itself -- */

static int64_t block_rows(const Tile *t) {
  int64_t down = x_extent(t->shape.down);
  if (!t->shape.down_is_loop) return 1;
  return down <= BLOCK_ROWS ? down : round_up(divide_up(down, divide_up(down, BLOCK_ROWS)), t->rows);
}

static void hold_in_registers(Nest *nest, const Tile *t, const Expr *row, const Expr *lane) {
  nest->form = NEST_TILE;
  nest->vector_slot = lane->slot;
  nest->width = t->width;
  nest->tile_slot = t->shape.down_is_loop ? NO_SLOT : t->shape.down->slot;
  nest->tile_rows = t->rows;

  EACH(i, nest->loops) {
    Loop *loop = &nest->loops.at[i];
    if (loop->index == row) loop->unroll = t->rows;
    if (loop->index == lane) loop->unroll = t->vectors;
  }
}

/* Returns a nest that stores the reductions in small buffers of the task, and makes `last` load them from there. */
static Stmt *through_buffers(Scheduler *s, Stmt *last, Body *task, Exprs inner, const Expr *row, const Expr *lane) {
  Stmt *first = nest_like(s, last, inner, (Store){0});
  first->nest.stores.count = 0;

  Expr *address = x_position(s->x, inner);
  Exprs reductions = nest_reductions(s, &last->nest);
  FOR_EACH(Expr, reduce, reductions) {
    if (!x_uses(reduce, lane->slot) || !x_uses(reduce, row->slot)) continue;

    Buffer *block = buffer_new(s->p, task, "block", reduce->dtype, address->high + 1, last->node);
    PUSH(s->arena, first->nest.stores, store_of(block, address, reduce));
    replace_reduction(s, last, reduce, x_load(s->x, block, address));
  }
  return first;
}

static void build_tile(Scheduler *s, Stmt *stmt, const Tile *t, Block *out) {
  const TileShape *shape = &t->shape;
  Store store = stmt->nest.stores.at[0];
  Slots used = nest_slots(&stmt->nest);
  Exprs outer = loops_except(s, &stmt->nest, shape->across, shape->down);
  bool shared = s->at.on_host && is_large(s, stmt);

  /* Cut `down` into blocks of rows, and `across` into groups of panels. */
  int64_t rows = block_rows(t);
  Expr *row = next_index(s, &used, rows);
  Expr *block = next_index(s, &used, shape->down_is_loop ? divide_up(x_extent(shape->down), rows) : 1);
  int64_t other_tasks = shared ? (int64_t)x_count(outer) * x_extent(block) : FEWEST_TASKS;
  Panels panels = cut_across(s, stmt, t, other_tasks, &used);

  panels.out = out;
  if (t->packs) store.value = x_rewrite(s->x, store.value, pack, &panels);

  /* A task is one block and one group, for one iteration of any other loops. */
  Substitution pieces = {0}, digits = {0};
  substitution_add(&pieces, shape->across, panels.across);
  if (shape->down_is_loop)
    substitution_add(&pieces, shape->down, x_plus(s->x, piece_start(s, block, rows, x_extent(shape->down)), row));
  PUSH(s->arena, outer, panels.group);
  PUSH(s->arena, outer, block);
  Stmt *tasks = task_loop(s, stmt, outer, &digits);
  Body *body = tasks->counted.body;
  tasks->counted.over_tiles = true;

  Exprs inner = EXPRS(row, panels.panel, panels.lane);
  Stmt *last = nest_like(s, stmt, inner, store_substituted(s->p, store_substituted(s->p, store, &pieces), &digits));
  Stmt *first = t->turns ? through_buffers(s, last, body, inner, row, panels.lane) : last;
  first->work = stmt->work / (double)tasks->counted.trips;
  hold_in_registers(&first->nest, t, row, panels.lane);

  PUSH(s->arena, body->stmts, first);
  if (t->turns) PUSH(s->arena, body->stmts, last);
  add_tasks(s, tasks, shared, out);
}

static bool tile(Scheduler *s, Stmt *stmt, Block *out) {
  if (!is_plain_cpu_nest(s, stmt) || !(stmt->nest.stores.at[0].value->has & HAS_REDUCE)) return false;
  if (stmt->nest.is_edge) return declined(s, stmt, "it is only the edge of a stencil");

  TileShapes shapes = tile_shapes(s, &stmt->nest);
  if (!shapes.count && (stmt->nest.ordered || stmt->nest.stores.at[0].adds))
    return declined(s, stmt, "it adds to its results");
  if (!shapes.count) return declined(s, stmt, "its reduction has no two indices that each have a load to share");

  Tile best = cheapest_tile(s, &stmt->nest, shapes);
  double flat_work = stmt_work(s, stmt);
  if (best.work >= flat_work * s->thresholds->most_tile_cost)
    return declined(s, stmt, "a tile would take about %.0f steps, and plain vectors %.0f", best.work, flat_work);

  /* With its factors stored the nest is another one, which may be better off with another tile, or with none. */
  if (store_factors(s, stmt, &best, out)) {
    if (!tile(s, stmt, out)) PUSH(s->arena, *out, stmt);
    return true;
  }

  stmt->work = best.work;
  build_tile(s, stmt, &best, out);
  return applied(s, stmt, "%d rows by %d vector%s of %d%s", best.rows, best.vectors, plural(best.vectors), best.width,
                 best.packs ? ", packed" : "");
}

void tile_for_cpu(Scheduler *s) { rewrite(s, tile); }
