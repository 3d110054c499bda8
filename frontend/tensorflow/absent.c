/* Stands in for this folder in a build with no protobuf-c. Only loading can be reached. */
#include "frontend/tensorflow/tensorflow.h"

void tf_load(berth_graph *g, const char *path) {
  fail(&g->trap, BERTH_ERROR_SYSTEM, NOWHERE,
       "cannot read %s: this build was made without protobuf-c, which TensorFlow's graphs need", path);
}

Output tf_result(Arena *arena, const berth_graph *g, const char *name) {
  return (void)arena, (void)g, (Output){name, NULL};
}

Graph *tf_translate(Arena *arena, const berth_graph *g, Request *request,
                    bool *keyed) { // NOLINT(readability-non-const-parameter)
  return (void)arena, (void)request, (void)keyed, g->graph;
}

Findings tf_explain(Arena *arena, const berth_graph *g, const Settings *settings, const Devices *devices,
                    Outputs fetched) {
  return (void)arena, (void)g, (void)settings, (void)devices, (void)fetched, (Findings){0};
}
