/* Types, single elements and tensors. */
#pragma once

#include "runtime/dtype.h"

#include <stdatomic.h>
#include <stdio.h>

enum { MAX_RANK = BERTH_MAX_RANK, TENSOR_ALIGNMENT = 64 };
/* Products of sizes stay below this, so index arithmetic cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 48)

/* A size that is not known is negative: BERTH_ANY until shapes are fixed, and then one of ops/sizes/sizes.h. */
typedef berth_type Type;

static inline bool is_known(int64_t size) { return size >= 0; }
/* Whether two sizes are both known, and not the same. */
static inline bool sizes_differ(int64_t a, int64_t b) { return a != b && is_known(a) && is_known(b); }

static inline Type scalar_type(Dtype dtype) { return (Type){.dtype = dtype}; }
static inline Type vector_type(Dtype dtype, int64_t length) { return (Type){dtype, 1, {length}}; }
/* The number of elements, or BERTH_ANY. */
int64_t type_count(const Type *type);
size_t type_bytes(const Type *type);
bool type_too_large(const Type *type);
berth_error *error_too_large(const Type *type, Location where);
bool type_equal(const Type *a, const Type *b);
/* Equal, as far as both are known. */
bool type_compatible(const Type *a, const Type *b);
/* The type of one element of the first axis. */
Type type_row(const Type *type);
/* "f32[2, ?]" */
const char *type_string(Arena *arena, const Type *type);
/* Checks a type that a caller gave. */
berth_error *type_from(Dtype dtype, int rank, const int64_t *dims, bool allow_any, Location where, Type *type);

/* One element (scalar.c): `f` for floats, and `i` for integers and bools. */
typedef union {
  double f;
  int64_t i;
} Scalar;

Scalar scalar_load(const void *data, Dtype dtype, int64_t at);
void scalar_store(void *data, Dtype dtype, int64_t at, Scalar x);
/* Rounds or wraps to what the dtype can hold. */
Scalar scalar_narrow(Scalar x, Dtype dtype);
/* Floats become integers by truncating and saturating, and NaN becomes 0. */
Scalar scalar_cast(Scalar x, Dtype from, Dtype to);
/* Whether the cast keeps the value, or between floats only rounds it. */
bool scalar_fits(Scalar x, Dtype from, Dtype to);
char *scalar_format(char out[NUMBER_CHARS], Scalar x, Dtype dtype);

struct berth_tensor {
  atomic_int references;
  Type type;
  void *data; /* NULL on a GPU */
  /* If its bytes are not part of its own allocation: */
  void (*finish)(struct berth_tensor *);
  void (*release)(void *user); /* the caller's */
  void *user, *owner;
  /* On a GPU: */
  const struct Device *device;
  uint64_t handle;
  size_t capacity;

  bool is_read_only; /* its owner has said so */
};
typedef struct berth_tensor Tensor;

/* A tensor whose elements are not set. */
berth_error *tensor_try_new(const Type *type, Location where, Tensor **tensor);
Tensor *tensor_new(Trap *trap, const Type *type, Location where);
Tensor *tensor_copy(Trap *trap, const Tensor *tensor);
/* Gives the caller's reference to the arena, and returns the tensor. */
Tensor *arena_adopt_tensor(Arena *arena, Tensor *tensor);
/* Whether someone else may see its bytes. */
static inline bool tensor_is_shared(const Tensor *tensor) {
  return atomic_load(&tensor->references) > 1 || tensor->finish;
}
/* A new reference to the tensor if it is on the host, and otherwise a copy that is. */
berth_error *tensor_on_host(const Tensor *tensor, Tensor **copy);
/* The same, until the arena is freed. */
const Tensor *tensor_readable(Arena *arena, const Tensor *tensor);
/* Releases what the slot held, and gives it the caller's reference. */
void tensor_replace(Tensor **slot, Tensor *tensor);

typedef enum { LAYOUT_ROWS, LAYOUT_LINE, LAYOUT_WHOLE_LINE } Layout;

/* Writes nested lists. Every layout but the last leaves out the middle of a large tensor. */
void elements_format(Text *text, const Type *type, const void *data, Layout layout);

/* Reads a .npy file of this many bytes, or of -1 if that is not known. The arena holds the tensor (npy.c). */
Tensor *npy_read(Arena *arena, const char *name, FILE *file, int64_t bytes);
/* How to convert a file whose name is that of a table in text; NULL for any other. */
const char *advice_on_tables(const char *path);

/* Fills `order` with the start of the stable ascending order of `count` keys, NaNs last. It and `spare` have room for
 * the places that are `wanted`, of which there is one at least. */
void stable_argsort(const void *keys, Dtype dtype, int64_t count, int64_t wanted, int64_t *order, int64_t *spare);
