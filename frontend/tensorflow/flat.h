/* Explaining a placement by TensorFlow's rules. The graph is flattened (flat.c), posed to Berth's placer with
 * TensorFlow's groups (rules.c), and the result is told in TensorFlow's terms (conflicts.c, explain.c). */
#pragma once

#include "frontend/tensorflow/model.h"
#include "frontend/tensorflow/tensorflow.h"

typedef struct {
  const TfNode *node;
  const char *name, *prefix; /* the second is that of the call that it stands in */
  const char *device;        /* its request, or that of the call; may be "" */
  const char *problem;       /* with that, or NULL */
  DeviceName request;
  TfEnds inputs;
  Ints controls, readers;
  TfPorts ports[2]; /* inputs, and outputs */
  bool registered;
  TfMatch kernels[DEVICE_KINDS];
  int loops;       /* round it */
  int caller;      /* the call, While or If that it stands in, or NO_ITEM */
  TfEnd predicate; /* of a While */
} Flat;

/* Nodes are in TensorFlow's order, with the bodies of functions after their callers. */
typedef struct {
  Arena *arena;
  const TfModel *model;
  const TfTable *table;
  VEC(Flat) nodes;
  int *top; /* by node of the graph itself */
} FlatGraph;

FlatGraph flatten(Arena *arena, const TfModel *model, const TfTable *table, const char *default_device);
/* The port of an input or output, or one with no name and dtype. */
TfPort flat_port(const Flat *node, bool output, int position);

/* What a fix would change. */
typedef struct {
  const Devices *devices;
  bool soft;
  const bool *moved; /* by node: it asks for `kind` in place of its own type and number; may be NULL */
  DeviceKind kind;
  bool as_flags;
  int unclassed; /* the node that loses its `_class`, or NO_ITEM */
} Variant;

/* Its items are the flat nodes. `group_of` gets a number for each that is the same within a group. */
Placement place_as_tensorflow(Arena *arena, const FlatGraph *flat, const Variant *variant, int *group_of);
/* Folds the conflicts that have one cause, tells each in TensorFlow's terms, and finds its fixes. `live` is by node, or
 * NULL. */
void retell_conflicts(const FlatGraph *flat, const Variant *variant, Placement *placement, const int *group_of,
                      const bool *live);
