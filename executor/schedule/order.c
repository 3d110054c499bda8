/* Finds which statements of a block can run side by side. */
#include "executor/schedule/schedule.h"

#include <stdlib.h>

/* Statements that write this much keep their order, so that their results are not all in memory at once. */
enum { LARGE_RESULT = 1 << 20 };

/* The least depth for a later statement that reads a buffer, and for one that writes it. */
typedef struct {
  int to_read, to_write;
} Floors;

typedef struct {
  Arena *arena;
  Table floors;
  Step *step;
  int64_t written;
} Ordering;

static Floors *floors_of(Ordering *o, const Buffer *buffer) {
  Floors **floors = (Floors **)table_slot(o->arena, &o->floors, &buffer->id, sizeof buffer->id);
  return *floors ? *floors : (*floors = NEW(o->arena, Floors));
}

static void wait_for(Buffer *buffer, bool writes, void *ordering) {
  Ordering *o = ordering;
  const Floors *floors = floors_of(o, buffer);
  o->step->depth = MAX(o->step->depth, writes ? floors->to_write : floors->to_read);
  if (writes) o->written += buffer_bytes(buffer);
}

static void occupy(Buffer *buffer, bool writes, void *ordering) {
  const Step *step = ((Ordering *)ordering)->step;
  Floors *floors = floors_of(ordering, buffer);
  floors->to_write = MAX(floors->to_write, step->depth + step->heavy);
  if (writes) floors->to_read = floors->to_write;
}

static int by_depth(const void *a, const void *b) {
  const Step *x = a, *y = b;
  return x->depth != y->depth   ? x->depth - y->depth
         : x->heavy != y->heavy ? x->heavy - y->heavy
                                : x->position - y->position;
}

void order_steps(Scheduler *s, Steps steps) {
  Ordering o = {.arena = arena_child(s->arena)};
  int after_barrier = 0, after_all = 0, after_large = 0, with_faults = 0;
  EACH(i, steps) {
    Step *step = o.step = &steps.at[i];
    unsigned traits = stmt_traits(step->stmt);
    step->position = i;
    step->barrier |= traits & PRINTS;
    step->depth = step->barrier ? after_all : after_barrier;
    o.written = 0;
    stmt_touches(s->p, step->stmt, true, wait_for, &o);
    if (o.written >= LARGE_RESULT) step->depth = MAX(step->depth, after_large);
    /* A loop that may never end must not come before a fault that would have stopped the program. */
    if (traits & CAN_HANG) step->depth = MAX(step->depth, with_faults);
    stmt_touches(s->p, step->stmt, true, occupy, &o);
    int after = step->depth + step->heavy;
    after_all = MAX(after_all, after);
    if (step->barrier) after_barrier = after;
    if (o.written >= LARGE_RESULT) after_large = after;
    if (traits & CAN_FAIL) with_faults = MAX(with_faults, step->depth);
  }
  if (steps.count) qsort(steps.at, (size_t)steps.count, sizeof(Step), by_depth);
  arena_free(o.arena);
}
