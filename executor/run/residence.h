/* Where the bytes of a tensor are up to date, for one that stays on GPUs from run to run. */
#pragma once

#include "runtime/device.h"

typedef struct {
  int64_t launches, interpreted, copies, copied_bytes, pool_wakes, work_bytes;
  double seconds, gpu_seconds;
} RunStats;

typedef struct {
  const Devices *devices;
  DeviceSet current;
  GpuMemory *memory; /* by device */
  Tensor *lender;    /* NULL, or a tensor that holds its memory on one GPU: */
  int lent_on;
} Residence;

/* Each starts out current on the host, and gives its memory back when the arena is freed. */
Residence *residences_new(Arena *arena, const Devices *devices, int count);
/* Its memory on a GPU, with room for `bytes`. */
GpuMemory residence_memory(Trap *trap, Residence *residence, int device, size_t bytes, Location where);
/* Makes it current on the device, through `host` if it comes from another GPU, and counts the copy if one is needed. */
void residence_bring(Trap *trap, Residence *residence, int device, void *host, size_t bytes, Location where,
                     RunStats *stats);
