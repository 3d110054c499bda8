/* The one table of dtypes. How an element is stored is apart from how kernels compute with it: a bool is one byte in
 * memory, but in vector code a mask as wide as the numbers round it. */
#pragma once

#include "runtime/text.h"

enum { DTYPE_COUNT = 5 };
typedef berth_dtype Dtype;

/* The letters are NumPy's. */
typedef enum { FAMILY_FLOAT = 'f', FAMILY_INTEGER = 'i', FAMILY_BOOL = 'b' } DtypeFamily;

typedef struct {
  const char *name;
  DtypeFamily family;
  struct {
    int bytes;
    const char *type; /* in generated code */
  } storage;
  struct {
    int bytes;         /* of a lane of a vector, at least */
    int64_t low, high; /* of one that is not a float */
  } arithmetic;
} DtypeInfo;

extern const DtypeInfo DTYPES[DTYPE_COUNT];

/* Sets of dtypes, with bit `1 << dtype` for each. */
enum {
  FLOATS = 1 << BERTH_F32 | 1 << BERTH_F64,
  INTEGERS = 1 << BERTH_I32 | 1 << BERTH_I64,
  BOOLS = 1 << BERTH_BOOL,
  NUMBERS = FLOATS | INTEGERS,
  ALL_DTYPES = NUMBERS | BOOLS
};

static inline bool is_float(Dtype dtype) { return FLOATS >> dtype & 1; }
static inline bool is_integer(Dtype dtype) { return INTEGERS >> dtype & 1; }
static inline int dtype_size(Dtype dtype) { return DTYPES[dtype].storage.bytes; }
static inline int arithmetic_size(Dtype dtype) { return DTYPES[dtype].arithmetic.bytes; }

bool dtype_find(const char *name, Dtype *dtype);
/* File formats and other libraries describe a dtype by these two. */
bool dtype_of_family(DtypeFamily family, int bytes, Dtype *dtype);
/* There must be one. */
Dtype integer_of_size(int bytes);
/* "f32, f64" */
const char *dtypes_string(Arena *arena, unsigned dtypes, const char *separator);
