/* A model of what vector code costs. It only has to rank the ways of running one nest, and tell large from small. */
#include "executor/schedule/schedule.h"

/* Work on a GPU is counted as if in vectors of this size, so that its plans do not depend on the host. */
enum { GPU_UNIT_BYTES = 32 };
/* Results of this size leave the nearest caches, at about this rate. */
enum { FAR_BYTES = 256 << 10, BYTES_PER_CYCLE = 8 };
enum { RANDOM_COST = 50, FOLD_COST = 8, FAR_STRIDE = 64, SCATTER_COST = 3 /* beside a gather */ };

typedef struct {
  int slot, widest;
} Widths;

/* Addresses are worked out lane by lane, and random bits in parts of a vector, so they do not count. */
static bool note_width(Expr *x, void *widths) {
  Widths *w = widths;
  if (!x_uses(x, w->slot)) return false;
  if (x->dtype != BERTH_BOOL && !(x->kind == X_REDUCE && x_finds_index(x)))
    w->widest = MAX(w->widest, dtype_size(x->dtype));
  int64_t stride;
  return x->kind != X_LOAD && x->kind != X_RANDOM && x->kind != X_CHECK && !x_is_narrow_count(x, w->slot, &stride);
}

int widest_element(ExprPool *x, Exprs roots, int slot) {
  Widths widths = {slot, 4};
  x_walk(x, roots, note_width, &widths);
  return widths.widest;
}

int vector_width(ExprPool *x, Exprs roots, const Expr *index, int vector_bytes) {
  int width = vector_bytes / widest_element(x, roots, index->slot);
  while (width > 2 && width / 2 >= x_extent(index)) width /= 2;
  return width;
}

static double access_work(Expr *address, int slot, double lanes, bool whole_vectors) {
  int64_t stride;
  if (!x_stride(address, slot, &stride)) return lanes * (2 + address->size);
  if (!stride || (stride == 1 && whole_vectors)) return 1;
  return lanes * (stride > FAR_STRIDE || stride < -FAR_STRIDE ? 3 : 1.5);
}

bool divides_by_constant(const Expr *x) {
  if ((x->op != OP_FLOORDIV && x->op != OP_MOD) || is_float(x->dtype) || !x_is_const(x->args[1])) return false;
  int64_t divisor = x->args[1]->low;
  return divisor > 0 && (x->dtype == BERTH_I32 || !(divisor & (divisor - 1)));
}

bool adds_by_multiplying(const Expr *reduce) {
  const Expr *term = reduce->args[1];
  return reduce->op == OP_SUM && is_float(reduce->dtype) && x_is_arithmetic(term) && !x_is_product(term) &&
         !(term->has & (HAS_SLOW_OP | HAS_REDUCE));
}

bool op_is_lanewise(const Expr *x) {
  return (op_is(x->op, LANEWISE) && !divides_by_constant(x)) ||
         (op_is(x->op, LANEWISE_INTEGERS) && !is_float(x->dtype));
}

typedef struct {
  Arena *arena;
  Exprs parts;
} Level;

static bool list_level(Expr *x, void *level) {
  PUSH(((Level *)level)->arena, ((Level *)level)->parts, x);
  return x->kind != X_REDUCE && x->kind != X_LOAD;
}

static double reduction_work(ExprPool *x, Expr *reduce, int vector_bytes, bool *in_vectors);

/* One pass over the roots, which does `lanes` iterations along the index. */
static double pass_work(ExprPool *x, Exprs roots, const Expr *index, int width, double lanes, int vector_bytes) {
  int slot = index ? index->slot : NO_SLOT;
  Level level = {x->arena, {0}};
  x_walk(x, roots, list_level, &level);
  double work = 0;
  FOR_EACH(Expr, part, level.parts) {
    double each = x_uses(part, slot) ? lanes : 1;
    bool in_vectors;
    if (part->kind == X_LOAD) work += access_work(part->args[0], slot, lanes, !index || x_extent(index) >= width);
    if (part->kind == X_OP) work += op_cost(part->op) * (op_is_lanewise(part) ? each : 1);
    if (part->kind == X_FUSED) work += 2;
    if (part->kind == X_QUOTIENT || part->kind == X_CHECK) work += 2 * each;
    if (part->kind == X_FORMULA) work += op_cost(OP_CUSTOM) * each;
    if (part->kind == X_RANDOM) work += RANDOM_COST * MAX(1, each / 2);
    if (part->kind == X_REDUCE && !x_uses(part, slot)) work += reduction_work(x, part, vector_bytes, &in_vectors);
    if (part->kind == X_REDUCE && x_uses(part, slot))
      work += (double)x_extent(part->args[0]) *
              (1 + pass_work(x, ONE_EXPR(part->args[1]), index, width, lanes, vector_bytes));
  }
  return work;
}

