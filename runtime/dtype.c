#include "runtime/dtype.h"

#include <string.h>

const DtypeInfo DTYPES[DTYPE_COUNT] = {
    [BERTH_F32] = {"f32", FAMILY_FLOAT, .storage = {4, "f32"}, .arithmetic = {.bytes = 4}},
    [BERTH_F64] = {"f64", FAMILY_FLOAT, .storage = {8, "f64"}, .arithmetic = {.bytes = 8}},
    [BERTH_I32] = {"i32", FAMILY_INTEGER, .storage = {4, "i32"}, .arithmetic = {4, INT32_MIN, INT32_MAX}},
    [BERTH_I64] = {"i64", FAMILY_INTEGER, .storage = {8, "i64"}, .arithmetic = {8, INT64_MIN, INT64_MAX}},
    [BERTH_BOOL] = {"bool", FAMILY_BOOL, .storage = {1, "u8"}, .arithmetic = {4, 0, 1}},
};

const char *berth_dtype_name(berth_dtype dtype) { return (unsigned)dtype < DTYPE_COUNT ? DTYPES[dtype].name : NULL; }

bool dtype_find(const char *name, Dtype *dtype) {
  for (int i = 0; i < DTYPE_COUNT; i++) {
    if (strcmp(name, DTYPES[i].name) != 0) continue;
    *dtype = i;
    return true;
  }
  return false;
}

bool dtype_of_family(DtypeFamily family, int bytes, Dtype *dtype) {
  for (int i = 0; i < DTYPE_COUNT; i++) {
    if (DTYPES[i].family != family || dtype_size(i) != bytes) continue;
    *dtype = i;
    return true;
  }
  return false;
}

Dtype integer_of_size(int bytes) {
  Dtype dtype = BERTH_I64;
  dtype_of_family(FAMILY_INTEGER, bytes, &dtype);
  return dtype;
}

const char *dtypes_string(Arena *arena, unsigned dtypes, const char *separator) {
  Text text = {.arena = arena};
  for (int i = 0; i < DTYPE_COUNT; i++)
    if (dtypes >> i & 1) text_add(&text, "%s%s", text.length ? separator : "", berth_dtype_name(i));
  return dtypes ? text.chars : "none";
}
