/* Times the reference programs beside their rivals, in turns within one run, and checks that they agree.
 *
 *   bench [WORD]    runs the rows whose name has the word; run it from the project's root */
#include "runtime/berth.h"
#include "runtime/pool.h"
#include "tests/bench/baselines.h"
#include "tests/bench/timing.h"

#include <cblas.h>
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_INPUTS = 5 };

typedef struct Row Row;

typedef struct {
  const Row *row;
  berth_session *session, *native;
  berth_tensor *inputs[MOST_INPUTS];
  Policy policies[2];
  float *answer;
} Contest;

struct Row {
  const char *name, *file, *output, *rival_name;
  void (*rival)(Contest *);
  double target;
  int64_t n, m, d; /* for the pairwise programs, which are fed at these sizes */
  const char *inputs[MOST_INPUTS];
};

static const float *input(const Contest *c, int index) { return berth_tensor_data(c->inputs[index]); }

static void sgemm(Contest *c) {
  int n = (int)c->row->n, m = (int)c->row->m, d = (int)c->row->d;
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, n, m, d, 1, input(c, 0), d, input(c, 1), d, 0, c->answer, m);
}

static void l1(Contest *c) { rival_pairwise_l1(input(c, 0), input(c, 1), c->answer, c->row->n, c->row->m, c->row->d); }
static void loop(Contest *c) { rival_loop_matmul(input(c, 0), input(c, 1), c->answer, 1 << 20); }
static void agents(Contest *c) {
  rival_agents(input(c, 0), c->policies, c->answer, berth_tensor_dims(c->inputs[0])[0]);
}

static void native_dot(Contest *c) {
  if (!c->native) {
    berth_tensor *answer;
    c->native = open_program("examples/pairwise_dot.berth", "", NULL, NULL);
    for (int i = 0; i < 2; i++) check(berth_feed(c->native, c->row->inputs[i], c->inputs[i]));
    check(berth_tensor_wrap(BERTH_F32, BERTH_SHAPE(c->row->n, c->row->m), c->answer,
                            (size_t)(c->row->n * c->row->m) * sizeof(float), NULL, NULL, &answer));
    check(berth_fetch_into(c->native, "c", answer));
  }
  check(berth_run(c->native));
}

#define IMPORTED "tests/tensorflow/runs/pairwise_full_size/graph.pb", "Identity", "pairwise_dot.berth", native_dot, 1.1
#define DOT "examples/pairwise_dot.berth", "c", "OpenBLAS sgemm", sgemm, 1.5
#define L1 "examples/pairwise_l1.berth", "c", "hand-tiled C", l1, 1.5
static const Row ROWS[] = {
    {"pairwise_dot", DOT, 64, 65536, 256, {"a", "b"}},
    {"pairwise_dot 61x65521x251", DOT, 61, 65521, 251, {"a", "b"}},
    {"pairwise_dot 1009x1013x1019", DOT, 1009, 1013, 1019, {"a", "b"}},
    {"pairwise_dot from TensorFlow", IMPORTED, 64, 65536, 256, {"a", "b"}},
    {"pairwise_l1", L1, 64, 65536, 256, {"a", "b"}},
    {"pairwise_l1 61x65521x251", L1, 61, 65521, 251, {"a", "b"}},
    {"loop_matmul", "examples/loop_matmul.berth", "x", "hand-written vector C", loop, 1.5, 0, 0, 0, {"x0", "m"}},
    {"agents",
     "examples/agents.berth",
     "profits",
     "OpenMP C",
     agents,
     2,
     0,
     0,
     0,
     {"data", "flat1", "flat2", "held1", "held2"}},
};

static berth_tensor *random_rows(int64_t rows, int64_t d) {
  berth_tensor *tensor;
  check(berth_tensor_new(BERTH_F32, BERTH_SHAPE(rows, d), NULL, 0, &tensor));
  for (int64_t i = 0; i < rows * d; i++) ((float *)berth_tensor_data(tensor))[i] = (float)drand48();
  return tensor;
}

