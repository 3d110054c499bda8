/* A reduction down the columns of a large matrix. Finishing a few columns at a time would jump from row to row, which
 * no prefetcher follows. So each task keeps a row of running totals, and folds a few whole rows into it at a time. */
#include "executor/schedule/schedule.h"

enum {
  ROWS_AT_ONCE = 4,
  FEWEST_ROWS = 16,
  WIDE_BYTES = 512,      /* of a row; the lines of a shorter one are fetched together anyway */
  LARGE_BYTES = 1 << 20, /* of the matrix; a smaller one is in the cache */
  MOST_TOTAL_BYTES = 16 << 10,
  FEWEST_TASKS = 16
};

Expr *column_index(Scheduler *s, const Stmt *nest, Expr *reduce) {
  if (!nest->loops.count || x_finds_index(reduce) || x_keeps_order(reduce) ||
      reduce->args[1]->has & (HAS_REDUCE | HAS_CHECK) || on_gpu(s->p, nest->device))
    return NULL;
  Expr *column = LAST(nest->loops).index, *row = reduce->args[0];
  Exprs parts = x_parts(s->x, ONE_EXPR(reduce->args[1]), false);
  FOR_EACH(Expr, load, parts) {
    if (load->kind != X_LOAD || !x_uses(load, row->slot) || !x_is_contiguous(load->args[0], column->slot)) continue;
    bool read_once = true;
    EACH(i, nest->loops) read_once &= x_uses(load, nest->loops.at[i].index->slot);
    bool large = x_extent(row) >= FEWEST_ROWS && x_extent(column) * dtype_size(load->dtype) >= WIDE_BYTES &&
                 buffer_bytes(load->buffer) >= LARGE_BYTES;
    if (read_once && (s->forced ? x_extent(row) > ROWS_AT_ONCE : large)) return column;
  }
  return NULL;
}

bool schedule_columns(Scheduler *s, Stmt *nest, bool parallel, Block *out) {
  Exprs reductions = nest_reductions(s, nest);
  Expr *column = reductions.count == 1 && can_repeat(s, nest) ? column_index(s, nest, reductions.at[0]) : NULL;
  if (!column || x_extent(reductions.at[0]->args[0]) > 2L * MOST_STREAMED_ROWS) return false;
  Expr *reduce = reductions.at[0];
  Slots used = nest_slots(nest);
  Exprs outer = loops_except(s, nest, column, NULL);
  int64_t columns = x_extent(column), rows = x_extent(reduce->args[0]), first = (rows - 1) % ROWS_AT_ONCE + 1;
  int64_t pieces = parallel ? divide_up(FEWEST_TASKS, x_position(s->x, outer)->high + 1) : 1;
  int64_t most = clamp(divide_up(columns, pieces) * dtype_size(reduce->dtype), 4L * WIDE_BYTES, MOST_TOTAL_BYTES);
  int64_t size = piece_size(columns, most / dtype_size(reduce->dtype), 1);
  PUSH(s->arena, outer, next_index(s, &used, divide_up(columns, size)));
  Expr *j = next_index(s, &used, size), *pass = next_index(s, &used, (rows - first) / ROWS_AT_ONCE);
  Buffer *running = buffer_new(s->p, "running", reduce->dtype, size, nest->node);
  Expr *total = x_load(s->x, running, j);

  Substitution piece = {0}, digits = {0};
  substitution_add(&piece, column, x_scale_add(s->x, piece_start(s, LAST(outer), size, columns), 1, j));
  stmt_work(s, nest);
  Stmt *tasks = task_loop(s, nest, outer, parallel && is_large(s, nest), &digits);
  Expr *more = reduction_part(s, reduce, x_scale_add(s->x, pass, ROWS_AT_ONCE, x_int(s->x, first)), ROWS_AT_ONCE);
  replace_in_stores(s, nest, reduce, total);
  Store stores[] = {{running, j, reduction_part(s, reduce, x_int(s->x, 0), first), .adds = false},
                    {running, j, x_op(s->x, OPS[reduce->op].combine, total, more), .adds = false},
                    nest->stores.at[0]};
  for (int i = 0; i < LENGTH(stores); i++) {
    Store store = stores_substituted(s->p, stores_substituted(s->p, (Stores){&stores[i], 1, 1}, &piece), &digits).at[0];
    Stmt *step =
        nest_new(s->p, nest->node, nest->device, (Exprs){(Expr *[]){i == 1 ? pass : x_int(s->x, 0), j}, 2, 2}, store);
    step->ordered = i == 1 ? pass->free : 0;
    schedule_flat(s, step, false, &tasks->blocks[0]);
  }
  add_tasks(s, tasks, out);
  return true;
}
