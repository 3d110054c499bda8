/* Runs a map's lanes in SIMD, a group at a time, when they hold loops over scalars or short arrays.
 *
 * Each buffer that differs from lane to lane gets the lane as its last axis, and each nest a vector loop along that.
 * Where lanes may part, at a loop's test or a branch, a mask says which are still in it. The others go on computing,
 * but keep their old values, and the group moves on when none is left. That is safe because such lanes can neither fail
 * nor print. The last group overlaps the one before. */
#include "executor/schedule/schedule.h"

enum {
  MOST_GROUP_BYTES = 128 << 10, /* of the buffers of one group */
  LONGEST_IN_REGISTERS = 8,
  REGISTERS_FOR_BUFFERS = 16,
  MOST_VECTORS = 4,
  MOST_SUMS = 16, /* that a lane adds to at once; longer ones are vectors of their own */
  FEWEST_GROUPS = 8,
  ENOUGH_GROUPS = 64, /* with fewer, a group is not made wider, so that threads have enough to share */
  LONG_INNER_MAP = 32
};

/* Groups wait for their slowest lane. */
#define WAITING_COST 1.5

typedef struct {
  int first, last; /* the statements that touch it, counted in order */
  bool varies;
  Buffer *wide;
} Local;

typedef struct {
  Scheduler *s;
  const Stmt *lanes;
  Local *locals;
  Buffers shared_reads, shared_writes;
  int now, widest;
  bool fits, loops, parts, changed;

  int width;
  Dtype mask_dtype;
  Expr *lane, *number; /* within the group, and within the map */
  Expr *is_new;        /* the group before does not have the lane too */
  Block start;         /* what the group does first */
} Grouping;

/* Where a statement is, as far as its stores must know. */
typedef struct {
  Buffer *mask;    /* NULL if every lane runs it */
  int last;        /* the last statement under that mask */
  int trip_start;  /* of the innermost loop around the mask's own statement */
  int inner_start; /* of the innermost loop around this statement */
} Place;

static Local *local_of(const Grouping *g, const Buffer *buffer) {
  bool is_local = buffer->id >= g->lanes->first_local && buffer->id < g->lanes->end_local;
  return is_local ? &g->locals[buffer->id - g->lanes->first_local] : NULL;
}

static bool varies(const Grouping *g, Expr *x, bool through_counter) {
  Exprs parts = x_parts(g->s->x, ONE_EXPR(x), true);
  FOR_EACH(Expr, part, parts) {
    const Local *local = part->buffer ? local_of(g, part->buffer) : NULL;
    if (local ? local->varies : through_counter && part->buffer == g->lanes->counter) return true;
  }
  return false;
}

static void note_touch(Buffer *buffer, bool writes, void *grouping) {
  Grouping *g = grouping;
  Local *local = local_of(g, buffer);
  Buffers *shared = writes ? &g->shared_writes : &g->shared_reads;
  if (!local && !buffers_have(*shared, buffer)) PUSH(g->s->arena, *shared, buffer);
  if (local && !local->first) local->first = g->now;
  if (local) local->last = g->now;
}

static void survey(Stmt *stmt, void *grouping) {
  Grouping *g = grouping;
  if (stmt == g->lanes) return;
  g->now++;
  g->loops |= stmt->kind == STMT_FOR || stmt->kind == STMT_WHILE;
  g->fits &= stmt->kind <= STMT_IF && !(stmt->parallel && stmt->trips >= LONG_INNER_MAP);
  stmt_touches(g->s->p, stmt, false, note_touch, g);
}

static bool lanes_part(const Grouping *g, const Stmt *stmt) {
  return stmt->kind == STMT_FOR ? varies(g, stmt->end, true) : local_of(g, stmt->condition)->varies;
}

static void find_varying(Grouping *g, Block block, bool masked) {
  FOR_EACH(Stmt, stmt, block) {
    if (stmt->kind != STMT_NEST) {
      g->parts |= lanes_part(g, stmt);
      for (int i = 0; i < LENGTH(stmt->blocks); i++) find_varying(g, stmt->blocks[i], masked || lanes_part(g, stmt));
      continue;
    }
    const Store *store = &stmt->stores.at[0];
    Local *local = local_of(g, store->buffer);
    if (!local)
      g->fits &= store->adds ? !varies(g, store->address, false) && nest_iterations(stmt) <= MOST_SUMS : !masked;
    if (!local || local->varies || !(masked || varies(g, store->value, true) || varies(g, store->address, true)))
      continue;
    g->changed = local->varies = true;
    g->widest = MAX(g->widest, dtype_size(store->buffer->dtype));
  }
}

