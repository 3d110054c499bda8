/* Cuts a program into kernels, and decides which control flow the host drives. */
#include "executor/schedule.h"

enum {
  ENOUGH_LANES = 8, /* with fewer, large nests in a lane are better spread over the threads than the lanes are */
  ENOUGH_GPU_LANES = 32,
  MOST_MERGED = 48,      /* light statements in one kernel; compile time grows faster than a function's length */
  MOST_F32_LANES = 1024, /* in a chunk; with more, its running sums are f64, to keep their digits */
  ENOUGH_CHUNKS = 64,
  MOST_CHUNKS = 16384,
  CACHED_PARTIAL_BYTES = 1 << 20,
  MOST_PARTIAL_BYTES = 16 << 20,
  CACHE_LINE = 64
};

/* Schedules the nests inside a statement that one thread runs. */
static void schedule_inside(Scheduler *s, Stmt *stmt) {
  if (s->outline || on_gpu(s->p, stmt->device)) return; /* on a GPU form_team does, once the kernel is whole */
  for (int i = 0; i < LENGTH(stmt->blocks); i++) {
    Block scheduled = {0}, fused = stmt->generated ? stmt->blocks[i] : fuse_rows(s, stmt->blocks[i]);
    FOR_EACH(Stmt, inner, fused) {
      if (inner->kind == STMT_NEST && !inner->width) {
        schedule_nest(s, inner, false, &scheduled);
        continue;
      }
      PUSH(s->arena, scheduled, group_lanes(s, inner));
      schedule_inside(s, LAST(scheduled));
    }
    stmt->blocks[i] = scheduled;
  }
}

static bool lanes_are_worth_sharing(Scheduler *s, Stmt *loop) {
  return loop->parallel && loop->trips > 1 &&
         (s->forced || on_gpu(s->p, loop->device) || is_large(s, loop) || stmt_traits(loop) & CAN_HANG);
}

typedef struct {
  Scheduler *s;
  const Stmt *outer, *large, *foreign;
} Survey;

static void survey(Stmt *stmt, void *context) {
  Survey *v = context;
  if (stmt == v->outer) return;
  /* Of the nodes on another device, one that is not only a value being handed over is the best to name. */
  if (stmt->device != v->outer->device && (!v->foreign || v->foreign->node == v->outer->node)) v->foreign = stmt;
  bool spreads = stmt->kind == STMT_NEST ? !stmt->ordered : stmt->parallel && stmt->trips > 1;
  if (spreads && fills_device(v->s, stmt) && !v->large) v->large = stmt;
}

/* Why the host must drive this loop or branch, or NULL if it is one kernel. */
static const char *reason_to_drive(Scheduler *s, Stmt *stmt) {
  if (stmt->kind != STMT_FOR && stmt->kind != STMT_WHILE && stmt->kind != STMT_IF) return NULL;
  Survey v = {s, stmt, NULL, NULL};
  stmt_walk(stmt, survey, &v);
  stmt->blocker = v.foreign ? v.foreign->node : v.large ? v.large->node : stmt->node;
  if (v.foreign)
    return arena_format(s->arena,
                        v.foreign->kind == STMT_COPY ? "`%s` wants an argument in host memory"
                                                     : "`%s` runs on another device",
                        stmt->blocker->name);
  if (s->forced == FORCE_HOST) return "the schedule is forced";
  if (!v.large || s->forced == FORCE_TEAM ||
      (stmt->parallel && stmt->trips >= (on_gpu(s->p, stmt->device) ? ENOUGH_GPU_LANES : ENOUGH_LANES)))
    return NULL;
  return arena_format(s->arena, "`%s` fills the device", stmt->blocker->name);
}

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

/* The most chunks whose own copies of the sums cost little memory, and little time beside the lanes' work. */
static int64_t chunk_count(Scheduler *s, Stmt *lanes) {
  int64_t bytes = 1;
  FOR_EACH(Buffer, sum, lanes->buffers) bytes += padded_count(sum) * dtype_size(sum->dtype);
  double affordable = s->forced ? MOST_CHUNKS : stmt_work(s, lanes) / (double)bytes;
  if (!on_gpu(s->p, lanes->device))
    affordable = MIN(affordable, MAX(ENOUGH_CHUNKS, CACHED_PARTIAL_BYTES / (double)bytes));
  int64_t chunks = (int64_t)MIN(affordable, (double)MIN(MIN(MOST_CHUNKS, lanes->trips), MOST_PARTIAL_BYTES / bytes));
  return chunks < 2 ? 1 : divide_up(lanes->trips, divide_up(lanes->trips, chunks));
}

