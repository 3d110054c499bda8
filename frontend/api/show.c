/* The stages of a session's graph as text. */
#include "executor/emit/emit.h"
#include "frontend/api/session.h"
#include "frontend/language/printer.h"
#include "frontend/report/report.h"

#include <string.h>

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
  Request request = session_request(s, FOR_TEXT);
  request.assume = true;
  if (!strcmp(stage, "graph"))
    return print_graph(arena, s->builder->tensorflow ? tf_translate(arena, s->builder, &request, s->keyed) : s->graph,
                       false);
  bool pruned = !strcmp(stage, "pruned"), code = !strcmp(stage, "code");
  if (!pruned && !code && strcmp(stage, "plan") != 0)
    fail(arena->trap, BERTH_ERROR_USAGE, NOWHERE, "there is no stage `%s`: the stages are graph, pruned, plan and code",
         stage);
  if (!pruned) request.purpose = FOR_RUN;
  Specialised specialised = session_specialise(s, arena, &request);
  const char *note = assumptions_text(arena, &specialised, code ? "// " : "# ");
  if (pruned) return arena_format(arena, "%s%s", note, print_graph(arena, specialised.graph, true));
  Placement placement = session_place(s, arena, &specialised);
  if (placement.solution.conflicts.count)
    fail_with(arena->trap, placement_error(arena, &(Findings){.specialised = &specialised, .placement = &placement}));
  Program *program = session_schedule(s, arena, specialised.graph, &placement, false);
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