static bool can_group(Grouping *g) {
  stmt_walk((Stmt *)g->lanes, survey, g);
  /* A lane that ran twice would change its own element twice. */
  FOR_EACH(Buffer, buffer, g->shared_writes)
    g->fits &= buffers_have(g->lanes->buffers, buffer) || !buffers_have(g->shared_reads, buffer);
  for (g->changed = g->loops; g->fits && g->changed;) {
    g->changed = false;
    find_varying(g, g->lanes->blocks[0], false);
  }
  return g->fits && g->loops;
}

/* Bools are kept as masks, which vector code makes and uses with no conversion. */
static Buffer *wide_buffer(Grouping *g, const char *purpose, Dtype dtype, int64_t count, const Node *node) {
  Buffer *wide =
      buffer_new(g->s->p, purpose, dtype == BERTH_BOOL ? g->mask_dtype : dtype, count * x_extent(g->lane), node);
  wide->is_private = count <= LONGEST_IN_REGISTERS;
  return wide;
}

static Expr *wide_address(const Grouping *g, Expr *address) {
  return x_scale_add(g->s->x, address, x_extent(g->lane), g->lane);
}

static Expr *wide_load(const Grouping *g, Buffer *wide, Expr *address, Dtype dtype) {
  return x_cast(g->s->x, x_load(g->s->x, wide, wide_address(g, address)), dtype);
}

static Expr *is_active(const Grouping *g, Buffer *mask) {
  return mask ? wide_load(g, mask, x_int(g->s->x, 0), BERTH_BOOL) : x_number(g->s->x, BERTH_BOOL, 1);
}

static void add_vector_nest(Grouping *g, const Node *node, Exprs indices, Store store, Block *out) {
  Scheduler *s = g->s;
  Dtype dtype = store.buffer->dtype;
  if (store.value->dtype != dtype)
    store.value = x_where(s->x, store.value, x_number(s->x, dtype, -1), x_number(s->x, dtype, 0));
  Stmt *nest = nest_new(s->p, node, g->lanes->device, indices, store);
  PUSH(s->arena, nest->loops, (Loop){g->lane, .unroll = (int)x_extent(g->lane) / g->width});
  nest->vector_slot = g->lane->slot;
  nest->width = g->width;
  nest->work = work_along(s, nest, g->lane, g->width);
  PUSH(s->arena, *out, nest);
}

static void set_lanes(Grouping *g, const Node *node, Buffer *wide, Expr *value, Block *out) {
  add_vector_nest(g, node, (Exprs){0}, (Store){wide, g->lane, value, .adds = false}, out);
}

static Expr *widened(Grouping *g, Expr *x);

static Expr *widen_load(Expr *x, void *grouping) {
  Grouping *g = grouping;
  if (!x->buffer) return x->reads ? NULL : x;
  if (x->buffer == g->lanes->counter) return g->number;
  const Local *local = local_of(g, x->buffer);
  if (local) return local->varies ? wide_load(g, local->wide, widened(g, x->args[0]), x->dtype) : NULL;
  /* Lanes' own values that lie apart in memory are brought together once, and not on every trip. */
  Expr *load = x_load(g->s->x, x->buffer, widened(g, x->args[0]));
  Linear address = linear_of(x->args[0]);
  if (address.count != 1 || address.terms[0].term->buffer != g->lanes->counter || address.terms[0].factor == 1)
    return load;
  Buffer *together = wide_buffer(g, "own", x->dtype, 1, g->lanes->node);
  set_lanes(g, g->lanes->node, together, load, &g->start);
  return wide_load(g, together, x_int(g->s->x, 0), x->dtype);
}

static Expr *widened(Grouping *g, Expr *x) { return x_rewrite(g->s->x, x, widen_load, g); }

/* The terms are made in vectors and then added in lane order. Adding -0 changes nothing. */
static void widen_sum(Grouping *g, const Stmt *nest, Store store, Buffer *mask, Block *out) {
  Scheduler *s = g->s;
  Exprs indices = nest_indices(s->p, nest);
  Expr *position = x_position(s->x, indices), *counts = x_op(s->x, OP_AND, g->is_new, is_active(g, mask));
  Buffer *terms = wide_buffer(g, "terms", store.value->dtype, position->high + 1, nest->node);
  Expr *term = x_where(s->x, counts, store.value, x_number(s->x, terms->dtype, -0.0));
  add_vector_nest(g, nest->node, indices, (Store){terms, wide_address(g, position), term, .adds = false}, out);
  store.value = wide_load(g, terms, position, terms->dtype);
  PUSH(s->arena, indices, g->lane);
  PUSH(s->arena, *out, nest_new(s->p, nest->node, nest->device, indices, store));
  LAST(*out)->ordered = nest->ordered | g->lane->free;
}

