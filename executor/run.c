#include "executor/run.h"

#include "executor/abi.h"
#include "executor/emit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* A thread claims a share of a kernel's tasks that is small enough to even out lanes of different lengths. */
enum { CLAIMS_PER_THREAD = 64, KEY_SHIFT = 48 };

typedef struct {
  _Alignas(TENSOR_ALIGNMENT) Worker worker;
  Runner *runner;
  int number;
} Thread;

/* Of several faults, the one that comes first in this order is reported. */
typedef struct {
  int64_t key, site, position;
  int64_t value, lane;
} Failure;

typedef struct {
  Buffer *variable;
  Tensor *copy;
} Backup;

struct Runner {
  Program *p;
  Pool *pool;
  const KernelFn *kernels;
  int64_t *grains; /* by kernel: the tasks in one claim */
  void **memory;   /* by buffer */
  Thread *threads;
  Buffers external;
  VEC(Backup) backups;
  bool *written; /* by buffer */
  bool always_wake;

  const RunData *data;
  RunStats *stats;
  const Stmt *launch;
  pthread_mutex_t lock;
  Failure failure;
  _Atomic i64 stop;
  Trap trap, print_trap;
  Text line;
};

static Runner *runner_of(Worker *worker) { return ((Thread *)worker)->runner; }

static bool comes_before(const Failure *a, const Failure *b) {
  return a->key != b->key ? a->key < b->key : a->site != b->site ? a->site < b->site : a->position < b->position;
}

static void on_fault(Worker *worker, i64 key, int site, i64 value, i64 position, i64 lane) {
  Runner *r = runner_of(worker);
  Failure failure = {key, site, position, value, lane};
  pthread_mutex_lock(&r->lock);
  if (comes_before(&failure, &r->failure)) {
    r->failure = failure;
    atomic_store(&r->stop, MIN(key, atomic_load(&r->stop)));
  }
  pthread_mutex_unlock(&r->lock);
}

/* Kernels that print run alone, so nothing else is using the trap or the line. */
static void on_print(Worker *worker, int site, const void *const *values) {
  Runner *r = runner_of(worker);
  if (CAUGHT(&r->print_trap)) {
    atomic_store(&r->stop, -1);
    return;
  }
  format_print(&r->line, r->p->sites.at[site].node, values);
  r->data->log(r->data->log_user, BERTH_LOG_PRINT, r->line.chars);
}

static i64 on_busy(Worker *worker) {
  if (!((Thread *)worker)->number) pool_wake(runner_of(worker)->pool);
  return INT64_MAX;
}

static void on_sort(const void *keys, unsigned dtype, i64 count, i64 *order, i64 *spare) {
  stable_argsort(keys, dtype, count, order, spare);
}

static void release_tensor(void *tensor) { berth_tensor_release(tensor); }

static Tensor *set_aside(Program *p, Dtype dtype, int64_t count, Location where) {
  Type type = vector_type(dtype, count);
  return arena_adopt(p->arena, tensor_new(p->arena->trap, &type, where), release_tensor);
}

static Location largest_temporary(const Program *p) {
  const Buffer *largest = NULL;
  FOR_EACH(Buffer, buffer, p->buffers)
    if (buffer->role == BUFFER_TEMPORARY && buffer->touches &&
        (!largest || buffer_bytes(buffer) > buffer_bytes(largest)))
      largest = buffer;
  return largest && largest->node ? largest->node->where : NOWHERE;
}

