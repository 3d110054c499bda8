/* Reductions as loops. Each has a few running totals, so that their additions overlap in time, and long float sums are
 * added in blocks, and blocks of blocks, so that they keep their digits. The arithmetic on totals is itself built as
 * expressions, which makes it the same code for scalars and vectors. */
#include "executor/emit/emit.h"

#include <inttypes.h>

enum {
  CHAINS = 8, /* independent operations that keep a processor's pipelines full */
  MOST_TOTALS = 4,
  UNROLLED_PASSES = 4,
  LONG_LOOP = 64,
  BLOCK_TERMS = 128, /* in one total */
  TILE_BLOCK_TERMS =
      512, /* a register tile has no room for a second set of totals, so it adds them to memory less often */
  BLOCKS_IN_A_BLOCK = 32
};

/* A running result. argmax and argmin keep the best value and where it was. */
typedef struct {
  Expr *value, *at;
} Total;

typedef struct {
  Emitter *e;
  Exprs reductions;
  Expr *index;
  int totals; /* for each reduction */
  int lanes;  /* of a vector along the index, or 1 */
  int64_t step;
  Expr *one; /* that the compiler cannot see through; NULL if no sum adds by multiplying */
} Reducer;

static Expr *variable(Emitter *e, const char *stem, Expr *first, bool vector) {
  const char *name = fresh_variable(e, stem), *text = (vector ? emit_vector : emit_value)(e, first);
  text_line(&e->out, "%s %s = %s;", type_name(e, first->dtype, vector), name, text);
  return x_variable(e->x, first->dtype, name, vector ? e->vectors.slot : NO_SLOT);
}

static Total total_new(const Reducer *r, const Expr *reduce) {
  Emitter *e = r->e;
  Dtype dtype = reduce->args[1]->dtype;
  bool vector = e->vectors.slot != NO_SLOT, narrow = dtype_size(dtype) == 4 && x_extent(r->index) <= INT32_MAX;
  Total total = {variable(e, "total", x_const(e->x, dtype, op_identity(reduce->op, dtype)), vector), NULL};
  if (x_finds_index(reduce)) total.at = variable(e, "at", x_number(e->x, narrow ? BERTH_I32 : BERTH_I64, 0), vector);
  return total;
}

/* Whether `a` comes before `b` for argmax or argmin: NaN before everything, and then by size. */
static Expr *beats(ExprPool *x, OpCode op, Expr *a, Expr *b) {
  if (!is_float(a->dtype)) return x_op(x, op == OP_ARGMAX ? OP_GT : OP_LT, a, b);
  return x_op(x, OP_AND, x_op(x, OP_NOT, x_op(x, op == OP_ARGMAX ? OP_LE : OP_GE, a, b), NULL), x_op(x, OP_EQ, b, b));
}

/* With `later`, b is known to come from after a. */
static Total combine(ExprPool *x, OpCode op, Total a, Total b, bool later) {
  if (!a.at) return (Total){x_combine(x, op, a.value, b.value), NULL};
  Expr *take = beats(x, op, b.value, a.value);
  if (!later)
    take = x_op(x, OP_OR, take,
                x_op(x, OP_AND, x_op(x, OP_NOT, beats(x, op, a.value, b.value), NULL), x_op(x, OP_LT, b.at, a.at)));
  return (Total){x_where(x, take, b.value, a.value), x_where(x, take, b.at, a.at)};
}

/* Which of a few terms is the best cannot be predicted, and compilers make branches of choices between scalars. */
static Total take_with_no_branch(ExprPool *x, OpCode op, Total a, Total b) {
  Expr *step = x_op(x, OP_MUL, x_cast(x, beats(x, op, b.value, a.value), a.at->dtype), x_op(x, OP_SUB, b.at, a.at));
  return (Total){x_op(x, op == OP_ARGMAX ? OP_MAXIMUM : OP_MINIMUM, a.value, b.value), x_op(x, OP_ADD, a.at, step)};
}

