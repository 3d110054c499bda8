#include "tests/bench/timing.h"

#include "runtime/pool.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROUNDS = 9, MOST_SIDES = 8 };
/* Each side runs at least this long in a round, and then waits for its threads to stop polling. */
#define ROUND_SECONDS 0.12
#define SETTLE_MICROSECONDS 150000

void check(berth_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", berth_error_text(error));
  exit(EXIT_FAILURE);
}

static double best_of_round(const Side *side) {
  double best = INFINITY;
  for (double end = seconds_now() + ROUND_SECONDS, began; (began = seconds_now()) < end;) {
    side->run(side->argument);
    best = fmin(best, seconds_now() - began);
  }
  usleep(SETTLE_MICROSECONDS);
  return best;
}

static int by_size(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void take_turns(Side *sides, int count) {
  double times[MOST_SIDES][ROUNDS];
  for (int round = 0; round < ROUNDS; round++)
    for (int i = 0; i < count; i++) times[i][round] = best_of_round(&sides[i]);
  for (int i = 0; i < count; i++) {
    qsort(times[i], ROUNDS, sizeof(double), by_size);
    sides[i].seconds = times[i][ROUNDS / 2];
  }
}

void run_session(void *session) { check(berth_run(session)); }

berth_session *open_program(const char *path, const char *more, const char *option, const char *value) {
  berth_graph *g = berth_graph_new();
  berth_options *options = berth_options_new();
  berth_session *session;
  char *text = NULL, *whole = NULL;
  FILE *file = fopen(path, "re");
  if (!file || getdelim(&text, &(size_t){0}, '\0', file) < 0 || fclose(file) ||
      asprintf(&whole, "%s%s", text, more) < 0) {
    perror(path);
    exit(EXIT_FAILURE);
  }
  berth_graph_parse(g, path, whole);
  free(text);
  free(whole);
  if (option) check(berth_options_set(options, option, value));
  check(berth_session_open(g, options, &session));
  berth_options_free(options);
  berth_graph_free(g);

  return session;
}

berth_tensor *computed(berth_session *session, const char *name) {
  berth_tensor *tensor;
  check(berth_select(session, 1, &name));
  check(berth_run_read_only(session));
  check(berth_fetch(session, name, &tensor));
  return berth_tensor_retain(tensor);
}

void start_python(const char *script, FILE **to, FILE **from) {
  const char *python = getenv("PYTHON") ? getenv("PYTHON") : "/usr/bin/python3";
  int down[2], up[2];
  if (pipe2(down, O_CLOEXEC) || pipe2(up, O_CLOEXEC)) exit(EXIT_FAILURE);
  if (!fork()) {
    dup2(down[0], STDIN_FILENO);
    dup2(up[1], STDOUT_FILENO);
    execlp(python, python, script, NULL);
    perror(python);
    _exit(EXIT_FAILURE);
  }
  close(down[0]);
  close(up[1]);
  *to = fdopen(down[1], "w");
  *from = fdopen(up[0], "r");
}
