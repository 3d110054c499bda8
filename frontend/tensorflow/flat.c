#include "frontend/tensorflow/flat.h"

enum { MOST_FLAT_NODES = 1000000 };

TfPort flat_port(const Flat *node, bool output, int position) {
  return position < node->ports[output].count ? node->ports[output].at[position] : (TfPort){"", "", false};
}

static Flat flat_node(const FlatGraph *f, const TfNode *node, const Flat *caller, const char *fallback) {
  const TfOp *op = name_get(&f->table->ops, node->op);
  Flat flat = {node,
               caller ? arena_format(f->arena, "%s%s", caller->prefix, node->name) : node->name,
               caller ? caller->prefix : "",
               node->def->device && *node->def->device ? node->def->device : fallback,
               .registered = op,
               .caller = caller ? caller->caller : NO_ITEM,
               .predicate = {NO_ITEM, 0}};
  flat.problem = device_name_parse(f->arena, flat.device, &flat.request);
  if (flat.problem) flat.request = ANY_DEVICE;
  for (int outputs = 0; outputs < 2; outputs++) flat.ports[outputs] = tf_ports(f->arena, op, node->def, outputs);
  for (int kind = 0; op && kind < DEVICE_KINDS; kind++)
    flat.kernels[kind] = tf_find_kernel(f->arena, op, node->def, kind_name(kind));
  return flat;
}

static TfEnd flat_end(TfEnd end, const int *places, const TfEnd *arguments) {
  return end.node == TF_ARGUMENT ? arguments[end.output] : (TfEnd){places[end.node], end.output};
}

/* A v1 loop is what lies between an Enter and an Exit. */
static int loops_after(const Flat *source) {
  return source->loops + tf_is(source->node, " Enter RefEnter ") - tf_is(source->node, " Exit RefExit ");
}

static int *add_body(FlatGraph *f, const TfBody *body, const Flat *context, const TfEnd *arguments,
                     const char *fallback);

static void add_calls(FlatGraph *f, int at) {
  const Flat caller = f->nodes.at[at];
  const TfNode *node = caller.node;
  bool loops = tf_is(node, TF_WHILE),
       branches = !loops && !tf_is(node, TF_CALL) && node->inputs.count > node->calls.at[0]->argument_count;
  EACH(i, node->calls) {
    const TfBody *callee = node->calls.at[i];
    const char *part = loops                ? (i ? "body/" : "cond/")
                       : !branches          ? ""
                       : tf_is(node, TF_IF) ? (i ? "else/" : "then/")
                                            : arena_format(f->arena, "branch%d/", i);
    Flat context = {
        .prefix = arena_format(f->arena, "%s/%s", caller.name, part), .loops = caller.loops + loops, .caller = at};
    const TfEnd *arguments = caller.inputs.count ? caller.inputs.at + branches : NULL;
    const int *places = add_body(f, callee, &context, arguments, caller.device);
    if (loops && !i && callee->results.count)
      f->nodes.at[at].predicate = flat_end(callee->results.at[0], places, arguments);
  }
}

/* An input that comes later in the order is the way back of a v1 loop. */
static int *add_body(FlatGraph *f, const TfBody *body, const Flat *context, const TfEnd *arguments,
                     const char *fallback) {
  int *places = NEW_ARRAY(f->arena, int, body->nodes.count), first = f->nodes.count;
  if (first + body->nodes.count > MOST_FLAT_NODES)
    fail(f->arena->trap, BERTH_ERROR_GRAPH, NOWHERE, "with its functions inlined, %s has more than %d nodes",
         f->model->source->name, MOST_FLAT_NODES);
  EACH(i, body->order) places[body->order.at[i]] = first + i;
  EACH(i, body->order) {
    const TfNode *node = &body->nodes.at[body->order.at[i]];
    Flat flat = flat_node(f, node, context, fallback);
    flat.loops = context ? context->loops : 0;
    EACH(j, node->inputs) PUSH(f->arena, flat.inputs, flat_end(node->inputs.at[j], places, arguments));
    EACH(j, node->controls) PUSH(f->arena, flat.controls, places[node->controls.at[j]]);
    for (int j = 0; j < flat.inputs.count + flat.controls.count; j++) {
      int source = j < flat.inputs.count ? flat.inputs.at[j].node : flat.controls.at[j - flat.inputs.count];
      if (source < f->nodes.count) flat.loops = MAX(flat.loops, loops_after(&f->nodes.at[source]));
    }
    PUSH(f->arena, f->nodes, flat);
  }
  EACH(i, body->order)
    if (f->nodes.at[first + i].node->calls.count) add_calls(f, first + i);
  return places;
}

FlatGraph flatten(Arena *arena, const TfModel *model, const TfTable *table, const char *default_device) {
  FlatGraph f = {arena, model, table, .top = NULL};
  f.top = add_body(&f, &model->top, NULL, NULL, default_device ? default_device : "");
  EACH(n, f.nodes) {
    const Flat *node = &f.nodes.at[n];
    EACH(i, node->inputs) PUSH(arena, f.nodes.at[node->inputs.at[i].node].readers, n);
    EACH(i, node->controls) PUSH(arena, f.nodes.at[node->controls.at[i]].readers, n);
  }
  return f;
}
