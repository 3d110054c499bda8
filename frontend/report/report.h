/* What pruning and placing found, for people (text.c) and for programs (json.c). */
#pragma once

#include "placer/place_graph.h"

typedef struct {
  const Specialised *specialised;
  const Placement *placement;
} Findings;

/* A node as reports list it. */
typedef struct {
  const char *name, *op;
  Location where;
  const Device *device;  /* NULL if it could not be placed */
  const char *requested; /* or NULL */
  const char *reason;
} Row;
typedef VEC(Row) Rows;

/* The placed nodes, then the named ones that were merged with one of those. */
Rows report_rows(Arena *arena, const Findings *findings);

/* A line for each node: `name: (op): device: reason`. */
Strings placement_log(Arena *arena, const Findings *findings);
Strings override_warnings(Arena *arena, const Findings *findings);
/* NULL unless real work was pruned. */
const char *pruning_warning(Arena *arena, const Findings *findings);
berth_error *placement_error(Arena *arena, const Findings *findings);
/* A line that starts with `prefix`, or "". */
const char *assumptions_text(Arena *arena, const Specialised *specialised, const char *prefix);

const char *explanation_text(Arena *arena, const Findings *findings);
const char *conflicts_text(Arena *arena, const Findings *findings);
const char *explanation_json(Arena *arena, const Findings *findings);
