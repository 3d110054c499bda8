/* The team schedule on a GPU: a block of threads runs one task. Every thread computes the scalars, so all take the same
 * branches. The iterations of each nest are dealt out among them, and long reductions go through shared memory. */
#include "executor/schedule/schedule.h"

enum {
  SMALLEST_TEAM = 32,
  LARGEST_TEAM = 256,
  LONGEST_SERIAL_REDUCTION = 32,
  TERMS_PER_THREAD = 8,
  FEWEST_PARTS = 8,             /* fewer would be private, and every thread would compute them all */
  MOST_SHARED_BYTES = 32 << 10, /* more would leave room for too few teams on a multiprocessor */
  RESERVED_SHARED_BYTES = 768,  /* for the flag that stops loops, and what a driver keeps */
  MOST_SCRATCH_BYTES = 256 << 20,
  MOST_SCRATCH_GROUPS = 1024
};

typedef struct {
  Scheduler *s;
  Kernel *kernel;
  Expr *thread;
  double wanted; /* threads that some statement could use */
} Team;

/* Lanes that may fail run in order, so that the lowest is the one reported. */
static bool can_deal_lanes(Stmt *stmt) {
  return stmt->parallel && !stmt->buffers.count && !(stmt_traits(stmt) & CAN_FAIL);
}

static void note_width(Stmt *stmt, void *team) {
  Team *t = team;
  if (can_deal_lanes(stmt)) t->wanted = MAX(t->wanted, (double)stmt->trips);
  if (stmt->kind != STMT_NEST) return;
  double parts = 1;
  Exprs reductions = nest_reductions(t->s, stmt);
  FOR_EACH(Expr, reduce, reductions)
    if (x_extent(reduce->args[0]) > LONGEST_SERIAL_REDUCTION)
      parts = MAX(parts, (double)x_extent(reduce->args[0]) / TERMS_PER_THREAD);
  t->wanted = MAX(t->wanted, nest_iterations(stmt) * parts);
}

static Expr *store_parts(const Team *t, const Stmt *nest, Exprs indices, Expr *value, Block *out) {
  Scheduler *s = t->s;
  Expr *address = x_position(s->x, indices);
  Store store = {buffer_new(s->p, "partial", value->dtype, address->high + 1, nest->node), address, value,
                 .adds = false};
  store.buffer->home = t->kernel;
  PUSH(s->arena, *out, nest_new(s->p, nest->node, nest->device, indices, store));
  return x_load(s->x, store.buffer, address);
}

/* Part p takes the terms p, p + parts and so on, so that neighbouring threads read neighbouring memory. */
static Expr *interleave(const Team *t, const Stmt *nest, const Expr *reduce, int64_t parts, Block *out) {
  ExprPool *x = t->s->x;
  int64_t terms = x_extent(reduce->args[0]);
  Expr *part = x_fresh_index(x, nest_slots(nest), parts),
       *k = x_index(x, reduce->args[0]->slot, divide_up(terms, parts));
  Expr *last = x_int(x, terms - 1), *at = x_scale_add(x, k, parts, part);
  Expr *term = x_substitute_one(x, reduce->args[1], reduce->args[0], x_op(x, OP_MINIMUM, at, last));
  term = x_where(x, x_op(x, OP_LE, at, last), term, x_const(x, term->dtype, op_identity(reduce->op, term->dtype)));
  Exprs indices = {0};
  EACH(i, nest->loops)
    if (reduce->free & nest->loops.at[i].index->free) PUSH(t->s->arena, indices, nest->loops.at[i].index);
  PUSH(t->s->arena, indices, part);
  OpCode by_value = !x_finds_index(reduce) ? reduce->op : reduce->op == OP_ARGMAX ? OP_MAX : OP_MIN;
  Expr *values = store_parts(t, nest, indices, x_reduce(x, by_value, k, term), out);
  if (!x_finds_index(reduce)) return x_reduce(x, reduce->op, part, values);

  Expr *places = store_parts(t, nest, indices, x_scale_add(x, x_reduce(x, reduce->op, k, term), parts, part), out);
  indices.count--;
  Expr *best = store_parts(t, nest, indices, x_reduce(x, by_value, part, values), out);
  Expr *wins = x_op(x, OP_OR, x_op(x, OP_EQ, values, best), x_op(x, OP_NE, values, values));
  return x_reduce(x, OP_MIN, part, x_where(x, wins, places, last));
}

static void deal_nest(const Team *t, Stmt *nest, Block *out);

