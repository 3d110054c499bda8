/* Writes a graph as a program in the text language. */
#pragma once

#include "ops/graph.h"

/* `fixed` says that the graph's shapes are fixed, so that its inputs are declared with their sizes. */
const char *print_graph(Arena *arena, const Graph *g, bool fixed);
