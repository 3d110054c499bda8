/* Work that looks serial and is not: it gives the interpreter's results, and uses the whole device. */
#include "tests/support.h"

#include <string.h>

/* Small whole numbers, so that sums are exact however they are grouped. */
static const char *with_input(int length, const char *program) {
  return formatted("input x: f32[n] = f32(range(%d) * 7919 %% 11 - 5)\n%s", length, program);
}

static const struct {
  bool has_blocks;
  const char *program;
} SCANS[] = {
    {true, "t, c = scan (s = 3.0; y in x) { s + y, s + y }\noutput t, c"},
    {true, "t, c = scan (s = 3.0; y in x[::-1]) { s - y * y, s * y }\noutput t, c"},
    {true, "s, m, last, c, d = scan (s = 0, m = -inf, last = 9.0; y in x, i in range(n)) {\n"
           "  s + i64(y), maximum(m, y * f32(i // 1000)), y, s, m + f32(s)\n}\noutput s, m, last, c, d"},
    {true, "_, c = scan (p = 1; y in x) { p * (2 * i64(y) + 1), p }\noutput c"},
    {true, "_, c = scan (seen = false; i in range(n)) { seen or i == n // 2, seen }\noutput c"},
    {true, "c = x[x > 2]\noutput c"},
    {false, "_, c = scan (p = 1.0; y in x) { p * where(y > 0, 1.0, -1.0), p }\noutput c"},
    {false, "_, c = scan (s = 0.0; y in x) { maximum(s + y, 0), s }\noutput c"},
    {false, "_, _, c = scan (s = 0, t = 0; y in x) { s + i64(y), t + s, t }\noutput c"},
    {false, "_, _, c = scan (s = 0.0, last = 0.0; y in x) { s + y, y, s - last }\noutput c"},
};

START_TEST(a_long_scan_runs_in_blocks) {
  Trial trial;
  expect_like_the_interpreter(with_input(has_gpu() ? 5003 : 70001, SCANS[_i].program), on_device(), 0, &trial);
  ck_assert_msg(pass_applied(trial_show(&trial, "passes"), "scans") == SCANS[_i].has_blocks, "%s", SCANS[_i].program);
  trial_close(&trial);
}
END_TEST

START_TEST(a_bounded_scan_is_right_at_the_edges_of_its_blocks) {
  static const char *const LENGTHS[] = {"0", "1", "63", "64", "65", "4095", "4096", "4097", "8192", "70000"};
  const char *program = formatted(
      "input length: i64 = 5\ninput x: f32[n <= 300000] = f32(range(length) * 7919 %% 11 - 5)\n%s", SCANS[2].program);
  Trial want, got;
  trial_open(&want, program, "interpret");
  trial_open(&got, program, on_device());

  for (int i = 0; i < LENGTH(LENGTHS); i++) {
    trial_feed(&want, "length", BERTH_I64, LENGTHS[i]);
    trial_feed(&got, "length", BERTH_I64, LENGTHS[i]);
    expect_ok(berth_run(want.session), LENGTHS[i]);
    expect_ok(berth_run(got.session), LENGTHS[i]);
    expect_same_results(&want, &got, 0, LENGTHS[i]);
  }

  ck_assert(pass_applied(trial_show(&got, "passes"), "scans"));
  trial_close(&want);
  trial_close(&got);
}
END_TEST

START_TEST(a_scan_has_the_same_bits_on_any_threads_and_ends_on_its_total) {
  static const char PROGRAM[] = "input x: f32[n] = normal([300007], 1)\n"
                                "total, c = scan (s = 0.0; y in x) { s + y, s + y }\n"
                                "assert(total == c[-1], \"the last is the total\")\noutput c";
  Trial one, many;
  trial_run(&one, PROGRAM, has_gpu() ? on_device() : "threads=1");
  trial_run(&many, PROGRAM, on_device());
  expect_same_results(&one, &many, 0, PROGRAM);
  trial_close(&one);
  trial_close(&many);
}
END_TEST

static const char *const SETS[] = {
    "c = set(fill([700], -9.0)[range(n) * 37 % 1301 - 650], x + f32(range(n)))",
    "c = set(fill([1], 0)[i64(x) * 0], range(n))",
    "c = set(fill([90, 7], false)[i64(x) * 9], reshape(x, [n, 1]) > f32(range(7)))",
    "c = set(fill([3, 900], 0.0)[1:, range(n) % 811], x[range(n) * 3 % n + i64(x[0]) + 5])",
    "var c = fill([700], 0)\nc[range(n) % 601] := range(n)",
};

START_TEST(the_last_store_to_a_place_wins) {
  Trial trial;
  expect_like_the_interpreter(with_input(30011, formatted("%s\noutput c", SETS[_i])), on_device(), 0, &trial);
  if (has_gpu()) expect_words(trial_show(&trial, "scheduled"), "unless it holds less");
  trial_close(&trial);
}
END_TEST

/* Each has the kernel that does most of its work. */
static const char *const WIDE[][2] = {
    {"_, c = scan (s = 0.0; y in x) { s + y, s + y }", "team, 9766 blocks"},
    {"c = x[x > 0]", "team, 9766 blocks"},
    {"c = argsort(x)", "flat, 10000000 "},
    {"c = set(x[i64(x)], x * 2)", "flat, 10000000 tasks"},
    {"c = map p in range(n) { reduce (v = 1.0; t in range(9)) { v * exp(normal([], [1, p, t])) } }",
     "flat, 10000000 lanes"},
};

