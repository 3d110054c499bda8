#include "tests/bench/baselines.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

typedef float Floats __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));
typedef int32_t Bits __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

#define UNROLLED _Pragma("GCC unroll 16")

enum { PANEL = 2 * LANES, TILE_ROWS = 4, BLOCK = 64 };

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Distances from a panel of `a`, stored term by term, to four rows of `b`. */
static void l1_tile(const float *panel, const float *const rows[TILE_ROWS], int64_t d, float out[][PANEL]) {
  Floats sums[TILE_ROWS][2] = {0};
  for (int64_t k = 0; k < d; k++)
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) UNROLLED for (int64_t half = 0; half < 2; half++) {
      Floats difference = *(const Floats *)(panel + k * PANEL + half * LANES) - rows[r][k];
      sums[r][half] += (Floats)((Bits)difference & INT32_MAX);
    }
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) UNROLLED for (int64_t half = 0; half < 2; half++) *
      (Floats *)&out[r][half * LANES] = sums[r][half];
}

void rival_pairwise_l1(const float *a, const float *b, float *out, int64_t n, int64_t m, int64_t d) {
  int64_t padded = (n + PANEL - 1) / PANEL * PANEL;
  float *panels = aligned_alloc(64, (size_t)(padded * d + 16) / 16 * 64);
  if (!panels) abort();
  for (int64_t i = 0; i < padded; i++)
    for (int64_t k = 0; k < d; k++) panels[(i - i % PANEL) * d + k * PANEL + i % PANEL] = a[least(i, n - 1) * d + k];
#pragma omp parallel for schedule(dynamic, 16)
  for (int64_t first = 0; first < m; first += BLOCK)
    for (int64_t i = 0; i < n; i += PANEL) {
      _Alignas(64) float block[BLOCK][PANEL];
      for (int64_t j = 0; j < BLOCK; j += TILE_ROWS) {
        const float *rows[TILE_ROWS];
        for (int r = 0; r < TILE_ROWS; r++) rows[r] = b + least(first + j + r, m - 1) * d;
        l1_tile(panels + i * d, rows, d, block + j);
      }
      for (int64_t lane = 0; lane < least(PANEL, n - i); lane++)
        for (int64_t j = 0; j < least(BLOCK, m - first); j++) out[(i + lane) * m + first + j] = block[j][lane];
    }
  free(panels);
}

enum { SIDE = 16, PER_ROW = SIDE / LANES, ROWS_AT_ONCE = 8 / PER_ROW };

void rival_loop_matmul(const float *x, const float *m, float *out, int64_t trips) {
  _Alignas(64) float both[2][SIDE][SIDE];
  memcpy(both[0], x, sizeof both[0]);
  for (int64_t trip = 0; trip < trips; trip++)
    for (int i = 0; i < SIDE; i += ROWS_AT_ONCE) {
      Floats sums[ROWS_AT_ONCE][PER_ROW] = {0};
      for (int64_t k = 0; k < SIDE; k++)
        UNROLLED for (int r = 0; r < ROWS_AT_ONCE; r++) UNROLLED for (int v = 0; v < PER_ROW; v++) sums[r][v] +=
            both[trip % 2][i + r][k] * ((const Floats *)(m + k * SIDE))[v];
      UNROLLED for (int r = 0; r < ROWS_AT_ONCE; r++)
          UNROLLED for (int v = 0; v < PER_ROW; v++)((Floats *)both[1 - trip % 2][i + r])[v] = sums[r][v];
    }
  memcpy(out, both[trips % 2], sizeof both[0]);
}

static int choose_position(const Policy *policy, const float *row, int position) {
  float hidden[AGENT_HIDDEN], down = 0, flat = 0, up = 0;
  for (int j = 0; j < AGENT_HIDDEN; j++) hidden[j] = (float)position * policy->first[AGENT_FEATURES][j];
  for (int k = 0; k < AGENT_FEATURES; k++)
    for (int j = 0; j < AGENT_HIDDEN; j++) hidden[j] += row[k] * policy->first[k][j];
#pragma omp simd reduction(+ : down, flat, up)
  for (int j = 0; j < AGENT_HIDDEN; j++) {
    float activation = tanhf(hidden[j]);
    down += activation * policy->second[0][j];
    flat += activation * policy->second[1][j];
    up += activation * policy->second[2][j];
  }
  return up > fmaxf(down, flat) ? 1 : flat > down ? 0 : -1;
}

void rival_agents(const float *data, const Policy *policies, float *profits, int64_t agents) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t agent = 0; agent < agents; agent++) {
    float profit = 0;
    int position = 0;
    for (int step = 0; step < AGENT_STEPS; step++) {
      const float *row = data + (agent * AGENT_STEPS + step) * AGENT_FEATURES;
      profit += (float)position * row[0];
      position = choose_position(&policies[position != 0], row, position);
    }
    profits[agent] = profit;
  }
}