static void assign(Emitter *e, Total to, Total from) {
  const char *(*emit)(Emitter *, Expr *) = is_vector(e, to.value) ? emit_vector : emit_value;
  const char *value = emit(e, from.value), *at = to.at ? emit(e, from.at) : NULL;
  text_line(&e->out, "%s = %s;", to.value->name, value);
  if (at) text_line(&e->out, "%s = %s;", to.at->name, at);
}

/* The positions of the lanes of a vector along the index, counted from 0. */
static Expr *lane_offsets(const Reducer *r, Dtype dtype) {
  Emitter *e = r->e;
  Text text = {.arena = e->arena};
  text_add(&text, "((%s){0", type_name(e, dtype, true));
  for (int lane = 1; lane < r->lanes; lane++) text_add(&text, ", %d", lane);
  text_add(&text, "})");
  return x_variable(e->x, dtype, text.chars, e->vectors.slot);
}

static Expr *position(const Reducer *r, Dtype dtype, int64_t offset) {
  ExprPool *x = r->e->x;
  Expr *first = x_op(x, OP_ADD, x_cast(x, x_variable(x, BERTH_I64, r->e->indices[r->index->slot], NO_SLOT), dtype),
                     x_number(x, dtype, (double)offset));
  return r->lanes > 1 ? x_op(x, OP_ADD, first, lane_offsets(r, dtype)) : first;
}

/* Adds `count` scalars or vectors, from the open index on, each to a total of its own. It leaves out the first `seen`
 * lanes. */
static void emit_pass(const Reducer *r, const Total *totals, int count, int seen) {
  Emitter *e = r->e;
  Exprs terms = {0};
  for (int u = 0; u < count; u++)
    FOR_EACH(Expr, reduce, r->reductions)
      PUSH(e->arena, terms,
           x_substitute_one(e->x, reduce->args[1], r->index,
                            x_op(e->x, OP_ADD, r->index, x_int(e->x, (int64_t)u * r->lanes))));
  emit_together(e, terms);
  emit_strided_loads(e, terms);
  EACH(i, terms) {
    OpCode op = r->reductions.at[i % r->reductions.count]->op;
    Total term = {terms.at[i], totals[i].at
                                   ? position(r, totals[i].at->dtype, (int64_t)(i / r->reductions.count) * r->lanes)
                                   : NULL};
    if (r->lanes > 1 && (seen || e->vectors.active < r->lanes)) {
      Dtype counts = e->vectors.mask_bytes == 4 ? BERTH_I32 : BERTH_I64;
      Expr *in_use = x_op(e->x, seen ? OP_GE : OP_LT, lane_offsets(r, counts),
                          x_number(e->x, counts, seen ? seen : e->vectors.active));
      term.value =
          x_where(e->x, in_use, term.value, x_const(e->x, term.value->dtype, op_identity(op, term.value->dtype)));
    }
    if (r->one && r->one->dtype == term.value->dtype && adds_by_multiplying(r->reductions.at[i % r->reductions.count]))
      term.value = x_op(e->x, OP_MUL, term.value, r->one);
    bool is_short = term.at && e->vectors.slot == NO_SLOT && x_extent(r->index) <= CHAINS && !e->gpu;
    assign(e, totals[i],
           is_short ? take_with_no_branch(e->x, op, totals[i], term) : combine(e->x, op, totals[i], term, true));
  }
}

static bool is_long_sum(const Expr *reduce) { return reduce->op == OP_SUM && is_float(reduce->dtype); }

/* The terms in each block of a span this long, or 0 if it is added up in one go. */
static int64_t block_size(const Reducer *r, int64_t span) {
  bool sums = false;
  FOR_EACH(Expr, reduce, r->reductions) sums |= is_long_sum(reduce);
  bool is_tile = r->e->nest->tiled && x_extent(r->index) / r->step <= (int64_t)TILE_BLOCK_TERMS * BLOCKS_IN_A_BLOCK / 4;
  int64_t block = r->step * (is_tile ? TILE_BLOCK_TERMS : BLOCK_TERMS);
  if (!sums || span <= block) return 0;
  while (block * BLOCKS_IN_A_BLOCK < span) block *= BLOCKS_IN_A_BLOCK;
  return block;
}