START_TEST(a_gpu_gives_each_piece_a_thread) {
  Trial trial;
  trial_open(&trial, formatted("input x: f32[10000000]\nn = len(x)\n%s\noutput c", WIDE[_i][0]),
             "devices=gpu=1 device=/gpu:0");
  expect_words(trial_show(&trial, "plan"), WIDE[_i][1]);
  ck_assert(!strstr(trial_show(&trial, "scheduled"), "10000000 in order"));
  trial_close(&trial);
}
END_TEST

static const char *const NARROW[][2] = {
    {"_, c = scan (s = 0.0; y in x) { maximum(s + y, 0), s }",
     ":2:8: warning: `c`|only 1 block of GPU:0|trips run in order"},
    {"c = map row in reshape(x, [8, -1]) { while (u = row; sum(u) < 9) { u + 1 } }", NULL},
    {"c = map row in reshape(x, [40, -1]) { while (u = row; sum(u) < 9) { u + 1 } }", NULL},
    {"c = prod(x)", ":2:5: warning: `c`|only 1 block|keeps its order"},
    {"c = map row in reshape(x, [40, -1]) { _, r = scan (s = 0.0; y in row) { maximum(s + y, 0), s }; r }",
     ":2:46: warning: `c/r`|only 1 block|trips run in order"},
    {"c = map row in reshape(x, [40, -1]) { _, r = scan (s = 0.0; y in row) { row[i64(s + y)], s }; r }",
     ":2:5: warning: `c`|only 40 blocks|it has 40 lanes"},
    {"_, c = scan (s = 0.0; y in x) { s + y, s }", NULL},
};

START_TEST(explain_warns_of_much_work_on_few_blocks) {
  Trial trial;
  berth_report *report;
  trial_open(&trial, formatted("input x: f32[10000000]\n%s\noutput c", NARROW[_i][0]), "devices=gpu=1 device=/gpu:0");
  expect_ok(berth_explain(trial.session, &report), "explain");

  ck_assert_int_eq(berth_report_count(report, "warnings"), NARROW[_i][1] != NULL);
  if (NARROW[_i][1]) expect_words(berth_report_text(report), NARROW[_i][1]);
  berth_report_free(report);
  trial_close(&trial);
}
END_TEST

START_TEST(the_placer_keeps_such_work_off_a_gpu) {
  const char *program = formatted("input x: f32[10000000]\n%s\noutput c", NARROW[_i][0]);
  Trial trial;
  berth_report *report;
  trial_open(&trial, program, "devices=gpu=1");
  expect_ok(berth_explain(trial.session, &report), "explain");

  ck_assert_int_eq(berth_report_count(report, "warnings"), 0);
  berth_report_free(report);
  trial_close(&trial);
}
END_TEST

START_TEST(the_placer_gives_a_gpu_a_long_sort) {
  Trial trial;
  trial_open(&trial, "input x: f32[10000000]\nc = argsort(x)\noutput c", "devices=gpu=1");
  ck_assert(!strstr(trial_show(&trial, "plan"), "on CPU:0: team"));
  trial_close(&trial);
}
END_TEST

/* Few distinct keys show whether the sort is stable. */
static const char *const SORTS[] = {
    "c = argsort(x)",
    "c = argsort(where(x == 2, nan, where(x == 3, -0.0, where(x == 4, -inf, x))))",
    "c = argsort(reshape(i64(x[:5000]), [-1, 25]))",
    "c = argsort(reshape(i32(x[:4500]), [3, -1]))",
    "c = argsort(x[x > 0])",
    "c = map row in reshape(x[:600], [6, -1]) { row[argsort(-row)] }",
};

START_TEST(a_sort_is_stable) {
  Trial trial;
  expect_like_the_interpreter(with_input(5003, formatted("%s\noutput c", SORTS[_i])), on_device(), 0, &trial);
  trial_close(&trial);
}
END_TEST

void add_tests(TCase *tests) {
  if (has_gpu()) skip_without_a_gpu();
  tcase_add_loop_test(tests, a_long_scan_runs_in_blocks, 0, LENGTH(SCANS));
  tcase_add_test(tests, a_bounded_scan_is_right_at_the_edges_of_its_blocks);
  tcase_add_test(tests, a_scan_has_the_same_bits_on_any_threads_and_ends_on_its_total);
  tcase_add_loop_test(tests, the_last_store_to_a_place_wins, 0, LENGTH(SETS));
  tcase_add_loop_test(tests, a_gpu_gives_each_piece_a_thread, 0, LENGTH(WIDE));
  tcase_add_loop_test(tests, explain_warns_of_much_work_on_few_blocks, 0, LENGTH(NARROW));
  tcase_add_loop_test(tests, the_placer_keeps_such_work_off_a_gpu, 0, LENGTH(NARROW));
  tcase_add_test(tests, the_placer_gives_a_gpu_a_long_sort);
  tcase_add_loop_test(tests, a_sort_is_stable, 0, LENGTH(SORTS));
}