static void expand(Scheduler *s, Stmt *stmt, Block *out);

/* Lanes that add to a variable run in a fixed number of chunks, each with sums of its own, which are then added up in
 * order. So the bits do not depend on the threads, and nothing needs an atomic. */
static void sum_in_chunks(Scheduler *s, Stmt *lanes, int64_t chunks, Block *out) {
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
  Block totals = {0};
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
    PUSH(s->arena, totals, nest_new(s->p, lanes->node, lanes->device, ONE_EXPR(i), add));
  }
  PUSH(s->arena, loop->blocks[0], lanes);
  schedule_inside(s, loop);
  PUSH(s->arena, *out, loop);
  FOR_EACH(Stmt, total, totals) expand(s, total, out);
}

/* The additions of a large scatter, as lanes with a sum. */
static Stmt *scatter_as_lanes(Scheduler *s, Stmt *nest) {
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

/* Appends the scheduled form of a statement. A `for` that is still parallel after this is a kernel's tasks. */
static void expand(Scheduler *s, Stmt *stmt, Block *out) {
  bool gpu = on_gpu(s->p, stmt->device);
  if (stmt->kind == STMT_NEST && s->outline) {
    bool reduces = stmt->stores.at[0].value->has & HAS_REDUCE;
    stmt->work = nest_iterations(stmt) * (reduces ? ASSUMED_SIZE : 1);
    PUSH(s->arena, *out, stmt);
    return;
  }
  if (stmt->kind == STMT_NEST && !gpu) stmt = scatter_as_lanes(s, stmt);
  if (stmt->kind == STMT_NEST) {
    if (gpu)
      schedule_gpu_nest(s, stmt, out);
    else
      schedule_nest(s, stmt, true, out);
    return;
  }
  stmt_work(s, stmt);
  if (stmt->kind != STMT_COPY) stmt->why = reason_to_drive(s, stmt);
  if (!stmt->why) stmt->blocker = NULL;
  if (!stmt->why) stmt = group_lanes(s, stmt);
  stmt->parallel = !stmt->why && lanes_are_worth_sharing(s, stmt);
  bool sums = stmt->parallel && stmt->buffers.count && !(gpu && add_atomically(stmt));
  int64_t chunks = sums ? chunk_count(s, stmt) : 0;
  stmt->solo = gpu && stmt->parallel && chunks != 1 && lanes_fit_threads(s, stmt);
  stmt->parallel &= !sums;
  if (chunks > 1) {
    sum_in_chunks(s, stmt, chunks, out);
    return;
  }
  if (!stmt->why) schedule_inside(s, stmt);
  PUSH(s->arena, *out, stmt);
}

static Kernel *kernel_new(Scheduler *s, Stmt *launch, const Stmt *first) {
  Kernel *kernel = NEW(s->arena, Kernel);
  *kernel = (Kernel){.number = s->p->kernels.count, .device = first->device, .schedule = SCHEDULE_TEAM, .tasks = 1};
  PUSH(s->arena, s->p->kernels, kernel);
  PUSH(s->arena, launch->kernels, kernel);
  return kernel;
}

static void add_to_kernel(Scheduler *s, Kernel *kernel, Stmt *stmt) {
  kernel->work += stmt_work(s, stmt);
  kernel->can_fail |= stmt_traits(stmt) & CAN_FAIL;
  s->p->can_fail |= kernel->can_fail;
  if (stmt->tiled && !kernel->body.count) kernel->schedule = SCHEDULE_TILE;
  if (!stmt->parallel) {
    PUSH(s->arena, kernel->body, stmt);
    return;
  }
  bool flat = on_gpu(s->p, stmt->device) ? stmt->solo : stmt->generated;
  kernel->schedule = stmt->tiled ? SCHEDULE_TILE : flat ? SCHEDULE_FLAT : SCHEDULE_TEAM;
  kernel->solo = stmt->solo;
  kernel->thread = stmt->thread;
  kernel->body = stmt->blocks[0];
  kernel->task = stmt->counter;
  kernel->tasks = stmt->trips;
  kernel->lanes_of = stmt->generated ? NULL : stmt->node;
}

static bool side_by_side(const Step *a, const Step *b) { return a->heavy && b->heavy && a->depth == b->depth; }

static bool runs_alone(Steps steps, int i) {
  return !(i && side_by_side(&steps.at[i - 1], &steps.at[i])) &&
         !(i + 1 < steps.count && side_by_side(&steps.at[i], &steps.at[i + 1]));
}

/* The heavy statements of one depth share a launch. Those that one thread would run anyway share a kernel. */
static Block schedule_block(Scheduler *s, Block block) {
  Block expanded = {0}, plan = {0};
  if (!s->outline) block = fuse_rows(s, block);
  FOR_EACH(Stmt, stmt, block) expand(s, stmt, &expanded);
  Steps steps = {0};
  FOR_EACH(Stmt, stmt, expanded) {
    bool heavy = stmt->why || stmt->parallel || stmt_work(s, stmt) >= TASK_WORK || stmt_traits(stmt) & CAN_HANG;
    PUSH(s->arena, steps, (Step){stmt, heavy, .barrier = stmt->why});
  }
  if (!s->outline) order_steps(s, steps);
  EACH(i, steps)
    steps.at[i].merges = !steps.at[i].heavy || (!s->outline && !steps.at[i].stmt->parallel &&
                                                (on_gpu(s->p, steps.at[i].stmt->device) || runs_alone(steps, i)));
  Kernel *kernel = NULL;
  EACH(i, steps) {
    const Step *step = &steps.at[i], *before = i ? step - 1 : NULL;
    Stmt *stmt = step->stmt;
    if (stmt->why) {
      for (int part = 0; part < LENGTH(stmt->blocks); part++)
        stmt->blocks[part] = schedule_block(s, stmt->blocks[part]);
      PUSH(s->arena, plan, stmt);
      continue;
    }
    bool alike = before && !before->stmt->why && before->stmt->device == stmt->device;
    bool joins_kernel = alike && before->merges && step->merges && kernel->body.count < MOST_MERGED;
    if (!joins_kernel && !(alike && side_by_side(before, step)))
      PUSH(s->arena, plan, stmt_new(s->p, STMT_LAUNCH, stmt->node, stmt->device));
    if (!joins_kernel) kernel = kernel_new(s, LAST(plan), stmt);
    add_to_kernel(s, kernel, stmt);
  }
  return plan;
}

typedef struct {
  Scheduler *s;
  const Stmt *stmt, **last; /* by buffer */
} Counting;

static void count_use(Buffer *buffer, bool writes, void *counting) {
  (void)writes;
  Counting *c = counting;
  c->s->uses[buffer->id] += c->last[buffer->id] != c->stmt;
  c->last[buffer->id] = c->stmt;
}

static void count_uses_of(Stmt *stmt, void *counting) {
  Counting *c = counting;
  c->stmt = stmt;
  stmt_touches(c->s->p, stmt, false, count_use, c);
}

static void count_uses(Scheduler *s) {
  s->counted = s->p->buffers.count;
  s->uses = NEW_ARRAY(s->arena, int, s->counted);
  Counting counting = {s, NULL, NEW_ARRAY(s->arena, const Stmt *, s->counted)};
  FOR_EACH(Stmt, stmt, s->p->body) stmt_walk(stmt, count_uses_of, &counting);
}

bool is_used_only_by(const Scheduler *s, const Buffer *buffer, int statements) {
  return buffer->role == BUFFER_TEMPORARY && buffer->id < s->counted && s->uses[buffer->id] == statements;
}

void schedule(Program *p, CpuTarget cpu, ForcedSchedule forced, bool outline) {
  Scheduler s = {p, &p->exprs, p->arena, cpu, forced, .outline = outline};
  if (!outline) {
    count_uses(&s);
    p->body = alternate_carries(&s, p->body, 0);
    count_uses(&s);
  }
  p->body = schedule_block(&s, p->body);
  take_census(p);
  if (outline) {
    insert_copies(p);
    return;
  }
  FOR_EACH(Kernel, kernel, p->kernels)
    if (on_gpu(p, kernel->device)) form_team(&s, kernel);
  take_census(p);
  insert_copies(p);
  plan_memory(p);
  FOR_EACH(Kernel, kernel, p->kernels)
    if (on_gpu(p, kernel->device)) place_barriers(p, kernel);
}
