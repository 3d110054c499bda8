#include "tests/cuda_double.h"

#include <cuda.h>
#include <elf.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

enum { DEVICES = 2, MOST_OBJECTS = 512, MOST_PARAMETERS = 64 };
#define FIRST_ADDRESS 0x7a0000000000ULL
#define ADDRESS_STEP 0x100000000ULL

typedef enum { FREE, STREAM, EVENT, MEMORY, MODULE, FUNCTION } Kind;

typedef struct Object {
  Kind kind;
  int device;
  char *bytes; /* memory's contents, or a module's image */
  size_t size;
  bool recorded;               /* of an event */
  const struct Object *module; /* of a function, as are: */
  int parameter_count, parameter_sizes[MOST_PARAMETERS], most_threads;
} Object;

static Object objects[MOST_OBJECTS];
static int retained[DEVICES], current = -1, calls, launches, doomed = -1;
static long memory_left = 1L << 32;
static int driver_version = CUDA_VERSION;
static bool initialised, has_watchdog;

int double_calls(void) { return calls; }
int double_launches(void) { return launches; }
void double_fail_after(int more) { doomed = more < 0 ? -1 : calls + more; }
void double_set_driver(int version) { driver_version = version; }
void double_add_watchdog(void) { has_watchdog = true; }
void double_set_memory(long bytes) { memory_left = bytes; }

int double_live_objects(void) {
  int live = retained[0] + retained[1] + (current >= 0);
  for (int i = 0; i < MOST_OBJECTS; i++) live += objects[i].kind != FREE;
  return live;
}

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s: %s does not hold\n", __func__, #holds), abort()))
#define MAY_FAIL(result)                                                                                               \
  do {                                                                                                                 \
    REQUIRE(initialised);                                                                                              \
    if (calls++ == doomed) return result;                                                                              \
  } while (0)

static Object *make(Kind kind) {
  REQUIRE(current >= 0);
  Object *object = objects;
  while (object->kind != FREE) REQUIRE(++object < objects + MOST_OBJECTS);
  *object = (Object){.kind = kind, .device = current};
  return object;
}

static Object *use(const void *handle, Kind kind) {
  Object *object = (Object *)handle;
  REQUIRE(object >= objects && object < objects + MOST_OBJECTS && object->kind == kind && object->device == current);
  return object;
}

static CUresult destroy(const void *handle, Kind kind) {
  Object *object = use(handle, kind);
  free(object->bytes);
  object->kind = FREE;
  return CUDA_SUCCESS;
}

static Object *memory_at(CUdeviceptr address) {
  return use(objects + (address - FIRST_ADDRESS) / ADDRESS_STEP % MOST_OBJECTS, MEMORY);
}

static char *span(CUdeviceptr address, size_t bytes) {
  const Object *memory = memory_at(address);
  REQUIRE(bytes && address % ADDRESS_STEP + bytes <= memory->size);
  return memory->bytes + address % ADDRESS_STEP;
}

CUresult cuInit(unsigned flags) {
  REQUIRE(!flags);
  initialised = true;
  MAY_FAIL(CUDA_ERROR_NO_DEVICE);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
  return *pStr = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN", CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult error, const char **pStr) { return cuGetErrorName(error, pStr); }

static CUresult answer(int *into, int value) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  *into = value;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) { return answer(driverVersion, driver_version); }
CUresult cuDeviceGetCount(int *count) { return answer(count, DEVICES); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return REQUIRE(ordinal < DEVICES), answer(device, ordinal); }

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  snprintf(name, (size_t)len, "Double %d", dev);
  return CUDA_SUCCESS;
}

/* The first GPU is sm_90 and the second sm_75. */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  if (attrib == CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) return answer(pi, has_watchdog);
  if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(pi, dev ? 7 : 9);
  return answer(pi, attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 5 * dev : 132);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  *pctx = (CUcontext)&retained[dev];
  retained[dev]++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) { return REQUIRE(retained[dev]-- > 0 && current < 0), CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext ctx) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  REQUIRE(current < 0 && ctx && *(int *)ctx > 0);
  current = (int)((int *)ctx - retained);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  REQUIRE(current >= 0);
  *pctx = (CUcontext)&retained[current];
  current = -1;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  REQUIRE(Flags == CU_STREAM_DEFAULT);
  return *phStream = (CUstream)make(STREAM), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) { return destroy(hStream, STREAM); }

