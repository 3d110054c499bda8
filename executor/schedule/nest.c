/* The rewrites of nests that all schedules share. */
#include "executor/schedule/schedule.h"

void collapse_loops(Scheduler *s, Stmt *nest) {
  for (int i = nest->loops.count - 1; i > 0; i--) {
    Expr *pair[] = {nest->loops.at[i - 1].index, nest->loops.at[i].index};
    if (nest->ordered & (pair[0]->free | pair[1]->free) || (nest->stores.at[0].value->has & HAS_REDUCE)) continue;
    Expr *joined = x_index(s->x, pair[0]->slot, x_extent(pair[0]) * x_extent(pair[1]));
    Substitution digits = {0};
    substitute_digits(s->x, &digits, (Exprs){pair, 2, 2}, joined);
    Stores stores = stores_substituted(s->p, nest->stores, &digits);
    if ((stores.at[0].value->has | stores.at[0].address->has) & HAS_QUOTIENT) continue;
    nest->stores = stores;
    nest->loops.at[i - 1].index = joined;
    for (int j = i + 1; j < nest->loops.count; j++) nest->loops.at[j - 1] = nest->loops.at[j];
    nest->loops.count--;
  }
}

Exprs nest_reductions(Scheduler *s, const Stmt *nest) {
  Exprs parts = x_parts(s->x, store_values(s->p, nest->stores), false), reductions = {0};
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_REDUCE) PUSH(s->arena, reductions, part);
  return reductions;
}

static Expr *replace_one(Expr *x, void *pair) {
  return x == ((Expr **)pair)[0] ? ((Expr **)pair)[1] : x->has & HAS_REDUCE ? NULL : x;
}

void replace_in_stores(Scheduler *s, Stmt *nest, Expr *old, Expr *with) {
  EACH(i, nest->stores)
    nest->stores.at[i].value = x_rewrite(s->x, nest->stores.at[i].value, replace_one, (Expr *[]){old, with});
  nest->work = 0;
}

Stmt *task_loop(Scheduler *s, const Stmt *nest, Exprs indices, bool parallel, Substitution *digits) {
  int64_t tasks = x_position(s->x, indices)->high + 1;
  Stmt *loop = for_new(s->p, nest->node, nest->device, counter_new(s->p, "task", tasks, nest->node), tasks);
  loop->parallel = parallel;
  loop->generated = true;
  loop->work = nest->work;
  substitute_digits(s->x, digits, indices, x_scalar(s->p, loop->counter));
  return loop;
}

void add_tasks(Scheduler *s, Stmt *tasks, Block *out) {
  if (tasks->trips > 1)
    PUSH(s->arena, *out, tasks);
  else
    FOR_EACH(Stmt, stmt, tasks->blocks[0]) PUSH(s->arena, *out, stmt);
}

Exprs loops_except(Scheduler *s, const Stmt *nest, const Expr *a, const Expr *b) {
  Exprs indices = {0};
  EACH(i, nest->loops)
    if (nest->loops.at[i].index != a && nest->loops.at[i].index != b) PUSH(s->arena, indices, nest->loops.at[i].index);
  return indices;
}

bool can_repeat(Scheduler *s, const Stmt *nest) {
  EACH(i, nest->stores) {
    const Store *store = &nest->stores.at[i];
    if (store->adds || x_reads(s->x, store->value, store->buffer, NULL)) return false;
  }
  return !nest->ordered;
}

int64_t piece_size(int64_t extent, int64_t most, int64_t step) {
  int64_t size = round_up(divide_up(extent, divide_up(extent, most)), step);
  return size <= extent ? size : round_up(divide_up(extent, 2), step);
}

Expr *piece_start(Scheduler *s, Expr *piece, int64_t size, int64_t extent) {
  return x_op(s->x, OP_MINIMUM, x_scale_add(s->x, piece, size, x_int(s->x, 0)), x_int(s->x, extent - size));
}

Expr *next_index(Scheduler *s, Slots *used, int64_t extent) {
  Expr *index = x_fresh_index(s->x, *used, extent);
  *used |= index->free;
  return index;
}

Exprs take_unordered_loops(Scheduler *s, Stmt *nest) {
  Exprs taken = {0};
  int kept = 0;
  EACH(i, nest->loops)
    if (nest->ordered & nest->loops.at[i].index->free)
      nest->loops.at[kept++] = nest->loops.at[i];
    else
      PUSH(s->arena, taken, nest->loops.at[i].index);
  nest->loops.count = kept;
  return taken;
}
