/* Single elements of any dtype: loading, storing, casting and printing them. */
#include "runtime/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* -- Floats of 16 bits -- */

typedef union {
  float number;
  uint32_t bits;
} Single;

enum { F16_SIGN = 0x8000, F16_INFINITY = 0x7c00, F16_NAN = 0x7e00, F16_DROPPED_BITS = 13 };
/* An f16's exponent and fraction, moved up into an f32, are too small by this factor. */
#define F16_SCALE 0x1p112F

/* To nearest, and a tie to even. */
static double rounded_to_half(double x, Dtype dtype) {
  int digits = dtype == BERTH_F16 ? 11 : 8, most_exponent = dtype == BERTH_F16 ? 16 : 128, exponent;
  if (!isfinite(x)) return x;

  frexp(x, &exponent);
  double step = ldexp(1, MAX(exponent, 3 - most_exponent) - digits), rounded = rint(x / step) * step;
  return fabs(rounded) < ldexp(1, most_exponent) ? rounded : copysign(INFINITY, x);
}

static uint16_t half_bits(double x, Dtype dtype) {
  float rounded = (float)rounded_to_half(x, dtype);
  if (dtype == BERTH_BF16) return (uint16_t)((Single){rounded}.bits >> 16);

  uint32_t sign = signbit(rounded) ? F16_SIGN : 0;
  if (!isfinite(rounded)) return (uint16_t)(sign | (isnan(rounded) ? F16_NAN : F16_INFINITY));
  return (uint16_t)(sign | (Single){fabsf(rounded) / F16_SCALE}.bits >> F16_DROPPED_BITS);
}

static double half_value(uint32_t bits, Dtype dtype) {
  if (dtype == BERTH_BF16) return (Single){.bits = bits << 16}.number;

  uint32_t size = bits & ~(uint32_t)F16_SIGN;
  float x = (Single){.bits = size << F16_DROPPED_BITS}.number * F16_SCALE;
  if (size >= F16_INFINITY) x = size == F16_INFINITY ? INFINITY : NAN;
  return bits & F16_SIGN ? -x : x;
}

/* -- Any dtype -- */

Scalar scalar_load(const void *data, Dtype dtype, int64_t at) {
  switch (dtype) {
  case BERTH_F32: return (Scalar){.f = ((const float *)data)[at]};
  case BERTH_F64: return (Scalar){.f = ((const double *)data)[at]};
  case BERTH_F16:
  case BERTH_BF16: return (Scalar){.f = half_value(((const uint16_t *)data)[at], dtype)};
  case BERTH_U8:
  case BERTH_I8: return scalar_narrow((Scalar){.i = ((const uint8_t *)data)[at]}, dtype);
  case BERTH_U16: return (Scalar){.i = ((const uint16_t *)data)[at]};
  case BERTH_I16: return (Scalar){.i = ((const int16_t *)data)[at]};
  case BERTH_U32: return (Scalar){.i = ((const uint32_t *)data)[at]};
  case BERTH_I32: return (Scalar){.i = ((const int32_t *)data)[at]};
  case BERTH_U64:
  case BERTH_I64: return (Scalar){.i = ((const int64_t *)data)[at]};
  default: return (Scalar){.i = ((const uint8_t *)data)[at] != 0};
  }
}

void scalar_store(void *data, Dtype dtype, int64_t at, Scalar x) {
  switch (dtype) {
  case BERTH_F32: ((float *)data)[at] = (float)x.f; break;
  case BERTH_F64: ((double *)data)[at] = x.f; break;
  case BERTH_F16:
  case BERTH_BF16: ((uint16_t *)data)[at] = half_bits(x.f, dtype); break;
  case BERTH_U8:
  case BERTH_I8: ((uint8_t *)data)[at] = (uint8_t)x.i; break;
  case BERTH_U16:
  case BERTH_I16: ((uint16_t *)data)[at] = (uint16_t)x.i; break;
  case BERTH_U32:
  case BERTH_I32: ((int32_t *)data)[at] = (int32_t)x.i; break;
  case BERTH_U64:
  case BERTH_I64: ((int64_t *)data)[at] = x.i; break;
  default: ((uint8_t *)data)[at] = x.i != 0;
  }
}

Scalar scalar_narrow(Scalar x, Dtype dtype) {
  if (dtype_size(dtype) == (int)sizeof x) return x;
  if (dtype == BERTH_F32) return (Scalar){.f = (float)x.f};
  if (is_half(dtype)) return (Scalar){.f = rounded_to_half(x.f, dtype)};
  if (dtype == BERTH_BOOL) return (Scalar){.i = x.i != 0};

  int64_t low = DTYPES[dtype].arithmetic.low, mask = DTYPES[dtype].arithmetic.high - low;
  return (Scalar){.i = (((x.i & mask) - low) & mask) + low};
}

/* A long double holds every value of every dtype, so that a cast rounds only once. */
static long double exactly(Scalar x, Dtype dtype) {
  if (is_float(dtype)) return x.f;
  return dtype == BERTH_U64 ? (long double)(uint64_t)x.i : (long double)x.i;
}

static Scalar saturated(double x, Dtype to) {
  Scalar low = {.i = DTYPES[to].arithmetic.low}, high = {.i = DTYPES[to].arithmetic.high};
  if (to == BERTH_U64) {
    low.i = 0;
    high.i = -1;
  }

  if (isnan(x)) return (Scalar){.i = 0};
  if (x <= exactly(low, to)) return low;
  if (x >= exactly(high, to)) return high;
  return (Scalar){.i = to == BERTH_U64 ? (int64_t)(uint64_t)x : (int64_t)x};
}

Scalar scalar_cast(Scalar x, Dtype from, Dtype to) {
  if (is_float(from) == is_float(to)) return scalar_narrow(x, to);
  if (to == BERTH_BOOL) return (Scalar){.i = x.f != 0};
  if (!is_float(to)) return saturated(x.f, to);
  return scalar_narrow((Scalar){.f = to == BERTH_F32 ? (float)exactly(x, from) : (double)exactly(x, from)}, to);
}

bool scalar_fits(Scalar x, Dtype from, Dtype to) {
  Scalar y = scalar_cast(x, from, to);
  if (is_float(from) && is_float(to)) return isinf(x.f) || !isinf(y.f);
  return exactly(x, from) == exactly(y, to);
}

/* The fewest digits that read back as the same half. */
static double shortest_half(double x, Dtype dtype) {
  for (int digits = 1; isfinite(x) && x != 0; digits++) {
    double scale = pow(10, digits - 1 - floor(log10(fabs(x)))), shorter = (float)(rint(x * scale) / scale);
    if (rounded_to_half(shorter, dtype) == x) return shorter;
  }
  return x;
}

char *scalar_format(char out[NUMBER_CHARS], Scalar x, Dtype dtype) {
  if (is_half(dtype)) return format_float(out, shortest_half(rounded_to_half(x.f, dtype), dtype), true);
  if (is_float(dtype)) return format_float(out, x.f, dtype == BERTH_F32);

  if (dtype == BERTH_BOOL)
    snprintf(out, NUMBER_CHARS, "%s", x.i ? "true" : "false");
  else
    snprintf(out, NUMBER_CHARS, dtype == BERTH_U64 ? "%" PRIu64 : "%" PRId64, x.i);
  return out;
}
