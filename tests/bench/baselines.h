/* Hand-written rivals for the reference programs, compiled with -O3 -march=native -ffast-math and OpenMP. */
#pragma once

#include <stdint.h>

/* The L1 distance between each of the n rows of a and each of the m rows of b. Any sizes. */
void rival_pairwise_l1(const float *a, const float *b, float *out, int64_t n, int64_t m, int64_t d);

/* x times m, `trips` times over, for 16 by 16 matrices. */
void rival_loop_matmul(const float *x, const float *m, float *out, int64_t trips);

enum { AGENT_STEPS = 320, AGENT_FEATURES = 16, AGENT_HIDDEN = 32, AGENT_ACTIONS = 3 };

/* The network's second layer is transposed, as an expert would store it. */
typedef struct {
  float first[AGENT_FEATURES + 1][AGENT_HIDDEN], second[AGENT_ACTIONS][AGENT_HIDDEN];
} Policy;

/* policies[0] is for an agent with no position, and policies[1] for one that holds one. */
void rival_agents(const float *data, const Policy *policies, float *profits, int64_t agents);
