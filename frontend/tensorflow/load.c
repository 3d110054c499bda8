/* Gives a graph the inputs and outputs that stand for those of a TensorFlow file. */
#include "frontend/tensorflow/import.h"

#include <string.h>

static void declare_placeholder(berth_graph *g, const TfNode *node) {
  const Tf__Value *dtype = tf_attribute(node->def, "dtype"), *shape = tf_attribute(node->def, "shape");
  Type type = {0};
  if (dtype) tf_dtype((int)dtype->type, &type.dtype); /* one that Berth lacks is refused if a run needs it */
  bool any_rank = !shape || !shape->shape || !tf_shape(shape->shape, &type);
  g->graph->where = node->where;
  add_input(g, node->name, &type, NULL);
  LAST(g->graph->inputs).any_rank = any_rank;
}

/* Calls are followed one level down. Anything deeper is taken to ask for a GPU. */
static bool may_leave_cpu(Arena *arena, const TfNode *node) {
  DeviceName name = {0};
  const char *request = node->def->device;
  if (request && *request && (device_name_parse(arena, request, &name) || !name.type || strcmp(name.type, "CPU") != 0))
    return true;

  FOR_EACH(TfBody, body, node->calls)
    EACH(i, body->nodes)
      if (body->nodes.at[i].calls.count || may_leave_cpu(arena, &body->nodes.at[i])) return true;
  return false;
}

void tf_declare(berth_graph *g, TfModel *model) {
  const TfBody *top = &model->top;
  bool *read = NEW_ARRAY(&g->arena, bool, top->nodes.count);
  g->format = &TENSORFLOW_FORMAT;
  g->model = model;
  add_number(g->graph, BERTH_BOOL, 0);
  EACH(n, top->nodes) {
    const TfNode *node = &top->nodes.at[n];
    if (tf_is(node, TF_PLACEHOLDER)) declare_placeholder(g, node);
    g->model_leaves_cpu = g->model_leaves_cpu || may_leave_cpu(&g->arena, node);
    EACH(i, node->inputs) read[node->inputs.at[i].node] = true;
    EACH(i, node->controls) read[node->controls.at[i]] = true;
  }
  /* tf.function ends each result with an Identity, and leaves other nodes unread. */
  for (int any = 0; any < 2 && !g->graph->outputs.count; any++)
    EACH(n, top->nodes) {
      const TfNode *node = &top->nodes.at[n];
      bool ends = any ? !tf_is(node, TF_PLACEHOLDER "Const NoOp Assert ")
                      : tf_is(node, " Identity ") && !strchr(node->name, '/');
      if (ends && !read[n]) PUSH(&g->arena, g->graph->outputs, (Output){node->name, g->graph->values.at[0]});
    }
}

void tf_load(berth_graph *g, const char *path) {
  const Tf__Graph *graph = tf_read_file(&g->arena, path);
  tf_declare(g, tf_model(&g->arena, path, graph, tf_table(&g->arena, NULL)));
}

Output tf_result(Arena *arena, const berth_graph *g, const char *name) {
  const TfModel *model = g->model;
  TfEnd end = tf_find(arena, model, name);
  const char *own = model->top.nodes.at[end.node].name;
  return (Output){strcmp(own, name) ? arena_string(arena, name) : own, g->graph->values.at[0]};
}

const GraphFormat TENSORFLOW_FORMAT = {"TensorFlow", is_tensorflow_path, is_tensorflow_table, tf_load,
                                       tf_result,    tf_translate,       tf_explain};
