/* The host's part of a plan, as one C function. executor/run/run.c walks the same statements. */
#include "executor/export/export.h"
#include "ops/sizes/sizes.h"

#include <inttypes.h>

static const char *size_text(Exporter *x, Expr *size) {
  if (x_is_const(size)) return arena_format(x->arena, "%" PRId64, size->low);

  int number = 0;
  while (number < x->sizes.count && x->sizes.at[number] != size) number++;
  if (number == x->sizes.count) PUSH(x->arena, x->sizes, size);
  return arena_format(x->arena, "size%d(r->host)", number);
}

static const char *work_text(Exporter *x, double work) {
  char number[NUMBER_CHARS];
  return arena_string(x->arena, format_float(number, MIN(work, 1e30), true));
}

static void write_launch(Exporter *x, const Launch *launch) {
  const Thresholds *at = &x->p->target->thresholds;
  double waking_work = launch->repeats ? MIN(at->waking_work, at->repeated_work) : at->waking_work;
  text_line(&x->out, "launch_kernels(r, %s, %d, (const Launched[]){", work_text(x, waking_work), launch->kernels.count);

  FOR_EACH(Kernel, kernel, launch->kernels) {
    Text work = {.arena = x->arena};
    text_add(&work, "%s", work_text(x, kernel->work));
    FOR_EACH(Expr, size, kernel->scales)
      text_add(&work, " * %s / %s", size_text(x, size), work_text(x, (double)MAX(likely_size(size->high), 1)));

    const char *tasks = size_text(x, kernel->end ? kernel->end : x_int(&x->p->exprs, kernel->tasks));
    text_line(&x->out, "{kernel%d, %s, %s, %s},", kernel->number, tasks, work_text(x, open_task_work(kernel)),
              work.chars);
  }
  text_line(&x->out, "});");
}

static void write_allocation(Exporter *x, const Allocate *allocate) {
  const Buffer *buffer = allocate->buffer;
  Text sizes = {.arena = x->arena};
  FOR_EACH(Expr, size, allocate->sizes) text_add(&sizes, "%s, ", size_text(x, size));

  const char *shape = arena_format(x->arena, "%d, %d, (const int64_t[]){%s0}", dtype_size(buffer->dtype),
                                   allocate->sizes.count, text_string(&sizes));
  if (buffer->role == BUFFER_OUTPUT)
    text_line(&x->out, "bind_output(r, %d, %d, %s);", buffer->slot, buffer->id, shape);
  else
    text_line(&x->out, "bind_memory(r, %d, NULL, %s);", buffer->id, shape);
}

static void write_block(Exporter *x, const Body *body);

static void write_counted(Exporter *x, const For *loop) {
  const char *counter = arena_format(x->arena, "*(i64 *)r->memory[%d]", loop->counter->id);
  text_line(&x->out, "%s = 0;", counter);
  text_line(&x->out, "for (i64 end = %1$s; %2$s < end; ++%2$s) {", size_text(x, loop->end), counter);
  write_block(x, loop->body);
  text_line(&x->out, "}");
}

static void write_while(Exporter *x, const While *loop) {
  text_line(&x->out, "for (;;) {");
  write_block(x, loop->test);
  text_line(&x->out, "if (!*(u8 *)r->memory[%d]) break;", loop->condition.buffer->id);
  write_block(x, loop->body);
  text_line(&x->out, "}");
}

static void write_branch(Exporter *x, const If *branch) {
  text_line(&x->out, "if (*(u8 *)r->memory[%d]) {", branch->condition.buffer->id);
  write_block(x, branch->then);
  text_line(&x->out, "} else {");
  write_block(x, branch->otherwise);
  text_line(&x->out, "}");
}

static void write_block(Exporter *x, const Body *body) {
  FOR_EACH(Stmt, stmt, body->stmts) {
    switch (stmt->kind) {
    case STMT_LAUNCH: write_launch(x, &stmt->launch); break;
    case STMT_ALLOCATE: write_allocation(x, &stmt->allocate); break;
    case STMT_FOR: write_counted(x, &stmt->counted); break;
    case STMT_WHILE: write_while(x, &stmt->repeat); break;
    case STMT_IF: write_branch(x, &stmt->branch); break;
    default: break; /* with one device there is no copy, and the others are only in kernels */
    }

    if (stmt->kind == STMT_ALLOCATE || (stmt->kind == STMT_LAUNCH && x->p->sites.count))
      text_line(&x->out, "if (has_stopped(r)) return;");
  }
}

void write_steps(Exporter *x) {
  text_line(&x->out, "\nstatic void take_steps(Running *r) {");
  write_block(x, x->p->body);
  text_line(&x->out, "}");
}
