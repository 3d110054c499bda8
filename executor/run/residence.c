#include "executor/run/residence.h"

typedef struct {
  Residence *all;
  int count;
} Residences;

static void release_all(void *object) {
  const Residences *residences = object;
  for (const Residence *r = residences->all; r < residences->all + residences->count; r++) {
    EACH(device, r->devices->all) gpu_release(r->devices->all.at[device].gpu, &r->memory[device]);
    berth_tensor_release(r->lender);
  }
}

Residence *residences_new(Arena *arena, const Devices *devices, int count) {
  Residence *all = NEW_ARRAY(arena, Residence, count);
  for (int i = 0; i < count; i++)
    all[i] = (Residence){devices, only_device(HOST), .memory = NEW_ARRAY(arena, GpuMemory, devices->all.count)};
  arena_adopt(arena, arena_copy(arena, &(Residences){all, count}, sizeof(Residences)), release_all);
  return all;
}

GpuMemory residence_memory(Trap *trap, Residence *residence, int device, size_t bytes, Location where) {
  if (residence->lender && residence->lent_on == device) return tensor_memory(residence->lender);

  Gpu *gpu = residence->devices->all.at[device].gpu;
  GpuMemory *memory = &residence->memory[device];
  if (memory->bytes < bytes) gpu_release(gpu, memory);
  if (!memory->handle) fail_if(trap, gpu_allocate(gpu, bytes, where, memory));
  return *memory;
}

void residence_bring(Trap *trap, Residence *residence, int device, void *host, size_t bytes, Location where,
                     RunStats *stats) {
  if (residence->current >> device & 1 || !bytes) return;

  /* From one GPU to another, it goes by way of the host. */
  int source = __builtin_ctzll(residence->current);
  Gpu *from = residence->devices->all.at[source].gpu, *to = residence->devices->all.at[device].gpu;
  if (from) {
    fail_if(trap, gpu_start(from));
    fail_if(trap,
            from->driver->download(from, residence_memory(trap, residence, source, bytes, where), 0, host, bytes));
  }
  if (to)
    fail_if(trap, to->driver->upload(to, residence_memory(trap, residence, device, bytes, where), 0, host, bytes));

  residence->current |= only_device(device);
  stats->copies++;
  stats->copied_bytes += (int64_t)bytes;
}