static void widen_nest(Grouping *g, const Stmt *nest, Place place, Block *out) {
  Scheduler *s = g->s;
  Store store = nest->stores.at[0];
  const Local *local = local_of(g, store.buffer);
  if (local && !local->varies) {
    PUSH(s->arena, *out, (Stmt *)nest);
    return;
  }
  store.value = widened(g, store.value);
  store.address = x_canonical(s->x, widened(g, store.address));
  if (!local && store.adds) {
    widen_sum(g, nest, store, place.mask, out);
    return;
  }
  if (local) {
    Expr *old = wide_load(g, local->wide, store.address, store.buffer->dtype);
    Expr *value = store.adds ? x_op(s->x, OP_ADD, old, store.value) : store.value;
    bool outlives_mask = place.mask && (local->last > place.last || local->first < place.trip_start);
    store = (Store){local->wide, wide_address(g, store.address),
                    outlives_mask ? x_where(s->x, is_active(g, place.mask), value, old) : value, .adds = false};
  }
  add_vector_nest(g, nest->node, nest_indices(s->p, nest), store, out);
  Loop *first = &LAST(*out)->loops.at[0];
  if (nest->loops.count == 1 && !nest->ordered && x_extent(first->index) <= LONGEST_IN_REGISTERS / 2)
    first->unroll = (int)x_extent(first->index);
}

static void count_stmt(Stmt *stmt, void *count) { (void)stmt, ++*(int *)count; }

/* The place inside the next `blocks` of a statement that starts here, under a new mask. */
static Place under_mask(Grouping *g, Place outer, const Node *node, const Block *blocks, int count) {
  Place inner = {wide_buffer(g, "active", BERTH_BOOL, 1, node), g->now, outer.inner_start, outer.inner_start};
  for (int i = 0; i < count; i++)
    FOR_EACH(Stmt, stmt, blocks[i]) stmt_walk(stmt, count_stmt, &inner.last);
  return inner;
}

static void widen_block(Grouping *g, Block block, Place place, Block *out);

static void widen_branch(Grouping *g, const Stmt *branch, Place place, Block *out) {
  Scheduler *s = g->s;
  Expr *taken = widened(g, x_scalar(s->p, branch->condition));
  for (int arm = 0; arm < 2 && (!arm || branch->blocks[arm].count); arm++) {
    Place inner = under_mask(g, place, branch->node, &branch->blocks[arm], 1);
    Expr *enters = arm ? x_op(s->x, OP_NOT, taken, NULL) : taken;
    set_lanes(g, branch->node, inner.mask, x_op(s->x, OP_AND, is_active(g, place.mask), enters), out);
    Stmt *any = stmt_new(s->p, STMT_IF, branch->node, branch->device);
    any->condition = inner.mask;
    any->width = g->width;
    widen_block(g, branch->blocks[arm], inner, &any->blocks[0]);
    PUSH(s->arena, *out, any);
  }
}

static void set_counter(Grouping *g, const Stmt *loop, Expr *value, Block *out) {
  Store store = {loop->counter, x_int(g->s->x, 0), value, .adds = false};
  PUSH(g->s->arena, *out, nest_new(g->s->p, loop->node, loop->device, (Exprs){0}, store));
}

static void widen_loop(Grouping *g, const Stmt *loop, Place place, Block *out) {
  Scheduler *s = g->s;
  Place inner = under_mask(g, place, loop->node, loop->blocks, 2);
  inner.inner_start = g->now;
  Stmt *any = stmt_new(s->p, STMT_WHILE, loop->node, loop->device);
  any->condition = inner.mask;
  any->width = g->width;
  any->trips = UNKNOWN_TRIPS;
  set_lanes(g, loop->node, inner.mask, is_active(g, place.mask), out);
  Expr *trip = loop->kind == STMT_FOR ? x_scalar(s->p, loop->counter) : NULL;
  if (trip) set_counter(g, loop, loop->begin, out);
  if (!trip) widen_block(g, loop->blocks[0], inner, &any->blocks[0]);
  Expr *again = widened(g, trip ? x_op(s->x, OP_LT, trip, loop->end) : x_scalar(s->p, loop->condition));
  set_lanes(g, loop->node, inner.mask, x_op(s->x, OP_AND, is_active(g, inner.mask), again), &any->blocks[0]);
  widen_block(g, loop->blocks[!trip], inner, &any->blocks[1]);
  if (trip) set_counter(g, loop, x_op(s->x, OP_ADD, trip, x_int(s->x, 1)), &any->blocks[1]);
  PUSH(s->arena, *out, any);
}

