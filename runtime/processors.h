/* How many threads are worth starting. */
#pragma once

#include "runtime/arena.h"

/* The processors that this process may run on, or fewer if its control group has a lower quota of CPU time. */
int processor_count(Arena *arena);
/* That quota in processors, rounded up; INT_MAX if there is none. `root` is "" but in tests. */
int cgroup_processors(Arena *arena, const char *root);
