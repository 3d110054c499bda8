/* What the benchmarks share. */
#pragma once

#include "runtime/berth.h"

#include <stdio.h>

/* Exits if there is an error. */
void check(berth_error *error);

typedef struct {
  void (*run)(void *);
  void *argument;
  double seconds; /* the median of its rounds' best runs */
} Side;

/* Runs the sides in turns, for several rounds. */
void take_turns(Side *sides, int count);
/* A side's `run` for a session. */
void run_session(void *session);
/* A session on a file, followed by more text. An option and its value may be given. */
berth_session *open_program(const char *path, const char *more, const char *option, const char *value);
/* A result of the session's graph, which the caller owns. */
berth_tensor *computed(berth_session *session, const char *name);
/* Starts a script in $PYTHON, or the system's Python, with pipes to its stdin and from its stdout. */
void start_python(const char *script, FILE **to, FILE **from);
