/* A stencil that is written with indices tests for its edges, or clamps or wraps there, at every element. Away from the
 * edges the ranges of the indices decide all that, so the inside gets a nest of its own, which is plain vector code. */
#include "executor/schedule/schedule.h"

enum { WIDEST_EDGE = 4, LEAST_EDGES_ACROSS = 8 };

/* The nest with its loop `at` replaced by one of this extent, whose index `place` maps to the old one. */
static Stmt *with_loop(Scheduler *s, const Stmt *nest, int at, Expr *index, Expr *place) {
  Exprs indices = nest_indices(s->p, nest);
  Substitution moved = {0};
  substitution_add(&moved, indices.at[at], place);
  indices.at[at] = index;
  return nest_new(s->p, nest->node, nest->device, indices, stores_substituted(s->p, nest->stores, &moved).at[0]);
}

static Stmt *inside(Scheduler *s, const Stmt *nest, int at, int edge) {
  const Expr *whole = nest->loops.at[at].index;
  Expr *index = x_index(s->x, whole->slot, x_extent(whole) - 2L * edge);
  return with_loop(s, nest, at, index, x_op(s->x, OP_ADD, index, x_int(s->x, edge)));
}

static Stmt *both_edges(Scheduler *s, const Stmt *nest, int at, int edge) {
  const Expr *whole = nest->loops.at[at].index;
  Expr *index = x_index(s->x, whole->slot, 2L * edge);
  Expr *far = x_op(s->x, OP_ADD, index, x_int(s->x, x_extent(whole) - 2L * edge));
  return with_loop(s, nest, at, index, x_where(s->x, x_op(s->x, OP_LT, index, x_int(s->x, edge)), index, far));
}

/* How many parts of the nest decide something by integers. */
static int decisions(Scheduler *s, const Stmt *nest) {
  int count = 0;
  Exprs parts = x_parts(s->x, store_values(s->p, nest->stores), true);
  FOR_EACH(Expr, part, parts)
    count += part->kind == X_OP && part->free && is_integer(part->args[0]->dtype) &&
             (op_is(part->op, GIVES_BOOL) || part->op == OP_MOD || part->op == OP_MINIMUM || part->op == OP_MAXIMUM);
  return count;
}

/* Of a node's faults the first must be reported, and launches stop at the first that has one. So all that can still
 * fail must be in the edges, and those in one statement. */
Stmt *split_edges(Scheduler *s, Stmt *whole, bool parallel, Block *out) {
  Stmt *nest = whole;
  Block edges = {0};
  for (int at = 0; at < nest->loops.count && !whole->ordered && is_large(s, whole); at++) {
    int64_t widest = MIN(WIDEST_EDGE, (x_extent(nest->loops.at[at].index) - 2) / (s->forced ? 2 : LEAST_EDGES_ACROSS));
    int best = 0, fewest = decisions(s, nest);
    for (int edge = 1; edge <= widest && fewest; edge++) {
      int left = decisions(s, inside(s, nest, at, edge));
      if (left < fewest) best = edge, fewest = left;
    }
    if (!best) continue;
    PUSH(s->arena, edges, both_edges(s, nest, at, best));
    nest = inside(s, nest, at, best);
  }
  if (stmt_traits(nest) & CAN_FAIL) return whole;
  if (stmt_traits(whole) & CAN_FAIL) {
    Stmt *together = for_new(s->p, whole->node, whole->device, counter_new(s->p, "task", 1, whole->node), 1);
    together->generated = true;
    PUSH(s->arena, *out, together);
    out = &together->blocks[0];
    parallel = false;
  }
  FOR_EACH(Stmt, edge, edges) schedule_flat(s, edge, parallel, out);
  return nest;
}
