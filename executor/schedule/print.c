/* The schedule as text: what `berth show --stage plan` prints. */
#include "executor/schedule/schedule.h"

#include <inttypes.h>

typedef struct {
  Program *p;
  const Devices *devices;
  Text out;
} PlanPrinter;

static const char *label(PlanPrinter *pp, const Node *node) {
  return arena_format(pp->out.arena, "`%s` (line %d)", node_name(node), node->where.line);
}

static void print_nest(PlanPrinter *pp, const Stmt *nest) {
  Text line = {.arena = pp->out.arena};
  const Store *store = &nest->stores.at[0];
  EACH(i, nest->loops) {
    const Loop *loop = &nest->loops.at[i];
    text_add(&line, "%s%" PRId64, i ? " x " : "", loop->begin ? loop->chunk : x_extent(loop->index));
    if (loop->index->slot == nest->vector_slot)
      text_add(&line, " (%d vector%s of %d)", loop->unroll, plural(loop->unroll), nest->width);
    else if (loop->unroll > 1)
      text_add(&line, " (%d at a time)", loop->unroll);
  }
  text_line(&pp->out, "%s%d of %s: %s%s%s", store->buffer->purpose, store->buffer->id, label(pp, nest->node),
            line.length ? line.chars : "a scalar", store->value->has & HAS_REDUCE ? ", reducing" : "",
            nest->ordered ? ", in order" : "");
}

static const char *loop_heading(PlanPrinter *pp, const Stmt *stmt) {
  if (stmt->kind == STMT_IF) return "branch";
  if (stmt->trips == UNKNOWN_TRIPS) return stmt->kind == STMT_FOR ? "counted loop" : "loop";
  const char *order = stmt->node->op == OP_REDUCE ? ", in order: its body is not of the form `total op f(x)`"
                      : stmt->node->op == OP_MAP && stmt->node->traits & PRINTS ? ", in order: they print"
                                                                                : "";
  return arena_format(pp->out.arena, "%" PRId64 " %s%s%s", stmt->trips, stmt->counter->purpose, plural(stmt->trips),
                      order);
}

static void print_block(PlanPrinter *pp, Block block);

static void print_kernel(PlanPrinter *pp, const Kernel *kernel) {

  const char *scratch = kernel->scratch_bytes ? arena_format(pp->out.arena, ", %s of scratch",
                                                             format_bytes(pp->out.arena, (double)kernel->scratch_bytes))
                                              : "";
  if (kernel->threads && !kernel->solo)
    scratch = arena_format(pp->out.arena, " of %d threads%s", kernel->threads, scratch);
  text_line(&pp->out, "kernel %d on %s: %s, %" PRId64 " %s%s%s {", kernel->number,
            pp->devices->all.at[kernel->device].short_name, schedule_name(kernel->schedule), kernel->tasks,
            kernel->task ? kernel->task->purpose : "lane", plural(kernel->tasks), scratch);
  print_block(pp, kernel->body);
  text_line(&pp->out, "}");
}

static void print_block(PlanPrinter *pp, Block block) {
  FOR_EACH(Stmt, stmt, block) {
    if (stmt->kind == STMT_NEST) {
      print_nest(pp, stmt);
    } else if (stmt->kind == STMT_PRINT || stmt->kind == STMT_SORT || stmt->kind == STMT_CALL) {
      text_line(&pp->out, "%s %s",
                stmt->kind == STMT_PRINT  ? "print"
                : stmt->kind == STMT_SORT ? "sort"
                                          : "call",
                label(pp, stmt->node));
    } else if (stmt->kind == STMT_BARRIER) {
      text_line(&pp->out, "barrier");
    } else if (stmt->kind == STMT_COPY) {
      const Buffer *buffer = stmt->buffers.at[0];
      text_line(&pp->out, "copy %s%d of %s, %s, from %s to %s", buffer->purpose, buffer->id, label(pp, buffer->node),
                format_bytes(pp->out.arena, (double)buffer_bytes(buffer)), pp->devices->all.at[stmt->source].short_name,
                pp->devices->all.at[stmt->device].short_name);
    } else if (stmt->kind == STMT_LAUNCH) {
      if (stmt->kernels.count > 1) text_line(&pp->out, "side by side {");
      FOR_EACH(Kernel, kernel, stmt->kernels) print_kernel(pp, kernel);
      if (stmt->kernels.count > 1) text_line(&pp->out, "}");
    } else {
      text_line(&pp->out, "%s: %s%s%s {", label(pp, stmt->node), loop_heading(pp, stmt),
                stmt->why ? "; host-driven, because " : "", stmt->why ? stmt->why : "");
      print_block(pp, stmt->blocks[0]);
      if (stmt->blocks[1].count) text_line(&pp->out, stmt->kind == STMT_IF ? "} else {" : "} then {");
      print_block(pp, stmt->blocks[1]);
      text_line(&pp->out, "}");
    }
  }
}

const char *print_plan(Arena *arena, Program *p, const Devices *devices) {
  PlanPrinter pp = {p, devices, {.arena = arena}};
  text_line(&pp.out, "%d kernel%s, %s for intermediate values, %s of scratch for each thread", p->kernels.count,
            plural(p->kernels.count), format_bytes(arena, (double)p->memory_bytes),
            format_bytes(arena, (double)p->scratch_bytes));
  print_block(&pp, p->body);
  make_printable(pp.out.chars);
  return pp.out.chars;
}