CUresult cuStreamSynchronize(CUstream hStream) {
  MAY_FAIL(CUDA_ERROR_LAUNCH_FAILED);
  return use(hStream, STREAM), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  REQUIRE(!(Flags & CU_EVENT_DISABLE_TIMING));
  return *phEvent = (CUevent)make(EVENT), CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) { return destroy(hEvent, EVENT); }

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  use(hStream, STREAM);
  return use(hEvent, EVENT)->recorded = true, CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  REQUIRE(use(start, EVENT)->recorded && use(end, EVENT)->recorded);
  return *milliseconds = 2, CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  REQUIRE(bytesize > 0);
  if ((long)bytesize > memory_left) return CUDA_ERROR_OUT_OF_MEMORY;
  Object *memory = make(MEMORY);
  memory->bytes = calloc(1, memory->size = bytesize);
  memory_left -= (long)bytesize;
  return *dptr = FIRST_ADDRESS + (CUdeviceptr)(memory - objects) * ADDRESS_STEP, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
  REQUIRE(dptr % ADDRESS_STEP == 0);
  memory_left += (long)memory_at(dptr)->size;
  return destroy(memory_at(dptr), MEMORY);
}

static CUresult move(void *to, const void *from, size_t bytes, CUstream stream) {
  MAY_FAIL(CUDA_ERROR_UNKNOWN);
  use(stream, STREAM);
  return memcpy(to, from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
  return move(span(dstDevice, ByteCount), srcHost, ByteCount, hStream);
}
CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  return move(dstHost, span(srcDevice, ByteCount), ByteCount, hStream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  return move(span(dstDevice, ByteCount), span(srcDevice, ByteCount), ByteCount, hStream);
}

static const Elf64_Shdr *sections(const char *image) {
  return (const Elf64_Shdr *)(image + ((const Elf64_Ehdr *)image)->e_shoff);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  MAY_FAIL(CUDA_ERROR_INVALID_IMAGE);
  const Elf64_Ehdr *header = image;
  REQUIRE(!memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_machine == EM_CUDA);
  unsigned architecture = current ? 75 : 90; /* toolkits differ in which byte of the flags holds it */
  REQUIRE((header->e_flags & 255) == architecture || (header->e_flags >> 8 & 255) == architecture);
  Object *made = make(MODULE);
  made->size = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
  made->bytes = memcpy(malloc(made->size), image, made->size);
  return *module = (CUmodule)made, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
  for (Object *object = objects; object < objects + MOST_OBJECTS; object++)
    if (object->kind == FUNCTION && object->module == (Object *)hmod) object->kind = FREE;
  return destroy(hmod, MODULE);
}

/* A kernel's .nv.info section is a list of attributes, each with a format, a tag, and two bytes that in format 4 give
 * the length of a payload. */
static void read_attributes(Object *function, const unsigned char *at, size_t size) {
  enum { WITH_PAYLOAD = 4, MOST_THREADS = 0x05, PARAMETER = 0x17 };
  for (const unsigned char *end = at + size; at < end; at += 4 + (at[0] == WITH_PAYLOAD ? at[2] | at[3] << 8 : 0)) {
    if (at[1] == MOST_THREADS) function->most_threads = at[4] | at[5] << 8;
    if (at[1] != PARAMETER) continue;
    REQUIRE(at[8] < MOST_PARAMETERS);
    function->parameter_sizes[at[8]] = (at[14] | at[15] << 8) >> 2;
    function->parameter_count++;
  }
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  MAY_FAIL(CUDA_ERROR_NOT_FOUND);
  const char *image = use(hmod, MODULE)->bytes;
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
  Object *function = make(FUNCTION);
  function->module = (Object *)hmod;
  for (const Elf64_Shdr *section = sections(image); section < sections(image) + header->e_shnum; section++) {
    const char *title = image + sections(image)[header->e_shstrndx].sh_offset + section->sh_name;
    if (!strncmp(title, ".nv.info.", 9) && !strcmp(title + 9, name))
      read_attributes(function, (const unsigned char *)image + section->sh_offset, section->sh_size);
  }
  REQUIRE(function->parameter_count > 0);
  return *hfunc = (CUfunction)function, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ, unsigned blockDimX,
                        unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra) {
  MAY_FAIL(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  const Object *function = use(f, FUNCTION);
  use(hStream, STREAM);
  REQUIRE(gridDimX > 0 && gridDimX <= INT32_MAX && gridDimY * gridDimZ * blockDimY * blockDimZ == 1 &&
          !sharedMemBytes && !extra);
  REQUIRE((int)blockDimX == function->most_threads && !kernelParams[function->parameter_count]);
  for (int i = 0; i < function->parameter_count; i++) {
    CUdeviceptr value = 0;
    REQUIRE(kernelParams[i] && function->parameter_sizes[i] > 0 && function->parameter_sizes[i] <= (int)sizeof value);
    memcpy(&value, kernelParams[i], (size_t)function->parameter_sizes[i]);
    if (!i || value - FIRST_ADDRESS < MOST_OBJECTS * ADDRESS_STEP) span(value, 1);
  }
  launches++;
  return CUDA_SUCCESS;
}
