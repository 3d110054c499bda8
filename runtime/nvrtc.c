/* Compiling CUDA with NVRTC, which needs no GPU. The result is a cubin for one architecture, because PTX from an NVRTC
 * that is newer than the driver does not load. */
#include "runtime/gpu.h"
#include "runtime/pool.h"

#include <dlfcn.h>
#include <nvrtc.h>
#include <stdlib.h>

/* clang-format off */
#define FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs) X(nvrtcCreateProgram) \
  X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) \
  X(nvrtcGetCUBIN)
/* clang-format on */

typedef struct {
  struct {
    FUNCTIONS(SYMBOL_FIELD)
  } api;
  int major, minor;
  nvrtcProgram program;
} Nvrtc;

static bool open_version(Arena *arena, Nvrtc *nvrtc, int major) {
  static const char *const NAMES[] = {FUNCTIONS(SYMBOL_NAME)};
  const char *toolkit = getenv("CUDA_HOME") ? getenv("CUDA_HOME") : "/usr/local/cuda";
  void *library = dlopen(arena_format(arena, "libnvrtc.so.%d", major), RTLD_LAZY | RTLD_NODELETE);
  if (!library)
    library = dlopen(arena_format(arena, "%s/lib64/libnvrtc.so.%d", toolkit, major), RTLD_LAZY | RTLD_NODELETE);
  if (!library) return false;
  bool whole = !resolve_symbols(library, NAMES, LENGTH(NAMES), &nvrtc->api);
  dlclose(library);
  return whole && !nvrtc->api.nvrtcVersion(&nvrtc->major, &nvrtc->minor);
}

static bool knows(Arena *arena, const Nvrtc *nvrtc, int architecture) {
  int count = 0;
  nvrtc->api.nvrtcGetNumSupportedArchs(&count);
  int *known = NEW_ARRAY(arena, int, count);
  nvrtc->api.nvrtcGetSupportedArchs(known);
  while (count && known[count - 1] != architecture) count--;
  return count;
}

static Nvrtc *open_nvrtc(Arena *arena, int architecture, int driver_version) {
  Nvrtc *nvrtc = NEW(arena, Nvrtc);
  const char *problem = "NVRTC was not found: install the CUDA toolkit, 12 or 13, and put its libnvrtc on the library "
                        "path or set CUDA_HOME";
  for (int major = 13; major >= 12; major--) {
    if (!open_version(arena, nvrtc, major)) continue;
    if (driver_version && driver_version / 1000 < major)
      problem = arena_format(
          arena,
          "NVRTC %d is newer than the driver, which supports CUDA %d: update the driver, or install that toolkit",
          major, driver_version / 1000);
    else if (!knows(arena, nvrtc, architecture))
      problem =
          arena_format(arena, "NVRTC %d.%d does not know this card (sm_%d): install %s", nvrtc->major, nvrtc->minor,
                       architecture, architecture < 75 ? "the CUDA 12 toolkit" : "a newer CUDA toolkit");
    else
      return nvrtc;
  }
  fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE, "%s; or set BERTH_GPU=opencl", problem);
}

static void destroy_program(void *object) {
  Nvrtc *nvrtc = object;
  if (nvrtc->program) nvrtc->api.nvrtcDestroyProgram(&nvrtc->program);
}

static Cubin compile(Arena *arena, Nvrtc *nvrtc, const char *source, const char *const *options, int count,
                     size_t *size) {
  arena_adopt(arena, nvrtc, destroy_program);
  nvrtcResult result = nvrtc->api.nvrtcCreateProgram(&nvrtc->program, source, "berth.cu", 0, NULL, NULL);
  if (!result) result = nvrtc->api.nvrtcCompileProgram(nvrtc->program, count, options);
  size_t log_size = 0;
  if (nvrtc->program) nvrtc->api.nvrtcGetProgramLogSize(nvrtc->program, &log_size);
  char *log = arena_alloc(arena, log_size + 1, 1), *bytes = NULL;
  if (log_size) nvrtc->api.nvrtcGetProgramLog(nvrtc->program, log);
  if (!result) result = nvrtc->api.nvrtcGetCUBINSize(nvrtc->program, size);
  if (!result) result = nvrtc->api.nvrtcGetCUBIN(nvrtc->program, bytes = arena_alloc(arena, *size, 1));
  if (result)
    fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE,
         "NVRTC %d.%d could not compile the kernels (%s): request /cpu:0, and report this with the output of `berth "
         "show --stage code`\n%.2000s",
         nvrtc->major, nvrtc->minor, nvrtc->api.nvrtcGetErrorString(result), log);
  return (Cubin){bytes, log};
}

Cubin cubin_for(Arena *arena, const char *source, int architecture, int driver_version, CompileStats *stats) {
  Nvrtc *nvrtc = open_nvrtc(arena, architecture, driver_version);
  const char *options[4] = {arena_format(arena, "--gpu-architecture=sm_%d", architecture), "--disable-warnings"};
  int count = 2;
  if (nvrtc->major * 10 + nvrtc->minor >= 129) options[count++] = "--no-cache"; /* Berth has its own */
  if (!stats) options[count++] = "--ptxas-options=-v";
  size_t size = 0;
  if (!stats) return compile(arena, nvrtc, source, options, count, &size);
  CacheEntry entry =
      cache_open(arena, arena_format(arena, "nvrtc %d.%d %s", nvrtc->major, nvrtc->minor, options[0]), source, "cubin");
  if (entry.bytes) return (Cubin){entry.bytes, NULL};
  double start = seconds_now();
  Cubin cubin = compile(arena, nvrtc, source, options, count, &size);
  cache_store(arena, &entry, cubin.bytes, size);
  stats->compiles++;
  stats->seconds += seconds_now() - start;
  return cubin;
}
