/* A card that drives a display kills any kernel that runs for more than a few seconds. This finds those that might. */
#include "executor/run/run.h"

#include <stdlib.h>

/* A multiprocessor does about one unit of the scheduler's work in a nanosecond. Windows allows two seconds. */
#define LONG_WORK_ON_ONE_PROCESSOR 1e9

static void find_open_loop(Stmt *stmt, void *found) {
  if (stmt_trips(stmt) == UNKNOWN_TRIPS && !*(const Node **)found) *(const Node **)found = stmt->node;
}

static const char *warning_for(Program *p, const Kernel *kernel) {
  const Device *device = device_at(p, kernel->device);
  const Node *open_loop = NULL;
  body_walk(kernel->body, find_open_loop, (void *)&open_loop);
  double sharing = (double)clamp(kernel->groups, 1, device->gpu->processors);
  if (!open_loop && kernel->work / sharing < LONG_WORK_ON_ONE_PROCESSOR) return NULL;

  find_fused_nodes(p);
  const Node *node = open_loop ? open_loop : main_node(kernel);
  const char *message = arena_format(
      p->arena,
      "%s has a watchdog, which kills a kernel after a few seconds, and `%s` is one kernel that %s: if it is killed, "
      "use a card that drives no display, or request /cpu:0",
      device->short_name, node_name(node), open_loop ? "runs for as long as its loop does" : "may take that long");
  return arena_adopt(p->arena, diagnostic_format("warning", node->where, message), free);
}

Strings watchdog_warnings(Program *p) {
  Strings warnings = {0};
  FOR_EACH(Kernel, kernel, p->kernels) {
    if (!on_gpu(p, kernel->device) || !device_at(p, kernel->device)->gpu->has_watchdog) continue;

    const char *warning = warning_for(p, kernel);
    if (warning) PUSH(p->arena, warnings, warning);
  }
  return warnings;
}
