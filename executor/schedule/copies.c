/* Puts copies between devices into the plan. It follows which devices hold each buffer's current bytes, and copies a
 * buffer when a device that lacks them needs them: once for each destination, and before a loop that does not change
 * it. A scalar that the host holds goes to a GPU as a kernel's argument, which is not a copy. */
#include "executor/schedule/schedule.h"

typedef struct {
  Program *p;
  DeviceSet *holders;  /* by buffer */
  int loops, branches; /* that are open */
} Tracker;

/* How a loop or branch uses a buffer. */
typedef struct {
  Buffer *buffer;
  DeviceSet readers;
  int keeper; /* the device that holds it between trips, if it is written */
  const Node *first_user;
  bool written, used_outside_branches;
} Usage;

typedef struct {
  Tracker *t;
  Table by_buffer;
  VEC(Usage *) all;
  int device, branches;
  const Node *user;
} Usages;

static bool lacks(const Tracker *t, const Buffer *buffer, int device) {
  return t->holders[buffer->id] && !(t->holders[buffer->id] >> device & 1) && buffer->count;
}

static const char READS[] = "`%s` reads it there", DECIDES[] = "the host drives `%s`, and decides by it",
                  CARRIES[] = "`%s` needs it there on its next trip";

static void need(Tracker *t, Buffer *buffer, int device, const Node *user, const char *why, Block *out) {
  DeviceSet *holders = &t->holders[buffer->id];
  if (!lacks(t, buffer, device)) return;
  Stmt *copy = stmt_new(t->p, STMT_COPY, user, device);
  PUSH(t->p->arena, copy->buffers, buffer);
  copy->source = __builtin_ctzll(*holders);
  copy->in_loop = t->loops;
  copy->in_branch = t->branches;
  copy->why = why;
  PUSH(t->p->arena, *out, copy);
  *holders |= only_device(device);
}

static bool goes_as_argument(const Tracker *t, const Buffer *buffer, int device) {
  return buffer->count == 1 && on_gpu(t->p, device) && t->holders[buffer->id] >> HOST & 1 &&
         buffer->role != BUFFER_VARIABLE;
}

typedef struct {
  Program *p;
  const Buffer *buffer;
  const Node *at, *found;
} Search;

static void note_toucher(Buffer *buffer, bool writes, void *search) {
  (void)writes;
  Search *s = search;
  if (buffer == s->buffer && !s->found) s->found = s->at;
}

static void search_stmt(Stmt *stmt, void *search) {
  Search *s = search;
  s->at = stmt->node;
  if (!s->found) stmt_touches(s->p, stmt, false, note_toucher, s);
}

static const Node *reader_in(const Tracker *t, const Kernel *kernel, const Buffer *buffer) {
  Search search = {t->p, buffer, NULL, NULL};
  FOR_EACH(Stmt, stmt, kernel->body) stmt_walk(stmt, search_stmt, &search);
  return search.found ? search.found : buffer->node;
}

static void track_kernel(Tracker *t, Kernel *kernel, Block *out) {
  FOR_EACH(Buffer, buffer, kernel->buffers) {
    if (buffer->home) continue;
    if (!buffers_have(kernel->written, buffer) && goes_as_argument(t, buffer, kernel->device))
      PUSH(t->p->arena, kernel->arguments, buffer);
    else if (lacks(t, buffer, kernel->device))
      need(t, buffer, kernel->device, reader_in(t, kernel, buffer), READS, out);
  }
  FOR_EACH(Buffer, buffer, kernel->written) t->holders[buffer->id] = only_device(kernel->device);
}

static void note_usage(Buffer *buffer, bool writes, void *usages) {
  Usages *u = usages;
  Arena *arena = u->t->p->arena;
  Usage **slot = (Usage **)table_slot(arena, &u->by_buffer, &buffer->id, sizeof buffer->id), *usage = *slot;
  if (!usage) {
    *slot = usage = arena_copy(arena, &(Usage){buffer, .keeper = u->device, .first_user = u->user}, sizeof *usage);
    PUSH(arena, u->all, usage);
  }
  if (lacks(u->t, buffer, u->device)) usage->first_user = u->user;
  if (!u->branches && (writes || !usage->used_outside_branches)) usage->keeper = u->device;
  usage->used_outside_branches |= !u->branches;
  usage->readers |= only_device(u->device);
  usage->written |= writes;
}

static void find_usages(Usages *u, Stmt *stmt) {
  u->device = HOST;
  u->user = stmt->node;
  if (stmt->kind == STMT_FOR || stmt->kind == STMT_COPY) stmt_touches(u->t->p, stmt, false, note_usage, u);
  FOR_EACH(Kernel, kernel, stmt->kernels)
    FOR_EACH(Buffer, buffer, kernel->buffers) {
      u->device = kernel->device;
      if (buffer->home) continue;
      u->user = lacks(u->t, buffer, kernel->device) ? reader_in(u->t, kernel, buffer) : stmt->node;
      note_usage(buffer, buffers_have(kernel->written, buffer), u);
    }
  u->branches += stmt->kind == STMT_IF;
  for (int i = 0; i < LENGTH(stmt->blocks); i++)
    FOR_EACH(Stmt, inner, stmt->blocks[i]) find_usages(u, inner);
  u->branches -= stmt->kind == STMT_IF;
}

