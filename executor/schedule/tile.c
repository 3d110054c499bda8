/* The tile schedule on a CPU. Results are held in `rows` by `vectors` registers, with the vectors along `across`.
 *
 *   pack:   what the reduction reads along `across` is copied once into panels that are one register tile wide
 *   tasks:  for each block of `down`, for each group of panels:
 *             for each `rows` of the block, for each panel: the reduction, unrolled over the register tile
 *             if the results do not lie along `across` in memory: turn the block round, from a small buffer
 *
 * The last panel and the last block overlap those before them, so that one body serves every size. */
#include "executor/schedule/tile.h"

enum {
  GROUP_BYTES = 192 << 10, /* of panels that one task sweeps; they should stay in the second-level cache */
  BLOCK_ROWS = 96,
  MOST_GROUP_LANES = 256,
  NEAR_BYTES = 32 << 10, /* operands that span no more are read where they are */
  FEWEST_TASKS = 16,
  FEW_PANELS = 2,
  MOVE_COST = 3 /* of moving one element on its own */
};

typedef struct {
  TileShape shape;
  int width, vectors, rows;
  bool packs, turns;
  double work;
} Tile;

static double padded(int64_t extent, int64_t step) { return (double)round_up(extent, step) / (double)extent; }

/* Each pass does rows * vectors operations and rows + vectors loads, and needs eight chains to hide their latency. */
static double register_work(const Tile *t, double operations) {
  double chains = t->rows * t->vectors;
  return (operations * MAX(1, 8 / chains) + (t->rows + t->vectors) / chains) / t->width;
}

static void choose_registers(Scheduler *s, Tile *t) {
  int64_t across = x_extent(t->shape.across), down = x_extent(t->shape.down);
  int operations = MAX(t->shape.reduce->args[1]->size - 2, 1);
  int spare = operations == 1                        ? 1
              : adds_by_multiplying(t->shape.reduce) ? 4
                                                     : 2,
      registers = s->cpu.vector_registers / (x_finds_index(t->shape.reduce) ? 2 : 1);
  Tile trial = *t;
  t->work = 0;
  for (trial.vectors = 1; trial.vectors <= 4 && trial.vectors * (int64_t)t->width <= across; trial.vectors++)
    for (trial.rows = 1; trial.rows <= MIN(down, 8) && (trial.rows + 1) * trial.vectors + spare <= registers;
         trial.rows++) {
      if (operations * trial.rows * trial.vectors > 96 && trial.rows * trial.vectors > 2)
        continue; /* too much to compile */
      trial.work = register_work(&trial, operations) * padded(across, (int64_t)trial.vectors * t->width) *
                   (down > BLOCK_ROWS ? 1 : padded(down, trial.rows));
      if (t->work == 0 || trial.work < t->work) *t = trial;
    }
}

static Tile plan_tile(Scheduler *s, const Stmt *nest, TileShape shape, Expr *const by_slot[SLOT_COUNT]) {
  Expr *k = shape.reduce->args[0];
  int slot = shape.across->slot;
  Tile t = {shape, .width = vector_width(s->x, nest_reductions(s, nest), shape.across, s->cpu.vector_bytes)};
  if (t.width > x_extent(shape.across)) t.width /= 2;
  choose_registers(s, &t);
  double terms = extent_product(by_slot, shape.reduce->free) * (double)x_extent(k), packing = 0;
  t.work *= terms;
  Exprs parts = x_parts(s->x, ONE_EXPR(shape.reduce), true);
  FOR_EACH(Expr, load, parts) {
    if (load->kind != X_LOAD || !x_uses(load, slot) || !x_uses(load, k->slot)) continue;
    bool contiguous = x_is_contiguous(load->args[0], slot);
    int64_t stride;
    bool near = x_stride(load->args[0], k->slot, &stride) &&
                MAX(stride, -stride) * x_extent(k) * dtype_size(load->dtype) <= NEAR_BYTES;
    double moves = extent_product(by_slot, load->free) * (contiguous ? 2.0 / t.width : MOVE_COST);
    *(x_uses(load, shape.down->slot) ? &t.work : &packing) += moves;
    t.packs |= !x_uses(load, shape.down->slot) && !(contiguous && (near || x_extent(shape.down) <= t.rows));
  }
  const Store *store = &nest->stores.at[0];
  bool scattered = !x_is_contiguous(store->address, slot);
  t.turns = shape.down_is_loop && (scattered || (store->value->kind != X_REDUCE && store->value->has & HAS_SLOW_OP));
  t.work += (t.packs ? packing : 0) + (scattered ? MOVE_COST * nest_iterations(nest) : 0);
  return t;
}

/* The indices that stand for `across`, and the nests that pack along it. */
typedef struct {
  Scheduler *s;
  const Stmt *nest;
  const Tile *tile;
  Slots loops;
  Expr *group, *panel, *lane, *across;
  Block packs;
} Panels;

static bool note_index(Expr *x, void *by_slot) {
  if (x->kind == X_INDEX) ((Expr **)by_slot)[x->slot] = x;
  return x->free;
}

