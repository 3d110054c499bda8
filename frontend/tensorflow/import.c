#include "frontend/tensorflow/import.h"

#include "ops/evaluate.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KNOWN_ELEMENTS = 1 << 16, DEEPEST_KNOWN = 500, MOST_STEPS = 1000000 };

static berth_error *refusal(const Importer *im, const char *problem) {
  return error_new(BERTH_ERROR_GRAPH, im->node->where, "cannot run `%s` (%s): %s", im->node->name, im->node->op,
                   problem);
}

void import_fail(const Importer *im, const char *format, ...) {
  char *problem;
  va_list args;
  va_start(args, format);
  if (vasprintf(&problem, format, args) < 0) problem = NULL;
  va_end(args);
  fail_with(im->arena->trap, refusal(im, arena_adopt(im->arena, problem, free)));
}

void shape_unknown_for(const Importer *im, const berth_error *error) {
  if (!im->loops.count) fail_with(im->arena->trap, error_copy(error));
  *table_slot(im->arena, im->unrolled, (const void *)&LAST(im->loops), sizeof(TfNode *)) = (void *)error;
  longjmp(*im->restart, 1);
}

void shape_unknown(const Importer *im, const char *problem) {
  shape_unknown_for(im, arena_adopt_error(im->arena, refusal(im, problem)));
}

bool tf_shape(const Tf__Shape *shape, Type *type) {
  if (shape->unknown_rank || shape->n_dim > MAX_RANK) return false;
  Type sized = {type->dtype, (int)shape->n_dim, {0}};
  for (int i = 0; i < sized.rank; i++) sized.dims[i] = MAX(shape->dim[i]->size, BERTH_ANY);
  if (type_too_large(&sized)) return false;
  *type = sized;
  return true;
}

Value *tensor_arg(const Importer *im, int position) {
  if (position < 0 || position >= im->args.count) import_fail(im, "it has only %d inputs", im->args.count);
  if (im->args.at[position].is_list || !im->args.at[position].tensor)
    import_fail(im, "its input %d is not a tensor", position);
  return im->args.at[position].tensor;
}

void give_tensor(Importer *im, Value *tensor) { PUSH(im->arena, im->results, (Term){.tensor = tensor}); }

Dtype dtype_attribute(const Importer *im, const char *name, Dtype fallback) {
  const Tf__Value *value = tf_attribute(im->node->def, name);
  if (value && !tf_dtype((int)value->type, &fallback))
    import_fail(im, "Berth has no %s", tf_dtype_name(im->arena, (int)value->type));
  return fallback;
}

static const void *find_known(Importer *im, const Value *value, bool by_inputs, int depth) {
  const Node *node = value->node;
  if (!node || depth > DEEPEST_KNOWN) return NULL;
  if (node->op == OP_CONST) return node->data;
  const int key[] = {value->id, by_inputs};
  const void *known = table_get(&im->known, key, sizeof key);
  if (known) return known == im ? NULL : known;
  if (node->op == OP_INPUT) {
    const Tensor *fed = im->request->inputs[node->attributes.slot];
    if (!by_inputs || is_float(value->type.dtype) || type_count(&value->type) > MAX_RANK) return NULL;
    im->keyed[node->attributes.slot] = true;
    if (fed) return im->request->input_devices[node->attributes.slot] == HOST ? fed->data : NULL;
    void *assumed = arena_alloc(im->arena, MAX_RANK, sizeof(int64_t));
    for (int i = 0; i < MAX_RANK; i++) scalar_store(assumed, value->type.dtype, i, (Scalar){.i = ASSUMED_SIZE});
    return assumed;
  }
  bool can = OPS[node->op].infer && !op_is(node->op, IS_COMPOSITE) && type_count(&value->type) <= MOST_KNOWN_ELEMENTS;
  can &= is_known(type_count(&value->type)) && node->op != OP_LEN && (node->op != OP_RANGE || node->args.count == 1);
  const void **args = NEW_ARRAY(im->arena, const void *, node->args.count);
  for (int i = 0; i < node->args.count && can; i++)
    can = (args[i] = find_known(im, node->args.at[i], by_inputs, depth + 1));
  bool changes = node->op == OP_SET || node->op == OP_ADD_TO;
  void *data = !can      ? NULL
               : changes ? arena_copy(im->arena, args[0], type_bytes(&value->type))
                         : arena_alloc(im->arena, type_bytes(&value->type), 1);
  if (data && evaluate(im->arena->trap, node, args, data).kind) data = NULL;
  *table_slot(im->arena, &im->known, key, sizeof key) = data ? data : im;
  return data;
}