static void allocate(Runner *r) {
  Program *p = r->p;
  int threads = pool_size(r->pool);
  int64_t thread_bytes = threads * (int64_t)sizeof(Thread);
  char *bytes =
      set_aside(p, BERTH_BOOL, thread_bytes + p->memory_bytes + threads * p->scratch_bytes, largest_temporary(p))->data;
  r->threads = (Thread *)bytes;
  bytes += thread_bytes;
  r->memory = NEW_ARRAY(p->arena, void *, p->buffers.count);
  FOR_EACH(Buffer, buffer, p->buffers) {
    if (buffer->role == BUFFER_TEMPORARY && !buffer->home) r->memory[buffer->id] = bytes + buffer->offset;
    if (buffer->role == BUFFER_CONSTANT) r->memory[buffer->id] = (void *)buffer->data;
    if (buffer->role == BUFFER_INPUT || buffer->role == BUFFER_VARIABLE) PUSH(p->arena, r->external, buffer);
  }
  for (int i = 0; i < threads; i++) {
    Worker worker = {r->memory,
                     bytes + p->memory_bytes + i * p->scratch_bytes,
                     (const volatile i64 *)&r->stop,
                     .busy = on_busy,
                     .fault = on_fault,
                     .print = on_print,
                     .sort = on_sort};
    r->threads[i] = (Thread){worker, r, i};
  }
}

typedef struct {
  Runner *r;
  Buffers pending; /* variables written since the last point where the run can fail */
} Exposure;

static void note_write(Buffer *buffer, bool writes, void *exposure) {
  Exposure *x = exposure;
  if (!writes || buffer->role != BUFFER_VARIABLE || x->r->written[buffer->id]) return;
  x->r->written[buffer->id] = true;
  PUSH(x->r->p->arena, x->pending, buffer);
}

/* Only a variable that is written before or during something that can fail needs a copy to go back to. */
static void plan_backups(Runner *r, bool rollback) {
  Program *p = r->p;
  Exposure exposure = {r, {0}};
  r->written = NEW_ARRAY(p->arena, bool, p->buffers.count);
  FOR_EACH(Stmt, stmt, p->body) {
    stmt_touches(p, stmt, true, note_write, &exposure);
    if (!rollback || !(stmt_traits(stmt) & (CAN_FAIL | PRINTS))) continue;
    FOR_EACH(Buffer, variable, exposure.pending)
      PUSH(p->arena, r->backups,
           (Backup){variable, set_aside(p, variable->dtype, variable->count, variable->node->where)});
    exposure.pending.count = 0;
  }
}

static void destroy_lock(void *lock) { pthread_mutex_destroy(lock); }

Runner *runner_new(Program *p, const RunnerOptions *options) {
  Runner *r = NEW(p->arena, Runner);
  r->p = p;
  r->pool = options->pool;
  r->always_wake = options->always_wake;
  r->line.arena = arena_child(p->arena);
  r->line.arena->trap = &r->print_trap;
  pthread_mutex_init(&r->lock, NULL);
  arena_adopt(p->arena, &r->lock, destroy_lock);
  allocate(r);
  plan_backups(r, options->rollback);
  r->grains = NEW_ARRAY(p->arena, int64_t, p->kernels.count);
  FOR_EACH(Kernel, kernel, p->kernels)
    r->grains[kernel->number] = divide_up(kernel->tasks, (int64_t)CLAIMS_PER_THREAD * pool_size(r->pool));
  if (!p->kernels.count) return r;
  r->kernels =
      dlsym(compiler_load(p->arena, options->compiler, emit_cpu(p, options->vector_bytes), options->compile_stats),
            "berth_kernels");
  if (!r->kernels)
    fail(p->arena->trap, BERTH_ERROR_SYSTEM, NOWHERE, "the C compiler `%s` gave a library with no kernels",
         options->compiler->name);
  return r;
}

static int64_t claims_of(const Runner *r, const Kernel *kernel) {
  return divide_up(kernel->tasks, r->grains[kernel->number]);
}

static void run_claim(void *runner, int thread, int64_t claim) {
  Runner *r = runner;
  int at = 0;
  while (claim >= claims_of(r, r->launch->kernels.at[at])) claim -= claims_of(r, r->launch->kernels.at[at++]);
  const Kernel *kernel = r->launch->kernels.at[at];
  int64_t grain = r->grains[kernel->number];
  Worker *worker = &r->threads[thread].worker;
  worker->first_key = (int64_t)MIN(at, INT16_MAX - 1) << KEY_SHIFT;
  r->kernels[kernel->number](worker, claim * grain, MIN((claim + 1) * grain, kernel->tasks));
}

