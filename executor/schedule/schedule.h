/* Scheduling: which statements share a kernel, and how each nest is tiled, vectorised and split into tasks.
 *
 *   flat         a large nest; its outer iterations are the tasks
 *   tile         a large nest with a reduction under two indices that its loads share; blocks of results are the tasks
 *   team         control flow round small nests; the lanes of a map are the tasks, and anything else is one lane
 *   host-driven  a loop or branch whose body is large; it stays in the plan and launches kernels on each trip
 *
 * No choice depends on the number of threads, so neither do the bits of a result. */
#pragma once

#include "executor/program.h"
#include "runtime/cpu.h"
#include "runtime/device.h"

typedef enum { FORCE_NONE, FORCE_FLAT, FORCE_TILE, FORCE_TEAM, FORCE_HOST } ForcedSchedule;

typedef struct {
  Program *p;
  ExprPool *x;
  Arena *arena;
  CpuTarget cpu;
  ForcedSchedule forced; /* used wherever it applies, at any size */
  bool outline;
  int *uses, counted; /* by buffer, for the first `counted`: how many statements touch it */
} Scheduler;

/* Work is counted in vector instructions, which take about a cycle each. */
enum {
  TASK_WORK = 16000,        /* enough to hide the cost of claiming a task */
  PARALLEL_WORK = 100000,   /* enough to repay waking the pool */
  LAUNCH_WORK = 20000,      /* more than one block of a GPU does in the time of a launch */
  MOST_STREAMED_ROWS = 512, /* in a part of a reduction down columns, whose totals have no blocks */
  ENOUGH_LANES = 8,  /* with fewer, large nests in a lane are better spread over the threads than the lanes are */
  GUESSED_TRIPS = 16 /* for a loop of unknown length; if it turns out long, it wakes the pool itself */
};

/* -- The whole program (kernels.c, census.c, memory.c, copies.c, print.c) -- */

/* Replaces the program's body by launches, copies and host-driven control flow, and plans its memory. An
 * outline has only enough to tell the copies and the control flow: its nests are not scheduled, and it cannot run. */
void schedule(Program *p, CpuTarget cpu, ForcedSchedule forced, bool outline);
void count_uses(Scheduler *s);
/* Whether it is a temporary that only this many statements touched when they were last counted. */
bool is_used_only_by(const Scheduler *s, const Buffer *buffer, int statements);
/* Finds what each kernel touches, and gives every temporary its home. */
void take_census(Program *p);
/* Gives every temporary its offset. */
void plan_memory(Program *p);
void insert_copies(Program *p);
/* The schedule as text for people. */
const char *print_plan(Arena *arena, Program *p, const Devices *devices);

/* -- Costs (cost.c) -- */

/* The bytes of the widest element that varies along the slot, and at least 4. */
int widest_element(ExprPool *x, Exprs roots, int slot);
/* The lanes of a vector along `index`. */
int vector_width(ExprPool *x, Exprs roots, const Expr *index, int vector_bytes);
/* Whether an X_OP is an integer `//` or `%` by a constant that vector code needs no division for. */
bool divides_by_constant(const Expr *x);
/* Whether an X_OP has no vector form. */
bool op_is_lanewise(const Expr *x);
/* Whether a tile adds the terms of this sum as `total + term * 1`. The result is the same, and where a processor has
 * separate units for adding and for multiply-adds, terms that end in no product would leave the latter idle. */
bool adds_by_multiplying(const Expr *reduce);
/* The width for the loop of these reductions, which share their index; 1 if scalars are faster. */
int reduction_width(ExprPool *x, Exprs reductions, int vector_bytes);
/* The work of a nest in vectors along the index, which may be NULL. */
double work_along(Scheduler *s, const Stmt *nest, const Expr *index, int width);
/* The work of a nest at its best, and the index to vectorise for that, which may be NULL. */
double nest_work(Scheduler *s, const Stmt *nest, Expr **best);
double stmt_work(Scheduler *s, Stmt *stmt);
/* Whether it is worth spreading over the whole device; and the same, unless a forced schedule decides. */
bool fills_device(Scheduler *s, Stmt *stmt);
bool is_large(Scheduler *s, Stmt *stmt);

/* -- Nests (choose.c, nest.c, flat.c, reductions.c, tile.c, turn.c, columns.c, edges.c) -- */

/* Appends statements that do the nest's work. With `parallel`, a large one becomes a `for` over tasks. */
void schedule_nest(Scheduler *s, Stmt *nest, bool parallel, Block *out);
void schedule_flat(Scheduler *s, Stmt *nest, bool parallel, Block *out);
/* Each returns false if the nest does not have its shape, or would not gain. */
bool schedule_tile(Scheduler *s, Stmt *nest, bool parallel, Block *out);
bool schedule_turn(Scheduler *s, Stmt *nest, bool parallel, Block *out);
bool schedule_columns(Scheduler *s, Stmt *nest, bool parallel, Block *out);
/* Schedules the nest's edges, if it would gain by that, and returns the nest that is left. */
Stmt *split_edges(Scheduler *s, Stmt *whole, bool parallel, Block *out);
/* The nest's index along the rows, if the reduction goes down the columns of a large matrix; or NULL. */
Expr *column_index(Scheduler *s, const Stmt *nest, Expr *reduce);
/* The reduction of `length` of the terms, from `start` on. */
Expr *reduction_part(Scheduler *s, const Expr *reduce, Expr *start, int64_t length);
/* Appends nests that do the parts of long reductions, each of at least `shortest` terms, and makes the nest combine
 * them. A nest with fewer than `wanted_outputs` results is split to give that many. */
