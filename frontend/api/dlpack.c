/* Tensors to and from other libraries, through DLPack, with no copy. */
#include "frontend/api/context.h"

#ifdef BERTH_WITH_DLPACK
#include <dlpack/dlpack.h>
#include <stdlib.h>

/* Headers before DLPack 0.8 have no name for this. */
enum { BOOL_CODE = 6 };

static DLDataType code_of(Dtype dtype) {
  return (DLDataType){is_float(dtype)     ? kDLFloat
                      : is_integer(dtype) ? kDLInt
                                          : BOOL_CODE,
                      (uint8_t)(8 * dtype_size(dtype)), 1};
}

static void delete_export(DLManagedTensor *managed) {
  berth_tensor_release(managed->manager_ctx);
  free(managed);
}

berth_error *berth_tensor_to_dlpack(berth_tensor *tensor, struct DLManagedTensor **managed) {
  if (!tensor || !managed) return NULL_ARGUMENT();
  *managed = NULL;
  const Device *device = tensor->device;
  if (device && !device->gpu->is_cuda)
    return error_new(BERTH_ERROR_USAGE, NOWHERE,
                     "only the host and CUDA share tensors by DLPack, and this one is on %s: "
                     "copy it to the host first",
                     device->description);
  if (!(*managed = malloc(sizeof **managed))) return error_out_of_memory();
  void *data = device ? (void *)(uintptr_t)tensor->handle : tensor->data; // NOLINT(performance-no-int-to-ptr)
  DLTensor view = {data,
                   {device ? kDLCUDA : kDLCPU, device ? device->name.id : 0},
                   tensor->type.rank,
                   code_of(tensor->type.dtype),
                   .shape = tensor->type.dims};
  **managed = (DLManagedTensor){view, berth_tensor_retain(tensor), delete_export};
  return NULL;
}

static berth_error *read_type(const DLTensor *view, Type *type) {
  int dtype = 0;
  while (dtype < DTYPE_COUNT && (code_of(dtype).code != view->dtype.code || code_of(dtype).bits != view->dtype.bits))
    dtype++;
  if (dtype == DTYPE_COUNT || view->dtype.lanes != 1)
    return error_new(BERTH_ERROR_DATA, NOWHERE,
                     "the DLPack tensor has the type code %d with %d bits and %d lanes: convert it to "
                     "float32, float64, int32, int64 or bool",
                     view->dtype.code, view->dtype.bits, view->dtype.lanes);
  berth_error *error = type_from(dtype, view->ndim, view->shape, false, NOWHERE, type);
  int64_t stride = 1;
  for (int axis = view->ndim - 1; !error && view->strides && type_count(type) && axis >= 0;
       stride *= type->dims[axis--])
    if (type->dims[axis] > 1 && view->strides[axis] != stride)
      error = error_new(BERTH_ERROR_DATA, NOWHERE,
                        "the DLPack tensor is not dense and row-major, on axis %d: make it contiguous "
                        "first",
                        axis);
  return error;
}

static void delete_import(void *object) {
  DLManagedTensor *managed = object;
  if (managed->deleter) managed->deleter(managed);
}

static void finish_cuda_import(Tensor *tensor) {
  delete_import(tensor->user);
  berth_context_free(tensor->owner);
}

berth_error *berth_tensor_from_dlpack(berth_context *context, struct DLManagedTensor *managed, berth_tensor **tensor) {
  if (!managed || !tensor) return NULL_ARGUMENT();
  *tensor = NULL;
  const DLTensor *view = &managed->dl_tensor;
  Type type = {0};
  berth_error *error = read_type(view, &type);
  if (error) return error;
  char *data = view->data ? (char *)view->data + view->byte_offset : NULL;
  if (view->device.device_type == kDLCPU || view->device.device_type == kDLCUDAHost)
    return berth_tensor_wrap(type.dtype, type.rank, type.dims, data, type_bytes(&type), delete_import, managed, tensor);
  int id = view->device.device_id;
  const Device *device =
      context && id >= 0 && id < context->devices.all.count - 1 ? &context->devices.all.at[id + 1] : NULL;
  if (view->device.device_type != kDLCUDA || !device || !device->gpu->is_cuda)
    return error_new(BERTH_ERROR_DATA, NOWHERE,
                     "the DLPack tensor is on device %d of kind %d, which is neither the host nor a CUDA "
                     "GPU of the given context",
                     id, (int)view->device.device_type);
  if ((error = gpu_tensor_new(&type, device, (GpuMemory){(uintptr_t)data, type_bytes(&type)}, tensor))) return error;
  (*tensor)->finish = finish_cuda_import;
  (*tensor)->owner = context_retain(context);
  (*tensor)->user = managed;
  return NULL;
}
#else
static berth_error *absent(void) {
  return error_new(BERTH_ERROR_SYSTEM, NOWHERE, "this build was made without DLPack's header, dlpack/dlpack.h");
}

berth_error *berth_tensor_to_dlpack(berth_tensor *tensor, struct DLManagedTensor **managed) {
  return (void)tensor, (void)managed, absent();
}

berth_error *berth_tensor_from_dlpack(berth_context *context, struct DLManagedTensor *managed, berth_tensor **tensor) {
  return (void)context, (void)managed, (void)tensor, absent();
}
#endif
