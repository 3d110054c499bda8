/* The loop IR: buffers, and statements that fill them. Lowering gives a tree of loop nests and control flow. Scheduling
 * moves the nests into kernels, and leaves a tree of launches and the control flow that the host drives. */
#pragma once

#include "executor/expr.h"
#include "ops/custom.h"
#include "ops/evaluate.h"
#include "runtime/device.h"

typedef struct Kernel Kernel;

typedef enum { BUFFER_TEMPORARY, BUFFER_CONSTANT, BUFFER_INPUT, BUFFER_VARIABLE, BUFFER_OUTPUT } BufferRole;

/* A scalar is a buffer of one element. */
struct Buffer {
  int id;
  BufferRole role;
  Dtype dtype;
  int64_t count;
  int slot;            /* which input, variable or output */
  int device;          /* where an input, constant or variable is before a run, and an output after it */
  bool is_private;     /* it is a local variable of each thread */
  const void *data;    /* of a constant */
  const char *purpose; /* a word that names it in generated code */
  const Node *node;    /* that it holds a value of */
  const char *carry;   /* the user's name for it, if it is a loop's carry */
  bool has_range;      /* it is written in one place, with an integer in this range: */
  int64_t low, high;

  /* While lowering: */
  int owner;   /* the body that may overwrite it */
  bool shared; /* the lanes of a map are updating it */

  /* Once memory is planned: */
  Kernel *home;    /* the only kernel that touches it, if it is a temporary and there is just one */
  int touches;     /* how many kernels and host statements touch it */
  int first, last; /* its lifetime */
  int64_t offset;  /* in the plan's memory, or in its home's scratch */
};

typedef VEC(Buffer *) Buffers;
bool buffers_have(Buffers buffers, const Buffer *buffer);
static inline int64_t buffer_bytes(const Buffer *buffer) { return buffer->count * dtype_size(buffer->dtype); }

/* A small temporary of one kernel is a local variable, which the compiler is free to keep in registers. */
static inline bool lives_in_registers(const Buffer *buffer) {
  return buffer->home && (buffer->count <= 4 || buffer->is_private);
}

typedef struct {
  Buffer *buffer;
  Expr *address, *value;
  bool adds;
  bool atomic; /* other threads may add to the same place */
  Expr *guard; /* if not NULL, it stores only where this holds */
} Store;
typedef VEC(Store) Stores;

typedef struct {
  Expr *index;
  int unroll;    /* how many iterations, or vectors, each pass does */
  Expr *begin;   /* if not NULL, the loop covers only the chunk that starts here */
  int64_t chunk; /* a multiple of what a pass does */
} Loop;

typedef enum {
  STMT_NEST,    /* the stores, for every value of the loops' indices */
  STMT_FOR,     /* blocks[0], with `counter` from `begin` to below `end` */
  STMT_WHILE,   /* blocks[0]; leave unless `condition`; blocks[1]; again */
  STMT_IF,      /* blocks[0] if `condition`, else blocks[1] */
  STMT_PRINT,   /* the node's line, from `buffers` */
  STMT_SORT,    /* argsort of the `trips` keys at `begin` in buffers[0], into buffers[1], with buffers[2] to spare */
  STMT_CALL,    /* a user's function, from `buffers` into the last of them, in the lane `begin` */
  STMT_BARRIER, /* the threads of a GPU team wait for each other */
  STMT_LAUNCH,  /* kernels that do not depend on each other */
  STMT_COPY     /* buffers[0], from the device `source` to `device` */
} StmtKind;

typedef struct Stmt Stmt;
typedef VEC(Stmt *) Block;

struct Stmt {
  StmtKind kind;
  const Node *node;
  int device;
  double work; /* as the scheduler estimates it; 0 until it has */

  VEC(Loop) loops;
  Stores stores;
  Slots ordered;           /* indices that must run in order, because they may store to the same place */
  bool may_repeat;         /* an iteration may be done twice */
  int vector_slot, width;  /* the index that runs in SIMD lanes, and how many */
  int unroll_slot, unroll; /* a reduction's index that the schedule unrolls */

  Block blocks[2];
  Buffer *counter, *condition; /* with a `width`, the condition is a mask, and holds if any lane of it does */
  Expr *begin, *end;
  int step;
  int first_local, end_local; /* the ids of the buffers that belong to one trip */
  int64_t trips;              /* at most; UNKNOWN_TRIPS if only the run can tell */
  bool parallel;              /* its trips are lanes, which may run at the same time */
  bool generated;             /* a schedule made it, so a fault does not stop it */
  bool tiled;                 /* that schedule was the tile */
  Buffers buffers;            /* of a `for`: those that its lanes add to */

