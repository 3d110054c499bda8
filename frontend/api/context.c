#include "frontend/api/context.h"

#include "frontend/language/translate.h"

#include <stdlib.h>
#include <string.h>

static berth_error *find_devices(berth_context *context) {
  if (CAUGHT(&context->trap)) return trap_take(&context->trap);
  context->devices = devices_find(&context->arena, true);
  return NULL;
}

berth_error *context_find_devices(berth_context *context) {
  pthread_mutex_lock(&context->lock);
  berth_error *error = context->devices.all.count ? NULL : find_devices(context);
  pthread_mutex_unlock(&context->lock);
  return error;
}

berth_error *berth_context_new(berth_context **context) {
  if (!context) return NULL_ARGUMENT();
  berth_context *made = *context = calloc(1, sizeof *made);
  if (!made) return error_out_of_memory();
  atomic_init(&made->references, 1);
  pthread_mutex_init(&made->lock, NULL);
  made->arena.trap = &made->trap;
  return NULL;
}

berth_context *context_retain(berth_context *context) {
  if (context) atomic_fetch_add(&context->references, 1);
  return context;
}

void berth_context_free(berth_context *context) {
  if (!context || atomic_fetch_sub(&context->references, 1) > 1) return;
  arena_free(&context->arena);
  pthread_mutex_destroy(&context->lock);
  free(context);
}

berth_error *context_share_gpus(berth_context *context, const Devices *devices) {
  if (!context || devices->pretended || devices->all.count == 1) return NULL;

  berth_error *error = context_find_devices(context);
  for (int i = 1; i < MIN(devices->all.count, context->devices.all.count); i++)
    if (devices->all.at[i].gpu->driver == context->devices.all.at[i].gpu->driver)
      devices->all.at[i].gpu->parent = context->devices.all.at[i].gpu;
  return error;
}

int context_device_of(const berth_context *context, const Tensor *tensor) {
  if (!tensor->device) return HOST;
  for (int i = 0; context && i < context->devices.all.count; i++)
    if (tensor->device == &context->devices.all.at[i]) return i;
  return NO_HOME;
}

static void give_back(Tensor *tensor) {
  GpuMemory memory = tensor_memory(tensor);
  gpu_release(tensor->device->gpu, &memory);
  berth_context_free(tensor->owner);
}

berth_error *context_tensor(berth_context *context, const Type *type, int device, GpuMemory memory, Tensor **tensor) {
  const Device *home = &context->devices.all.at[device];
  berth_error *error = gpu_tensor_new(type, home, memory, tensor);
  if (error) return gpu_release(home->gpu, &memory), error;
  (*tensor)->finish = give_back;
  (*tensor)->owner = context_retain(context);
  return NULL;
}

#define REFUSE(context, ...) fail(&(context)->trap, BERTH_ERROR_USAGE, NOWHERE, __VA_ARGS__)

static void check_name(berth_context *context, const char *name) {
  if (!name) REFUSE(context, "an op needs a name");
  if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")] ||
      (*name >= '0' && *name <= '9'))
    REFUSE(context, "`%s` cannot name an op: use letters, digits and `_`, and start with a letter", name);
  if (is_built_in_name(name)) REFUSE(context, "`%s` is built in, so choose another name for the op", name);
  if (custom_find(&context->ops, name)) REFUSE(context, "the op `%s` is already registered in this context", name);
}

static void check_definition(berth_context *context, const berth_op_definition *op, unsigned given_dtypes) {
  check_name(context, op->name);
  if (!op->compute) REFUSE(context, "the op `%s` needs a `compute` function", op->name);
  int most = op->expression ? MOST_EXPRESSION_OPERANDS : MOST_CUSTOM_OPERANDS, least = !op->shape;
  if (op->operands < least || op->operands > most)
    REFUSE(context, "the op `%s` may have %d to %d operands, not %d", op->name, least, most, op->operands);
  if (given_dtypes != op->dtypes * BERTH_DTYPE(0) || op->dtypes & ~(unsigned)ALL_DTYPES)
    REFUSE(context, "the dtypes of `%s` must be made with BERTH_DTYPE", op->name);
  if (op->expression && (op->shape || op->has_effects || op->dtypes & ~(unsigned)FLOATS))
    REFUSE(context, "the op `%s` has an expression, so it must be elementwise on floats, with no shape rule or effects",
           op->name);
  if (custom_count(&context->ops) == MOST_CUSTOM_OPS)
    REFUSE(context, "a context holds at most %d ops", MOST_CUSTOM_OPS);
}

/* A caller built against an older header has a shorter definition, whose later fields count as zero. */
static berth_error *add_op_to(berth_context *context, const berth_op_definition *given) {
  if (CAUGHT(&context->trap)) return trap_take(&context->trap);
  if (!given->size || given->size > sizeof *given)
    REFUSE(context, "the `size` of an op's definition must be sizeof(berth_op_definition), from this library's header "
                    "or an older one");
  CustomOp *op = NEW(&context->arena, CustomOp);
  memcpy(&op->is, given, given->size);
  unsigned given_dtypes = op->is.dtypes;
  op->is.dtypes /= BERTH_DTYPE(0);
  check_definition(context, &op->is, given_dtypes);
  op->is.name = arena_string(&context->arena, op->is.name);
  if (!op->is.dtypes) op->is.dtypes = op->is.expression ? FLOATS : ALL_DTYPES;
  if (op->is.expression) op->source = custom_source(&context->arena, &op->is);
  if (op->is.gradient) op->differentiate = differentiate_by_rule;
  op->is.expression = NULL;
  op->context = context;
  context->ops.at[op->number = custom_count(&context->ops)] = op;
  atomic_fetch_add(&context->ops.count, 1);
  return NULL;
}

berth_error *berth_register_op(berth_context *context, const berth_op_definition *op) {
  if (!context || !op) return NULL_ARGUMENT();
  pthread_mutex_lock(&context->lock);
  berth_error *error = add_op_to(context, op);
  pthread_mutex_unlock(&context->lock);
  return error;
}
