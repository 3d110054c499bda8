/* Minimum cuts, by the push-relabel method, which stays near linear on the long chains that graphs have. */
#pragma once

#include "runtime/arena.h"

enum { SOURCE, SINK };
#define UNCUTTABLE (INT64_MAX / 4)

typedef struct {
  int to, next; /* its reverse is the arc whose number differs in the last bit */
  int64_t room;
} Arc;

typedef struct {
  Arena *arena;
  Ints first_arc; /* by vertex */
  VEC(Arc) arcs;
} Network;

/* A network with a source and a sink. */
Network network_new(Arena *arena);
int add_vertex(Network *network);
/* The cut pays `capacity` if `from` is on the source's side and `to` on the sink's. */
void add_arc(Network *network, int from, int to, int64_t capacity);
/* By vertex: whether it is on the sink's side. Of all the minimum cuts, it is the one with the fewest there, so it
 * does not depend on the order of vertices or arcs. */
bool *minimum_cut(Network *network);
