/* What TensorFlow's placement log leaves out: work in host memory, copies, and how far to trust the answer. */
#include "frontend/tensorflow/flat.h"
#include "frontend/tensorflow/import.h"

#include <string.h>

/* A build with no CUDA still registers GPU kernels for a hundred or so ops. */
enum { FEWEST_GPU_OPS = 300, MOST_NAMED = 3 };

typedef struct {
  Arena *arena;
  const FlatGraph *flat;
  Placement *placement;
  Findings *findings;
  Table copied;
} Explainer;

static const TfKernel *gpu_kernel(const Explainer *e, int node) {
  int device = e->placement->solution.devices[node];
  return device > HOST && e->placement->problem.devices->all.at[device].kind == DEVICE_GPU
             ? e->flat->nodes.at[node].kernels[DEVICE_GPU].kernel
             : NULL;
}

static bool in_host_memory(const TfKernel *kernel, TfPort port) {
  FOR_EACH(const char, name, kernel->in_host_memory)
    if (!strcmp(name, port.name)) return true;
  return false;
}

/* Where the bytes of an input or output are. */
static int memory_of(const Explainer *e, int node, bool output, int position) {
  const TfKernel *kernel = gpu_kernel(e, node);
  TfPort port = flat_port(&e->flat->nodes.at[node], output, position);
  bool passes_on = e->flat->nodes.at[node].node->calls.count && !strcmp(port.dtype, "int32");
  return kernel && (passes_on || in_host_memory(kernel, port)) ? HOST : e->placement->solution.devices[node];
}

static void note_host_work(const Explainer *e) {
  Text names = {.arena = e->arena};
  int count = 0;
  EACH(n, e->flat->nodes) {
    const Flat *node = &e->flat->nodes.at[n];
    const TfKernel *kernel = gpu_kernel(e, n);
    bool all = kernel && node->ports[1].count;
    for (int outputs = 0; outputs < 2; outputs++)
      EACH(i, node->ports[outputs])
        all = all && in_host_memory(kernel, node->ports[outputs].at[i]) &&
              strcmp(node->ports[outputs].at[i].dtype, "resource") != 0;
    if (!all) continue;
    const char **reason = &e->placement->solution.reasons[n];
    *reason = arena_format(e->arena, "%s; but works in host memory", *reason);
    if (count++ < MOST_NAMED) text_add(&names, "%s`%s`", count > 1 ? ", " : "", node->name);
  }
  if (count)
    PUSH(e->arena, e->findings->notes,
         arena_format(e->arena, "%d node%s GPU but work%s in host memory: %s%s", count, count == 1 ? " says" : "s say",
                      count == 1 ? "s" : "", names.chars, count > MOST_NAMED ? " and others" : ""));
}

static int64_t bytes_of(Arena *arena, const Flat *node, int output) {
  const Tf__Value *shapes = tf_attribute(node->node->def, "_output_shapes"),
                  *shape = tf_attribute(node->node->def, "shape");
  const Tf__Value *value = tf_attribute(node->node->def, "value");
  const Tf__Shape *known = shapes && shapes->list && (size_t)output < shapes->list->n_shape
                               ? shapes->list->shape[output]
                           : value && value->tensor                     ? value->tensor->tensor_shape
                           : shape && tf_is(node->node, TF_PLACEHOLDER) ? shape->shape
                                                                        : NULL;
  Type type = {0};
  bool sized = known && tf_dtype_named(arena, flat_port(node, true, output).dtype, &type.dtype) &&
               tf_shape(known, &type) && type_count(&type) != BERTH_ANY;
  return sized ? (int64_t)type_bytes(&type) : UNKNOWN_BYTES;
}

static void add_copy(Explainer *e, TfEnd end, int to, bool each_trip, const char *cause) {
  const Flat *source = &e->flat->nodes.at[end.node];
  const int key[] = {end.node, end.output, to};
  int from = memory_of(e, end.node, true, end.output);
  if (from == to || from == NO_DEVICE || to == NO_DEVICE || table_get(&e->copied, key, sizeof key)) return;
  *table_slot(e->arena, &e->copied, key, sizeof key) = e;
  PUSH(e->arena, e->findings->copies,
       (CopyRow){source->name, source->node->where, from, to, bytes_of(e->arena, source, end.output),
                 each_trip ? PER_TRIP : PER_STEP, .cause = cause});
}

