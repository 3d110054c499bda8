/* Tries the schedules of a nest on a CPU, from the most particular to the flat one. */
#include "executor/schedule/schedule.h"

enum {
  ENOUGH_OUTPUTS = 256, /* with fewer, a large reduction is split so that threads can share it */
  SHORTEST_PART = 1024,
};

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
    split_reductions(s, nest, s->forced ? 4 : ENOUGH_OUTPUTS, s->forced ? 8 : SHORTEST_PART, &parts);
  /* Where the parts are whole terms, the reductions inside those may need splitting in turn. */
  FOR_EACH(Stmt, part, parts)
    (__builtin_popcountll(part->stores.at[0].value->bound) < levels ? schedule_nest : schedule_unsplit)(s, part,
                                                                                                        parallel, out);
  schedule_unsplit(s, nest, parallel, out);
}
