/* The thread pool. A job is a number of items that threads claim one at a time, so uneven items balance themselves.
 * The calling thread starts alone, and the workers join only when asked: small jobs never wake them. */
#pragma once

#include "runtime/error.h"

typedef struct Pool Pool;

/* `worker` is 0 for the calling thread, and below the pool's size for the others. */
typedef void (*ItemFn)(void *job, int worker, int64_t item);

/* No thread starts until a job first needs it. NULL without memory. A forked child may go on using a pool that was
 * idle, and starts threads of its own. Users' functions get the system's usual stack; kernels need only a small one. */
Pool *pool_new(int threads, bool calls_users);
void pool_free(Pool *pool);
int pool_size(const Pool *pool);

/* Runs every item and returns when all are done. Returns whether the workers were woken. */
bool pool_run(Pool *pool, ItemFn run, void *job, int64_t items, bool wake);
/* Wakes the workers for the job that is running. Only worker 0 may call it. */
void pool_wake(Pool *pool);

double seconds_now(void);
