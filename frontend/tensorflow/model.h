/* A TensorFlow graph in memory.
 *
 *   read.c, text_format.c    a file to protobuf messages
 *   table.c                  TensorFlow's ops and kernels
 *   model.c                  messages to checked bodies, whose inputs are resolved and whose nodes are in order
 *   flat.h                   explaining a placement by TensorFlow's rules
 *   import.h                 translating to Berth's graph */
#pragma once

#include "runtime/tensor.h"
#include "schema.pb-c.h"

/* -- Files -- */

const Tf__Graph *tf_read_file(Arena *arena, const char *path);
/* The same from bytes, which end in a zero. */
const Tf__Graph *tf_read_bytes(Arena *arena, const char *name, const char *bytes, size_t size);
/* Reads protobuf's text form, and skips the fields that the descriptor lacks. */
void *read_text_format(Arena *arena, const Source *source, const char *text,
                       const ProtobufCMessageDescriptor *descriptor);

/* -- The table -- */

typedef struct {
  const char *name, *type; /* a dtype, or after `$` an attribute that holds one or a list of them */
  const char *count;       /* the attribute that says how many there are, or NULL */
  bool is_ref;
} TfArgument;

typedef struct {
  const char *attribute, *values; /* with commas between */
} TfSetting;

typedef struct {
  const char *device, *label;
  int priority;
  VEC(TfSetting) constraints;
  Strings in_host_memory;
} TfKernel;

typedef struct {
  VEC(TfArgument) arguments[2]; /* inputs, and outputs */
  VEC(TfSetting) defaults;
  VEC(TfKernel) kernels;
} TfOp;

typedef struct {
  const char *build; /* such as "2.14.0 cuda" */
  Table ops;
  int gpu_ops;
} TfTable;

/* NULL gives the one that is built in. */
const TfTable *tf_table(Arena *arena, const char *path);
const TfTable *tf_table_from(Arena *arena, const Source *source);

const Tf__Value *tf_attribute(const Tf__Node *node, const char *name);
int64_t tf_integer(const Tf__Node *node, const char *name, int64_t fallback);
bool tf_flag(const Tf__Node *node, const char *name);
/* "float", "int32", "resource" */
const char *tf_dtype_name(Arena *arena, int dtype);
bool tf_dtype(int dtype, Dtype *ours);
bool tf_dtype_named(Arena *arena, const char *name, Dtype *ours);

/* One input or output of a node. */
typedef struct {
  const char *name, *dtype;
  bool is_ref;
} TfPort;
typedef VEC(TfPort) TfPorts;
/* Empty if the op is NULL. */
TfPorts tf_ports(Arena *arena, const TfOp *op, const Tf__Node *node, bool outputs);

typedef struct {
  const TfKernel *kernel; /* or NULL, and then: */
  const char *refused;    /* the value of the attribute that no kernel takes; NULL if there is no kernel at all */
  const char *offered;
} TfMatch;
/* `device` is "CPU" or "GPU". */
TfMatch tf_find_kernel(Arena *arena, const TfOp *op, const Tf__Node *node, const char *device);

/* -- Bodies -- */

enum { TF_ARGUMENT = -1, TF_DEEPEST_CALL = 60 };

/* An output of a node, or an argument of the function. */
typedef struct {
  int node, output;
} TfEnd;
typedef VEC(TfEnd) TfEnds;

typedef struct {
  const Tf__Node *def;
  const char *name, *op;
  Location where;
  TfEnds inputs;
  Ints controls;
  VEC(struct TfBody *) calls; /* a While's condition and body, an If's arms, or the function that it calls */
} TfNode;

/* The graph itself, or a function. */
typedef struct TfBody {
  const char *name;
  VEC(TfNode) nodes;
  Ints order; /* as TensorFlow numbers them: each after its inputs, and otherwise as in the file */
  Table by_name, arguments;
  int argument_count;
  TfEnds results;
  Ints kept; /* nodes that run for their effects */
  const Tf__Function *def;
  int height; /* of the calls below it, plus one; 0 until it is checked, and -1 while it is */
} TfBody;

typedef struct TfModel {
  const Source *source;
  const TfTable *table;
  TfBody top;
  Table functions;
} TfModel;

TfModel *tf_model(Arena *arena, const char *name, const Tf__Graph *graph, const TfTable *table);
/* Fails, with a guess, unless the graph has this output of a node. */
TfEnd tf_find(Arena *arena, const TfModel *model, const char *name);
/* Whether the op is one of the names, which have spaces round them. */
bool tf_is(const TfNode *node, const char *ops);
#define TF_WHILE " While StatelessWhile "
#define TF_IF " If StatelessIf "
#define TF_CALL " PartitionedCall StatefulPartitionedCall "
