/* The flat schedule on a CPU, and the rewrites of nests that all schedules share. */
#include "executor/tile.h"

enum {
  LONGEST_UNROLLED_LOOP = 4,
  MOST_UNROLLED_SIZE = 400,
  SHARING_ROWS = 4,
  ENOUGH_TASKS = 64,
  MOST_TASKS = 4096,
  ENOUGH_OUTPUTS = 256,     /* with fewer, a large reduction is split so that threads can share it */
  LONGEST_REDUCTION = 8192, /* a longer one is split anyway, so that a part of its operands stays in the cache */
  MOST_PARTIALS = 1 << 20,
  MOST_PARTS = 256,
  PART_MULTIPLE = 64
};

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
  if (few && nested && outputs * (double)terms <= MOST_PARTIALS) return 1;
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

/* A loop whose iterations all read the same vectors in a reduction, so that doing several at once saves loads. */
static Loop *loop_sharing_loads(Scheduler *s, Stmt *nest, const Expr *vector) {
  Exprs reductions = nest_reductions(s, nest);
  for (int i = nest->loops.count - 1; i >= 0 && !nest->ordered; i--) {
    const Expr *index = nest->loops.at[i].index;
    if (index == vector || x_extent(index) < 2L * SHARING_ROWS) continue;
    FOR_EACH(Expr, reduce, reductions)
      if (x_uses(reduce, index->slot) &&
          some_load_ignores(x_parts(s->x, ONE_EXPR(reduce), true), reduce->args[0], vector, index))
        return &nest->loops.at[i];
  }
  return NULL;
}

/* Orders the loops as: the others, the vector loop, and the short ones, which are unrolled whole. */
static void arrange_loops(Scheduler *s, Stmt *nest, Expr *vector) {
  Exprs values = store_values(s->p, nest->stores);
  const Expr *value = values.at[0];
  int copies = 1, kept = 0;
  VEC(Loop) inner = {0};
  if (vector) {
    nest->may_repeat = can_repeat(s, nest);
    nest->vector_slot = vector->slot;
    nest->width = vector_width(s->x, values, vector, s->cpu.vector_bytes);
    PUSH(s->arena, inner, (Loop){.index = vector, .unroll = 1});
  }
  for (int i = nest->loops.count - 1; i >= 0; i--) {
    Loop *loop = &nest->loops.at[i];
    int64_t extent = x_extent(loop->index);
    if (loop->index == vector || nest->ordered & loop->index->free || extent * copies > LONGEST_UNROLLED_LOOP ||
        extent * value->size > MOST_UNROLLED_SIZE)
      continue;
    copies *= loop->unroll = (int)extent;
    PUSH(s->arena, inner, *loop);
  }
  /* A reduction in each lane is one long chain of additions; several vectors side by side hide its latency. */
  if (vector && value->has & HAS_REDUCE && copies == 1)
    inner.at[0].unroll = (int)clamp(x_extent(vector) / nest->width, 1,
                                    value->size <= 8    ? 8
                                    : value->size <= 32 ? 2
                                                        : 1);
  Loop *sharing = vector && value->has & HAS_REDUCE && copies == 1 && inner.at[0].unroll == 2
                      ? loop_sharing_loads(s, nest, vector)
                      : NULL;
  EACH(i, nest->loops) {
    Loop loop = nest->loops.at[i];
    if (loop.index == vector || loop.unroll > 1) continue;
    if (&nest->loops.at[i] == sharing) loop.unroll = SHARING_ROWS;
    nest->loops.at[kept++] = loop;
  }
  EACH(i, inner) nest->loops.at[kept++] = inner.at[i];
}

/* The first loops become digits of the task's number, and the last of those is cut into chunks. */
static Stmt *into_tasks(Scheduler *s, Stmt *nest) {
  int64_t wanted = s->forced ? ENOUGH_TASKS : clamp((int64_t)MIN(nest->work / TASK_WORK, MOST_TASKS), 2, MOST_TASKS),
          tasks = 1;
  Exprs indices = {0};
  while (indices.count + 1 < nest->loops.count && nest->loops.at[indices.count].index->slot != nest->vector_slot &&
         nest->loops.at[indices.count].unroll == 1 &&
         nest->loops.at[indices.count + 1].unroll != x_extent(nest->loops.at[indices.count + 1].index) &&
         tasks * x_extent(nest->loops.at[indices.count].index) < wanted) {
    tasks *= x_extent(nest->loops.at[indices.count].index);
    PUSH(s->arena, indices, nest->loops.at[indices.count].index);
  }
  nest->loops.at += indices.count;
  nest->loops.count -= indices.count;
  Loop *cut = &nest->loops.at[0];
  int64_t extent = x_extent(cut->index),
          pass = (int64_t)cut->unroll * (cut->index->slot == nest->vector_slot ? nest->width : 1);
  cut->chunk = round_up(divide_up(extent, divide_up(wanted, tasks)), pass);
  Expr *chunk = x_fresh_index(s->x, nest_slots(nest) | x_position(s->x, indices)->free, divide_up(extent, cut->chunk));
  PUSH(s->arena, indices, chunk);
  Substitution digits = {0};
  Stmt *loop = task_loop(s, nest, indices, true, &digits);
  if (!x_is_const(chunk))
    cut->begin = x_scale_add(s->x, x_substitute(s->x, chunk, &digits), cut->chunk, x_int(s->x, 0));
  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, loop->blocks[0], nest);
  return loop;
}

bool fills_device(Scheduler *s, Stmt *stmt) {
  return stmt_work(s, stmt) >= (on_gpu(s->p, stmt->device) ? LAUNCH_WORK : PARALLEL_WORK);
}

bool is_large(Scheduler *s, Stmt *stmt) { return s->forced ? s->forced != FORCE_TEAM : fills_device(s, stmt); }

void schedule_flat(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  Expr *vector;
  collapse_loops(s, nest);
  if (schedule_turn(s, nest, parallel, out)) return;
  nest->work = nest_work(s, nest, &vector);
  arrange_loops(s, nest, vector);
  PUSH(s->arena, *out,
       parallel && nest->loops.count && !nest->ordered && is_large(s, nest) ? into_tasks(s, nest) : nest);
}

static void schedule_unsplit(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  if (s->forced != FORCE_FLAT && schedule_tile(s, nest, parallel, out)) return;
  if (!schedule_columns(s, nest, parallel, out)) schedule_flat(s, nest, parallel, out);
}

void schedule_nest(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  Block parts = {0};
  nest = split_edges(s, nest, parallel, out);
  int levels = __builtin_popcountll(nest->stores.at[0].value->bound);
  /* Forced schedules are for tests, which should meet a split at the sizes that they can afford. */
  if (parallel && is_large(s, nest))
    split_reductions(s, nest, s->forced ? 4 : ENOUGH_OUTPUTS, s->forced ? 8 : LONGEST_REDUCTION / 8, &parts);
  /* Where the parts are whole terms, the reductions inside those may need splitting in turn. */
  FOR_EACH(Stmt, part, parts)
    (__builtin_popcountll(part->stores.at[0].value->bound) < levels ? schedule_nest : schedule_unsplit)(s, part,
                                                                                                        parallel, out);
  schedule_unsplit(s, nest, parallel, out);
}