/* A loop of a few passes ends in a branch that is hard to predict. A register tile has few instructions to spare for
 * counting. Unrolling does not repay a short loop's leftover passes.
 */
static bool is_unrolled(const Reducer *r, int64_t passes) {
  if (r->e->gpu || r->reductions.at[0]->args[1]->has & (HAS_REDUCE | HAS_SLOW_OP | HAS_CHECK)) return false;
  if (!r->e->nest->tiled) return passes > 1 && passes <= UNROLLED_PASSES;
  return (passes >= LONG_LOOP || (passes > UNROLLED_PASSES && !(passes % UNROLLED_PASSES)));
}

static void emit_span(const Reducer *r, const Total *totals, const char *begin, const char *end, int64_t span) {
  Emitter *e = r->e;
  EmitScope scope = scope_begin(e);
  int64_t block = block_size(r, span);
  if (!block && is_unrolled(r, span / r->step)) text_line(&e->out, "#pragma GCC unroll %d", UNROLLED_PASSES);
  const char *name = block ? fresh_variable(e, "from") : open_index(e, r->index);
  text_line(&e->out, "for (i64 %1$s = %2$s; %1$s < %3$s; %1$s += %4$" PRId64 ") {", name, begin, end,
            block ? block : r->step);
  if (block) {
    int count = r->totals * r->reductions.count;
    Total *inner = arena_copy(e->arena, totals, (size_t)count * sizeof *totals);
    const char *stop = fresh_variable(e, "to");
    text_line(&e->out, "const i64 %1$s = %2$s + %3$" PRId64 " < %4$s ? %2$s + %3$" PRId64 " : %4$s;", stop, name, block,
              end);
    for (int i = 0; i < count; i++)
      if (is_long_sum(r->reductions.at[i % r->reductions.count]))
        inner[i] = total_new(r, r->reductions.at[i % r->reductions.count]);
    emit_span(r, inner, name, stop, block);
    for (int i = 0; i < count; i++)
      if (inner[i].value != totals[i].value)
        text_line(&e->out, "%s += %s;", totals[i].value->name, inner[i].value->name);
  } else {
    emit_pass(r, totals, r->totals, 0);
  }
  text_line(&e->out, "}");
  scope_end(e, scope);
}

/* A last vector that is not full starts early where it can, because a whole one is far quicker to load. */
static void emit_leftover(const Reducer *r, const Total *totals, int64_t start, int count, int active) {
  Emitter *e = r->e;
  if (!count || !active) return;
  int seen = start ? r->lanes - active : 0;
  EmitScope scope = scope_begin(e);
  text_line(&e->out, "{");
  text_line(&e->out, "const i64 %s = %" PRId64 ";", open_index(e, r->index), start - seen);
  if (r->lanes > 1) e->vectors.active = active + seen;
  emit_pass(r, totals, count, seen);
  text_line(&e->out, "}");
  scope_end(e, scope);
}

/* Part `which` of a vector, seen with the current, smaller width. */
static Expr *piece(Emitter *e, const char *vector, Dtype dtype, int which) {
  bool scalar = e->vectors.slot == NO_SLOT;
  const char *text = scalar ? arena_format(e->arena, dtype == BERTH_BOOL ? "(%s[%d] & 1)" : "%s[%d]", vector, which)
                            : arena_format(e->arena, "((const %s *)&%s)[%d]", type_name(e, dtype, true), vector, which);
  return x_variable(e->x, dtype, text, e->vectors.slot);
}

