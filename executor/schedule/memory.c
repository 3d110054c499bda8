/* The memory planner. A temporary that only one kernel touches lives in that kernel's scratch, of which each worker has
 * its own, and any other lives in the plan's memory. In both, buffers whose lifetimes do not meet share their bytes. */
#include "executor/schedule/schedule.h"

#include <stdlib.h>

enum { MOST_SEARCHED = 512 };

typedef struct {
  int start, end;
} Span;

/* The lifetimes of the buffers with one home, on a clock that ticks once for each statement or launch. */
typedef struct {
  Program *p;
  const Kernel *home;
  int now;
  Buffers buffers;
  VEC(Span) loops; /* each after those inside it */
} Timeline;

static void note_use(Buffer *buffer, bool writes, void *timeline) {
  (void)writes;
  Timeline *t = timeline;
  if (buffer->role != BUFFER_TEMPORARY || buffer->home != t->home || (t->home && lives_in_registers(buffer))) return;
  if (!buffer->first) {
    PUSH(t->p->arena, t->buffers, buffer);
    buffer->first = t->now;
  }
  buffer->last = t->now;
}

static void trace(Timeline *t, Block block) {
  FOR_EACH(Stmt, stmt, block) {
    int start = ++t->now;
    stmt_touches(t->p, stmt, false, note_use, t);
    FOR_EACH(Kernel, kernel, stmt->kernels)
      FOR_EACH(Buffer, buffer, kernel->buffers) note_use(buffer, false, t);
    for (int i = 0; i < LENGTH(stmt->blocks); i++) trace(t, stmt->blocks[i]);
    if (stmt->kind != STMT_FOR && stmt->kind != STMT_WHILE) continue;
    t->now++;
    stmt_touches(t->p, stmt, false, note_use, t);
    PUSH(t->p->arena, t->loops, (Span){start, t->now});
  }
}

/* A buffer that is used both inside and outside a loop is needed on every trip. */
static void span_loops(const Timeline *t) {
  int *loop_at = NEW_ARRAY(t->p->arena, int, t->now + 1), *parent = NEW_ARRAY(t->p->arena, int, t->loops.count + 1);
  for (int i = t->loops.count; i > 0; i--) {
    parent[i] = loop_at[t->loops.at[i - 1].start];
    for (int time = t->loops.at[i - 1].start; time <= t->loops.at[i - 1].end; time++) loop_at[time] = i;
  }
  FOR_EACH(Buffer, buffer, t->buffers) {
    int first = buffer->first, last = buffer->last;
    for (int i = loop_at[first]; i && t->loops.at[i - 1].end < last; i = parent[i])
      buffer->first = t->loops.at[i - 1].start;
    for (int i = loop_at[last]; i && t->loops.at[i - 1].start > first; i = parent[i])
      buffer->last = t->loops.at[i - 1].end;
  }
}

static int by_birth(const void *a, const void *b) {
  const Buffer *x = *(Buffer *const *)a, *y = *(Buffer *const *)b;
  return x->first != y->first ? x->first - y->first : x->id - y->id;
}

static int64_t end_of(const Buffer *buffer) {
  return buffer->offset + round_up(MAX(buffer_bytes(buffer), 1), TENSOR_ALIGNMENT);
}

/* Gives each buffer the lowest gap among those alive at its birth. Returns the bytes needed. */
static int64_t assign_offsets(Program *p, Buffers buffers) {
  Buffers alive = {0}; /* by offset */
  int64_t bytes = 0;
  if (buffers.count) qsort(buffers.at, (size_t)buffers.count, sizeof(Buffer *), by_birth);
  int skipped = 0;
  FOR_EACH(Buffer, buffer, buffers) {
    /* With very many alive, looking for a gap each time would take quadratic time. */
    if (alive.count > MOST_SEARCHED && ++skipped < alive.count / 2) {
      buffer->offset = end_of(LAST(alive));
      PUSH(p->arena, alive, buffer);
      bytes = MAX(bytes, end_of(buffer));
      continue;
    }
    int kept = skipped = 0, at = 0;
    EACH(i, alive)
      if (alive.at[i]->last >= buffer->first) alive.at[kept++] = alive.at[i];
    alive.count = kept;
    for (buffer->offset = 0; at < alive.count && end_of(buffer) > alive.at[at]->offset; at++)
      buffer->offset = end_of(alive.at[at]);
    PUSH(p->arena, alive, buffer);
    for (int i = alive.count - 1; i > at; i--) alive.at[i] = alive.at[i - 1];
    alive.at[at] = buffer;
    bytes = MAX(bytes, end_of(buffer));
    if (bytes > 8 * MAX_ELEMENTS)
      fail(p->arena->trap, BERTH_ERROR_MEMORY, buffer->node->where,
           "out of memory: the values alive here need over 2^51 bytes");
  }
  return bytes;
}

static int64_t plan_home(Program *p, const Kernel *home, Block block) {
  Timeline timeline = {p, home, .now = 0};
  trace(&timeline, block);
  span_loops(&timeline);
  return assign_offsets(p, timeline.buffers);
}

void plan_memory(Program *p) {
  p->memory_bytes = plan_home(p, NULL, p->body);
  FOR_EACH(Kernel, kernel, p->kernels) {
    kernel->scratch_bytes = plan_home(p, kernel, kernel->body);
    if (!on_gpu(p, kernel->device)) p->scratch_bytes = MAX(p->scratch_bytes, kernel->scratch_bytes);
  }
}
