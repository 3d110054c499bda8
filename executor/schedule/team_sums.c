/* The pass `team-sums`. Where a team's nest has fewer results than the team has threads, each long reduction is cut
 * into parts, which go through shared memory. That is repeated until the parts are few.
 *
 *   total = sum(k < 1024: x[k])   =>   each p < 128: partial[p] = sum(k < 8: x[128 * k + p])
 *                                      each p < 16: partial2[p] = sum(k < 8: partial[16 * k + p])
 *                                      total = sum(p < 16: partial2[p])
 *
 * Part p takes the terms p, p + parts and so on, so that neighbouring threads read neighbouring memory. */
#include "executor/schedule/pass.h"

/* Fewer would live in registers, and every thread would compute them all. */
enum { FEWEST_PARTS = 8 };

static Expr *store_parts(Scheduler *s, const Stmt *nest, Exprs indices, Expr *value, Block *out) {
  Expr *load = stored_first(s, nest, "partial", indices, value, out);
  LAST(*out)->nest.stores.at[0].buffer->home = s->at.kernel;
  return load;
}

/* Appends the nests that store the parts, and returns the expression that combines them. */
static Expr *interleave(Scheduler *s, const Stmt *nest, const Expr *reduce, int64_t parts, Block *out) {
  ExprPool *x = s->x;
  Expr *terms = x_size(x, reduce->args[0]);
  Expr *part = x_fresh_index(x, nest_slots(&nest->nest), parts);
  Expr *k = x_index_to(x, reduce->args[0]->slot, x_pieces(x, terms, parts));

  /* Past the last term, a part takes the identity. */
  Expr *last = x_op(x, OP_SUB, terms, x_int(x, 1)), *at = x_scale_add(x, k, parts, part);
  Expr *term = x_substitute_one(x, reduce->args[1], reduce->args[0], x_op(x, OP_MINIMUM, at, last));
  term = x_where(x, x_op(x, OP_LE, at, last), term, x_identity(x, reduce->op, term->dtype));

  Exprs results = loops_used_by(s, &nest->nest, reduce), indices = loops_used_by(s, &nest->nest, reduce);
  PUSH(s->arena, indices, part);
  if (!x_finds_index(reduce))
    return x_reduce(x, reduce->op, part, store_parts(s, nest, indices, x_reduce(x, reduce->op, k, term), out));

  /* Parts are not in order, so the answer is the lowest place among those parts whose best value is the best of all. */
  OpCode extreme = reduce->op == OP_ARGMAX ? OP_MAX : OP_MIN;
  Expr *values = store_parts(s, nest, indices, x_reduce(x, extreme, k, term), out);
  Expr *places = store_parts(s, nest, indices, x_scale_add(x, x_reduce(x, reduce->op, k, term), parts, part), out);
  Expr *best = store_parts(s, nest, results, x_reduce(x, extreme, part, values), out);
  Expr *wins = x_op(x, OP_OR, x_op(x, OP_EQ, values, best), x_op(x, OP_NE, values, values));
  return x_reduce(x, OP_MIN, part, x_where(x, wins, places, x_op(x, OP_MAXIMUM, last, x_int(x, 0))));
}

/* A power of two that the threads can cover and that leaves each some terms; 1 if parts would not gain. */
static int64_t part_count(const Scheduler *s, const Nest *nest, const Expr *reduce) {
  int64_t terms = x_extent(reduce->args[0]), parts = 1;
  if (x_keeps_order(reduce) || terms <= s->thresholds->longest_serial_reduction) return 1;

  double results = nest_iterations(nest);
  while (2 * (double)parts * results <= s->at.kernel->threads && 2 * parts * s->thresholds->terms_per_thread <= terms)
    parts *= 2;
  return (double)parts * results < FEWEST_PARTS ? 1 : parts;
}

/* Returns whether it has cut any. */
static bool cut_once(Scheduler *s, Stmt *stmt, Block *out) {
  int before = out->count;
  Exprs reductions = nest_reductions(s, &stmt->nest);
  FOR_EACH(Expr, reduce, reductions) {
    int64_t parts = part_count(s, &stmt->nest, reduce);
    if (parts < 2) continue;

    applied(s, stmt, "%lld terms, in %lld parts", (long long)x_extent(reduce->args[0]), (long long)parts);
    replace_reduction(s, stmt, reduce, interleave(s, stmt, reduce, parts, out));
  }
  return out->count > before;
}

static bool share_if_long(Scheduler *s, Stmt *stmt, Block *out) {
  if (!is_teams(s, stmt) || stmt->kind != STMT_NEST || !(stmt->nest.stores.at[0].value->has & HAS_REDUCE)) return false;

  while (cut_once(s, stmt, out)) continue;
  if (!out->count) return declined(s, stmt, "it is short, keeps its order, or has a result for every thread");

  PUSH(s->arena, *out, stmt);
  return true;
}

void share_reductions(Scheduler *s) { rewrite(s, share_if_long); }