/* Halves the vector until it is a scalar. */
static Total fold_lanes(Emitter *e, OpCode op, Total total) {
  while (e->vectors.slot != NO_SLOT) {
    const char *value = emit_value(e, total.value), *at = total.at ? emit_value(e, total.at) : NULL;
    e->vectors.active = e->vectors.width /= 2;
    if (e->vectors.width == 1) e->vectors = SCALARS;
    Total halves[2];
    for (int i = 0; i < 2; i++)
      halves[i] = (Total){piece(e, value, total.value->dtype, i), at ? piece(e, at, total.at->dtype, i) : NULL};
    total = combine(e->x, op, halves[0], halves[1], false);
  }
  return total;
}

static const char *finish(const Reducer *r, const Total *totals, int which) {
  Emitter *e = r->e;
  const Expr *reduce = r->reductions.at[which];
  Vectors vectors = e->vectors;
  Total total = totals[which];
  for (int u = 1; u < r->totals; u++)
    total = combine(e->x, reduce->op, total, totals[u * r->reductions.count + which], false);
  if (r->lanes > 1) total = fold_lanes(e, reduce->op, total);
  const char *name = emit_value(e, total.at ? x_cast(e->x, total.at, BERTH_I64) : total.value);
  e->vectors = vectors;
  return name;
}

static int total_count(const Reducer *r, Exprs bodies) {
  const Expr *body = bodies.at[0];
  int64_t passes = x_extent(r->index) / r->lanes;
  if (x_keeps_order(r->reductions.at[0])) return 1;
  if (r->index->slot == r->e->nest->unroll_slot && body->has & HAS_REDUCE)
    return (int)clamp(passes, 1, r->e->nest->unroll);
  if (body->has & (HAS_REDUCE | HAS_SLOW_OP | HAS_CHECK) || body->size > 4 * CHAINS) return 1;
  return (int)clamp(MIN(CHAINS / bodies.count, passes / MOST_TOTALS), 1, MOST_TOTALS);
}

void emit_reductions(Emitter *e, Exprs reductions) {
  Reducer r = {e, reductions, reductions.at[0]->args[0], .lanes = 1};
  Exprs bodies = {0};
  FOR_EACH(Expr, reduce, reductions) PUSH(e->arena, bodies, reduce->args[1]);
  emit_invariants(e, bodies);
  Vectors outer = e->vectors;
  if (!is_vector(e, reductions.at[0])) {
    r.lanes = e->vector_bytes ? reduction_width(e->x, reductions, e->vector_bytes) : 1;
    e->vectors =
        r.lanes > 1 ? (Vectors){r.index->slot, r.lanes, r.lanes, widest_element(e->x, bodies, r.index->slot)} : SCALARS;
  }
  if (e->nest->tiled && e->vectors.slot != NO_SLOT && adds_by_multiplying(reductions.at[0]))
    r.one =
        variable(e, "one", x_cast(e->x, x_variable(e->x, BERTH_I32, "ONE", NO_SLOT), reductions.at[0]->dtype), true);
  r.totals = total_count(&r, bodies);
  r.step = (int64_t)r.totals * r.lanes;
  Total *totals = NEW_ARRAY(e->arena, Total, r.totals * reductions.count);
  for (int i = 0; i < r.totals * reductions.count; i++) totals[i] = total_new(&r, reductions.at[i % reductions.count]);

  int64_t terms = x_extent(r.index), whole = terms / r.step * r.step, rest = terms - whole;
  if (whole) emit_span(&r, totals, "0", arena_format(e->arena, "%" PRId64, whole), whole);
  emit_leftover(&r, totals, whole, (int)(rest / r.lanes), r.lanes);
  emit_leftover(&r, totals, terms - rest % r.lanes, 1, (int)(rest % r.lanes));

  const char **names = NEW_ARRAY(e->arena, const char *, reductions.count);
  EACH(i, reductions) names[i] = finish(&r, totals, i);
  e->vectors = outer;
  EACH(i, reductions) give_name(e, reductions.at[i], names[i]);
}
