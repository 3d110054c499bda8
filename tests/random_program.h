/* Seeded random programs with nested control flow, variables and prints. Every number in them is a small whole number,
 * which floats hold exactly, so results must be the same however sums are grouped. */
#pragma once

const char *random_program(int seed);