const void *known_data(Importer *im, const Value *value, bool by_inputs) { return find_known(im, value, by_inputs, 0); }

Numbers numbers_arg(Importer *im, int position) {
  const Value *value = tensor_arg(im, position);
  Numbers numbers = {.count = (int)MIN(known_size(im, type_count(&value->type)), INT16_MAX)};
  if (!is_integer(value->type.dtype) || numbers.count > LENGTH(numbers.at))
    import_fail(im, "its input %d must be at most %d integers, not %s", position, LENGTH(numbers.at),
                type_string(im->arena, &value->type));
  const void *data = known_data(im, value, true);
  if (!data && im->g->may_be_ragged) size_unknown(im);
  if (!data)
    shape_unknown(im,
                  arena_format(im->arena, "its input %d gives a shape or an axis, but depends on the data", position));
  for (int i = 0; i < numbers.count; i++)
    numbers.at[i] = clamp(scalar_load(data, value->type.dtype, i).i, -2 * MAX_ELEMENTS, 2 * MAX_ELEMENTS);
  return numbers;
}

int checked_axis(const Importer *im, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) import_fail(im, "there is no axis %" PRId64 " among %d", axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

static void (*translation_of(const TfNode *node))(Importer *) {
  const Translation *const TABLES[] = {TENSOR_OPS, SHAPE_OPS, LIST_OPS, CONTROL_OPS};
  if (node->calls.count == 1 && !tf_is(node, " Case StatelessCase ")) return CONTROL_OPS[0].translate;
  if (tf_formula(node)) return translate_formula;
  for (int i = 0; i < LENGTH(TABLES); i++)
    for (const Translation *entry = TABLES[i]; entry->ops; entry++)
      if (tf_is(node, entry->ops)) return entry->translate;
  return NULL;
}

/* The inputs that a node's translation reads. The rest of an Assert's are only for its message. */
static int inputs_read(const Importer *im, const TfBody *body, const TfNode *node) {
  int slot = body->def || !tf_is(node, TF_PLACEHOLDER) ? -1 : find_slot(im->stub, node->name, OP_INPUT);
  return slot >= 0 && im->request->inputs[slot] ? 0
         : tf_is(node, " Assert ")              ? MIN(1, node->inputs.count)
                                                : node->inputs.count;
}

/* A loop in v1 form is a cycle, so this cannot go by the order of the nodes. */
static bool *needed_nodes(const Importer *im, const TfBody *body, TfEnds wanted, bool effects) {
  bool *needed = NEW_ARRAY(im->arena, bool, body->nodes.count);
  Ints pending = {0};
  EACH(i, wanted) PUSH(im->arena, pending, wanted.at[i].node);
  for (int i = 0; effects && i < body->kept.count; i++) PUSH(im->arena, pending, body->kept.at[i]);
  while (pending.count) {
    int n = pending.at[--pending.count];
    if (n == TF_ARGUMENT || needed[n]) continue;
    const TfNode *node = &body->nodes.at[n];
    needed[n] = true;
    for (int i = 0; i < inputs_read(im, body, node); i++) PUSH(im->arena, pending, node->inputs.at[i].node);
    EACH(i, node->controls) PUSH(im->arena, pending, node->controls.at[i]);
  }
  return needed;
}

typedef struct {
  const char *what, *first;
  int count;
} Obstacle;

typedef struct {
  Table by_what, visited;
  VEC(Obstacle *) all;
} Obstacles;

static void note_obstacle(const Importer *im, Obstacles *o, const char *what, const TfNode *node) {
  Obstacle **known = (Obstacle **)name_slot(im->arena, &o->by_what, what);
  if (!*known)
    PUSH(im->arena, o->all, *known = arena_copy(im->arena, &(Obstacle){what, node->name, 0}, sizeof(Obstacle)));
  (*known)->count++;
}

static const char *obstacle_in(const Importer *im, const TfNode *node) {
  if (tf_is(node,
            " Enter Exit Merge Switch NextIteration LoopCond RefEnter RefExit RefMerge RefSwitch RefNextIteration ") ||
      !strncmp(node->op, "TensorArray", strlen("TensorArray")))
    return "v1 control flow, which tf.function does not use";
  if (strstr(node->op, "Variable") || !strncmp(node->op, "Resource", strlen("Resource")) ||
      tf_is(node, " VarHandleOp Assign AssignAdd AssignSub "))
    return "variables, which convert_variables_to_constants_v2 removes";
  if (tf_is(node, " EmptyTensorList TensorListPushBack TensorListPopBack TensorListElementShape OptionalNone "
                  "OptionalFromValue OptionalGetValue "))
    return "the stacks of a gradient through a loop or a cond";
  if (!translation_of(node)) return arena_format(im->arena, "the op %s", node->op);
  for (size_t i = 0; i < node->def->n_attr && !tf_is(node, " Assert "); i++) {
    const Tf__Value *value = node->def->attr[i]->value;
    if (value && value->has_type && value->type != TF__DATA_TYPE__DT_VARIANT &&
        !tf_dtype((int)value->type, &(Dtype){0}))
      return value->type == TF__DATA_TYPE__DT_RESOURCE
                 ? "variables, which convert_variables_to_constants_v2 removes"
                 : arena_format(im->arena, "the dtype %s", tf_dtype_name(im->arena, (int)value->type));
  }
  return NULL;
}

static void find_obstacles(const Importer *im, Obstacles *o, const TfBody *body, TfEnds wanted) {
  const bool *needed = needed_nodes(im, body, wanted, true);
  EACH(i, body->order) {
    const TfNode *node = &body->nodes.at[body->order.at[i]];
    const char *what = needed[body->order.at[i]] ? obstacle_in(im, node) : NULL;
    if (what) note_obstacle(im, o, what, node);
    FOR_EACH(TfBody, callee, node->calls) {
      if (!needed[body->order.at[i]] || name_get(&o->visited, callee->name)) continue;
      *name_slot(im->arena, &o->visited, callee->name) = callee;
      find_obstacles(im, o, callee, callee->results);
    }
  }
}

static void refuse_obstacles(const Importer *im, TfEnds wanted) {
  Obstacles obstacles = {0};
  Text list = {.arena = im->arena};
  find_obstacles(im, &obstacles, &im->model->top, wanted);
  FOR_EACH(Obstacle, obstacle, obstacles.all)
    text_add(&list, "\n  - %s: `%s`%s", obstacle->what, obstacle->first,
             obstacle->count > 1 ? arena_format(im->arena, " and %d more", obstacle->count - 1) : "");
  if (obstacles.all.count)
    fail(im->arena->trap, BERTH_ERROR_GRAPH, (Location){im->model->source, 0, 0},
         "Berth can explain this graph, but cannot run these parts of it:%s", list.chars);
}

static const Scope *scope_of(Importer *im, const TfNode *node, const Scope *outer) {
  const char *text = node->def->device;
  if (!text || !*text) return outer;
  Scope **scope = (Scope **)name_slot(im->arena, &im->scopes, text);
  if (*scope) return *scope;
  *scope = arena_copy(im->arena, &(Scope){.where = node->where, .request_text = text, .request_where = node->where},
                      sizeof(Scope));
  const char *problem = device_name_parse(im->arena, text, &(*scope)->request);
  if (problem) import_fail(im, "\"%s\" is not a device name: %s", text, problem);
  return *scope;
}

static Term term_at(const Importer *im, const TfBody *body, const Terms *made, Terms arguments, TfEnd end) {
  const Terms *from = end.node == TF_ARGUMENT ? &arguments : &made[end.node];
  if (end.output < from->count) return from->at[end.output];
  fail(im->arena->trap, BERTH_ERROR_GRAPH, body->nodes.at[end.node].where, "`%s` has no output %d",
       body->nodes.at[end.node].name, end.output);
}

/* The last of the nodes that stand for one of TensorFlow's has its name, and the others are named under that. */
static void name_nodes(const Importer *im, const TfNode *node, int first) {
  Nodes nodes = im->g->current->nodes;
  for (int i = nodes.count - 1; i >= first; i--)
    if (!nodes.at[i]->name && nodes.at[i]->op != OP_CONST)
      nodes.at[i]->name = unique_name(
          im->arena, &im->g->names,
          i == nodes.count - 1 ? node->name : arena_format(im->arena, "%s/%s", node->name, node_op_name(nodes.at[i])));
}

Terms translate_body(Importer *im, const TfBody *body, Terms arguments, TfEnds wanted, bool effects) {
  const Importer outer = *im;
  const Scope *scope = im->g->scope;
  const bool *needed = needed_nodes(im, body, wanted, effects);
  Terms *made = NEW_ARRAY(im->arena, Terms, body->nodes.count), results = {0};
  EACH(i, body->order) {
    int n = body->order.at[i], first = im->g->current->nodes.count;
    const TfNode *node = &body->nodes.at[n];
    if (!needed[n]) continue;
    im->node = node;
    im->args = im->results = (Terms){0};
    if (++im->steps > MOST_STEPS)
      import_fail(im, "with its functions inlined, the graph has more than %d nodes", MOST_STEPS);
    for (int j = 0; j < inputs_read(im, body, node); j++)
      PUSH(im->arena, im->args, term_at(im, body, made, arguments, node->inputs.at[j]));
    im->g->where = node->where;
    im->g->scope = scope_of(im, node, scope);
    im->g->subject = node->name;
    translation_of(node)(im);
    made[n] = im->results;
    name_nodes(im, node, first);
  }
  EACH(i, wanted) PUSH(im->arena, results, term_at(im, body, made, arguments, wanted.at[i]));
  im->node = outer.node;
  im->args = outer.args;
  im->results = outer.results;
  im->g->scope = scope;
  im->g->subject = outer.node ? outer.node->name : NULL;
  if (outer.node) im->g->where = outer.node->where;
  return results;
}

/* An input with no value keeps its declared sizes, which specialising then asks for or assumes. */
static void declare_inputs(Importer *im) {
  Graph *g = im->g;
  EACH(i, im->stub->graph->inputs) {
    Input input = im->stub->graph->inputs.at[i];
    const Tensor *fed = im->request->inputs[i];
    g->where = input.node->where;
    input.node = node_new(g, OP_INPUT);
    input.node->attributes.slot = i;
    input.node->label = input.name;
    if (fed) input.declared = fed->type;
    input.any_rank = false;
    for (int axis = 0; axis < input.declared.rank; axis++)
      if (input.declared.dims[axis] == BERTH_ANY) input.declared.dims[axis] = ASSUMED_SIZE;
    result_new(g, input.node, input.declared)->name = input.name;
    graph_add(g, input.node);
    PUSH(g->arena, g->inputs, input);
  }
}

static Graph *translate_graph(Importer im, Request *request) {
  Arena *arena = im.arena;
  im.g = graph_new(arena);
  TfEnds wanted = {0};
  EACH(i, request->outputs) PUSH(arena, wanted, tf_find(arena, im.model, request->outputs.at[i].name));
  refuse_obstacles(&im, wanted);
  declare_inputs(&im);
  Terms results = translate_body(&im, &im.model->top, (Terms){0}, wanted, true);
  EACH(i, results) {
    const char *name = request->outputs.at[i].name;
    if (results.at[i].is_list)
      fail(arena->trap, BERTH_ERROR_GRAPH, NOWHERE, "`%s` is a list: fetch the node that stacks it", name);
    PUSH(arena, im.g->outputs, (Output){name, results.at[i].tensor});
  }
  graph_freeze(im.g);
  request->outputs = im.g->outputs;
  return im.g;
}

Graph *tf_translate(Arena *arena, const berth_graph *g, Request *request, bool *keyed) {
  jmp_buf restart;
  const Importer im = {arena,
                       NULL,
                       g->model,
                       request,
                       g,
                       keyed,
                       .unrolled = NEW(arena, Table),
                       .growing = NEW(arena, Table),
                       .fixes_sizes = NEW(arena, bool),
                       .restart = &restart};
  setjmp(restart);
  return translate_graph(im, request);
}
