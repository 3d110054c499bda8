/* Seeded random programs with nested control flow, variables and prints. Every number in them is a small whole number,
 * which floats hold exactly, so results must be the same however sums are grouped. */
#pragma once

#include "tests/support.h"

/* With $BERTH_TEST_VERBOSE set, it is also printed. With $BERTH_TEST_BRIEF set, it has one result in place of three
 * and no second derivative, which makes it quicker to compile. */
const char *random_program(int seed);
/* The same with tensors of up to a million elements, which reach the thresholds that passes have by default. */
const char *large_program(int seed);

/* The same with real numbers in f64. Its outputs include `loss`, and `slope` and `curve`, which are the first and
 * second derivatives of that in the input `t`. */
const char *smooth_program(int seed);
/* Two runs, so that variables are read back too. */
void run_twice(Trial *trial, const char *program, const char *options, int seed);
/* Two runs with these options give what `want` has: exactly, unless the program is smooth. */
void expect_agreement(const Trial *want, const char *program, const char *options, int seed);
