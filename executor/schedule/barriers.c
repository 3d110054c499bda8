/* Puts a barrier wherever one thread of a team could touch memory that another is still reading or writing. */
#include "executor/schedule/schedule.h"

typedef struct {
  Buffers read, written;
} Accesses;

typedef struct {
  Program *p;
  const Kernel *kernel;
  Accesses pending; /* since the last barrier */
  Accesses *own;
} Guard;

/* Buffers whose lifetimes do not meet may share scratch. */
static bool overlap(const Buffer *a, const Buffer *b) {
  return a == b ||
         (a->home && b->home && a->offset < b->offset + buffer_bytes(b) && b->offset < a->offset + buffer_bytes(a));
}

static bool any_overlap(Buffers first, Buffers second) {
  FOR_EACH(Buffer, a, first)
    FOR_EACH(Buffer, b, second)
      if (overlap(a, b)) return true;
  return false;
}

static void note_access(Buffer *buffer, bool writes, void *guard) {
  Guard *g = guard;
  Buffers *list = writes ? &g->own->written : &g->own->read, one = {&buffer, 1, 1};
  if (!lives_in_registers(buffer) && any_overlap(one, g->kernel->written)) PUSH(g->p->arena, *list, buffer);
}

static Accesses accesses_of(Guard *g, Stmt *stmt, bool deep) {
  Accesses own = {0};
  g->own = &own;
  stmt_touches(g->p, stmt, deep, note_access, g);
  g->own = NULL;
  return own;
}

static void flush(Guard *g, Block *out) {
  if (g->pending.read.count || g->pending.written.count)
    PUSH(g->p->arena, *out, stmt_new(g->p, STMT_BARRIER, NULL, g->kernel->device));
  g->pending = (Accesses){0};
}

static void remember(Guard *g, Accesses own) {
  FOR_EACH(Buffer, buffer, own.read)
    if (!buffers_have(g->pending.read, buffer)) PUSH(g->p->arena, g->pending.read, buffer);
  FOR_EACH(Buffer, buffer, own.written)
    if (!buffers_have(g->pending.written, buffer)) PUSH(g->p->arena, g->pending.written, buffer);
}

static void add_accesses(Guard *g, Accesses own, Block *out) {
  if (any_overlap(own.read, g->pending.written) || any_overlap(own.written, g->pending.written) ||
      any_overlap(own.written, g->pending.read))
    flush(g, out);
  remember(g, own);
}

static Block guard_block(Guard *g, Block block);

static void guard_branch(Guard *g, Stmt *branch) {
  Accesses before = g->pending;
  before.read.capacity = before.written.capacity = 0; /* so that each arm appends to a copy */
  g->pending = before;
  branch->blocks[0] = guard_block(g, branch->blocks[0]);
  Accesses after_first = g->pending;
  g->pending = before;
  branch->blocks[1] = guard_block(g, branch->blocks[1]);
  remember(g, after_first);
}

/* A loop is entered with nothing pending, and each trip leaves nothing, which covers the way back to its top. */
static void guard_loop(Guard *g, Stmt *loop, Block *out) {
  flush(g, out);
  for (int i = 0; i < (loop->kind == STMT_WHILE ? 2 : 1); i++) {
    g->pending = accesses_of(g, loop, false);
    loop->blocks[i] = guard_block(g, loop->blocks[i]);
    flush(g, &loop->blocks[i]);
  }
  g->pending = accesses_of(g, loop, false);
}

static Block guard_block(Guard *g, Block block) {
  Block out = {0};
  FOR_EACH(Stmt, stmt, block) {
    Accesses all = accesses_of(g, stmt, true);
    if (stmt->solo || stmt->kind == STMT_NEST || !all.written.count) {
      add_accesses(g, all, &out);
    } else if (stmt->kind == STMT_IF) {
      add_accesses(g, accesses_of(g, stmt, false), &out);
      guard_branch(g, stmt);
    } else {
      guard_loop(g, stmt, &out);
    }
    PUSH(g->p->arena, out, stmt);
  }
  return out;
}

void place_barriers(Program *p, Kernel *kernel) {
  Guard guard = {.p = p, .kernel = kernel};
  if (kernel->solo) return;
  kernel->body = guard_block(&guard, kernel->body);
  if (kernel_groups(kernel) < kernel->tasks) flush(&guard, &kernel->body);
}
