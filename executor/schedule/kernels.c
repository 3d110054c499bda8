/* Cuts a program into kernels, and decides which control flow the host drives. */
#include "executor/gpu_abi.h"
#include "executor/schedule/schedule.h"

enum {

  ENOUGH_GPU_LANES = 32,
  MOST_MERGED = 48, /* light statements in one kernel; compile time grows faster than a function's length */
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
  Block totals = {0};
  if (chunks > 1) stmt = sum_in_chunks(s, stmt, chunks, &totals);
  if (!stmt->why) schedule_inside(s, stmt);
  PUSH(s->arena, *out, stmt);
  FOR_EACH(Stmt, total, totals) expand(s, total, out);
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

typedef struct {
  Arena *arena;
  Buffers passed;
} Arguments;

static void note_argument(Buffer *buffer, bool writes, void *arguments) {
  (void)writes;
  Arguments *a = arguments;
  bool may_be_passed = buffer->role != BUFFER_TEMPORARY || buffer->count == 1;
  if (may_be_passed && !buffers_have(a->passed, buffer)) PUSH(a->arena, a->passed, buffer);
}

/* Whether a GPU's kernel would have few enough arguments with this statement too. */
static bool has_room_for(Scheduler *s, const Kernel *kernel, Stmt *stmt) {
  if (!on_gpu(s->p, kernel->device) || s->outline) return true;

  Arguments arguments = {.arena = arena_child(s->arena)};
  FOR_EACH(Stmt, earlier, kernel->body) stmt_touches(s->p, earlier, true, note_argument, &arguments);
  stmt_touches(s->p, stmt, true, note_argument, &arguments);
  arena_free(arguments.arena);
  return arguments.passed.count + FIXED_ARGUMENTS <= gpu_limits(s->p, kernel->device)->arguments;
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
    bool joins_kernel =
        alike && before->merges && step->merges && kernel->body.count < MOST_MERGED && has_room_for(s, kernel, stmt);
    if (!joins_kernel && !(alike && side_by_side(before, step)))
      PUSH(s->arena, plan, stmt_new(s->p, STMT_LAUNCH, stmt->node, stmt->device));
    if (!joins_kernel) kernel = kernel_new(s, LAST(plan), stmt);
    add_to_kernel(s, kernel, stmt);
  }
  return plan;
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
