/* Runs a grid. Each thread is a fiber, which runs until it ends or waits at a barrier or a shuffle. Blocks run one at a
 * time, and each warp runs as far as it can before the next starts.
 *
 * The order of the threads is turned round again and again, so a missing barrier gives a wrong result whichever thread
 * ought to have come first. That is only for a kernel with barriers. In any other, a lane may loop until it sees that
 * an earlier one has failed, and nothing here would interrupt it. */
#include "tests/emulator/kernel.h"

#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 1 << 20, ENDED = -1, READY = -2 };

typedef struct {
  jmp_buf place;
  bool has_begun;
  int waits_at;  /* the line of a barrier, or ENDED or READY */
  unsigned mask; /* the threads of its warp that it waits for; 0 for the whole block */
  unsigned source;
  unsigned long long offered, received;
} Fiber;

/* Only the thread that has a context current can launch, so there is one grid at a time. */
static struct {
  Fiber fibers[MOST_THREADS];
  Fiber *running;
  jmp_buf scheduler;
  const EmulatedKernel *kernel;
  void **parameters;
  unsigned turns;
} grid;

/* swapcontext makes a system call, and these jumps do not. */
static void wait_at(int line) {
  grid.running->waits_at = line;
  if (!_setjmp(grid.running->place)) _longjmp(grid.scheduler, 1);
}

static void wait_for_block(int line) {
  meter_count_wait(false);
  wait_at(line);
}

static unsigned long long meet_at(int line, unsigned mask, unsigned long long offer, unsigned source) {
  Fiber *fiber = grid.running;
  REQUIRE(mask >> (fiber - grid.fibers) % WARP & 1 && mask >> source & 1);

  meter_count_wait(true);
  fiber->mask = mask;
  fiber->offered = offer;
  fiber->source = source;
  wait_at(line);
  return fiber->received;
}

/* A fiber lasts for ever, and runs one thread after another. */
static void run_threads(void) {
  for (;;) {
    grid.kernel->run(grid.parameters);
    wait_at(ENDED);
  }
}

static void begin_fiber(Fiber *fiber) {
  char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(stack != MAP_FAILED && !mprotect(stack, (size_t)getpagesize(), PROT_NONE));

  ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
  context.uc_link = NULL;
  makecontext(&context, run_threads, 0);

  fiber->has_begun = true;
  setcontext(&context);
}

/* Returns once the thread waits or has ended. */
static void resume(Fiber *fiber) {
  grid.running = fiber;
  if (_setjmp(grid.scheduler)) return;

  if (grid.running->has_begun) _longjmp(grid.running->place, 1);
  begin_fiber(grid.running);
}

/* The parity of the count's bits has no period, so it cannot keep step with a loop of the kernel's. */
static bool goes_backwards(void) { return __builtin_parity(grid.turns++); }

/* Those of the warp that wait in the same place and for the same threads as this one. */
static unsigned waiting_with(const Fiber *warp, int size, const Fiber *fiber) {
  unsigned found = 0;
  for (int i = 0; i < size; i++)
    found |= (unsigned)(warp[i].waits_at == fiber->waits_at && warp[i].mask == fiber->mask) << i;
  return found;
}

/* Readies each set of the warp's threads that have all met, and returns whether there was one. */
static bool end_meetings(Fiber *warp, int size) {
  bool any = false;
  for (const Fiber *first = warp; first < warp + size; first++) {
    unsigned mask = first->mask;
    if (!mask || (waiting_with(warp, size, first) & mask) != mask) continue;

    for (int i = 0; i < size; i++) {
      if (!(mask >> i & 1)) continue;
      warp[i].received = warp[warp[i].source].offered;
      warp[i].mask = 0;
      warp[i].waits_at = READY;
    }
    any = true;
  }
  return any;
}

static void run_warp(const EmulatedKernel *kernel, int first) {
  Fiber *warp = grid.fibers + first;
  int size = kernel->threads - first < WARP ? kernel->threads - first : WARP;
  for (int i = 0; i < size; i++) warp[i].waits_at = READY;

  do {
    bool backwards = (kernel->has_barriers || kernel->has_warp_barriers) && goes_backwards();
    for (int i = 0; i < size; i++) {
      int thread = backwards ? size - 1 - i : i;
      kernel->view->thread.x = (unsigned)(first + thread);
      if (warp[thread].waits_at == READY) resume(&warp[thread]);
    }
  } while (end_meetings(warp, size));

  for (int i = 0; i < size; i++)
    if (warp[i].mask) broken_rule("a kernel", "all the threads of a mask reach the same shuffle or barrier");
}

/* Runs each thread up to the block's next barrier, and returns whether they have all ended. */
static bool run_stretch(const EmulatedKernel *kernel) {
  int warps = (kernel->threads + WARP - 1) / WARP;
  bool backwards = kernel->has_barriers && goes_backwards();
  for (int i = 0; i < warps; i++) run_warp(kernel, (backwards ? warps - 1 - i : i) * WARP);

  for (int thread = 1; thread < kernel->threads; thread++)
    if (grid.fibers[thread].waits_at != grid.fibers[0].waits_at)
      broken_rule("a kernel", "all the threads of a block reach the same barrier");
  return grid.fibers[0].waits_at == ENDED;
}

void run_grid(const EmulatedKernel *kernel, unsigned blocks, void **parameters) {
  grid.kernel = kernel;
  grid.parameters = parameters;
  kernel->view->barrier = wait_for_block;
  kernel->view->meet = meet_at;

  for (unsigned block = 0; block < blocks; block++) {
    kernel->view->block.x = block;
    if (kernel->shared_begin) memset(kernel->shared_begin, POISON, (size_t)(kernel->shared_end - kernel->shared_begin));

    /* The blocks at the ends of a grid are the least typical. */
    if (block == blocks / 2) meter_begin(kernel);
    bool has_ended = false;
    while (!has_ended) has_ended = run_stretch(kernel);
    meter_end();
  }
}
