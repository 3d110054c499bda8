/* Large nests and lanes on a GPU: which work each thread or block gets. */
#include "executor/schedule/tile.h"

enum {
  ENOUGH_THREADS = 1 << 16,
  ENOUGH_BLOCKS = 512,
  SHORTEST_SHARED_REDUCTION = 64, /* terms worth a block's threads */
  LARGEST_PRIVATE = 16,           /* elements of an array that a thread keeps to itself */
  MOST_THREAD_WORK = 100,         /* of one nest in a lane that one thread runs */
  CHECKPOINT_FACTOR = 64          /* for both, where a gradient clears or copies its checkpoints */
};

static bool reads_along(Scheduler *s, Expr *reduce) {
  Exprs parts = x_parts(s->x, ONE_EXPR(reduce), true);
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_LOAD && x_is_contiguous(part->args[0], reduce->args[0]->slot)) return true;
  return false;
}

/* Neighbouring threads should read neighbouring memory, so a reduction along rows takes a block for each result. So
 * does one with too few results to give every thread its own. */
static bool wants_blocks(Scheduler *s, const Stmt *nest, bool even_with_few) {
  Exprs reductions = nest_reductions(s, nest);
  FOR_EACH(Expr, reduce, reductions) {
    bool few = even_with_few && nest_iterations(nest) < 8 * ENOUGH_BLOCKS;
    if (x_keeps_order(reduce)) continue;
    if (x_extent(reduce->args[0]) >= (s->forced ? 8 : SHORTEST_SHARED_REDUCTION) && (few || reads_along(s, reduce)))
      return true;
  }
  return false;
}

/* Each result is a task. Adds at computed places become atomic; stores there stay in order, within each task. */
static void spread_nest(Scheduler *s, Stmt *nest, Block *out) {
  collapse_loops(s, nest);
  stmt_work(s, nest);
  if (nest->ordered && nest->stores.at[0].adds) {
    nest->stores.at[0].atomic = true;
    nest->ordered = 0;
  }
  bool blocks = wants_blocks(s, nest, true) && !nest->ordered;
  Substitution digits = {0};
  Stmt *tasks = task_loop(s, nest, take_unordered_loops(s, nest), true, &digits);
  tasks->solo = !blocks;
  nest->stores = stores_substituted(s->p, nest->stores, &digits);
  PUSH(s->arena, tasks->blocks[0], nest);
  PUSH(s->arena, *out, tasks);
}

static void schedule_unsplit(Scheduler *s, Stmt *nest, Block *out) {
  if (!is_large(s, nest))
    PUSH(s->arena, *out, nest);
  else if (s->forced == FORCE_FLAT || !schedule_gpu_tile(s, nest, out))
    spread_nest(s, nest, out);
}

void schedule_gpu_nest(Scheduler *s, Stmt *nest, Block *out) {
  Block first = {0}, parts = {0};
  if (is_large(s, nest) && s->forced != FORCE_FLAT && extract_tile(s, nest, &first))
    FOR_EACH(Stmt, stmt, first) schedule_gpu_nest(s, stmt, out);
  int levels = __builtin_popcountll(nest->stores.at[0].value->bound);
  bool tiles = tile_shapes(s, nest).count, blocks = !tiles && wants_blocks(s, nest, false);
  if (is_large(s, nest))
    split_reductions(s, nest,
                     s->forced ? 4
                     : blocks  ? ENOUGH_BLOCKS
                               : ENOUGH_THREADS,
                     s->forced ? 8
                     : blocks  ? 4096
                               : 256,
                     &parts);
  FOR_EACH(Stmt, part, parts)
    (__builtin_popcountll(part->stores.at[0].value->bound) < levels ? schedule_gpu_nest : schedule_unsplit)(s, part,
                                                                                                            out);
  schedule_unsplit(s, nest, out);
}

typedef struct {
  Scheduler *s;
  const Stmt *lanes;
  bool fits;
} Fitting;

static void check_fit(Stmt *stmt, void *fitting) {
  Fitting *f = fitting;
  if (stmt->kind != STMT_NEST) return;
  const Buffer *buffer = stmt->stores.at[0].buffer;
  bool local = buffer->id >= f->lanes->first_local && buffer->id < f->lanes->end_local;
  int factor = stmt->node->derived && !(stmt->stores.at[0].value->has & HAS_REDUCE) ? CHECKPOINT_FACTOR : 1;
  f->fits &= !(local && buffer->count > (int64_t)factor * LARGEST_PRIVATE) &&
             (f->s->forced || stmt_work(f->s, stmt) <= factor * MOST_THREAD_WORK);
}

bool lanes_fit_threads(Scheduler *s, Stmt *lanes) {
  Fitting fitting = {s, lanes, s->forced != FORCE_TEAM};
  stmt_walk(lanes, check_fit, &fitting);
  for (int id = lanes->first_local; id < lanes->end_local && fitting.fits; id++)
    s->p->buffers.at[id]->is_private = true;
  return fitting.fits;
}
