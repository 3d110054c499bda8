/* Lowering: from a placed graph to loop nests.
 *
 * Each value becomes an expression for one of its elements. Fusion is the one choice of whether readers inline that
 * expression or load it from a buffer (values.c). An op combines its operands' expressions (ops.c). A map with a
 * straight-line body only adds an index (inline.c); other bodies become real control flow (control.c). */
#pragma once

#include "executor/program.h"
#include "placer/place_graph.h"

typedef struct {
  int64_t max_trips;
  bool lanes_only; /* never inline a map */
} LowerOptions;

/* With no placement, everything is on the host. */
Program *lower(Arena *arena, const Graph *graph, const Placement *placement, LowerOptions options);

/* -- Shared by the files of lowering -- */

typedef struct {
  Expr *expr;
  int device;         /* that is to compute it; NO_DEVICE if any may */
  int remaining;      /* its readers in the current body that are not lowered yet */
  const Node *reader; /* one of those, or NULL for a yield */
} Lowered;

/* A body that runs as real control flow, or the top level. */
typedef struct {
  int id;
  Block *block;
  Values live;    /* includes every value with a reader to come */
  Table computed; /* by costly expression in inlined maps: its first value. Overwriting a buffer empties it. */
} Frame;

typedef struct {
  Program *p;
  ExprPool *x;
  Arena *arena;
  const Placement *placement;
  LowerOptions options;
  Lowered *values;      /* by value */
  const void **readers; /* by value: the one group of fused nodes that reads it, or MANY_READERS */
  signed char *inlines; /* by node: whether it needs no real control flow; 0 until known */
  int *chains;          /* by value: 0, or the number of the accumulator that it is a stage of */
  int chain_count;
  bool *repeated; /* by value: a later one is the same expression */
  bool found_repeat;
  int *reads;     /* by value: how often the graph names it as an operand, a yield or an output */
  bool *compared; /* by value: a reader compares it or subtracts it, and so may meet the same value again */
  Buffer **variables;

  Frame *frame;
  int frames;
  const Node *node;
  int device;
  Exprs lanes; /* the indices of the inlined maps that are open */
  Expr *lane;  /* the lane of the outermost map, or NULL */
  Expr *taken; /* inside an inlined branch, whether this arm is taken; or NULL */
} Lowering;

static inline Lowered *lowered(const Lowering *l, const Value *value) { return &l->values[value->id]; }
/* Whether nothing uses the value once the next is made from it, so that lanes may change it in place together. */
static inline bool is_linear(const Lowering *l, const Value *value) { return is_state(value) || l->chains[value->id]; }
/* Whether a scan only adds to its carries and never reads them, so that its trips are lanes (accumulators.c). */
bool only_accumulates(Lowering *l, const Node *scan);

int device_of(const Lowering *l, const Node *node);
/* Whether the node runs on a GPU but wants this operand, which may not be on the host, in host memory. */
bool wants_on_host(const Lowering *l, const Node *node, int position);
void emit_stmt(Lowering *l, Stmt *stmt);

Expr *axis_index(Lowering *l, const Type *type, int axis);
Exprs axis_indices(Lowering *l, const Type *type);
/* The open lanes and then the type's axes, as far as they are among `slots`. */
Exprs indices_among(Lowering *l, const Type *type, Slots slots);
Expr *whole_load(Lowering *l, Buffer *buffer, const Type *type);
/* The buffer that the value is, element for element, or NULL. */
Buffer *whole_buffer(Lowering *l, const Value *value);
Buffer *temporary(Lowering *l, const char *purpose, Dtype dtype, int64_t count);
/* Stores `value` for every element of the type, starting at `offset`. */
void emit_store(Lowering *l, Buffer *buffer, Expr *offset, const Type *type, Expr *value);

/* The value's expression, for a reader on the current device. */
Expr *operand(Lowering *l, const Value *value);
/* The same for a reader that evaluates each element `repeats` times. */
Expr *repeated_operand(Lowering *l, const Value *value, double repeats);
/* The same for a reader over the axes of `to` and the open lanes among `lanes`. */
Expr *broadcast_over(Lowering *l, const Value *value, const Type *to, Slots lanes);
bool is_costly(const Expr *x);
/* Puts the value in a buffer of its own, which later readers load from. */
void store_value(Lowering *l, const Value *value);
/* A buffer that holds the whole value, for reading. */
Buffer *in_buffer(Lowering *l, const Value *value);
/* Whether the current node may overwrite the buffer that the value is. */
bool can_take_over(Lowering *l, const Value *value);
/* A buffer that holds the whole value, which the current node may overwrite: the value's own, or a copy. */
Buffer *take_over(Lowering *l, const Value *value, const char *purpose);
/* Gives each buffer its value, as if all at once. */
void assign_all(Lowering *l, Buffers buffers, Values values);
/* Evaluates every pending value that can fail, so that it fails before what comes next. */
void flush_checks(Lowering *l);
/* Reports a fault of the current node where `holds` is false, and gives `holds`. */
Expr *checked(Lowering *l, FaultKind kind, int axis, Expr *holds, Expr *value);
void emit_check(Lowering *l, Expr *check);

/* Gives a value its expression, and stores it if it is not worth inlining. */
void define(Lowering *l, const Value *value, Expr *expr, int device);
void count_readers(Lowering *l, const Region *region);
void lower_nodes(Lowering *l, const Region *region);
/* Whether a changed copy can be an expression for each element, with no store. */
bool update_can_inline(const Node *node);
/* Returns the expression of the node's result, or NULL if it has none. */
Expr *lower_op(Lowering *l, const Node *node);
void lower_control(Lowering *l, const Node *node);
/* Whether the node can be part of an expression, with no control flow. */
bool can_inline(Lowering *l, const Node *node);
void lower_select(Lowering *l, const Node *node);
void lower_inlined_map(Lowering *l, const Node *node);

/* -- Bodies (bodies.c) -- */

/* An inlined map stores a value for all its lanes at once. Past this many bytes, it runs a block of lanes at a time. */
enum { MOST_LANE_BYTES = 4 << 20 };

/* What a real body hides of the frame around it. */
typedef struct {
  Frame frame, *outer;
  Values inherited;
  Lowered *saved;
} Nesting;

void enter_body(Lowering *l, Nesting *n, const Node *node, Block *block, Buffers owned);
void leave_body(Lowering *l, const Nesting *n, Buffers owned);
/* The node's captures and elements. */
Values inherited_values(Lowering *l, const Node *node);
Lowered *save_values(Lowering *l, Values values);
void restore_values(Lowering *l, Values values, const Lowered *saved);
/* Computes what a loop uses from outside before it, once. */
void prepare_loop(Lowering *l, const Node *node);
void define_elements(Lowering *l, const Node *node, Expr *trip);
void release_yields(Lowering *l, const Region *body);
/* The reduction over the first axis that is the only reader of a map's result, or NULL. */
const Node *folded_by(Lowering *l, const Value *result);
void define_folded(Lowering *l, const Value *result, Buffer *partials, int64_t rows);
