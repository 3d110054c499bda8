/* Seeded random programs with nested control flow, variables and prints. Every number in them is a small whole number,
 * which floats hold exactly, so results must be the same however sums are grouped. */
#pragma once

#include "tests/support.h"

/* With $BERTH_TEST_VERBOSE set, it is also printed. */
const char *random_program(int seed);

/* Two runs, so that variables are read back too. */
void run_twice(Trial *trial, const char *program, const char *options, int seed);
/* Two runs with these options give exactly what `want` has. */
void expect_agreement(const Trial *want, const char *program, const char *options, int seed);