static void widen_block(Grouping *g, Block block, Place place, Block *out) {
  FOR_EACH(Stmt, stmt, block) {
    g->now++;
    if (stmt->kind == STMT_NEST || lanes_part(g, stmt)) {
      (stmt->kind == STMT_NEST ? widen_nest : stmt->kind == STMT_IF ? widen_branch : widen_loop)(g, stmt, place, out);
      continue;
    }
    Stmt *together = arena_copy(g->s->arena, stmt, sizeof *stmt);
    Place inner = place;
    if (stmt->kind != STMT_IF) inner.inner_start = g->now;
    together->parallel = false;
    together->work = 0;
    for (int i = 0; i < LENGTH(stmt->blocks); i++) {
      together->blocks[i] = (Block){0};
      widen_block(g, stmt->blocks[i], inner, &together->blocks[i]);
    }
    PUSH(g->s->arena, *out, together);
  }
}

static void note_slots(Stmt *stmt, void *slots) { *(Slots *)slots |= nest_slots(stmt); }

/* Several vectors side by side hide the latency of a lane's chain of steps. Returns 0 if the lanes are too few or too
 * large. */
static int64_t group_size(const Grouping *g) {
  int64_t elements = 1;
  for (int id = g->lanes->first_local; id < g->lanes->end_local; id++)
    if (local_of(g, g->s->p->buffers.at[id])->varies) elements += g->s->p->buffers.at[id]->count;
  int64_t vectors = g->lanes->trips / g->width, most = MOST_GROUP_BYTES / g->s->cpu.vector_bytes / elements;
  if (!most || vectors < (g->s->forced ? 1 : FEWEST_GROUPS)) return 0;
  int64_t wanted = clamp(REGISTERS_FOR_BUFFERS / elements, 2, MOST_VECTORS);
  return g->width * clamp(vectors / (g->s->forced ? 2 : ENOUGH_GROUPS), 1, MIN(wanted, most));
}

Stmt *group_lanes(Scheduler *s, Stmt *lanes) {
  if (!lanes->parallel || lanes->end_local <= lanes->first_local || s->forced == FORCE_TEAM || s->outline ||
      on_gpu(s->p, lanes->device) || stmt_traits(lanes) & CAN_FAIL)
    return lanes;
  Grouping g = {s, lanes, NEW_ARRAY(s->arena, Local, lanes->end_local - lanes->first_local), .widest = 4, .fits = true};
  if (!can_group(&g)) return lanes;
  g.width = s->cpu.vector_bytes / g.widest;
  g.mask_dtype = g.widest == 4 ? BERTH_I32 : BERTH_I64;
  int64_t size = group_size(&g);
  if (!size) return lanes;

  int64_t count = divide_up(lanes->trips, size);
  Stmt *groups = for_new(s->p, lanes->node, lanes->device, counter_new(s->p, "group", count, lanes->node), count);
  groups->parallel = true;
  groups->buffers = lanes->buffers;
  Slots used = 0;
  stmt_walk(lanes, note_slots, &used);
  g.lane = x_fresh_index(s->x, used, size);
  Expr *group = x_scalar(s->p, groups->counter);
  g.number = x_scale_add(s->x, piece_start(s, group, size, lanes->trips), 1, g.lane);
  g.is_new = x_op(s->x, OP_GE, g.number, x_op(s->x, OP_MUL, group, x_int(s->x, size)));
  for (int id = lanes->first_local; id < lanes->end_local; id++) {
    const Buffer *buffer = s->p->buffers.at[id];
    Local *local = local_of(&g, buffer);
    if (local->varies) local->wide = wide_buffer(&g, buffer->purpose, buffer->dtype, buffer->count, buffer->node);
  }
  Block body = {0};
  g.now = 0;
  widen_block(&g, lanes->blocks[0], (Place){0}, &body);
  groups->blocks[0] = g.start;
  FOR_EACH(Stmt, stmt, body) PUSH(s->arena, groups->blocks[0], stmt);
  return stmt_work(s, groups) * (g.parts ? WAITING_COST : 1) < stmt_work(s, lanes) || s->forced ? groups : lanes;
}
