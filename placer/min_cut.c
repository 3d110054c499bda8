#include "placer/min_cut.h"

enum { NO_ARC = -1 };

typedef struct {
  Network *network;
  int count;
  int *height, *current, *queue, *search; /* `queue` is a ring of the vertices with excess */
  int64_t *excess;
  int head, waiting;
} Preflow;

int add_vertex(Network *network) {
  PUSH(network->arena, network->first_arc, NO_ARC);
  return network->first_arc.count - 1;
}

Network network_new(Arena *arena) {
  Network network = {.arena = arena};
  add_vertex(&network);
  add_vertex(&network);
  return network;
}

void add_arc(Network *network, int from, int to, int64_t capacity) {
  if (from == to || from == SINK || to == SOURCE || !capacity) return;
  const int ends[] = {from, to};
  for (int i = 0; i < 2; i++) {
    PUSH_MOVING(network->arena, network->arcs, (Arc){ends[!i], network->first_arc.at[ends[i]], i ? 0 : capacity});
    network->first_arc.at[ends[i]] = network->arcs.count - 1;
  }
}

/* Sets each height to the distance from the sink along arcs with room, or to the count if there is no way. */
static void measure_heights(Preflow *f) {
  const Arc *arcs = f->network->arcs.at;
  for (int v = 0; v < f->count; v++) {
    f->height[v] = v == SINK ? 0 : f->count;
    f->current[v] = f->network->first_arc.at[v];
  }
  f->search[0] = SINK;
  for (int next = 0, found = 1; next < found; next++)
    for (int a = f->current[f->search[next]]; a != NO_ARC; a = arcs[a].next)
      if (arcs[a ^ 1].room && f->height[arcs[a].to] == f->count && arcs[a].to != SOURCE) {
        f->height[arcs[a].to] = f->height[f->search[next]] + 1;
        f->search[found++] = arcs[a].to;
      }
}

static void push(Preflow *f, int from, int arc, int64_t amount) {
  Arc *arcs = f->network->arcs.at;
  int to = arcs[arc].to;
  if (amount && !f->excess[to] && to > SINK) f->queue[(f->head + f->waiting++) % f->count] = to;
  arcs[arc].room -= amount;
  arcs[arc ^ 1].room += amount;
  f->excess[from] -= amount;
  f->excess[to] += amount;
}

/* Returns the work of its relabellings. */
static int64_t discharge(Preflow *f, int v) {
  const Arc *arcs = f->network->arcs.at;
  int64_t work = 0;
  while (f->excess[v] && f->height[v] < f->count) {
    int a = f->current[v];
    if (a == NO_ARC) {
      f->height[v] = f->count;
      f->current[v] = f->network->first_arc.at[v];
      for (a = f->current[v]; a != NO_ARC; a = arcs[a].next, work++)
        if (arcs[a].room) f->height[v] = MIN(f->height[v], f->height[arcs[a].to] + 1);
    } else if (arcs[a].room && f->height[v] == f->height[arcs[a].to] + 1) {
      push(f, v, a, MIN(f->excess[v], arcs[a].room));
    } else {
      f->current[v] = arcs[a].next;
    }
  }
  return work;
}

bool *minimum_cut(Network *network) {
  Arena *arena = network->arena;
  int count = network->first_arc.count;
  Preflow f = {network,
               count,
               NEW_ARRAY(arena, int, count),
               NEW_ARRAY(arena, int, count),
               NEW_ARRAY(arena, int, count),
               NEW_ARRAY(arena, int, count),
               .excess = NEW_ARRAY(arena, int64_t, count)};
  for (int a = network->first_arc.at[SOURCE]; a != NO_ARC; a = network->arcs.at[a].next)
    push(&f, SOURCE, a, network->arcs.at[a].room);
  for (int64_t work = INT64_MAX; f.waiting;) {
    if (work > network->arcs.count) {
      measure_heights(&f);
      work = 0;
    }
    int v = f.queue[f.head];
    f.head = (f.head + 1) % count;
    f.waiting--;
    work += discharge(&f, v);
  }
  measure_heights(&f);
  bool *with_sink = NEW_ARRAY(arena, bool, count);
  for (int v = 0; v < count; v++) with_sink[v] = f.height[v] < count;
  return with_sink;
}
