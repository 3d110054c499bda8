/* The shape that the tile schedules look for: a reduction under two indices, where some load ignores each of them.
 * Holding a block of results in registers then lets every load serve a whole row or column of that block. Matrix
 * products have this shape, and so do pairwise distances and their gradients. Nothing here changes the program. */
#pragma once

#include "executor/schedule/pass.h"

/* A loop of a run-time size should be fast from this length up. */
enum { SHORT_RUN = 32 };

typedef struct {
  Expr *reduce;
  Expr *across; /* an index of the nest */
  Expr *down;   /* another, or that of a reduction around this one */
  bool down_is_loop;
} TileShape;
typedef VEC(TileShape) TileShapes;

typedef struct {
  Expr *by_slot[SLOT_COUNT];
} Indices;

/* Every such pair of indices, for the reduction of the nest that does the most work. */
TileShapes tile_shapes(const Scheduler *s, const Nest *nest);
/* Whether one of the parts is a load that depends on `k` and `used`, and not on `ignored`. */
bool some_load_ignores(Exprs parts, const Expr *k, const Expr *used, const Expr *ignored);
/* The indices in the nest, of its loops and its reductions. Where reductions share a slot, it has the longest. */
Indices all_indices(const Scheduler *s, const Nest *nest);
double extent_product(const Indices *indices, Slots slots);
/* The indices that are free in an expression of the nest: those of its loops, then those of reductions. */
Exprs free_indices(const Scheduler *s, const Nest *nest, Expr *x);

/* -- The tile on a CPU: tile_plan.c chooses, and tile.c builds -- */

enum { BLOCK_ROWS = 96 }; /* of `down`, in one task */

typedef struct {
  TileShape shape;
  int width;         /* of a vector along `across` */
  int vectors, rows; /* of results in registers */
  bool packs;        /* what the reduction reads along `across` is first copied into panels */
  bool turns;        /* the results go to a small buffer, and a second nest finishes and stores them */
  double work;
  double burden; /* what packing adds to that, in proportion, in a run that has few rows */
} Tile;

/* The cheapest tile of any of these shapes, of which there must be one. */
Tile cheapest_tile(const Scheduler *s, const Nest *nest, TileShapes shapes);

/* Tiles the nest with vectors along its terms, if it can and that takes less than this work (tile_dots.c). */
bool tile_as_dots(Scheduler *s, Stmt *stmt, TileShapes shapes, double work_to_beat, Block *out);
/* Returns a nest over `inner` that stores the reductions which use both indices in small buffers of the task, and makes
 * `last` load them from there. */
Stmt *through_buffers(Scheduler *s, Stmt *last, Body *task, Exprs inner, const Expr *row, const Expr *lane);
