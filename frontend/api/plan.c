/* The stages from a frozen graph to a plan that runs, and the session's cache of plans. */
#include "executor/lower/lower.h"
#include "frontend/api/session.h"
#include "frontend/report/report.h"
#include "ops/work.h"

#include <stdlib.h>
#include <string.h>

enum {
  MOST_PLANS = 32,
  MOST_INTERPRETED_SETUP = 2000000 /* work; defaults that take less are done sooner than a compiler starts */
};

/* Whether some device, or the kernel table, cannot do in f64 something that it can do in f32. */
static bool lacks_f64(const Session *s) {
  EACH(i, s->devices.all) {
    const Device *device = &s->devices.all.at[i];
    for (int op = 0; op < OP_COUNT; op++) {
      unsigned dtypes = s->kernels.of[op][device->kind].dtypes & device->dtypes;
      if (OPS[op].dtypes >> BERTH_F64 & 1 && (dtypes & FLOATS) == 1U << BERTH_F32) return true;
    }
  }
  return false;
}

Request session_request(const Session *s, Purpose purpose) {
  return (Request){purpose,
                   s->selection.count ? s->selection : s->graph->outputs,
                   s->inputs,
                   s->variables,
                   s->input_devices,
                   .simplify = s->settings.optimize,
                   .lacks_f64 = lacks_f64(s)};
}

Specialised session_specialise(const Session *s, Arena *arena, const Request *request) {
  Request own = *request;
  const Graph *graph = s->builder->tensorflow ? tf_translate(arena, s->builder, &own, s->keyed) : s->graph;
  Specialised specialised = specialise(arena, graph, &own);
  if (s->settings.verify) graph_verify(specialised.graph);
  return specialised;
}

Placement session_place(const Session *s, Arena *arena, const Specialised *specialised) {
  const Settings *settings = &s->settings;
  PlacementRules rules = {&s->devices, &s->kernels, settings->device,
                          (settings->soft_device ? SOFT_DEVICE : 0U) | (settings->soft_kernel ? SOFT_KERNEL : 0U),
                          settings->as_flags};
  Placement placement = place_graph(arena, specialised, &rules);
  EACH(i, s->builder->bad_names) {
    const BadName *bad = &s->builder->bad_names.at[i];
    add_bad_name(arena, &placement.solution, bad->text, bad->problem, bad->where);
  }
  return placement;
}

Program *session_schedule(const Session *s, Arena *arena, const Graph *graph, const Placement *placement,
                          bool outline) {
  ForcedSchedule forced = s->settings.schedule;
  Program *program = lower(arena, graph, placement,
                           (LowerOptions){s->settings.max_trips, forced == FORCE_TEAM || forced == FORCE_HOST});
  CpuTarget cpu = cpu_target();
  /* Another width gives the plan that an x86 processor with that width would get. */
  int bytes = (int)s->settings.vector_bytes;
  if (bytes != cpu.vector_bytes) cpu = (CpuTarget){bytes, bytes == 64 ? 32 : 16};
  schedule(program, cpu, forced, outline);

  return program;
}

void session_log(const Session *s, berth_log_kind kind, Strings lines) {
  FOR_EACH(const char, line, lines) s->settings.log(s->settings.log_user, kind, line);
}

