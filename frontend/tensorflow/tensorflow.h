/* TensorFlow graphs, as the rest of the frontend sees them. model.h describes what is behind this. */
#pragma once

#include "frontend/api/builder.h"
#include "frontend/api/options.h"
#include "frontend/report/report.h"

/* Whether the path is that of a TensorFlow graph, by its ending or by being a folder. */
bool is_tensorflow_path(const char *path);
/* Reads the file. The graph gets an input for each placeholder, and an output for each node that nothing reads; they
 * only stand for the names, since nodes are translated once the shapes are known. */
void tf_load(berth_graph *g, const char *path);
/* Whether the file is a table of TensorFlow's kernels, and not of Berth's. */
bool is_tensorflow_table(Arena *arena, const char *path);
/* The output that stands for a node, such as "result" or "split:1". Its name lasts as long as `arena`. */
Output tf_result(Arena *arena, const berth_graph *g, const char *name);

/* Translates what the request needs, at its shapes, and gives it the new graph's outputs. Marks in `keyed` the inputs
 * whose values it has used. */
Graph *tf_translate(Arena *arena, const berth_graph *g, Request *request, bool *keyed);

/* Places the graph as TensorFlow would. `fetched` may be empty. */
Findings tf_explain(Arena *arena, const berth_graph *g, const Settings *settings, const Devices *devices,
                    Outputs fetched);
