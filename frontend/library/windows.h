/* A window that slides over the last axes of a tensor of [batch, channels, ...]. */
#pragma once

#include "frontend/library/library.h"

enum { FIRST_SPACE_AXIS = 2, MOST_SPACE_AXES = 3 };

/* No value stands for no padding. */
typedef struct {
  berth_value before, after;
} Margins;

typedef struct {
  berth_graph *g;
  int axes; /* that the window slides along */
  int64_t strides[MOST_SPACE_AXES], dilations[MOST_SPACE_AXES];
  berth_value sizes[MOST_SPACE_AXES];  /* of the window */
  berth_value places[MOST_SPACE_AXES]; /* how many it has */
  Margins margins[MAX_RANK];
} Sliding;

/* -- From a call's operands. One that was left out is 1, or no padding. -- */

Sliding sliding_over(berth_graph *g, berth_value x);
int64_t positive_setting(berth_graph *g, berth_value given, const char *name);
void read_steps(const Sliding *s, berth_value given, const char *name, int64_t *steps);
void read_padding(Sliding *s, berth_value given);
/* Once all the rest is set. */
void count_places(Sliding *s, berth_value x);

/* -- Building -- */

/* From the window's first element to its last, along one axis. */
berth_value reach_of(const Sliding *s, int axis);
/* range(count) * step, with so many axes of the size 1 after its own. */
berth_value steps_along(berth_graph *g, berth_value count, berth_value step, int later_axes);
/* [batch, channels, the window's axes, its places] */
berth_value windows_of(const Sliding *s, berth_value x, berth_value filler);
