/* Warnings for a GPU's kernels that do much work on a small part of the card. */
#include "frontend/report/report.h"

#include <inttypes.h>
#include <stdlib.h>

/* A large card has over a hundred multiprocessors, and a block runs on one. */
enum { ENOUGH_BLOCKS = 64, MUCH_WORK = 1000000 };

static const Stmt *heaviest_in(const Body *body) {
  const Stmt *heaviest = NULL;
  FOR_EACH(Stmt, stmt, body->stmts)
    if (stmt->node && (!heaviest || stmt->work > heaviest->work)) heaviest = stmt;
  return heaviest;
}

static const char *cause_of(Arena *arena, const Kernel *kernel, const Stmt *heaviest) {
  if (kernel->lanes_of)
    return arena_format(arena, "it has %" PRId64 " lanes, and a lane gets at most one block", kernel->tasks);
  if (kernel->tasks > 1) return "it has too few results to share out";
  if (stmt_is_loop(heaviest)) return "its trips run in order, and one trip is too small to share out";
  if (heaviest->kind == STMT_NEST && heaviest->nest.ordered) return "its stores must happen in order";
  return "it has too few results to share out";
}

const char *narrow_kernel_warning(Arena *arena, const Program *p, const Kernel *kernel) {
  /* A plan that is only an outline has no groups. */
  bool is_narrow = on_gpu(p, kernel->device) && kernel->groups > 0 && kernel->groups < ENOUGH_BLOCKS;
  const Stmt *heaviest = heaviest_in(kernel->body);
  if (!is_narrow || kernel->work < MUCH_WORK || !heaviest) return NULL;

  const Node *node = kernel->lanes_of ? kernel->lanes_of : heaviest->node;
  const char *message = arena_format(
      arena, "`%s` does much work on only %" PRId64 " block%s of %s, which leaves most of the card idle: %s",
      node_name(node), kernel->groups, plural(kernel->groups), device_at(p, kernel->device)->short_name,
      cause_of(arena, kernel, heaviest));
  return arena_adopt(arena, diagnostic_format("warning", node->where, message), free);
}
