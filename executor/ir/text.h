/* The pieces of text that the two printers and the log of passes share. */
#pragma once

#include "executor/ir/program.h"

/* "value3" */
const char *buffer_label(Arena *arena, const Buffer *buffer);
/* "`distance` (line 6)" */
const char *node_label(Arena *arena, const Node *node);
/* " (2 vectors of 8)", " (4 at a time)" or "" */
const char *loop_manner(Arena *arena, const Nest *nest, const Loop *loop);
/* "vectors of 8, 4 totals, blocks of 128", or "" for a plain loop */
const char *reduction_manner(Arena *arena, const Expr *reduce);
const char *poll_text(const Poll *poll);

/* Writes an expression on one line. A large part that is used twice gets a name, and a line of its own in `shared`. */
const char *expr_text(Arena *arena, Program *p, Expr *x, Strings *shared);