/* Packing takes the largest expressions that ignore `down`, so their arithmetic too is done once. */
static Expr *pack(Expr *x, void *context) {
  Panels *p = context;
  Scheduler *s = p->s;
  const TileShape *shape = &p->tile->shape;
  if (!x_uses(x, shape->across->slot) || x->kind == X_CHECK) return x;
  if (x->has & HAS_REDUCE || x_uses(x, shape->down->slot)) return x->kind == X_LOAD ? x : NULL;
  if (!(x->free & ~p->loops) || !x->reads) return x;
  Expr *by_slot[SLOT_COUNT] = {0};
  x_walk(s->x, ONE_EXPR(x), note_index, (void *)by_slot);
  Exprs indices = {0};
  for (int slot = SLOT_COUNT - 1; slot >= 0; slot--)
    if (by_slot[slot] && p->loops & slot_bit(slot) && by_slot[slot] != shape->across)
      PUSH(s->arena, indices, by_slot[slot]);
  PUSH(s->arena, indices, p->group);
  PUSH(s->arena, indices, p->panel);
  for (int slot = SLOT_COUNT - 1; slot >= 0; slot--)
    if (by_slot[slot] && !(p->loops & slot_bit(slot))) PUSH(s->arena, indices, by_slot[slot]);
  PUSH(s->arena, indices, p->lane);
  Expr *address = x_position(s->x, indices);
  Buffer *packed = buffer_new(s->p, "packed", x->dtype, address->high + 1, p->nest->node);
  Store store = {packed, address, x_substitute_one(s->x, x, shape->across, p->across), .adds = false};
  PUSH(s->arena, p->packs, nest_new(s->p, p->nest->node, p->nest->device, indices, store));
  return x_load(s->x, packed, address);
}

static Panels cut_across(Scheduler *s, const Stmt *nest, const Tile *t, int64_t other_tasks, Slots *used) {
  int64_t lanes = (int64_t)t->vectors * t->width, panels = divide_up(x_extent(t->shape.across), lanes);
  int64_t panel_bytes = lanes * x_extent(t->shape.reduce->args[0]) * dtype_size(t->shape.reduce->args[1]->dtype);
  int64_t most = MIN(MIN(GROUP_BYTES / panel_bytes, MOST_GROUP_LANES / lanes), panels * other_tasks / FEWEST_TASKS);
  int64_t size = clamp(most, 1, panels);
  while (round_up(panels, size) - panels > panels / 32) size--;
  Panels p = {s, nest, t, x_position(s->x, nest_indices(s->p, nest))->free,
              .group = next_index(s, used, divide_up(panels, size))};
  p.panel = next_index(s, used, size);
  p.lane = next_index(s, used, lanes);
  p.across = x_scale_add(
      s->x, piece_start(s, x_scale_add(s->x, p.group, size, p.panel), lanes, x_extent(t->shape.across)), 1, p.lane);
  return p;
}

static int64_t block_rows(const Tile *t) {
  int64_t down = x_extent(t->shape.down);
  return down <= BLOCK_ROWS ? down : round_up(divide_up(down, divide_up(down, BLOCK_ROWS)), t->rows);
}

static void set_registers(Stmt *nest, const Tile *t, const Expr *row, const Expr *lane) {
  nest->vector_slot = lane->slot;
  nest->width = t->width;
  nest->unroll_slot = t->shape.down_is_loop ? NO_SLOT : t->shape.down->slot;
  nest->unroll = t->rows;
  EACH(i, nest->loops)
    nest->loops.at[i].unroll = nest->loops.at[i].index == row    ? t->rows
                               : nest->loops.at[i].index == lane ? t->vectors
                                                                 : 1;
}

/* Makes the reductions go to small buffers, and the nest a second one that finishes and stores them. */
static Stmt *through_buffers(Scheduler *s, Stmt *nest, Exprs inner, const Expr *row, const Expr *lane) {
  Stmt *first = nest_new(s->p, nest->node, nest->device, inner, (Store){0});
  Expr *address = x_position(s->x, inner);
  Exprs reductions = nest_reductions(s, nest);
  first->stores.count = 0;
  FOR_EACH(Expr, reduce, reductions) {
    if (!x_uses(reduce, lane->slot) || !x_uses(reduce, row->slot)) continue;
    Buffer *block = buffer_new(s->p, "block", reduce->dtype, address->high + 1, nest->node);
    PUSH(s->arena, first->stores, (Store){block, address, reduce, .adds = false});
    replace_in_stores(s, nest, reduce, x_load(s->x, block, address));
  }
  return first;
}