static void share_reductions(const Team *t, Stmt *nest, Block *out) {
  for (bool again = true; again;) {
    again = false;
    Exprs reductions = nest_reductions(t->s, nest);
    FOR_EACH(Expr, reduce, reductions) {
      if (x_keeps_order(reduce)) continue;
      int64_t terms = x_extent(reduce->args[0]), parts = 1;
      bool small = t->s->forced && terms > TERMS_PER_THREAD;
      while (2 * (double)parts * nest_iterations(nest) <= t->kernel->threads &&
             2 * parts * (small ? 2 : TERMS_PER_THREAD) <= terms)
        parts *= 2;
      if ((double)parts * nest_iterations(nest) < FEWEST_PARTS || parts < 2 ||
          (terms <= LONGEST_SERIAL_REDUCTION && !small))
        continue;
      Block first = {0};
      replace_in_stores(t->s, nest, reduce, interleave(t, nest, reduce, parts, &first));
      FOR_EACH(Stmt, stmt, first) deal_nest(t, stmt, out);
      again = true;
    }
  }
}

static Stmt *dealt(const Team *t, Stmt *loop) {
  loop->solo = true;
  loop->begin = t->thread;
  loop->step = t->kernel->threads;
  return loop;
}

/* Every thread fills its own copy of a private buffer. */
static void deal_nest(const Team *t, Stmt *nest, Block *out) {
  Scheduler *s = t->s;
  if (lives_in_registers(nest->stores.at[0].buffer)) {
    EACH(i, nest->loops)
      if (!nest->ordered) nest->loops.at[i].unroll = (int)x_extent(nest->loops.at[i].index);
    PUSH(s->arena, *out, nest);
    return;
  }
  collapse_loops(s, nest);
  Substitution digits = {0};
  Stmt *loop = dealt(t, task_loop(s, nest, take_unordered_loops(s, nest), false, &digits));
  loop->counter->purpose = "item";
  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, loop->blocks[0], nest);
  PUSH(s->arena, *out, loop);
}

typedef struct {
  const Stmt *lanes;
  bool writes_private;
} Dealing;

static void note_private_write(Buffer *buffer, bool writes, void *dealing) {
  Dealing *d = dealing;
  bool local = buffer == d->lanes->counter || (buffer->id >= d->lanes->first_local && buffer->id < d->lanes->end_local);
  d->writes_private |= writes && !local && lives_in_registers(buffer);
}

static bool deal_lanes(const Team *t, Stmt *lanes) {
  Dealing dealing = {lanes, false};
  if (!can_deal_lanes(lanes) || !x_is_const(lanes->begin)) return false;
  stmt_touches(t->s->p, lanes, true, note_private_write, &dealing);
  return !dealing.writes_private && lanes_fit_threads(t->s, lanes) && dealt(t, lanes);
}

static Block deal_block(const Team *t, Block block) {
  Block out = {0};
  FOR_EACH(Stmt, stmt, block) {
    if (stmt->kind == STMT_NEST && !stmt->solo) {
      share_reductions(t, stmt, &out);
      deal_nest(t, stmt, &out);
      continue;
    }
    if (!stmt->solo && !deal_lanes(t, stmt))
      for (int i = 0; i < LENGTH(stmt->blocks); i++) stmt->blocks[i] = deal_block(t, stmt->blocks[i]);
    PUSH(t->s->arena, out, stmt);
  }
  return out;
}

void form_team(Scheduler *s, Kernel *kernel) {
  Team team = {s, kernel, .wanted = 0};
  const GpuLimits *limits = gpu_limits(s->p, kernel->device);
  int largest = MIN(LARGEST_TEAM, limits->threads);
  kernel->most_shared_bytes = MIN(MOST_SHARED_BYTES, limits->shared_bytes) - RESERVED_SHARED_BYTES;
  kernel->threads = (int)MIN(kernel->solo ? round_up(kernel->tasks, SMALLEST_TEAM) : SMALLEST_TEAM, largest);
  if (kernel->solo) return;
  FOR_EACH(Stmt, stmt, kernel->body) stmt_walk(stmt, note_width, &team);
  while (2 * kernel->threads <= largest && kernel->threads < team.wanted) kernel->threads *= 2;
  if (kernel->thread)
    kernel->threads = (int)kernel->thread->high + 1;
  else
    kernel->thread = counter_new(s->p, "thread", kernel->threads, NULL);
  team.thread = x_scalar(s->p, kernel->thread);
  kernel->body = deal_block(&team, kernel->body);
}

bool scratch_is_shared(const Kernel *kernel) { return kernel->scratch_bytes <= MAX(kernel->most_shared_bytes, 0); }

int64_t kernel_groups(const Kernel *kernel) {
  int64_t most =
      scratch_is_shared(kernel) ? INT32_MAX : clamp(MOST_SCRATCH_BYTES / kernel->scratch_bytes, 1, MOST_SCRATCH_GROUPS);
  return MIN(kernel->solo ? divide_up(kernel->tasks, kernel->threads) : kernel->tasks, most);
}
