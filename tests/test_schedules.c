/* Each kind of program gets the CPU schedule that is meant for it, at sizes that divide by nothing, and gives exactly
 * the interpreter's results. The numbers are small and whole, so the order of a sum does not matter. */
#include "tests/support.h"

#include <string.h>

static const char WHOLE[] = "def whole(shape, seed) { floor(uniform(shape, seed) * 19) - 9 }\n"
                            "input v: f32[n] = whole([1031], 1)\n"
                            "input x: f32[h, w] = whole([523, 541], 2)\n";

static const struct {
  const char *program, *in_plan;
} KINDS[] = {
    /* Lanes in SIMD */
    {"c = map a in v { while (y = a; y < 7) { y + 2 } }", "groups"},
    {"c = map a in range(1031) { s, _ = while (s = 0, k = a + 1; k != 1) { s + 1, if k % 2 == 0 { k // 2 } else { 3 * "
     "k + 1 } }; s }",
     "groups"},
    {"c = map a in v[:9] { map b in v { _, y = while (i = 0, y = a; i < i64(b)) { i + 1, abs(y - b) - a } ; y } }",
     "groups"},
    {"c = map a in v { p, q, odd = while (p = a, q = -a, odd = a > 0; p + q < 30) {\n"
     "  q + 1, if odd { while (z = p; z < q) { z + 3 } } else { p + 2 }, not odd }\n"
     "  where(odd, p, q) }",
     "groups"},
    {"c = map row in x[:, :3] { while (p = row; sum(abs(p)) < 40) { q = p[::-1]; set(q[0], abs(p[0]) + 1) * 2 } }",
     "groups"},
    {"c = map row in x { _, all = scan (t = 0.0; a in row) { floor(maximum(t - 1, a) * 3 / 4), t }; all }", "groups"},
    {"var c = fill([3], 0.0)\nmap a in v {\n"
     "  if a > -5 { c += [1, 2, 3] * while (y = a; y < 50) { floor(abs(y) * 1.5) + 2 } } }",
     "groups"},
    {"c = map i in range(1031) { reduce (t = 0.0; k in range(9)) { floor(t / 2 + 9 * uniform([], [1, i, k])) } }",
     "groups"},
    /* A lane that changes its own element must not run twice. */
    {"var c = v\nmap i in range(n) { c[i] := while (y = c[i]; y < 5) { y + 3 } + 1 }", "1031 lanes"},

    /* Carries that take turns */
    {"_, c = while (t = 0, u = x; t < 5) { t + 1, set(u[1:-1, 1:-1], u[:-2, 1:-1] - u[1:-1, 2:]) }", "halves"},
    {"_, c = while (t = 0, u = x; t < 6) { t + 1, add_to(u[1:], u[:-1]) }", "halves"},
    {"c = while (u = v; max(u) < 99) { set((u[::-1] + abs(u))[0], 1) }", "halves"},
    {"_, p, c = while (t = 0, p = v, q = v; t < 7) { t + 1, q[::-1] - p, p[::-1] }", "halves"},

    /* These cannot: lanes share the first, and the others change an element more than once. */
    {"var c = v[:64]\nfirst = i64(v[0]) + 9\nsteps = map i in range(500) { scan (s = 0; t in range(4)) {\n"
     "  row = v[range(64) + first]; k = while (j = i + 1; j > 1) { j // 2 }; c += row; s + k } }\noutput steps",
     "chunks"},
    {"c = scan (u = v; t in range(4)) { add_to(u[range(n) // 2], u * 2) }", "in order"},
    {"c = scan (u = v; t in range(4)) { at = range(n) // 2; set(u[at], floor(exp(u / 9))[at]) }", "in order"},

    /* Edges */
    {"c = map i in range(h) { map j in range(w) { if i < 2 or j == w - 1 { 7.0 } else { x[i - 2, j] - x[i, j + 1] } } "
     "}",
     "x 539 (1 vector"},
    {"c = map i in range(h) { map j in range(w) { x[(i + 1) % h, j] + x[i, maximum(j - 3, 0)] } }", "x 535 (1 vector"},

    /* Masks, on either side of a scalar that may be outside the loop */
    {"c = reduce (y = v; k in [-3, 0, 500, 1030, 1031, 2000]) { i = range(n); t = minimum(maximum(k, -9), 1030)\n"
     "  where(t >= i, y[minimum(maximum(t - i, 0), n - 1)], y) + sum(where(i > t, v[minimum(maximum(i - t - 1, 0), n - "
     "1)], 0)) % 3 }",
     "cut"},

    /* Sweeps along diagonals, forwards and backwards */
    {"c = reduce (a = x; i in range(1, 40)) { reduce (b = a; j in range(2, 77)) {\n"
     "  set(b[i, j], (b[i, j - 1] + b[i - 1, j + 2] - b[i + 1, j - 2] + b[i, j + 1]) % 7) } }",
     "strips"},
    {"c = reduce (a = x; i in range(50, 0, -1)) { reduce (b = a; j in range(77, 0, -1)) {\n"
     "  add_to(b[i, j], (b[i, j + 1] + b[i + 1, j - 1]) % 5) } }",
     "strips"},

    /* Lanes that read a row of their own again and again, and a carry that is replaced in place */
    {"c = map row in x[:, :99] { reduce (s = 0.0; a in row[:5]) { reduce (t = s; b in row[3:]) { (t * a + b) % 7 } } }",
     "own"},
    {"c = reduce (m = x; k in range(5)) { set((m - m[:, k, None] * (m[k] % 2))[:, k + 1], m[:, k]) }", "saved"},

    /* Stages that are written out */
    {"j = range(4096)\nc, _ = scan (y = reshape(x[:16, :512], -1), span = 4096; _ in range(13)) {\n"
     "  even = j + j // span * span; concat(y[even] + y[even + span], y[even] - y[even + span]), span // 2 }",
     "64 x 64"},

    /* Few rows times rows, with vectors along the terms */
    {"c = relu(x[:7] @ transpose(x))", "reducing (vectors of"},

    /* Turns, columns, rows and scatters */
    {"c = transpose(x) * 2", "at a time)"},
    {"c = transpose(reshape(i64(x[:, :39]), [h, 3, 13]), axes=[2, 1, 0])", "at a time)"},
    {"c = sum(x, axis=0)", "running"},
    {"c = max(x * x[0], axis=0) + 1", "running"},
    {"c = v[:h] @ x", "running"},
    {"c = map row in x { centred = row - max(row); centred * sum(abs(centred)) }", "523 blocks"},
    {"rows = reshape(reshape(x, -1)[:7 * 40009], [-1, 7])\nc = rows - reshape(max(rows, axis=1), [-1, 1])", "blocks"},
    {"c = add_to(fill([19], 0.0)[i64(x)], x)", "chunks"},
    {"c = add_to(fill([19, 5], 1.0)[i64(reshape(x, -1))], v[:5])", "chunks"},
    {"c = 1 / add_to(fill([29], -0.0)[i64(x)], abs(x) + 1) < 0", "chunks"},
    {"c = map i in range(h) { map j in range(w) { where(j <= i, x[i, j], f32(3 * j - i)) } }", "(1 vector of 8)"},
    {"c = map i in range(99) { map j in range(101) { sum((x[:, i] * 2 - 1) * x[:, j]) } }", "factor"},
    {"k = i32(x * 1001)\nc = [k // 7, k % 7, k // 16, k % 16, k // 1, i32(i64(k) // 8), i32(i64(k) % 8)]", "vector"},
};

