#include "frontend/import/calls.h"

#include "frontend/builder/functions.h"

static void free_builder(void *builder) {
  berth_error_free(((berth_graph *)builder)->trap.error);
  arena_free(&((berth_graph *)builder)->arena);
}

berth_graph *builder_over(Graph *g) {
  berth_graph *builder = arena_adopt(g->arena, NEW(g->arena, berth_graph), free_builder);
  builder->tag = 1;
  builder->graph = g;
  builder->arena.trap = &builder->trap;
  return builder;
}

/* With no library, it calls a built-in function. */
Values call_defined(berth_graph *builder, const Library *library, const char *name, Values operands) {
  Arena *arena = builder->graph->arena;
  berth_value *args = NEW_ARRAY(arena, berth_value, operands.count), results[MOST_LIBRARY_RESULTS] = {0};
  EACH(i, operands) args[i] = operands.at[i] ? handle_of(builder, operands.at[i]) : berth_none();

  /* The graph's errors must stick to the builder while it builds, as those of its own graph would. */
  Trap *trap = arena->trap;
  int open_blocks = builder->blocks.count, count = 1;
  arena->trap = &builder->trap;
  if (library) {
    count = call_library_definition(builder, library, name, args, results);
  } else {
    if (function_named(NULL, name)) count = function_named(NULL, name)->results;
    (berth_op_n)(builder, name, operands.count, args, count, results);
  }
  arena->trap = trap;

  builder->blocks.count = open_blocks;
  if (builder->trap.error) fail_with(trap, trap_take(&builder->trap));

  Values values = {0};
  for (int i = 0; i < count; i++) PUSH(arena, values, peek_value(builder, results[i]));
  return values;
}

Values call_built_in(berth_graph *builder, const char *name, Values operands) {
  return call_defined(builder, NULL, name, operands);
}

/* The last has the name itself, and the others are named under that. */
void name_nodes_after(Graph *g, int first, const char *name) {
  Nodes nodes = g->current->nodes;
  for (int i = nodes.count - 1; i >= first; i--) {
    Node *node = nodes.at[i];
    if (node->name || node->op == OP_CONST) continue;

    const char *stem = i == nodes.count - 1 ? name : arena_format(g->arena, "%s/%s", name, node_op_name(node));
    node->name = unique_name(g->arena, &g->names, stem);
  }
}

Value *add_imported_input(Graph *g, Input input) {
  g->where = input.node->where;
  input.any_rank = false;
  input.node = node_new(g, OP_INPUT);
  input.node->attributes.slot = g->inputs.count;
  input.node->label = input.name;

  Value *value = result_new(g, input.node, input.declared);
  value->name = input.name;
  graph_add(g, input.node);
  PUSH(g->arena, g->inputs, input);
  return value;
}
