/* Times the smallest pieces of work: an eager add beside NumPy's, and a prepared graph of one node. Then times
 * what profiling adds. */
#include "tests/bench/timing.h"

#include <stdio.h>
#include <stdlib.h>

enum { CALLS = 10000 };

typedef struct {
  berth_eager *eager;
  berth_tensor *x;
  FILE *to_python, *from_python;
} Adding;

static void add_eagerly(void *argument) {
  const Adding *a = argument;
  for (int i = 0; i < CALLS; i++) {
    berth_tensor *sum;
    check(berth_eager_op(a->eager, "add", BERTH_TENSORS(a->x, a->x), &sum));
    berth_tensor_release(sum);
  }
}

static void add_in_numpy(void *argument) {
  const Adding *a = argument;
  fprintf(a->to_python, "%d\n", CALLS);
  if (fflush(a->to_python) || fgetc(a->from_python) != '\n') exit(EXIT_FAILURE);
}

static void run_often(void *session) {
  for (int i = 0; i < CALLS; i++) run_session(session);
}

static void profile_cost(const char *name, void (*run)(void *)) {
  char path[64];
  snprintf(path, sizeof path, "examples/%s.berth", name);
  Side sides[] = {{run, open_program(path, "", "trace", "true"), 0}, {run, open_program(path, "", NULL, NULL), 0}};
  for (int i = 0; i < 2; i++) run_session(sides[i].argument);
  take_turns(sides, 2);
  printf("| %s | %.2f ms | %.2f ms | %+.1f%% |\n", name, 1e3 * sides[1].seconds, 1e3 * sides[0].seconds,
         100 * (sides[0].seconds / sides[1].seconds - 1));
  for (int i = 0; i < 2; i++) berth_session_close(sides[i].argument);
}

int main(void) {
  Adding adding;
  check(berth_eager_open(NULL, NULL, &adding.eager));
  check(berth_tensor_parse("[1, 2, 3, 4]", BERTH_F32, &adding.x));
  start_python("tests/bench/numpy_add.py", &adding.to_python, &adding.from_python);
  add_in_numpy(&adding);

  berth_graph *g = berth_graph_new();
  berth_session *session;
  berth_graph_parse(g, "one node", "input x: f32[4]; y = x + x; output y");
  check(berth_session_open(g, NULL, &session));
  check(berth_feed(session, "x", adding.x));
  run_session(session);

  Side sides[] = {{add_eagerly, &adding, 0}, {add_in_numpy, &adding, 0}, {run_often, session, 0}};
  take_turns(sides, 3);
  printf("| call | Berth | NumPy | ratio | at most |\n|---|---|---|---|---|\n"
         "| an eager add of four floats, and releasing the sum | %.0f ns | %.0f ns | %.2fx | 0.25x |\n"
         "| running a prepared graph of one node | %.0f ns | | | 1,000 ns |\n",
         1e9 * sides[0].seconds / CALLS, 1e9 * sides[1].seconds / CALLS, sides[0].seconds / sides[1].seconds,
         1e9 * sides[2].seconds / CALLS);

  static const char *const PROGRAMS[] = {"pairwise_dot", "pairwise_l1", "loop_matmul", "agents"};
  puts("\n| program | plain | profiled and traced | added; at most 3% |\n|---|---|---|---|");
  for (size_t i = 0; i < sizeof PROGRAMS / sizeof *PROGRAMS; i++) profile_cost(PROGRAMS[i], run_session);
  profile_cost("nested_grad", run_often);
}