START_TEST(a_program_gets_its_schedule_and_the_right_result) {
  const char *program = formatted("%s%s\noutput c", WHOLE, KINDS[_i].program);
  Trial want, got;
  trial_run(&want, program, "interpret");
  for (int bytes = 16; bytes <= 64; bytes *= 2) {
    trial_run(&got, program, formatted("threads=3 vector-bytes=%d schedule=%s", bytes, bytes == 16 ? "flat" : "auto"));
    expect_same_results(&want, &got, 0, program);
    if (bytes == 32) expect_words(trial_show(&got, "plan"), KINDS[_i].in_plan);
    trial_close(&got);
  }
  trial_close(&want);
}
END_TEST

static const char *const SHUFFLED[] = {
    "c = map p in reshape(reshape(x, -1)[:3 * n], [-1, 3]) { p[0] - 2 * p[1] + 3 * p[2] }",
    "c = map p in reshape(reshape(x, -1)[:2 * n], [-1, 2]) { p[0] - 2 * p[1] }",
    "c = map p in reshape(reshape(f64(x), -1)[:4 * n], [-1, 4]) { p[0] - 2 * p[1] + 3 * p[2] * p[3] }",
    "c = transpose(x) * 2",
};

START_TEST(records_and_turns_are_loaded_whole_and_shuffled) {
  const char *program = formatted("%s%s\noutput c", WHOLE, SHUFFLED[_i]);
  for (int bytes = 16; bytes <= 64; bytes *= 2) {
    Trial got;
    expect_like_the_interpreter(program, formatted("vector-bytes=%d", bytes), 0, &got);
    if (bytes == 32) expect_words(trial_show(&got, "code"), "= SHUFFLE(");
    trial_close(&got);
  }
}
END_TEST

