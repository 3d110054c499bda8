/* The shape that the tile schedules look for: a reduction under two indices, where some load ignores each of them.
 * Holding a block of results in registers then lets every load serve a whole row or column of that block. Matrix
 * products have this shape, and so do pairwise distances and their gradients. */
#pragma once

#include "executor/schedule/schedule.h"

typedef struct {
  Expr *reduce;
  Expr *across; /* an index of the nest */
  Expr *down;   /* another, or that of a reduction around this one */
  bool down_is_loop;
} TileShape;
typedef VEC(TileShape) TileShapes;

/* Every such pair of indices, for the reduction of the nest that does the most work. */
TileShapes tile_shapes(Scheduler *s, const Stmt *nest);
/* Whether one of the parts is a load that depends on `k` and `used`, and not on `ignored`. */
bool some_load_ignores(Exprs parts, const Expr *k, const Expr *used, const Expr *ignored);
/* The indices in the nest, of its loops and its reductions, by slot. */
void nest_indices_by_slot(Scheduler *s, const Stmt *nest, Expr *by_slot[SLOT_COUNT]);
double extent_product(Expr *const by_slot[SLOT_COUNT], Slots slots);
/* The indices that are free in an expression of the nest: those of its loops, then those of reductions. */
Exprs free_indices(Scheduler *s, const Stmt *nest, Expr *x);

/* Returns false if the nest does not have the shape of a tile. */
bool schedule_gpu_tile(Scheduler *s, Stmt *nest, Block *out);
/* If a reduction with that shape is among others, appends a nest that stores it, and makes this nest load it. */
bool extract_tile(Scheduler *s, Stmt *nest, Block *out);
