/* The one table of dtypes. How an element is stored is apart from how kernels compute with it: a bool is one byte in
 * memory, but in vector code a mask as wide as the numbers round it, and a narrow number is widened as it is loaded. */
#pragma once

#include "runtime/text.h"

enum { DTYPE_COUNT = 13 };
typedef berth_dtype Dtype;

/* The letters are NumPy's, which has none for bf16. */
typedef enum {
  FAMILY_FLOAT = 'f',
  FAMILY_INTEGER = 'i',
  FAMILY_UNSIGNED = 'u',
  FAMILY_BOOL = 'b',
  FAMILY_CUT_FLOAT = 1
} DtypeFamily;

typedef struct {
  const char *name;
  DtypeFamily family;
  struct {
    int bytes;
    const char *type; /* in generated code */
  } storage;
  struct {
    Dtype dtype;       /* that kernels compute in */
    int bytes;         /* of a lane of a vector, at least */
    int64_t low, high; /* of one that is not a float. A u64 is held in the bits of an i64, and has its range. */
  } arithmetic;
} DtypeInfo;

extern const DtypeInfo DTYPES[DTYPE_COUNT];

/* Sets of dtypes, with bit `1 << dtype` for each. */
enum {
  WIDE_FLOATS = 1 << BERTH_F32 | 1 << BERTH_F64,
  HALVES = 1 << BERTH_F16 | 1 << BERTH_BF16,
  FLOATS = WIDE_FLOATS | HALVES,
  WIDE_SIGNED = 1 << BERTH_I32 | 1 << BERTH_I64,
  UNSIGNED = 1 << BERTH_U8 | 1 << BERTH_U16 | 1 << BERTH_U32 | 1 << BERTH_U64,
  INTEGERS = WIDE_SIGNED | 1 << BERTH_I8 | 1 << BERTH_I16 | UNSIGNED,
  BOOLS = 1 << BERTH_BOOL,
  NUMBERS = FLOATS | INTEGERS,
  USUAL_DTYPES = WIDE_FLOATS | WIDE_SIGNED | BOOLS,
  ALL_DTYPES = NUMBERS | BOOLS
};

static inline bool is_float(Dtype dtype) { return FLOATS >> dtype & 1; }
static inline bool is_half(Dtype dtype) { return HALVES >> dtype & 1; }
static inline bool is_integer(Dtype dtype) { return INTEGERS >> dtype & 1; }
static inline bool is_unsigned(Dtype dtype) { return UNSIGNED >> dtype & 1; }
/* Whether it is i32 or i64, in which indices are worked out and loops are counted. */
static inline bool is_wide_signed(Dtype dtype) { return WIDE_SIGNED >> dtype & 1; }
static inline int dtype_size(Dtype dtype) { return DTYPES[dtype].storage.bytes; }
static inline int arithmetic_size(Dtype dtype) { return DTYPES[dtype].arithmetic.bytes; }
static inline Dtype arithmetic_dtype(Dtype dtype) { return DTYPES[dtype].arithmetic.dtype; }
static inline bool is_narrow_dtype(Dtype dtype) { return arithmetic_dtype(dtype) != dtype; }

bool dtype_find(const char *name, Dtype *dtype);
/* File formats and other libraries describe a dtype by these two. */
bool dtype_of_family(DtypeFamily family, int bytes, Dtype *dtype);
/* There must be one. */
Dtype integer_of_size(int bytes);
/* "f32, f64" */
const char *dtypes_string(Arena *arena, unsigned dtypes, const char *separator);
/* The same with commas, but a whole family goes by its name: "floats, i64". */
const char *dtypes_named(Arena *arena, unsigned dtypes);
