/* A bottom-up merge sort of indices. The C library's qsort is not stable, and allocates. */
#include "runtime/tensor.h"

#include <math.h>
#include <string.h>

static bool before(const void *keys, Dtype dtype, int64_t a, int64_t b) {
  Scalar x = scalar_load(keys, dtype, a), y = scalar_load(keys, dtype, b);
  return is_float(dtype) ? x.f < y.f || (isnan(y.f) && !isnan(x.f)) : x.i < y.i;
}

void stable_argsort(const void *keys, Dtype dtype, int64_t count, int64_t *order, int64_t *spare) {
  int64_t *from = order, *to = spare;
  for (int64_t i = 0; i < count; i++) from[i] = i;
  for (int64_t width = 1; width < count; width *= 2) {
    for (int64_t start = 0; start < count; start += 2 * width) {
      int64_t middle = MIN(start + width, count), end = MIN(middle + width, count), left = start, right = middle;
      for (int64_t at = start; at < end; at++) {
        bool take_right = right < end && (left == middle || before(keys, dtype, from[right], from[left]));
        to[at] = from[take_right ? right++ : left++];
      }
    }
    int64_t *merged = to;
    to = from;
    from = merged;
  }
  if (from != order) memcpy(order, from, (size_t)count * sizeof *order);
}