/* Returns the scheduled program, if checking the placement has made it. */
static Program *place_plan(Session *s, Plan *plan, const Request *request) {
  Arena *arena = &plan->arena, *scratch = arena_child(arena);
  plan->placement = session_place(s, arena, &plan->specialised);
  Findings findings = {.specialised = &plan->specialised, .placement = &plan->placement};
  Program *program = NULL;
  if (!plan->placement.solution.conflicts.count && (s->settings.log_placement || s->settings.no_loop_copies))
    survey_plan(scratch, program = session_schedule(s, arena, plan->specialised.graph, &plan->placement, false),
                &findings);
  if (s->settings.no_loop_copies) forbid_loop_copies(arena, &findings, &plan->placement.solution);
  if (plan->placement.solution.conflicts.count) fail_with(arena->trap, placement_error(scratch, &findings));
  if (s->settings.log_placement) session_log(s, BERTH_LOG_PLACEMENT, placement_log(scratch, &findings));
  session_log(s, BERTH_LOG_WARNING, override_warnings(scratch, &findings));
  /* Whoever picks results or discards updates means the rest to be pruned. */
  const char *pruning = s->warned_of_pruning || s->selection.count || request->read_only || s->builder->tensorflow
                            ? NULL
                            : pruning_warning(scratch, &findings);
  if (pruning) s->settings.log(s->settings.log_user, BERTH_LOG_WARNING, pruning);
  s->warned_of_pruning |= pruning != NULL;
  arena_free(scratch);
  return program;
}

static void add_work(Node *node, void *total) {
  *(double *)total +=
      node->op == OP_WHILE ? MOST_INTERPRETED_SETUP : (1 + node_work(node)) * region_trips(node->region);
}

static bool should_compile(const Session *s, const Plan *plan, const Request *request) {
  if (s->settings.interpret) return false;
  if (request->purpose != FOR_SETUP) return true;

  double work = 0;
  region_walk(plan->specialised.graph->top, add_work, &work);
  return work >= MOST_INTERPRETED_SETUP;
}

static void warn_of_compiler(Session *s, Arena *arena) {
  if (s->warned_of_compiler) return;

  s->warned_of_compiler = true;
  s->settings.log(s->settings.log_user, BERTH_LOG_WARNING,
                  arena_format(arena,
                               "warning: the C compiler `%s` was not found, so graphs run in the interpreter, which is "
                               "far slower; install gcc or clang, or set BERTH_CC",
                               s->compiler.name));
}

static void make_plan(Session *s, Plan *plan, const Request *request) {
  Arena *arena = &plan->arena;
  plan->specialised = session_specialise(s, arena, request);
  Graph *graph = plan->specialised.graph;
  plan->results = NEW_ARRAY(arena, Tensor *, graph->outputs.count);
  plan->destinations = NEW_ARRAY(arena, Tensor *, graph->outputs.count);
  Program *program = request->purpose == FOR_RUN ? place_plan(s, plan, request) : NULL;
  if (!should_compile(s, plan, request)) {
    plan->interpreter = interpreter_new(arena, graph, s->settings.max_trips);
    return;
  }
  RunnerOptions options = {&s->devices,          s->input_homes,
                           s->variable_homes,    s->pool,
                           &s->compiler,         (int)s->settings.vector_bytes,
                           s->settings.rollback, s->settings.schedule,
                           &s->compile_stats,    request->purpose == FOR_RUN ? s->profile : NULL};
  if (!program)
    program = session_schedule(s, arena, graph, request->purpose == FOR_RUN ? &plan->placement : NULL, false);
  plan->runner = runner_new(program, &options);
  if (plan->runner) {
    session_log(s, BERTH_LOG_WARNING, watchdog_warnings(program));
    return;
  }

  warn_of_compiler(s, arena);
  plan->interpreter = interpreter_new(arena, graph, s->settings.max_trips);
}

typedef VEC(int64_t) Key;

static void add_tensor_key(Arena *arena, Key *key, const Tensor *tensor, bool with_value) {
  PUSH(arena, *key, tensor ? tensor->type.rank : -1);
  for (int axis = 0; tensor && axis < tensor->type.rank; axis++) PUSH(arena, *key, tensor->type.dims[axis]);
  for (int i = 0; tensor && with_value && i < MIN(type_count(&tensor->type), MAX_RANK); i++)
    PUSH(arena, *key, scalar_load(tensor->data, tensor->type.dtype, i).i);
}