static void launch(Runner *r, const Stmt *stmt) {
  int64_t claims = 0;
  double work = 0;
  FOR_EACH(Kernel, kernel, stmt->kernels) {
    claims += claims_of(r, kernel);
    work += kernel->work;
  }
  r->launch = stmt;
  r->threads[0].worker.budget = PARALLEL_WORK;
  r->stats->launches += stmt->kernels.count;
  r->stats->pool_wakes += pool_run(r->pool, run_claim, r, claims, work >= PARALLEL_WORK || r->always_wake);
}

static bool stopped(Runner *r) { return atomic_load(&r->stop) != INT64_MAX; }
static bool holds(const Runner *r, const Buffer *condition) { return *(const uint8_t *)r->memory[condition->id]; }

static void run_block(Runner *r, Block block) {
  FOR_EACH(Stmt, stmt, block) {
    if (stopped(r)) return;
    if (stmt->kind == STMT_LAUNCH) launch(r, stmt);
    if (stmt->kind == STMT_IF) run_block(r, stmt->blocks[!holds(r, stmt->condition)]);
    if (stmt->kind == STMT_FOR) {
      int64_t *counter = r->memory[stmt->counter->id],
              end = x_is_const(stmt->end) ? stmt->end->number.i : *(int64_t *)r->memory[stmt->end->buffer->id];
      for (*counter = 0; *counter < end && !stopped(r); ++*counter) run_block(r, stmt->blocks[0]);
    }
    while (stmt->kind == STMT_WHILE && (run_block(r, stmt->blocks[0]), !stopped(r) && holds(r, stmt->condition)))
      run_block(r, stmt->blocks[1]);
  }
}

/* A tensor that the caller has kept is left alone, and a new one takes its place. */
static void bind_tensors(Runner *r) {
  const RunData *data = r->data;
  EACH(i, r->p->outputs) {
    const Buffer *buffer = r->p->outputs.at[i];
    const Value *value = r->p->graph->outputs.at[i].value;
    Tensor **result = &data->outputs[i];
    if (*result && (buffer->role == BUFFER_VARIABLE || tensor_is_shared(*result))) tensor_replace(result, NULL);
    if (buffer->role == BUFFER_VARIABLE) continue;
    if (!*result) *result = tensor_new(&r->trap, &value->type, value->node->where);
    r->memory[buffer->id] = (*result)->data;
  }
  FOR_EACH(Buffer, buffer, r->external) {
    Tensor **tensor = &(buffer->role == BUFFER_INPUT ? data->inputs : data->variables)[buffer->slot];
    if (r->written[buffer->id] && tensor_is_shared(*tensor)) tensor_replace(tensor, tensor_copy(&r->trap, *tensor));
    r->memory[buffer->id] = (*tensor)->data;
  }
}

static berth_error *recover(Runner *r) {
  EACH(i, r->backups) {
    const Backup *backup = &r->backups.at[i];
    memcpy(r->memory[backup->variable->id], backup->copy->data, (size_t)buffer_bytes(backup->variable));
  }
  if (r->print_trap.error) return trap_take(&r->print_trap);
  const Site *site = &r->p->sites.at[r->failure.site];
  return fault_error(site->node, (Fault){site->kind, r->failure.value, site->axis}, r->failure.lane);
}

berth_error *runner_run(Runner *r, const RunData *data, RunStats *stats) {
  r->data = data;
  r->stats = stats;
  if (CAUGHT(&r->trap)) return trap_take(&r->trap);
  bind_tensors(r);
  EACH(i, r->backups) {
    const Backup *backup = &r->backups.at[i];
    memcpy(backup->copy->data, r->memory[backup->variable->id], (size_t)buffer_bytes(backup->variable));
  }
  r->failure.key = INT64_MAX;
  atomic_store(&r->stop, INT64_MAX);
  stats->work_bytes = r->p->memory_bytes + pool_size(r->pool) * r->p->scratch_bytes;
  run_block(r, r->p->body);
  if (stopped(r)) return recover(r);
  EACH(i, r->p->outputs)
    if (r->p->outputs.at[i]->role == BUFFER_VARIABLE)
      data->outputs[i] = berth_tensor_retain(data->variables[r->p->outputs.at[i]->slot]);
  return NULL;
}
