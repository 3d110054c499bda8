/* Explaining and showing a session's graph without running it. */
#include "executor/emit.h"
#include "frontend/api/session.h"
#include "frontend/language/printer.h"
#include "frontend/report/report.h"

#include <stdlib.h>
#include <string.h>

/* Its texts are written when they are first asked for. */
struct berth_report {
  Trap trap;
  Arena arena;
  berth_graph *builder;
  Devices devices;
  Specialised specialised;
  Placement placement;
  const char *texts[3];
};

static berth_error *fill_report(const Session *s, berth_report *report) {
  if (CAUGHT(&report->trap)) return trap_take(&report->trap);
  /* The report outlives the session, so it is placed with copies of what the session holds. */
  Session view = {.builder = s->builder,
                  .graph = s->graph,
                  .settings = s->settings,
                  .kernels = s->kernels,
                  .devices = report->devices = devices_copy(&report->arena, &s->devices)};
  if (view.settings.device) view.settings.device = arena_string(&report->arena, view.settings.device);
  Request request = session_request(s, FOR_RUN);
  request.assume = true;
  report->specialised = session_specialise(s, &report->arena, &request);
  report->placement = session_place(&view, &report->arena, &report->specialised);
  report->placement.problem.devices = &report->devices;
  return NULL;
}

berth_error *berth_explain(berth_session *s, berth_report **report) {
  if (!s || !report) return NULL_ARGUMENT();
  berth_report *made = *report = calloc(1, sizeof *made);
  if (!made) return error_out_of_memory();
  made->arena.trap = &made->trap;
  made->builder = s->builder;
  atomic_fetch_add(&s->builder->references, 1);
  berth_error *error = fill_report(s, made);
  if (!error) return NULL;
  berth_report_free(made);
  *report = NULL;
  return error;
}

void berth_report_free(berth_report *report) {
  if (!report) return;
  berth_error_free(report->trap.error);
  arena_free(&report->arena);
  berth_graph_free(report->builder);
  free(report);
}

int berth_report_ok(const berth_report *report) { return report && !report->placement.solution.conflicts.count; }

static const char *text_of(berth_report *report, int which, const char *(*write)(Arena *, const Findings *)) {
  if (!report) return NULL;
  if (CAUGHT(&report->trap)) return NULL;
  if (!report->texts[which])
    report->texts[which] = write(&report->arena, &(Findings){&report->specialised, &report->placement});
  return report->texts[which];
}

const char *berth_report_text(berth_report *report) { return text_of(report, 0, explanation_text); }
const char *berth_report_errors(berth_report *report) { return text_of(report, 1, conflicts_text); }
const char *berth_report_json(berth_report *report) { return text_of(report, 2, explanation_json); }

typedef struct {
  const Session *s;
  const char *stage;
  char **text;
} Showing;

/* The CPU's part of a plan that also uses a GPU is set aside, so that the whole is a CUDA file. */
static const char *code_text(Program *p, int vector_bytes) {
  int on_gpus = 0;
  FOR_EACH(Kernel, kernel, p->kernels) on_gpus += on_gpu(p, kernel->device);
  if (!on_gpus) return emit_cpu(p, vector_bytes);
  const char *gpu = emit_gpu(p, ~(DeviceSet)0);
  return on_gpus == p->kernels.count ? gpu
                                     : arena_format(p->arena, "%s\n#if 0 /* the CPU's kernels, in C */\n%s#endif\n",
                                                    gpu, emit_cpu(p, vector_bytes));
}

static const char *stage_text(Arena *arena, const Session *s, const char *stage) {
  if (!strcmp(stage, "graph")) return print_graph(arena, s->graph, false);
  bool pruned = !strcmp(stage, "pruned"), code = !strcmp(stage, "code");
  if (!pruned && !code && strcmp(stage, "plan") != 0)
    fail(arena->trap, BERTH_ERROR_USAGE, NOWHERE, "there is no stage `%s`: the stages are graph, pruned, plan and code",
         stage);
  Request request = session_request(s, pruned ? FOR_TEXT : FOR_RUN);
  request.assume = true;
  Specialised specialised = session_specialise(s, arena, &request);
  const char *note = assumptions_text(arena, &specialised, code ? "// " : "# ");
  if (pruned) return arena_format(arena, "%s%s", note, print_graph(arena, specialised.graph, true));
  Placement placement = session_place(s, arena, &specialised);
  if (placement.solution.conflicts.count)
    fail_with(arena->trap, placement_error(arena, &(Findings){&specialised, &placement}));
  Program *program = session_schedule(s, arena, specialised.graph, &placement);
  return arena_format(arena, "%s%s", note,
                      code ? code_text(program, (int)s->settings.vector_bytes)
                           : print_plan(arena, program, &s->devices));
}

static void show(Arena *arena, void *argument) {
  const Showing *job = argument;
  *job->text = owned_string(arena->trap, stage_text(arena, job->s, job->stage));
}

berth_error *berth_show(berth_session *s, const char *stage, char **text) {
  if (!s || !stage || !text) return NULL_ARGUMENT();
  *text = NULL;
  return with_arena(show, &(Showing){s, stage, text});
}
