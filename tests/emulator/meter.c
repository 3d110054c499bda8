/* Counts what one block does. Threads run one at a time here, so their accesses are recorded, and put together
 * afterwards: the nth time that each thread of a warp comes to one place in the code makes one request. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"

#include <stdint.h>
#include <stdlib.h>

enum { SECTOR_BYTES = 32, QUAD_BYTES = 16, BANKS = 32, BANK_BYTES = 4, MOST_ACCESSES = 1 << 22 };

typedef struct {
  uintptr_t site, address;
  unsigned thread, bytes;
  unsigned visit; /* at first its place among all the accesses; then, among its thread's at its site */
  bool is_shared;
} Access;

static struct {
  bool is_wanted;
  const EmulatedKernel *kernel; /* NULL between blocks */
  EmulatorCounts counts;
  Access accesses[MOST_ACCESSES];
  unsigned count;
} meter;

EmulatorCounts emulator_take_counts(void) {
  EmulatorCounts counts = meter.counts;
  meter.counts = (EmulatorCounts){0};
  meter.is_wanted = true;
  return counts;
}

static void note(AccessKind kind, const void *address, size_t bytes, const void *site) {
  const EmulatedKernel *kernel = meter.kernel;
  uintptr_t at = (uintptr_t)address;
  bool is_shared = at >= (uintptr_t)kernel->shared_begin && at < (uintptr_t)kernel->shared_end;

  /* NVIDIA's compiler merges neighbouring loads of shared memory, so their conflicts cannot be told from here. */
  if (is_shared ? kind != STORE : !is_device_memory(address)) return;

  meter.counts.loads += kind == LOAD;
  meter.counts.atomics += kind == ATOMIC;
  meter.counts.peeks += kind == PEEK;
  meter.counts.quads += !is_shared && bytes == QUAD_BYTES;
  if (kind == ATOMIC || kind == PEEK) return;

  REQUIRE(meter.count < MOST_ACCESSES);
  meter.accesses[meter.count] =
      (Access){(uintptr_t)site, at, kernel->view->thread.x, (unsigned)bytes, meter.count, is_shared};
  meter.count++;
}

void meter_begin(const EmulatedKernel *kernel) {
  if (!meter.is_wanted) return;

  meter.kernel = kernel;
  meter.count = 0;
  kernel->view->note = note;
}

void meter_count_wait(bool is_shuffle) {
  if (meter.kernel && meter.kernel->view->thread.x == 0)
    ++*(is_shuffle ? &meter.counts.shuffles : &meter.counts.barriers);
}

/* -- From accesses to requests -- */

static int compare(uintptr_t a, uintptr_t b) { return (a > b) - (a < b); }

static int by_site_and_thread(const void *first, const void *second) {
  const Access *a = first, *b = second;
  if (a->site != b->site) return compare(a->site, b->site);
  return a->thread != b->thread ? compare(a->thread, b->thread) : compare(a->visit, b->visit);
}

/* Shared memory serves 128 bytes at a time, so wide stores go in several turns, which cannot conflict. */
static unsigned threads_together(const Access *access) {
  return access->is_shared && access->bytes > BANK_BYTES ? BANKS * BANK_BYTES / access->bytes : WARP;
}

static int by_request(const Access *a, const Access *b) {
  if (a->site != b->site) return compare(a->site, b->site);
  if (a->visit != b->visit) return compare(a->visit, b->visit);
  return compare(a->thread / threads_together(a), b->thread / threads_together(b));
}

static int by_request_and_address(const void *first, const void *second) {
  const Access *a = first, *b = second;
  return by_request(a, b) ? by_request(a, b) : compare(a->address, b->address);
}

static void number_visits(void) {
  qsort(meter.accesses, meter.count, sizeof(Access), by_site_and_thread);
  for (unsigned i = 0; i < meter.count; i++) {
    Access *access = &meter.accesses[i];
    bool is_first = i == 0 || access[-1].site != access->site || access[-1].thread != access->thread;
    access->visit = is_first ? 0 : access[-1].visit + 1;
  }
}

static void count_sectors(const Access *request, unsigned size) {
  long bytes = 0;
  for (unsigned i = 0; i < size; i++) {
    if (i == 0 || request[i].address != request[i - 1].address) bytes += request[i].bytes;
    meter.counts.sectors += i == 0 || request[i].address / SECTOR_BYTES != request[i - 1].address / SECTOR_BYTES;
  }
  meter.counts.fewest_sectors += (bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
}

static bool needs_a_bank_twice(const Access *request, unsigned size) {
  uintptr_t word_in[BANKS] = {0};
  for (unsigned i = 0; i < size; i++) {
    uintptr_t word = request[i].address / BANK_BYTES;
    if (word_in[word % BANKS] && word_in[word % BANKS] != word) return true;
    word_in[word % BANKS] = word;
  }
  return false;
}

void meter_end(void) {
  if (!meter.kernel) return;
  meter.kernel->view->note = NULL;
  meter.kernel = NULL;

  number_visits();
  qsort(meter.accesses, meter.count, sizeof(Access), by_request_and_address);

  for (unsigned first = 0, size; first < meter.count; first += size) {
    const Access *request = &meter.accesses[first];
    size = 1;
    while (first + size < meter.count && !by_request(request, request + size)) size++;

    if (request->is_shared)
      meter.counts.conflicting_shared_stores += needs_a_bank_twice(request, size);
    else
      count_sectors(request, size);
  }
}
