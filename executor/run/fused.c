/* Which nodes each kernel computes. Its statements name the nodes whose values it stores, and the rest are those that
 * the stored ones reach before any other that is stored. */
#include "executor/run/profile.h"

typedef struct {
  Program *p;
  Kernel *kernel;
  bool *stored; /* by node */
  int *seen;    /* by node: the last kernel that listed it, plus one */
} Finder;

static void include(Finder *f, const Node *node) {
  if (f->seen[node->id] == f->kernel->number + 1 || node->op == OP_CONST || node->op == OP_INPUT || node->op == OP_VAR)
    return;
  f->seen[node->id] = f->kernel->number + 1;
  PUSH(f->p->arena, f->kernel->nodes, (Node *)node);
}

static void include_stored(Stmt *stmt, void *finder) {
  Finder *f = finder;
  if (!stmt->node) return;
  f->stored[stmt->node->id] = true;
  include(f, stmt->node);
}

static void include_makers(Finder *f, Values used) {
  FOR_EACH(Value, value, used) {
    /* An element of a map comes from what the map runs over. */
    const Value *source = value;
    while (!source->node && source->position >= source->owner->node->attributes.carries)
      source = source->owner->node->args.at[source->position];
    if (source->node && !f->stored[source->node->id]) include(f, source->node);
  }
}

void find_fused_nodes(Program *p) {
  Finder f = {p, NULL, NEW_ARRAY(p->arena, bool, p->graph->node_count), NEW_ARRAY(p->arena, int, p->graph->node_count)};

  /* Every stored node must be known before any kernel looks for the others. */
  FOR_EACH(Kernel, kernel, p->kernels) {
    f.kernel = kernel;
    kernel->nodes.count = 0;
    if (kernel->lanes_of) include_stored(&(Stmt){.node = kernel->lanes_of}, &f);
    body_walk(kernel->body, include_stored, &f);
  }

  FOR_EACH(Kernel, kernel, p->kernels) {
    f.kernel = kernel;
    FOR_EACH(Node, node, kernel->nodes) f.seen[node->id] = kernel->number + 1;
    EACH(i, kernel->nodes) { /* The list grows meanwhile. */
      const Node *node = kernel->nodes.at[i];
      include_makers(&f, node->args);
      for (int which = 0; which < body_count(node); which++) include_makers(&f, node->bodies[which]->yields);
    }
  }
}