  bool solo;      /* on a GPU, each thread runs it on its own */
  Buffer *thread; /* the thread's number, in a team whose schedule has fixed its size */

  VEC(Kernel *) kernels;
  int source;
  bool in_loop, in_branch;
  const char *why; /* the reason that the host drives it; for a copy, a format for the name of the node that needs it */
  const Node *blocker; /* the node that `why` names */
  int site;            /* of a print or a call */
};

enum { UNKNOWN_TRIPS = -1 };

typedef enum { SCHEDULE_FLAT, SCHEDULE_TILE, SCHEDULE_TEAM } Schedule;

static inline const char *schedule_name(Schedule schedule) {
  return schedule == SCHEDULE_FLAT ? "flat" : schedule == SCHEDULE_TILE ? "tile" : "team";
}

/* Runs its body once for each task. */
struct Kernel {
  int number, device;
  Schedule schedule;
  Block body;
  Buffer *task; /* holds the task's number; NULL if there is one task */
  int64_t tasks;
  const Node *lanes_of; /* the map whose lanes the tasks are, so that a fault in one stops the later ones; or NULL */
  double work;
  Buffers buffers, written; /* all that it touches, and those that it writes */
  int64_t scratch_bytes;
  bool can_fail;
  Nodes nodes; /* that it computes, once find_fused_nodes has run */
               /* On a GPU: */
  bool solo;   /* a task is one thread, and not a team of them */
  int threads; /* in a group */
  int64_t most_shared_bytes;
  Buffer *thread;    /* holds a thread's number in its team */
  Buffers arguments; /* the scalars that it is given by value */
};

/* Where a kernel can report a fault or print. */
typedef struct {
  const Node *node;
  FaultKind kind;
  int axis;
} Site;

typedef struct {
  Arena *arena;
  ExprPool exprs;
  const Graph *graph;
  const Devices *devices;
  bool can_fail;
  Block body;
  Buffers buffers;
  VEC(Site) sites;
  const char *formulas[MOST_CUSTOM_OPS]; /* by user's op */
  VEC(Kernel *) kernels;
  Buffers outputs;                     /* a variable's buffer stands for its value at the end of the run */
  int64_t memory_bytes, scratch_bytes; /* on each device, and for each CPU thread */
} Program;

static inline bool on_gpu(const Program *p, int device) {
  return device != HOST && p->devices->all.at[device].kind == DEVICE_GPU;
}

static inline const GpuLimits *gpu_limits(const Program *p, int device) { return &p->devices->all.at[device].limits; }

Buffer *buffer_new(Program *p, const char *purpose, Dtype dtype, int64_t count, const Node *node);
/* A scalar that counts from 0 to below `trips`. */
Buffer *counter_new(Program *p, const char *purpose, int64_t trips, const Node *node);
Expr *x_scalar(Program *p, Buffer *buffer);

Stmt *stmt_new(Program *p, StmtKind kind, const Node *node, int device);
/* A nest over these indices, leaving out the constants among them. */
Stmt *nest_new(Program *p, const Node *node, int device, Exprs indices, Store store);
Stmt *for_new(Program *p, const Node *node, int device, Buffer *counter, int64_t trips);

Exprs store_values(Program *p, Stores stores);
/* The values and addresses of the stores. */
Exprs store_roots(Program *p, Stores stores);
Stores stores_substituted(Program *p, Stores stores, const Substitution *s);
Exprs nest_indices(Program *p, const Stmt *nest);
/* The slots that the nest's loops and reductions use. */
Slots nest_slots(const Stmt *nest);
double nest_iterations(const Stmt *nest);

/* Calls `visit` for the statement and all inside it, those of the kernels that it launches too. */
void stmt_walk(Stmt *stmt, void (*visit)(Stmt *, void *), void *context);
typedef void (*TouchFn)(Buffer *buffer, bool writes, void *context);
/* Reports the buffers that the statement itself touches, or with `deep` those of all inside it too. */
void stmt_touches(Program *p, Stmt *stmt, bool deep, TouchFn touch, void *context);
/* A loop that is long enough to look for a cancellation on its way. */
bool is_long_loop(const Stmt *stmt);
/* The traits of graph.h, for the statement and all inside it. */
unsigned stmt_traits(Stmt *stmt);