static double lanes_of(const Expr *index, int width) {
  return index ? (double)x_extent(index) / (double)divide_up(x_extent(index), width) : 1;
}

static double reduction_work(ExprPool *x, Expr *reduce, int vector_bytes, bool *in_vectors) {
  const Expr *index = reduce->args[0];
  Exprs body = ONE_EXPR(reduce->args[1]);
  int width = vector_width(x, body, index, vector_bytes);
  double terms = (double)x_extent(index), lanes = lanes_of(index, width);
  double scalars = terms * (1 + pass_work(x, body, NULL, 1, 1, vector_bytes));
  double vectors = terms / lanes * (1 + pass_work(x, body, index, width, lanes, vector_bytes)) + FOLD_COST;
  *in_vectors = vectors < scalars && !x_keeps_order(reduce);
  return *in_vectors ? vectors : scalars;
}

int reduction_width(ExprPool *x, Exprs reductions, int vector_bytes) {
  Exprs bodies = {0};
  bool in_vectors;
  reduction_work(x, reductions.at[0], vector_bytes, &in_vectors);
  FOR_EACH(Expr, reduce, reductions) PUSH(x->arena, bodies, reduce->args[1]);
  return in_vectors ? vector_width(x, bodies, reductions.at[0]->args[0], vector_bytes) : 1;
}

static int unit_bytes(const Scheduler *s, const Stmt *nest) {
  return on_gpu(s->p, nest->device) ? GPU_UNIT_BYTES : s->cpu.vector_bytes;
}

double work_along(Scheduler *s, const Stmt *nest, const Expr *index, int width) {
  Exprs values = store_values(s->p, nest->stores);
  int bytes = unit_bytes(s, nest);
  double lanes = lanes_of(index, width), work = pass_work(s->x, values, index, width, lanes, bytes);
  EACH(i, nest->stores) {
    double store = access_work(nest->stores.at[i].address, index ? index->slot : NO_SLOT, lanes,
                               !index || x_extent(index) >= width);
    work += store > 1 ? SCATTER_COST * store : store;
  }
  return nest_iterations(nest) * (1 + work) / lanes;
}

double nest_work(Scheduler *s, const Stmt *nest, Expr **best) {
  double least = work_along(s, nest, NULL, 1);
  *best = NULL;
  for (int i = nest->loops.count - 1; i >= 0; i--) {
    Expr *index = nest->loops.at[i].index;
    int width = vector_width(s->x, store_values(s->p, nest->stores), index, unit_bytes(s, nest));
    double work = nest->ordered & index->free ? least : work_along(s, nest, index, width);
    if (work >= least) continue;
    least = work;
    *best = index;
  }
  double bytes = nest_iterations(nest) * dtype_size(nest->stores.at[0].buffer->dtype);
  return least + (bytes >= FAR_BYTES && !nest->ordered && !on_gpu(s->p, nest->device) ? bytes / BYTES_PER_CYCLE : 0);
}

static double block_work(Scheduler *s, Block block) {
  double work = 0;
  FOR_EACH(Stmt, stmt, block) work += stmt_work(s, stmt);
  return work;
}

static double estimate(Scheduler *s, const Stmt *stmt) {
  Expr *best;
  if (stmt->kind == STMT_NEST) return nest_work(s, stmt, &best);
  if (stmt->kind == STMT_CALL)
    return (double)MAX(1, MAX(stmt->buffers.at[0]->count, LAST(stmt->buffers)->count)) * op_cost(OP_CUSTOM);
  if (stmt->kind == STMT_SORT) return (double)stmt->trips * op_cost(OP_ARGSORT);
  double first = block_work(s, stmt->blocks[0]), second = block_work(s, stmt->blocks[1]);
  if (stmt->kind == STMT_IF || stmt->kind == STMT_PRINT) return 1 + MAX(first, second);
  return (stmt->trips == UNKNOWN_TRIPS ? GUESSED_TRIPS : (double)stmt->trips) * (1 + first + second);
}

double stmt_work(Scheduler *s, Stmt *stmt) {
  if (stmt->work == 0) stmt->work = estimate(s, stmt);
  return stmt->work;
}

bool fills_device(Scheduler *s, Stmt *stmt) {
  return stmt_work(s, stmt) >= (on_gpu(s->p, stmt->device) ? LAUNCH_WORK : PARALLEL_WORK);
}

bool is_large(Scheduler *s, Stmt *stmt) { return s->forced ? s->forced != FORCE_TEAM : fills_device(s, stmt); }
