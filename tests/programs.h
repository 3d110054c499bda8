/* Programs that both the CPU's suite and the GPUs' run. Each computes `c`. */
#pragma once

#include "tests/support.h"

static inline const char *example(const char *name) {
  return read_text_file(test_arena(), formatted("examples/%s.berth", name));
}

/* Bodies with the shape of a tile, over these inputs. */
static const char PAIRS[] =
    "input a: f32[n, d] = uniform([37, 131], 1)\ninput b: f32[m, d] = uniform([1031, 131], 2)\n";
static const char *const PAIRWISE[] = {
    "map x in a { map y in b { exp(-sum(square(x - y)) / 20) } }",
    "map y in b { map x in a { max(abs(x - y)) } }",
    "map x in a { map y in b { sum(x * y) / sqrt(sum(x * x) * sum(y * y)) } }",
    "map x in a { map y in b { reduce (t = 0.0; p in minimum(x, y)) { t + p } } }",
    "map x in a { min(map y in b { sum(abs(x - y)) }) }",
    "sum(map x in a { map y in b { sum(x * y) } })",
    "f64(a) @ transpose(f64(b))",
};

/* Float work whose bits must not depend on timing. */
static const char *const FLOAT_WORK[] = {
    "x = uniform([3000017], 1)\nc = [sum(x), sum(tanh(x)), f32(argmax(x))]",
    "c = sum(uniform([100003, 7], 1), axis=0)",
    "c = sum(uniform([3001, 509], 1), axis=0)",
    "var c = fill([5], 0.0)\nmap x in uniform([200003], 1) { c[i64(x * 5)] += x }",
    "c = sum(map row in uniform([3001, 509], 1) { softmax(row * sum(row) / 99) }, axis=0)",
    "c = sum(map x in uniform([3001], 1) { while (v = x + fill([509], 0.1); v[0] < 2) { v * 2 } }, axis=0)",
    "c = map row in uniform([3001, 509], 1) { softmax(tanh(row) * sum(row)) }",
};

/* Functions of a table `p`, whose reverse needs accumulators, checkpoints in lanes, and checkpoints in a team. */
#define GRADIENT_OF "input p: f64[n, d] = f64(uniform([301, 5], 1))\nc = grad(sum(%s), p)\noutput c"
static const char *const DIFFERENTIATED[] = {
    "map i in range(900) { sum(sin(p[i * 7 % n]) * p[i % 9]) }",
    "map x in p[:, 0] { while (y = x + 0.01; y < 9) { y * (1.01 + p[0, 1] / 10) } }",
    "map x in p { while (y = x; sum(y) < 20) { if y[0] > 1 { y * 1.5 } else { y + sin(p[i64(y[1] * 9) % n]) } } }",
    "reduce (h = p[0]; i in range(1500)) { tanh(h @ p[:5] / 3 + p[i % n]) }",
    "map x in p { map y in p { exp(-sum(abs(x - y))) } }",
    "map x in p[:9] { while (y = reshape(p[:8], -1) + x[0]; y[0] < 10) { y * (1.2 + x[1]) } }",
};

/* With an input `zero`, each fails with these words. */
static const char *const FAULTS[][2] = {
    {"p = range(10)\nc = map i in range(5000) { p[if i % 1000 == 777 { i } else { 0 }] }",
     ":3:29:|index 777 is out of range for axis 0 of i64[10]|lane 777"},
    {"c = map i in range(3000) { map j in range(7) { i // ((i - 1500) * (i - 2900) + 9 * j) } }",
     "division by zero: 1500 // 0|lane 1500"},
    {"c = map i in range(999) { assert(i % 400 != 399, \"it broke\"); i }", "assert failed: it broke|lane 399"},
    {"p = range(5000)\nc = map i in range(5003) { if i < 4999 or i > 5000 { p[i + 1] } else { 0 } }",
     "index 5002 |lane 5001"},
    {"c = add_to(fill([9], 0)[where(range(300007) % 100000 == 99999, range(300007), zero)], 1)", "index 99999 "},
    {"x = range(300000)\nc = map i in x { x[maximum(i - 1, 0)] + x[i + 10 + zero] }", "index 300000 |lane 299990"},
    {"c = set(fill([9], 0)[where(range(300007) % 100000 == 99999, range(300007), zero)], 1)", "index 99999 "},
    {"c = fill([3], 1.0)[7 + zero]", "index 7"},
    {"c = fill([1], 1.0)[range(3) + zero]", "index 1 "},
    {"c = add_to(fill([0], 1)[zero], 1)", "index 0 "},
    {"c = (range(3) + 2) ** (zero - 1)", "negative power -1"},
    {"c = max(range(0) + zero)", "max over an empty axis"},
    /* The lanes after the one that fails would never end. */
    {"c = map i in range(50) { assert(i != 20, \"stop\"); while (x = i; x > 20) { x + zero } }", "stop|lane 20"},
    {"q = 1 // zero\nprint(\"too late\")\nc = q", "division by zero"},
    {"c = while (x = 5; x != zero) { x + 1 }", "limit of 1000 trips"},
};
