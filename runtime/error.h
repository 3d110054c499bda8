/* Errors. Inside the library a failure jumps to the Trap of the public function that is running, which returns it as a
 * value. Memory belongs to arenas and to the public objects, so the frames in between have nothing to undo. */
#pragma once

#include "runtime/berth.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>

#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

typedef struct Source Source;

/* Lines and columns count from 1, and columns count characters. 0 means unknown. */
typedef struct {
  const Source *source;
  int line, column;
} Location;

#define NOWHERE ((Location){0})

/* A file that nodes come from. A C file has a name and no lines. Each call of a `def` sees the file through a copy of
 * this record, so that a place in the function's body also tells how the program got there. */
struct Source {
  const char *name;
  const char **lines;
  int line_count;
  const char *function; /* that is being called; NULL for the file itself */
  Location call;
  const char *within; /* the built-in function that is called at this place, which messages then name; or NULL */
};

/* A failure jumps to the innermost function that has armed the trap and has not returned yet. */
typedef struct {
  struct Catcher *catcher; /* NULL while it is not armed */
  berth_error *error;
} Trap;

typedef struct Catcher {
  jmp_buf jump;
  Trap *trap;
  struct Catcher *outer;
} Catcher;

static inline void trap_arm(Trap *trap, Catcher *catcher) {
  catcher->trap = trap;
  catcher->outer = trap->catcher;
  trap->catcher = catcher;
}

static inline void trap_disarm(const Catcher *catcher) { catcher->trap->catcher = catcher->outer; }

/* Before the work that may fail:
 *
 *   ARM(trap);
 *   if (CAUGHT()) return trap_take(trap);
 *
 * It is disarmed when the block ends, so nothing can jump into a function that has returned. */
#define ARM(trap)                                                                                                      \
  Catcher catcher __attribute__((cleanup(trap_disarm)));                                                               \
  trap_arm(trap, &catcher)
#define CAUGHT() setjmp(catcher.jump)

_Noreturn void fail(Trap *trap, berth_error_kind kind, Location where, const char *format, ...) PRINTF(4, 5);
_Noreturn void fail_with(Trap *trap, berth_error *error);
/* Passes on an error from a public function; does nothing for NULL. */
void fail_if(Trap *trap, berth_error *error);
berth_error *trap_take(Trap *trap);

/* These never return NULL: without memory they give error_out_of_memory(). */
berth_error *error_new(berth_error_kind kind, Location where, const char *format, ...) PRINTF(3, 4);
berth_error *error_vnew(berth_error_kind kind, Location where, const char *format, va_list args) PRINTF(3, 0);
/* An error whose printed text is already laid out. */
berth_error *error_with_text(berth_error_kind kind, Location where, const char *message, const char *text);
berth_error *error_copy(const berth_error *error);
berth_error *error_out_of_memory(void);
berth_error *error_cancelled(void);
/* The error for a NULL argument of a public function. */
#define NULL_ARGUMENT() error_new(BERTH_ERROR_USAGE, NOWHERE, "%s was given NULL", __func__)

/* The text of the line, or NULL. */
const char *location_text(Location where);
/* "file:3:5: label: message", then the source line, a caret and the calls that led there. Owned; NULL without memory.
 */
char *diagnostic_format(const char *label, Location where, const char *message);
/* A line for each call that led to this place, each after a line end. Owned; NULL without memory. */
char *calls_format(Location where);
/* Replaces control characters other than line ends and tabs, so that users' text cannot drive a terminal. */
void make_printable(char *text);