/* Calls, Whiles and Ifs only pass their inputs on to the nodes of their bodies. */
static void find_copies(Explainer *e) {
  EACH(n, e->flat->nodes) {
    const Flat *node = &e->flat->nodes.at[n];
    if (node->predicate.node != NO_ITEM)
      add_copy(e, node->predicate, HOST, true,
               arena_format(e->arena, "the host decides by it whether `%s` goes on", node->name));
    for (int i = 0; i < node->inputs.count && !node->node->calls.count; i++) {
      const Flat *source = &e->flat->nodes.at[node->inputs.at[i].node];
      TfPort port = flat_port(node, false, i);
      int to = memory_of(e, n, false, i);
      if (port.is_ref || !strcmp(port.dtype, "resource")) continue;
      bool leaves = tf_is(source->node, " Exit RefExit ") && source->loops == 1;
      add_copy(e, node->inputs.at[i], to, source->loops && !leaves,
               to == e->placement->solution.devices[n]
                   ? arena_format(e->arena, "`%s` reads it there", node->name)
                   : arena_format(e->arena, "the kernel of `%s` keeps `%s` in host memory", node->name, port.name));
    }
  }
}

static bool *needed_by(const FlatGraph *flat, Outputs fetched) {
  bool *live = NEW_ARRAY(flat->arena, bool, flat->nodes.count);
  Ints pending = {0};
  EACH(i, fetched) PUSH(flat->arena, pending, flat->top[tf_find(flat->arena, flat->model, fetched.at[i].name).node]);
  while (pending.count) {
    int n = pending.at[--pending.count];
    if (live[n]) continue;
    live[n] = true;
    EACH(i, flat->nodes.at[n].inputs) PUSH(flat->arena, pending, flat->nodes.at[n].inputs.at[i].node);
    EACH(i, flat->nodes.at[n].controls) PUSH(flat->arena, pending, flat->nodes.at[n].controls.at[i]);
  }
  EACH(n, flat->nodes) live[n] |= flat->nodes.at[n].caller != NO_ITEM && live[flat->nodes.at[n].caller];
  return live;
}

static void note_limits(const Explainer *e) {
  const FlatGraph *flat = e->flat;
  Strings *notes = &e->findings->notes;
  Table seen = {0};
  Text unknown = {.arena = e->arena};
  PUSH(e->arena, *notes,
       arena_format(e->arena, "this is TensorFlow's placement, by the kernels of TensorFlow %s", flat->table->build));
  if (flat->table->gpu_ops < FEWEST_GPU_OPS)
    PUSH(e->arena, *notes,
         arena_format(e->arena,
                      "warning: only %d ops have a GPU kernel in that table, so it seems to be from a build with no "
                      "CUDA, and misleads",
                      flat->table->gpu_ops));
  if (flat->nodes.count > flat->model->top.nodes.count)
    PUSH(e->arena, *notes,
         "it is an approximation: TensorFlow lowers While and If and inlines calls before it places, and here their "
         "bodies are placed as they stand");
  EACH(n, flat->nodes) {
    const TfNode *node = flat->nodes.at[n].node;
    if (flat->nodes.at[n].registered || node->calls.count || name_get(&seen, node->op)) continue;
    *name_slot(e->arena, &seen, node->op) = &seen;
    if (seen.count <= MOST_NAMED) text_add(&unknown, "%s%s", unknown.length ? ", " : "", node->op);
  }
  if (seen.count)
    PUSH(e->arena, *notes,
         arena_format(e->arena, "it is an approximation: the table lacks %s%s, taken to run anywhere", unknown.chars,
                      seen.count > MOST_NAMED ? " and other ops" : ""));
}

Findings tf_explain(Arena *arena, const berth_graph *g, const PlacingOptions *options, Outputs fetched) {
  const TfModel *model = g->model;
  FlatGraph flat = flatten(arena, model, options->kernels ? tf_table(arena, options->kernels) : model->table,
                           options->device ? arena_string(arena, options->device) : NULL);
  Variant variant = {options->devices, options->soft, .as_flags = options->as_flags, .unclassed = NO_ITEM};
  int *group_of = NEW_ARRAY(arena, int, flat.nodes.count);
  Placement *placement = NEW(arena, Placement);
  *placement = place_as_tensorflow(arena, &flat, &variant, group_of);
  placement->problem.as_flags = options->as_flags;
  retell_conflicts(&flat, &variant, placement, group_of, fetched.count ? needed_by(&flat, fetched) : NULL);
  Findings findings = {NEW(arena, Specialised), placement, .system = TENSORFLOW_FORMAT.system};
  Explainer e = {arena, &flat, placement, &findings, {0}};
  note_limits(&e);
  note_host_work(&e);
  if (!placement->solution.conflicts.count) find_copies(&e);
  return findings;
}
