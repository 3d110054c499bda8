/* Splits long reductions into parts, for threads to share and so that a part of their operands stays in the cache. */
#include "executor/schedule/schedule.h"

enum {
  LONGEST_REDUCTION = 8192, /* a longer one is split anyway, so that a part of its operands stays in the cache */
  MOST_PARTIALS = 1 << 20,
  MOST_PARTS = 256,
  PART_MULTIPLE = 64,
};

Expr *reduction_part(Scheduler *s, const Expr *reduce, Expr *start, int64_t length) {
  Expr *k = x_index(s->x, reduce->args[0]->slot, length);
  Expr *part = x_reduce(s->x, reduce->op, k,
                        x_substitute_one(s->x, reduce->args[1], reduce->args[0], x_scale_add(s->x, start, 1, k)));
  return x_finds_index(reduce) ? x_op(s->x, OP_ADD, start, part) : part;
}

/* Stores a result for each part, and returns the expression that combines them. Where taking a term twice does no
 * harm the last part overlaps the one before, and otherwise the leftover terms are added at the end. */
static Expr *split(Scheduler *s, const Stmt *nest, Expr *reduce, int64_t length, Block *out) {
  int64_t terms = x_extent(reduce->args[0]);
  bool overlaps = reduce->op != OP_SUM && reduce->op != OP_PROD;
  int64_t parts = overlaps ? divide_up(terms, length) : terms / length;
  Expr *part = x_fresh_index(s->x, nest_slots(nest), parts), *start = x_op(s->x, OP_MUL, part, x_int(s->x, length));
  Exprs indices = {0};
  PUSH(s->arena, indices, part);
  EACH(i, nest->loops)
    if (reduce->free & nest->loops.at[i].index->free) PUSH(s->arena, indices, nest->loops.at[i].index);
  Expr *address = x_position(s->x, indices), *body = reduce->args[1];
  bool whole_terms = length == 1;
  Expr *value = whole_terms
                    ? x_substitute_one(s->x, body, reduce->args[0], part)
                    : reduction_part(s, reduce, x_op(s->x, OP_MINIMUM, start, x_int(s->x, terms - length)), length);
  Buffer *partials = buffer_new(s->p, "partial", value->dtype, address->high + 1, nest->node);
  PUSH(s->arena, *out,
       nest_new(s->p, nest->node, nest->device, indices, (Store){partials, address, value, .adds = false}));

  Expr *partial = x_load(s->x, partials, address);
  if (x_finds_index(reduce) && !whole_terms) {
    Expr *winner = x_reduce(s->x, reduce->op, part, x_substitute_one(s->x, body, reduce->args[0], partial));
    Buffer *winners = buffer_new(s->p, "winner", BERTH_I64, partials->count / parts, nest->node);
    Exprs outer = {indices.at + 1, indices.count - 1, 0};
    PUSH(s->arena, *out,
         nest_new(s->p, nest->node, nest->device, outer,
                  (Store){winners, x_position(s->x, outer), winner, .adds = false}));
    return x_substitute_one(s->x, partial, part, x_load(s->x, winners, x_position(s->x, outer)));
  }
  Expr *total = x_reduce(s->x, reduce->op, part, partial);
  if (overlaps || !(terms % length)) return total;
  return x_op(s->x, OPS[reduce->op].combine, total,
              reduction_part(s, reduce, x_int(s->x, parts * length), terms % length));
}

static int64_t part_length(const Expr *reduce, double outputs, int64_t wanted_outputs, int64_t shortest) {
  int64_t terms = x_extent(reduce->args[0]);
  bool few = outputs < (double)wanted_outputs, nested = reduce->args[1]->has & HAS_REDUCE;
  /* A reduction that keeps its order has no parts, but threads can still share the work on its terms. */
  bool costly_terms = nested || (x_keeps_order(reduce) && reduce->args[1]->has & HAS_SLOW_OP);
  if (few && costly_terms && outputs * (double)terms <= MOST_PARTIALS) return 1;
  if (x_keeps_order(reduce)) return terms;
  if (!few && (terms <= LONGEST_REDUCTION || nested)) return terms;
  int64_t parts = (int64_t)MIN(MAX(MOST_PARTS, (double)wanted_outputs / outputs), MOST_PARTIALS / outputs);
  int64_t length = MAX(terms / MAX(parts, 1), shortest);
  return length < PART_MULTIPLE ? length : length / PART_MULTIPLE * PART_MULTIPLE;
}

bool split_reductions(Scheduler *s, Stmt *nest, int64_t wanted_outputs, int64_t shortest, Block *out) {
  int before = out->count;
  Exprs reductions = nest_reductions(s, nest);
  FOR_EACH(Expr, reduce, reductions) {
    int64_t length = part_length(reduce, nest_iterations(nest), wanted_outputs, shortest),
            terms = x_extent(reduce->args[0]);
    if (!s->forced && column_index(s, nest, reduce)) length = terms / divide_up(terms, MOST_STREAMED_ROWS);
    if (terms >= 2 * length) replace_in_stores(s, nest, reduce, split(s, nest, reduce, length, out));
  }
  return out->count > before;
}
