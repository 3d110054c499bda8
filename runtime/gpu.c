#include "runtime/gpu.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_BLOCK = 256 };

static void release_cached(Gpu *gpu) {
  while (gpu->cached_count) gpu->driver->release(gpu, gpu->cached[--gpu->cached_count]);
}

static void stop_gpu(void *object) {
  Gpu *gpu = object;
  release_cached(gpu);
  gpu->driver->stop(gpu);
  pthread_mutex_destroy(&gpu->lock);
}

static const char *find_with(Arena *arena, bool cuda, bool any, Gpus *gpus) {
  const Driver *driver = NULL;
#ifdef BERTH_WITH_CUDA
  if (cuda) driver = &CUDA_DRIVER;
#endif
#ifdef BERTH_WITH_OPENCL
  if (!cuda) driver = &OPENCL_DRIVER;
#endif
  if (!driver)
    return cuda ? "this build was made without the CUDA toolkit's headers"
                : "this build was made without OpenCL's headers";
  const char *problem = driver->find(arena, any, gpus);
  FOR_EACH(Gpu, gpu, *gpus) {
    gpu->is_cuda = cuda;
    pthread_mutex_init(&gpu->lock, NULL);
    arena_adopt(arena, gpu, stop_gpu);
  }
  return problem;
}

/* Listing OpenCL's devices loads every installed driver, which takes longer than many runs. */
static bool has_gpu_device_file(void) {
  glob_t found;
  bool any = !glob("/dev/{dri/renderD*,kfd,nvidia[0-9]*,dxg,mali*,kgsl*}", GLOB_BRACE | GLOB_NOSORT, NULL, &found);
  globfree(&found);
  return any;
}

Gpus gpus_find(Arena *arena, Strings *notes) {
  const char *choice = getenv("BERTH_GPU");
  Gpus gpus = {0};
  bool automatic = !choice || !*choice;
  if (!automatic && strcmp(choice, "cuda") != 0 && strcmp(choice, "opencl") != 0 && strcmp(choice, "none") != 0)
    fail(arena->trap, BERTH_ERROR_USAGE, NOWHERE, "BERTH_GPU must be cuda, opencl or none, not `%s`", choice);
  for (int cuda = 1; cuda >= 0; cuda--) {
    const char *problem;
    if (!automatic && strcmp(choice, cuda ? "cuda" : "opencl") != 0)
      problem = arena_format(arena, "BERTH_GPU is %s", choice);
    else if (gpus.count)
      problem = "CUDA has GPUs, and comes first";
    else if (automatic && !cuda && !has_gpu_device_file())
      problem = "/dev shows no GPU; BERTH_GPU=opencl uses any OpenCL device, such as PoCL on the CPU";
    else
      problem = find_with(arena, cuda, !automatic, &gpus);
    if (problem) PUSH(arena, *notes, arena_format(arena, "%s is not used: %s", cuda ? "CUDA" : "OpenCL", problem));
  }
  return gpus;
}

berth_error *gpu_start(Gpu *gpu) {
  berth_error *error = NULL;
  if (gpu->started) return NULL;
  if (gpu->parent) {
    pthread_mutex_lock(&gpu->parent->lock);
    error = gpu_start(gpu->parent);
    pthread_mutex_unlock(&gpu->parent->lock);
  }
  if (!error) error = gpu->driver->start(gpu);
  gpu->started = !error;
  return error;
}

static GpuMemory take_cached(Gpu *gpu, int at) {
  GpuMemory block = gpu->cached[at];
  memmove(gpu->cached + at, gpu->cached + at + 1, (size_t)(--gpu->cached_count - at) * sizeof block);
  return block;
}

static berth_error *allocate(Gpu *gpu, size_t bytes, Location where, GpuMemory *memory) {
  bytes = (size_t)round_up((int64_t)MAX(bytes, 1), SMALLEST_BLOCK);
  for (int i = 0; i < gpu->cached_count; i++)
    if (gpu->cached[i].bytes >= bytes && gpu->cached[i].bytes <= bytes + bytes / 4)
      return *memory = take_cached(gpu, i), NULL;
  *memory = (GpuMemory){0, bytes};
  berth_error *error = gpu->driver->allocate(gpu, memory);
  if (!error && !memory->handle && gpu->cached_count) {
    release_cached(gpu);
    error = gpu->driver->allocate(gpu, memory);
  }
  if (error || memory->handle) return error;
  return error_new(
      BERTH_ERROR_MEMORY, where,
      "%s has no room for %zu bytes: use smaller inputs, stop other programs that use it, or request /cpu:0",
      gpu->description, bytes);
}

berth_error *gpu_allocate(Gpu *gpu, size_t bytes, Location where, GpuMemory *memory) {
  if (gpu->parent) gpu = gpu->parent;
  pthread_mutex_lock(&gpu->lock);
  berth_error *error = gpu_start(gpu);
  if (!error) error = allocate(gpu, bytes, where, memory);
  pthread_mutex_unlock(&gpu->lock);
  return error;
}

void gpu_release(Gpu *gpu, GpuMemory *memory) {
  if (!memory->handle) return;
  if (gpu->parent) gpu = gpu->parent;
  pthread_mutex_lock(&gpu->lock);
  if (gpu->cached_count == MOST_CACHED_BLOCKS) gpu->driver->release(gpu, take_cached(gpu, 0));
  gpu->cached[gpu->cached_count++] = *memory;
  pthread_mutex_unlock(&gpu->lock);
  *memory = (GpuMemory){0};
}

const char *resolve_symbols(void *library, const char *const *names, int count, void *table) {
  for (int i = 0; i < count; i++) {
    void *symbol = dlsym(library, names[i]);
    if (!symbol) return names[i];
    memcpy((char *)table + (size_t)i * sizeof symbol, (const void *)&symbol, sizeof symbol);
  }
  return NULL;
}