static void build_tile(Scheduler *s, Stmt *nest, const Tile *t, bool parallel, Block *out) {
  const TileShape *shape = &t->shape;
  Slots used = nest_slots(nest);
  Exprs outer = loops_except(s, nest, shape->across, shape->down);
  int64_t rows = shape->down_is_loop ? block_rows(t) : 1;
  Expr *row = next_index(s, &used, rows),
       *block = next_index(s, &used, shape->down_is_loop ? divide_up(x_extent(shape->down), rows) : 1);
  bool spreads = parallel && is_large(s, nest);
  int64_t other_tasks = spreads ? (x_position(s->x, outer)->high + 1) * x_extent(block) : FEWEST_TASKS;
  Panels panels = cut_across(s, nest, t, other_tasks, &used);
  if (t->packs) nest->stores.at[0].value = x_rewrite(s->x, nest->stores.at[0].value, pack, &panels);
  FOR_EACH(Stmt, packing, panels.packs) schedule_flat(s, packing, parallel, out);

  Substitution pieces = {0}, digits = {0};
  substitution_add(&pieces, shape->across, panels.across);
  if (shape->down_is_loop)
    substitution_add(&pieces, shape->down,
                     x_scale_add(s->x, piece_start(s, block, rows, x_extent(shape->down)), 1, row));
  PUSH(s->arena, outer, panels.group);
  PUSH(s->arena, outer, block);
  Stmt *tasks = task_loop(s, nest, outer, spreads, &digits);
  tasks->tiled = true;
  Store store = stores_substituted(s->p, stores_substituted(s->p, nest->stores, &pieces), &digits).at[0];
  Exprs inner = {(Expr *[]){row, panels.panel, panels.lane}, 3, 3};
  Stmt *last = nest_new(s->p, nest->node, nest->device, inner, store);
  Stmt *first = t->turns ? through_buffers(s, last, inner, row, panels.lane) : last;
  first->tiled = true;
  first->work = nest->work / (double)tasks->trips;
  set_registers(first, t, row, panels.lane);
  PUSH(s->arena, tasks->blocks[0], first);
  if (t->turns) schedule_flat(s, last, false, &tasks->blocks[0]);
  add_tasks(s, tasks, out);
}

/* Into the order in which the address runs through memory. */
static void sort_by_stride(Exprs indices, Expr *address) {
  for (int i = 1; i < indices.count; i++)
    for (int j = i; j; j--) {
      int64_t strides[2];
      for (int side = 0; side < 2; side++) x_stride(address, indices.at[j - side]->slot, &strides[side]);
      if (strides[0] <= strides[1]) break;
      Expr *moved = indices.at[j];
      indices.at[j] = indices.at[j - 1];
      indices.at[j - 1] = moved;
    }
}

typedef struct {
  Scheduler *s;
  const Stmt *nest;
  const TileShape *shape;
  Block stores;
} Hoisting;

/* Arithmetic that ignores `across` would be done again for every panel. It is stored if that takes no more room than
 * one of its operands does. */
static Expr *hoist(Expr *x, void *hoisting) {
  Hoisting *h = hoisting;
  Scheduler *s = h->s;
  if (!x_is_arithmetic(x) && x->kind != X_REDUCE) return x;
  if (x_uses(x, h->shape->across->slot) || x->has & (HAS_REDUCE | HAS_CHECK)) return NULL;
  if (!x_uses(x, h->shape->down->slot) || !x_uses(x, h->shape->reduce->args[0]->slot)) return x;
  Exprs indices = free_indices(s, h->nest, x), parts = x_parts(s->x, ONE_EXPR(x), false);
  double count = 1;
  FOR_EACH(Expr, index, indices) count *= (double)x_extent(index);
  FOR_EACH(Expr, load, parts) {
    if (!load->buffer || load->free != x->free || count > (double)load->buffer->count) continue;
    sort_by_stride(indices, load->args[0]);
    Store store = {buffer_new(s->p, "factor", x->dtype, (int64_t)count, h->nest->node), x_position(s->x, indices), x,
                   .adds = false};
    PUSH(s->arena, h->stores, nest_new(s->p, h->nest->node, h->nest->device, indices, store));
    return x_load(s->x, store.buffer, store.address);
  }
  return x;
}

bool schedule_tile(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  TileShapes shapes = tile_shapes(s, nest);
  if (!shapes.count) return false;
  Expr *by_slot[SLOT_COUNT];
  nest_indices_by_slot(s, nest, by_slot);
  Tile best = {0};
  EACH(i, shapes) {
    Tile tile = plan_tile(s, nest, shapes.at[i], by_slot);
    if (!i || tile.work < best.work) best = tile;
  }
  if (best.work >= stmt_work(s, nest) && s->forced != FORCE_TILE) return false;
  Hoisting hoisting = {s, nest, &best.shape, {0}};
  if (x_extent(best.shape.across) > FEW_PANELS * (int64_t)best.vectors * best.width || s->forced)
    replace_in_stores(s, nest, best.shape.reduce, x_rewrite(s->x, best.shape.reduce, hoist, &hoisting));
  FOR_EACH(Stmt, factor, hoisting.stores) schedule_flat(s, factor, parallel, out);
  if (hoisting.stores.count) return schedule_tile(s, nest, parallel, out);
  nest->work = best.work;
  build_tile(s, nest, &best, parallel, out);
  return true;
}