static Key key_of(Arena *arena, const Session *s, const Request *request) {
  const Graph *graph = s->graph;
  Key key = {0};
  PUSH(arena, key, 2 * (int64_t)request->purpose + request->read_only);
  EACH(i, graph->inputs) add_tensor_key(arena, &key, request->inputs[i], s->keyed[i]);
  EACH(i, graph->inputs) PUSH(arena, key, request->input_devices[i]);
  EACH(i, graph->variables) add_tensor_key(arena, &key, request->variables[i], false);
  EACH(i, request->outputs) {
    PUSH(arena, key, request->outputs.at[i].value->id);
    PUSH(arena, key, (intptr_t)request->outputs.at[i].name);
  }
  return key;
}

void plans_free(Plan *plans) {
  for (Plan *plan = plans, *next; plan; plan = next) {
    next = plan->next;
    for (int i = 0; plan->results && i < plan->specialised.graph->outputs.count; i++)
      berth_tensor_release(plan->results[i]);
    arena_free(&plan->arena);
    free(plan);
  }
}

/* Takes the plan with this key out of the list. Plans that were never finished go, and so do the oldest. */
static Plan *take_plan(Session *s, Key key) {
  Plan *found = NULL;
  int count = 0;
  for (Plan **link = &s->plans, *plan; (plan = *link);) {
    bool matches =
        plan->key && plan->key_length == key.count && !memcmp(plan->key, key.at, (size_t)key.count * sizeof *key.at);
    if (!matches && plan->key && (++count < MOST_PLANS || plan == s->ready[0] || plan == s->ready[1])) {
      link = &plan->next;
      continue;
    }
    *link = plan->next;
    plan->next = NULL;
    if (matches)
      found = plan;
    else
      plans_free(plan);
  }
  return found;
}

Plan *session_plan(Session *s, Arena *scratch, const Request *request) {
  Key key = key_of(scratch, s, request);
  Plan *plan = take_plan(s, key);
  if (!plan && !(plan = calloc(1, sizeof *plan))) fail_with(&s->trap, error_out_of_memory());
  plan->next = s->plans;
  s->plans = plan;
  if (plan->key) return plan;
  plan->arena.trap = &s->trap;
  make_plan(s, plan, request);
  key = key_of(scratch, s, request); /* translating may have found that it depends on more */
  plan->key = arena_copy(&plan->arena, key.at, (size_t)key.count * sizeof *key.at);
  plan->key_length = key.count;
  return plan;
}

static void count_node(Node *node, void *count) {
  *(int64_t *)count += node->args.count || node->bodies[0] || node->op == OP_PRINT;
}

void inputs_to_host(Session *s, RunStats *stats) {
  EACH(i, s->graph->inputs)
    if (s->input_devices[i] != HOST)
      residence_bring(&s->trap, &s->input_homes[i], HOST, s->inputs[i]->data, type_bytes(&s->inputs[i]->type), NOWHERE,
                      stats);
}

void variable_to_host(Session *s, int slot, RunStats *stats) {
  const Tensor *tensor = s->variables[slot];
  if (tensor)
    residence_bring(&s->trap, &s->variable_homes[slot], HOST, tensor->data, type_bytes(&tensor->type), NOWHERE, stats);
}

berth_error *plan_run(Session *s, const Plan *plan, RunStats *stats) {
  RunData data = {s->inputs,     s->variables,    plan->results,       plan->destinations,
                  &s->cancelled, s->settings.log, s->settings.log_user};
  *stats = (RunStats){0};
  if (plan->runner) return runner_run(plan->runner, &data, stats);
  inputs_to_host(s, stats);
  region_walk(plan->specialised.graph->top, count_node, &stats->interpreted);
  EACH(i, s->graph->variables) {
    variable_to_host(s, i, stats);
    if (plan->specialised.graph->variables.at[i].state) s->variable_homes[i].current = only_device(HOST);
  }
  double start = seconds_now();
  berth_error *error = interpreter_run(plan->interpreter, &data);
  stats->seconds = seconds_now() - start;
  return error;
}
