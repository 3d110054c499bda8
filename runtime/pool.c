/* An exported program holds a copy of this file, so it uses nothing else of Berth's but MIN and MAX. */
#include "runtime/pool.h"

#include "runtime/arena.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A thread polls this long before it sleeps, because the launches of a loop follow each other faster than a wake-up. */
#define POLL_SECONDS 100e-6

/* The default would be 8 MiB or far more under glibc, and 128 KiB under musl. */
enum { KERNEL_STACK_BYTES = 1 << 20, USER_STACK_BYTES = 8 << 20 };

/* Each worker starts on a stretch of the items, and then helps with the others'. So a worker meets the same data in
 * launch after launch, which its cache still holds. */
typedef struct {
  Pool *pool;
  pthread_t thread;
  int number;
  atomic_int_fast64_t next;
  int64_t end;
  char apart[128]; /* from the next worker's counter */
} PoolWorker;

struct Pool {
  pthread_mutex_t lock;
  pthread_cond_t offered, finished;
  ItemFn run;
  void *job;
  int stretches;
  atomic_int offers; /* counts the jobs offered to the workers */
  atomic_int busy;   /* workers inside the job */
  bool open, closing;
  int size, started;
  size_t stack_bytes;
  pid_t process; /* that the workers belong to */
  PoolWorker workers[];
};

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void drain(Pool *pool, int worker) {
  for (int i = 0; i < pool->stretches; i++) {
    PoolWorker *owner = &pool->workers[(worker + i) % pool->stretches];
    for (int64_t item;
         atomic_load(&owner->next) < owner->end && (item = atomic_fetch_add(&owner->next, 1)) < owner->end;)
      pool->run(pool->job, worker, item);
  }
}

static void poll_until(atomic_int *counter, int value, bool equal) {
  for (double end = seconds_now() + POLL_SECONDS; (atomic_load(counter) == value) != equal && seconds_now() < end;)
    sched_yield();
}

static void *work(void *argument) {
  const PoolWorker *self = argument;
  Pool *pool = self->pool;
  for (int seen = 0;;) {
    poll_until(&pool->offers, seen, false);
    pthread_mutex_lock(&pool->lock);
    while (atomic_load(&pool->offers) == seen) pthread_cond_wait(&pool->offered, &pool->lock);
    seen = atomic_load(&pool->offers);
    bool closing = pool->closing, joins = pool->open;
    atomic_fetch_add(&pool->busy, joins);
    pthread_mutex_unlock(&pool->lock);
    if (closing) return NULL;
    if (!joins) continue;
    drain(pool, self->number);
    pthread_mutex_lock(&pool->lock);
    if (atomic_fetch_sub(&pool->busy, 1) == 1) pthread_cond_signal(&pool->finished);
    pthread_mutex_unlock(&pool->lock);
  }
}

/* Workers block the signals sent to the process, so those reach the host's own threads. A worker that cannot be
 * started leaves its share to the others. */
static void start_workers(Pool *pool) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, pool->stack_bytes);

  sigset_t blocked, before;
  sigfillset(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  for (; pool->started < pool->size - 1; pool->started++) {
    PoolWorker *worker = &pool->workers[pool->started + 1];
    worker->pool = pool;
    worker->number = pool->started + 1;
    if (pthread_create(&worker->thread, &attributes, work, worker)) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
}

/* Makes the pool this process's own, with no workers. A forked child has none of its parent's threads, and its copies
 * of the lock and the conditions may be held or waited on by those. */
static void claim(Pool *pool) {
  pid_t process = getpid();
  if (pool->process == process) return;

  pool->process = process;
  pool->started = 0;
  atomic_store(&pool->busy, 0);
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->offered, NULL);
  pthread_cond_init(&pool->finished, NULL);
}

static void offer(Pool *pool, bool *reason) {
  pthread_mutex_lock(&pool->lock);
  *reason = true;
  atomic_fetch_add(&pool->offers, 1);
  pthread_cond_broadcast(&pool->offered);
  pthread_mutex_unlock(&pool->lock);
}

void pool_wake(Pool *pool) {
  PoolWorker *last = &pool->workers[MAX(pool->stretches - 1, 0)];
  if (pool->open || pool->stretches < 2 || atomic_load(&last->next) >= last->end) return;

  claim(pool);
  if (pool->started < pool->size - 1) start_workers(pool);
  offer(pool, &pool->open);
}

bool pool_run(Pool *pool, ItemFn run, void *job, int64_t items, bool wake) {
  pool->run = run;
  pool->job = job;
  pool->stretches = (int)MIN(items, pool->size);
  for (int i = 0; i < pool->stretches; i++) {
    atomic_store_explicit(&pool->workers[i].next, items * i / pool->stretches, memory_order_relaxed);
    pool->workers[i].end = items * (i + 1) / pool->stretches;
  }
  if (wake) pool_wake(pool);
  drain(pool, 0);
  if (!pool->open) return false;
  poll_until(&pool->busy, 0, true);
  pthread_mutex_lock(&pool->lock);
  pool->open = false;
  while (atomic_load(&pool->busy)) pthread_cond_wait(&pool->finished, &pool->lock);
  pthread_mutex_unlock(&pool->lock);
  return true;
}

Pool *pool_new(int threads, bool calls_users) {
  Pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(PoolWorker));
  if (!pool) return NULL;

  pool->size = threads;
  pool->stack_bytes = calls_users ? USER_STACK_BYTES : KERNEL_STACK_BYTES;
  claim(pool);
  return pool;
}

int pool_size(const Pool *pool) { return pool->size; }

void pool_free(Pool *pool) {
  if (!pool) return;

  claim(pool);
  offer(pool, &pool->closing);
  for (int i = 1; i <= pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
  pthread_cond_destroy(&pool->offered);
  pthread_cond_destroy(&pool->finished);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}