/* Each lane's condition is on the edge, where two ways of rounding `exp` disagree. */
START_TEST(an_arm_that_is_taken_reports_its_fault) {
  for (int side = 0; side < 2; side++) {
    Trial trial;
    trial_open(
        &trial,
        formatted("input a: f32[n] = uniform([1031], 1)\ninput b: f32[n] = f32(exp(f64(a)))\ninput k: i64 = 99\n"
                  "c = any(map p in a, q in b { if exp(p) %c q { range(10)[k] + 1 } else { 0 } } != 0)\noutput c",
                  "<>"[side]),
        "");
    berth_error *error = berth_run(trial.session);
    if (error)
      expect_error(error, BERTH_ERROR_RUN, "index 99");
    else
      expect_result(&trial, "c", "false");
    trial_close(&trial);
  }
}
END_TEST

START_TEST(a_loss_and_its_gradient_share_their_products) {
  const char *program =
      formatted("%svar u = x[:, :99] / 999\nloss = mean(map row in x[:400] { sum(square(tanh(row[:h] @ u))) })\n"
                "sgd(loss, u, lr=0.1)\noutput loss, u",
                WHOLE);
  Trial got;
  expect_like_the_interpreter(program, "", 1e-5, &got);
  int tiles = 0;
  for (const char *at = trial_show(&got, "plan"); (at = strstr(at, ": tile")); at++) tiles++;
  ck_assert_int_eq(tiles, 2);
  trial_close(&got);
}
END_TEST

START_TEST(a_long_chain_calls_its_functions_in_place_of_inlining_them) {
  const char *program = formatted("%sy0 = v / 9\n", WHOLE);
  for (int i = 0; i < 60; i++) program = formatted("%sy%d = tanh(y%d) / 2 + 1\n", program, i + 1, i);
  program = formatted("%soutput y60", program);
  Trial got;
  expect_like_the_interpreter(program, "", 1e-6, &got);
  expect_words(trial_show(&got, "code"), "= call_tanh_f32x");
  trial_close(&got);
}
END_TEST

void add_tests(TCase *tests) {
  tcase_add_loop_test(tests, records_and_turns_are_loaded_whole_and_shuffled, 0, LENGTH(SHUFFLED));
  tcase_add_test(tests, a_long_chain_calls_its_functions_in_place_of_inlining_them);
  tcase_add_test(tests, a_loss_and_its_gradient_share_their_products);
  tcase_add_test(tests, an_arm_that_is_taken_reports_its_fault);
  tcase_add_loop_test(tests, a_program_gets_its_schedule_and_the_right_result, 0, LENGTH(KINDS));
}
