/* Finds which statements and kernels touch each buffer. */
#include "executor/schedule/schedule.h"

typedef struct {
  Program *p;
  Kernel *kernel;                  /* NULL for the host */
  int *seen, *seen_written, visit; /* by buffer: the last visit that touched or wrote it */
} Census;

static void count_touch(Buffer *buffer, bool writes, void *census) {
  Census *c = census;
  if (c->kernel && writes && c->seen_written[buffer->id] != c->visit) PUSH(c->p->arena, c->kernel->written, buffer);
  if (writes) c->seen_written[buffer->id] = c->visit;
  if (c->seen[buffer->id] == c->visit) return;
  c->seen[buffer->id] = c->visit;
  /* A GPU thread that works alone has no scratch, only its registers. */
  bool fits = !c->kernel || !c->kernel->solo || buffer->is_private || buffer->count == 1;
  buffer->home = !buffer->touches++ && buffer->role == BUFFER_TEMPORARY && fits ? c->kernel : NULL;
  if (c->kernel) PUSH(c->p->arena, c->kernel->buffers, buffer);
}

static void census_of(Census *c, Block block) {
  FOR_EACH(Stmt, stmt, block) {
    c->kernel = NULL;
    c->visit++;
    stmt_touches(c->p, stmt, false, count_touch, c);
    FOR_EACH(Kernel, kernel, stmt->kernels) {
      c->kernel = kernel;
      c->visit++;
      kernel->buffers.count = kernel->written.count = 0;
      if (kernel->task) count_touch(kernel->task, true, c);
      if (kernel->thread) count_touch(kernel->thread, true, c);
      FOR_EACH(Stmt, inner, kernel->body) stmt_touches(c->p, inner, true, count_touch, c);
    }
    for (int i = 0; i < LENGTH(stmt->blocks); i++) census_of(c, stmt->blocks[i]);
  }
}

void take_census(Program *p) {
  Census census = {p, .seen = NEW_ARRAY(p->arena, int, p->buffers.count),
                   .seen_written = NEW_ARRAY(p->arena, int, p->buffers.count)};
  FOR_EACH(Buffer, buffer, p->buffers) buffer->touches = 0;
  census_of(&census, p->body);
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

void count_uses(Scheduler *s) {
  s->counted = s->p->buffers.count;
  s->uses = NEW_ARRAY(s->arena, int, s->counted);
  Counting counting = {s, NULL, NEW_ARRAY(s->arena, const Stmt *, s->counted)};
  FOR_EACH(Stmt, stmt, s->p->body) stmt_walk(stmt, count_uses_of, &counting);
}

bool is_used_only_by(const Scheduler *s, const Buffer *buffer, int statements) {
  return buffer->role == BUFFER_TEMPORARY && buffer->id < s->counted && s->uses[buffer->id] == statements;
}