/* The rival gets the same numbers as Berth: the program's own defaults, or random rows. */
static void make_inputs(Contest *c) {
  if (c->row->n) {
    c->inputs[0] = random_rows(c->row->n, c->row->d);
    c->inputs[1] = random_rows(c->row->m, c->row->d);
    return;
  }
  berth_session *session = open_program(c->row->file, "", NULL, NULL);
  for (int i = 0; i < MOST_INPUTS && c->row->inputs[i]; i++) c->inputs[i] = computed(session, c->row->inputs[i]);
  berth_session_close(session);
  for (int which = 0; which < 2 && c->row->rival == agents; which++) {
    memcpy(c->policies[which].first, input(c, 1 + 2 * which), sizeof c->policies[which].first);
    for (int i = 0; i < AGENT_HIDDEN * AGENT_ACTIONS; i++)
      c->policies[which].second[i % AGENT_ACTIONS][i / AGENT_ACTIONS] = input(c, 2 + 2 * which)[i];
  }
}

/* Opens a session and runs once. Returns the seconds that this took apart from the run itself. */
static double start(Contest *c) {
  berth_session_close(c->session);
  double began = seconds_now();
  c->session = open_program(c->row->file, "", NULL, NULL);
  for (int i = 0; i < MOST_INPUTS && c->inputs[i]; i++) check(berth_feed(c->session, c->row->inputs[i], c->inputs[i]));
  check(berth_run(c->session));
  return seconds_now() - began - berth_session_stat(c->session, BERTH_STAT_RUN_SECONDS);
}

static void run_rival(void *contest) { ((Contest *)contest)->row->rival(contest); }

/* An agent whose two best scores differ by a rounding error may go another way, so one in fifty of those may differ. */
static bool agrees(const Contest *c, const berth_tensor *result) {
  int64_t count = berth_tensor_count(result), wrong = 0;
  for (int64_t i = 0; i < count; i++)
    wrong += !(fabsf(((float *)berth_tensor_data(result))[i] - c->answer[i]) <= 1e-4F * (1 + fabsf(c->answer[i])));
  return wrong <= (c->row->rival == agents ? count / 50 : 0);
}

static bool contest(const Row *row) {
  Contest c = {.row = row};
  make_inputs(&c);
  double first = start(&c), cached = start(&c);
  berth_tensor *result;
  check(berth_fetch(c.session, row->output, &result));
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  double extra = 1024 * (double)usage.ru_maxrss - (double)berth_tensor_bytes(result);
  for (int i = 0; i < MOST_INPUTS; i++) extra -= (double)berth_tensor_bytes(c.inputs[i]);
  if (!(c.answer = calloc(1, berth_tensor_bytes(result)))) return false;
  Side sides[] = {{run_session, c.session, 0}, {run_rival, &c, 0}};
  take_turns(sides, 2);
  bool right = agrees(&c, result);
  printf("| %s | %.2f ms | %s | %.2f ms | %.2fx | %.1fx | %.0f ms | %.1f ms | %.0f MB |%s\n", row->name,
         1e3 * sides[0].seconds, row->rival_name, 1e3 * sides[1].seconds, sides[0].seconds / sides[1].seconds,
         row->target, 1e3 * first, 1e3 * cached, extra / 1e6, right ? "" : " WRONG RESULT");
  free(c.answer);
  return right;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

/* Each row has a process and an empty cache of its own, so that its first call and its peak memory are its own. */
static bool contest_apart(const Row *row) {
  char cache[] = "/tmp/berth-bench-XXXXXX";
  if (!mkdtemp(cache) || setenv("BERTH_CACHE", cache, 1) || fflush(stdout)) return false;
  int status = 1;
  pid_t child = fork();
  if (!child) exit(contest(row) ? EXIT_SUCCESS : EXIT_FAILURE);
  waitpid(child, &status, 0);
  nftw(cache, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  return !status;
}

int main(int argc, char **argv) {
  printf("%d threads; OpenBLAS uses its %s kernels on %d\n\n", processor_count(), openblas_get_corename(),
         openblas_get_num_threads());
  puts("| program | Berth | rival | its time | ratio | at most | first start | cached start | peak beyond data "
       "|\n|---|---|---|---|---|---|---|---|---|");
  bool right = true;
  for (size_t i = 0; i < sizeof ROWS / sizeof *ROWS; i++)
    if (argc < 2 || strstr(ROWS[i].name, argv[1])) right &= contest_apart(&ROWS[i]);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
