/* Times one plan for every length up to a bound, beside the plan for exactly each length. */
#include "tests/bench/timing.h"

#include <stdio.h>

static const char *const PROGRAMS[] = {"encoder", "attention", "nearest", "standardise"};
static const char *const LENGTHS[] = {"32", "45", "100", "256", "509"};
enum { PROGRAM_COUNT = sizeof PROGRAMS / sizeof *PROGRAMS, LENGTH_COUNT = sizeof LENGTHS / sizeof *LENGTHS };

static void run_at_length(berth_session *session, const char *text) {
  berth_tensor *length;
  check(berth_tensor_parse(text, BERTH_I64, &length));
  check(berth_feed(session, "length", length));
  berth_tensor_release(length);
  run_session(session);
}

static void compare_plans(const char *name) {
  char path[64];
  snprintf(path, sizeof path, "tests/bench/bounded/%s.berth", name);
  Side sides[] = {{run_session, open_program(path, "", "bound", "n=512"), 0},
                  {run_session, open_program(path, "", NULL, NULL), 0}};

  printf("| %s |", name);
  for (int i = 0; i < LENGTH_COUNT; i++) {
    for (int side = 0; side < 2; side++) run_at_length(sides[side].argument, LENGTHS[i]);
    take_turns(sides, 2);
    printf(" %.2fx of %.3g ms |", sides[0].seconds / sides[1].seconds, 1e3 * sides[1].seconds);
  }
  puts("");

  for (int side = 0; side < 2; side++) berth_session_close(sides[side].argument);
}

/* Arguments pick programs by name. */
int main(int count, char **arguments) {
  printf("| program |");
  for (int i = 0; i < LENGTH_COUNT; i++) printf(" %s |", LENGTHS[i]);
  printf("\n|---|");
  for (int i = 0; i < LENGTH_COUNT; i++) printf("---|");
  puts("");

  for (int i = 1; i < count; i++) compare_plans(arguments[i]);
  for (int i = 0; count == 1 && i < PROGRAM_COUNT; i++) compare_plans(PROGRAMS[i]);
}
