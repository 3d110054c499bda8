/* Builds a graph from a syntax tree, through the public API. translate.c has the names, statements and control flow,
 * and calls.c the functions. */
#pragma once

#include "frontend/builder/builder.h"
#include "frontend/language/syntax.h"

typedef VEC(berth_value) Handles;

/* The names of one block. */
typedef struct Names {
  struct Names *outer;
  Table table;
  VEC(struct Binding *) bindings;
} Names;

typedef struct Binding {
  Ast *ast; /* where it was bound: the AST_DEF for a function */
  berth_value value;
  berth_value variable; /* of a parameter: the variable that the call named for it, or no value */
  Names *home;
  const struct Binding *shadows;
  bool is_variable, is_dimension, read, being_called;
} Binding;

typedef struct {
  berth_graph *g;
  Arena *arena;
  Names *names;
  const Source *call; /* the file as the innermost call of a `def` sees it; NULL outside any */
  int depth;
  int64_t steps;
} Translator;

/* The place of this part of the text, with the calls that led to it. */
Location place_of(const Translator *t, const Ast *ast);
/* The graph, told that the next nodes come from this place. Stops the translation if the graph has an error. */
berth_graph *graph_at(Translator *t, const Ast *ast);
Binding *lookup(const Translator *t, const char *name, bool function);

/* Appends the values of an expression. With `out` NULL they are not wanted, and bodies give none. */
void translate(Translator *t, Ast *ast, Handles *out);
berth_value translate_one(Translator *t, Ast *ast);
/* The subscripts of an AST_INDEX. */
berth_subscript *translate_subscripts(Translator *t, Ast *index);
/* The variable that an expression names, perhaps through parameters; or no value. */
berth_value variable_named(const Translator *t, const Ast *ast);
/* Builds the body of a `def` on the values of a call's arguments. */
void translate_definition(Translator *t, const Binding *function, const Ast *call, const berth_value *args,
                          Handles *out);
void translate_call(Translator *t, Ast *call, Handles *out);
void give(Translator *t, Handles *out, berth_value value);
/* Whether the language has a meaning for this word. */
bool is_built_in_name(const char *name);
/* Adds the program in a .berth file to the graph. */
void read_program_file(berth_graph *g, const char *path);
