#include "runtime/dtype.h"

#include <string.h>

const DtypeInfo DTYPES[DTYPE_COUNT] = {
    [BERTH_F32] = {"f32", FAMILY_FLOAT, {4, "f32"}, {BERTH_F32, .bytes = 4}},
    [BERTH_F64] = {"f64", FAMILY_FLOAT, {8, "f64"}, {BERTH_F64, .bytes = 8}},
    [BERTH_I32] = {"i32", FAMILY_INTEGER, {4, "i32"}, {BERTH_I32, 4, INT32_MIN, INT32_MAX}},
    [BERTH_I64] = {"i64", FAMILY_INTEGER, {8, "i64"}, {BERTH_I64, 8, INT64_MIN, INT64_MAX}},
    [BERTH_BOOL] = {"bool", FAMILY_BOOL, {1, "u8"}, {BERTH_BOOL, 4, 0, 1}},
    [BERTH_U8] = {"u8", FAMILY_UNSIGNED, {1, "u8"}, {BERTH_I32, 4, 0, UINT8_MAX}},
    [BERTH_I8] = {"i8", FAMILY_INTEGER, {1, "i8"}, {BERTH_I32, 4, INT8_MIN, INT8_MAX}},
    [BERTH_U16] = {"u16", FAMILY_UNSIGNED, {2, "u16"}, {BERTH_I32, 4, 0, UINT16_MAX}},
    [BERTH_I16] = {"i16", FAMILY_INTEGER, {2, "i16"}, {BERTH_I32, 4, INT16_MIN, INT16_MAX}},
    [BERTH_U32] = {"u32", FAMILY_UNSIGNED, {4, "u32"}, {BERTH_U32, 4, 0, UINT32_MAX}},
    [BERTH_U64] = {"u64", FAMILY_UNSIGNED, {8, "u64"}, {BERTH_U64, 8, INT64_MIN, INT64_MAX}},
    [BERTH_F16] = {"f16", FAMILY_FLOAT, {2, "u16"}, {BERTH_F32, .bytes = 4}},
    [BERTH_BF16] = {"bf16", FAMILY_CUT_FLOAT, {2, "u16"}, {BERTH_F32, .bytes = 4}},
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

const char *dtypes_named(Arena *arena, unsigned dtypes) {
  unsigned families = ((dtypes & FLOATS) == FLOATS ? FLOATS : 0) | ((dtypes & INTEGERS) == INTEGERS ? INTEGERS : 0);
  Text text = {.arena = arena};
  if (families & FLOATS) text_add(&text, "floats");
  if (families & INTEGERS) text_add(&text, "%sintegers", text.length ? ", " : "");
  if (dtypes != families || !dtypes)
    text_add(&text, "%s%s", text.length ? ", " : "", dtypes_string(arena, dtypes & ~families, ", "));
  return text.chars;
}