bool split_reductions(Scheduler *s, Stmt *nest, int64_t wanted_outputs, int64_t shortest, Block *out);
/* Joins neighbouring loops that run through memory as one. */
void collapse_loops(Scheduler *s, Stmt *nest);
/* The outermost reductions in the nest's values. */
Exprs nest_reductions(Scheduler *s, const Stmt *nest);
/* A `for` whose counter stands for these indices, in `digits`. */
Stmt *task_loop(Scheduler *s, const Stmt *nest, Exprs indices, bool parallel, Substitution *digits);
/* Appends the loop, or only its body if there is one task. */
void add_tasks(Scheduler *s, Stmt *tasks, Block *out);
/* The indices of the nest's loops, but for these two, which may be NULL. */
Exprs loops_except(Scheduler *s, const Stmt *nest, const Expr *a, const Expr *b);
/* Whether an iteration may be done twice, and in any order. */
bool can_repeat(Scheduler *s, const Stmt *nest);
void replace_in_stores(Scheduler *s, Stmt *nest, Expr *old, Expr *with);

/* The size of the fewest equal pieces, of about `most`, that cover the extent. It is a multiple of `step`. */
int64_t piece_size(int64_t extent, int64_t most, int64_t step);
/* Where a piece starts, if pieces of this size cover the extent. The last overlaps the one before it. */
Expr *piece_start(Scheduler *s, Expr *piece, int64_t size, int64_t extent);
/* An index in a slot that is not among those used, and then is. */
Expr *next_index(Scheduler *s, Slots *used, int64_t extent);

/* Removes the loops that may run in any order from the nest, and returns their indices. */
Exprs take_unordered_loops(Scheduler *s, Stmt *nest);

/* -- Several statements on a CPU (carries.c, rows.c, lanes.c) -- */

/* Spares the loops in the block the copies of their carries, as far as those are buffers from `first_own` on. */
Block alternate_carries(Scheduler *s, Block block, int first_own);
/* Puts neighbouring nests over the same rows into loops over blocks of rows. */
Block fuse_rows(Scheduler *s, Block block);

/* A loop over groups of lanes in SIMD; or the statement as it is, if that cannot be done or would not gain. */
Stmt *group_lanes(Scheduler *s, Stmt *lanes);

/* -- Lanes that add to one buffer (sums.c) -- */

/* The most chunks whose own copies of the sums cost little memory, and little time beside the lanes' work. */
int64_t chunk_count(Scheduler *s, Stmt *lanes);
/* Returns a loop over the chunks, and appends the nests that then add up their sums. */
Stmt *sum_in_chunks(Scheduler *s, Stmt *lanes, int64_t chunks, Block *totals);
/* On a GPU, makes the lanes' sums atomic, unless that would change the bits of a float at a fixed place from run to
 * run. */
bool add_atomically(Stmt *lanes);
/* The additions of a large scatter as such lanes; or the nest as it is. */
Stmt *scatter_as_lanes(Scheduler *s, Stmt *nest);

/* -- GPUs (gpu.c, gpu_tile.c, team.c, barriers.c) -- */

/* Appends statements that do the nest's work. A large one becomes a `for` over threads or teams. */
void schedule_gpu_nest(Scheduler *s, Stmt *nest, Block *out);
/* Whether one thread can run a lane. If so, the lane's buffers become private. */
bool lanes_fit_threads(Scheduler *s, Stmt *lanes);

/* Chooses the size of the kernel's groups, and deals a team's work out among its threads. */
void form_team(Scheduler *s, Kernel *kernel);
void place_barriers(Program *p, Kernel *kernel);
bool scratch_is_shared(const Kernel *kernel);
/* The groups to launch. If they are fewer than the tasks, each does several in turn. */
int64_t kernel_groups(const Kernel *kernel);

/* -- Order (order.c) -- */

/* What ordering needs to know of a statement. */
typedef struct {
  Stmt *stmt;
  bool heavy;   /* it is worth a kernel of its own */
  bool barrier; /* nothing may pass it */
  int depth;    /* the heavy statements on the longest path to it */
  bool merges;  /* it may share a kernel with its neighbours */
  int position; /* in the program */
} Step;
typedef VEC(Step) Steps;

/* Sorts by depth, light before heavy, so that the heavy statements of one depth can run side by side. */
void order_steps(Scheduler *s, Steps steps);