static Block track_block(Tracker *t, Block block);

static DeviceSet *snapshot(const Tracker *t, const Usages *u) {
  DeviceSet *holders = NEW_ARRAY(t->p->arena, DeviceSet, u->all.count);
  EACH(i, u->all) holders[i] = t->holders[u->all.at[i]->buffer->id];
  return holders;
}

static void restore(const Tracker *t, const Usages *u, const DeviceSet *holders) {
  EACH(i, u->all) t->holders[u->all.at[i]->buffer->id] = holders[i];
}

/* What the loop only reads is copied before it. What it changes is, at the top of every trip, on the device that writes
 * it last, so a reader elsewhere costs one copy and not two. A use in a branch may be rare, and counts only if there is
 * no other. */
static void track_loop(Tracker *t, Stmt *loop, const Usages *u, Block *out) {
  if (loop->kind == STMT_FOR && loop->end->buffer) need(t, loop->end->buffer, HOST, loop->node, DECIDES, out);
  FOR_EACH(Usage, usage, u->all) {
    Buffer *buffer = usage->buffer;
    for (int device = 0; device < MAX_DEVICES && !usage->written; device++)
      if (usage->readers >> device & 1 && !goes_as_argument(t, buffer, device))
        need(t, buffer, device, usage->first_user, READS, out);
    if (!usage->written) continue;
    need(t, buffer, usage->keeper, usage->first_user, READS, out);
    t->holders[buffer->id] = only_device(usage->keeper);
  }
  const DeviceSet *at_exit = snapshot(t, u);
  t->loops++;
  loop->blocks[0] = track_block(t, loop->blocks[0]);
  if (loop->kind == STMT_WHILE) {
    need(t, loop->condition, HOST, loop->node, DECIDES, &loop->blocks[0]);
    at_exit = snapshot(t, u);
    loop->blocks[1] = track_block(t, loop->blocks[1]);
  }
  EACH(i, u->all) {
    const Usage *usage = u->all.at[i];
    if (usage->written)
      need(t, usage->buffer, usage->keeper, loop->node, CARRIES, &loop->blocks[loop->kind == STMT_WHILE]);
    t->holders[usage->buffer->id] = at_exit[i];
  }
  t->loops--;
}

static void track_branch(Tracker *t, Stmt *branch, const Usages *u, Block *out) {
  need(t, branch->condition, HOST, branch->node, DECIDES, out);
  t->branches++;
  const DeviceSet *before = snapshot(t, u);
  branch->blocks[0] = track_block(t, branch->blocks[0]);
  const DeviceSet *after_first = snapshot(t, u);
  restore(t, u, before);
  branch->blocks[1] = track_block(t, branch->blocks[1]);
  EACH(i, u->all) {
    Buffer *buffer = u->all.at[i]->buffer;
    DeviceSet *holders = &t->holders[buffer->id];
    if (!after_first[i]) continue;
    if (!(*holders & after_first[i]))
      need(t, buffer, __builtin_ctzll(after_first[i]), branch->node, "both arms of `%s` must leave it in one place",
           &branch->blocks[1]);
    *holders = *holders & after_first[i] ? *holders & after_first[i] : after_first[i];
  }
  t->branches--;
}

static Block track_block(Tracker *t, Block block) {
  Block out = {0};
  FOR_EACH(Stmt, stmt, block) {
    if (stmt->kind == STMT_COPY) { /* lowering has asked for it */
      need(t, stmt->buffers.at[0], HOST, stmt->node, stmt->why, &out);
      continue;
    }
    FOR_EACH(Kernel, kernel, stmt->kernels) track_kernel(t, kernel, &out);
    if (stmt->kind != STMT_LAUNCH) {
      Usages usages = {.t = t};
      find_usages(&usages, stmt);
      (stmt->kind == STMT_IF ? track_branch : track_loop)(t, stmt, &usages, &out);
    }
    PUSH(t->p->arena, out, stmt);
  }
  return out;
}

void insert_copies(Program *p) {
  Tracker t = {p, NEW_ARRAY(p->arena, DeviceSet, p->buffers.count), 0, 0};
  FOR_EACH(Buffer, buffer, p->buffers)
    if (buffer->role != BUFFER_TEMPORARY && buffer->role != BUFFER_OUTPUT)
      t.holders[buffer->id] = only_device(buffer->device);
  p->body = track_block(&t, p->body);
  FOR_EACH(Buffer, buffer, p->buffers) {
    if (buffer->role == BUFFER_VARIABLE) need(&t, buffer, buffer->device, buffer->node, "`%s` is kept there", &p->body);
    if (buffer->role == BUFFER_OUTPUT && t.holders[buffer->id]) buffer->device = __builtin_ctzll(t.holders[buffer->id]);
  }
}
