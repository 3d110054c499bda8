/* Times gradients beside their forward programs or their rivals. Run it from the project's root. */
#include "tests/bench/timing.h"

#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 64, M = 65536, D = 256, STEPS = 1000 };
static const char *const BOTH[] = {"da", "db"};

static berth_session *gradient_of(const char *path, const char *text, int count, const char *const *names) {
  berth_session *session = open_program(path, text, NULL, NULL);
  check(berth_select(session, count, names));
  run_session(session);
  return session;
}

static void report(const char *name, const Side sides[2], const char *rival, double target) {
  printf("| %s | %.1f ms | %s | %.1f ms | %.2fx | %.0fx | %.0f MB |\n", name, 1e3 * sides[0].seconds, rival,
         1e3 * sides[1].seconds, sides[0].seconds / sides[1].seconds, target,
         berth_session_stat(sides[0].argument, BERTH_STAT_WORK_BYTES) / 1e6);
  berth_session_close(sides[0].argument);
}

typedef struct {
  const float *a, *b;
  float *c, *da, *db;
} Products;

static void three_products(void *argument) {
  const Products *p = argument;
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, N, M, D, 2, p->a, D, p->b, D, 0, p->c, M);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, N, D, M, 1, p->c, M, p->b, D, 0, p->da, D);
  cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, M, D, N, 1, p->c, M, p->a, D, 0, p->db, D);
}

static void require_agreement(berth_session *session, const char *name, const float *want) {
  berth_tensor *got;
  check(berth_fetch(session, name, &got));
  for (int64_t i = 0; i < berth_tensor_count(got); i++) {
    if (fabsf(((float *)berth_tensor_data(got))[i] - want[i]) <= 1e-4F * fabsf(want[i])) continue;
    printf("WRONG RESULT for %s\n", name);
    exit(EXIT_FAILURE);
  }
}

static void pairwise_dot(void) {
  const char *path = "examples/pairwise_dot.berth";
  berth_session *plain = open_program(path, "", NULL, NULL);
  berth_tensor *a = computed(plain, "a"), *b = computed(plain, "b");
  berth_session_close(plain);
  float *memory = calloc((size_t)N * M + (size_t)N * D + (size_t)M * D, sizeof(float));
  Products products = {berth_tensor_data(a), berth_tensor_data(b), memory, memory + (ptrdiff_t)N * M,
                       memory + (ptrdiff_t)N * (M + D)};
  Side sides[] = {{run_session, gradient_of(path, "da, db = grad(sum(square(c)), a, b)", 2, BOTH), 0},
                  {three_products, &products, 0}};
  take_turns(sides, 2);
  require_agreement(sides[0].argument, "da", products.da);
  require_agreement(sides[0].argument, "db", products.db);
  report("both gradients of the sum of squares of `pairwise_dot`", sides, "three `sgemm` calls", 2);
  free(memory);
  berth_tensor_release(a);
  berth_tensor_release(b);
}

static void beside_forward(const char *name, const char *path, berth_session *gradient, double target) {
  Side sides[] = {{run_session, gradient, 0}, {run_session, open_program(path, "", NULL, NULL), 0}};
  run_session(sides[1].argument);
  take_turns(sides, 2);
  report(name, sides, "its forward run", target);
  berth_session_close(sides[1].argument);
}

static void run_steps(void *session) {
  for (int i = 0; i < STEPS; i++) run_session(session);
}

int main(void) {
  puts("| gradient | Berth | beside | its time | ratio | at most | working memory |\n|---|---|---|---|---|---|---|");
  pairwise_dot();
  const char *path = "examples/pairwise_l1.berth";
  beside_forward("both gradients of the sum of `pairwise_l1`", path,
                 gradient_of(path, "da, db = grad(sum(c), a, b)", 2, BOTH), 4);
  path = "examples/loop_matmul.berth";
  beside_forward("the gradient of the sum of `loop_matmul` in `m`", path,
                 gradient_of(path, "dm = grad(sum(x), m)", 1, (const char *[]){"dm"}), 6);

  Side steps = {run_steps, open_program("examples/nested_grad.berth", "", NULL, NULL), 0};
  run_steps(steps.argument);
  take_turns(&steps, 1);
  printf("\n%d steps of `nested_grad`, one call each: %.2f ms; at most 2 ms\n", STEPS, 1e3 * steps.seconds);
  berth_session_close(steps.argument);
}
