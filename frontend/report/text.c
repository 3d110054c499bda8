#include "frontend/report/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Pruning this much work could make a benchmark look better than it is. */
enum { REAL_WORK = 10000, WIDEST_EXCERPT = 56 };

static Row row_of(const Placement *placement, int item) {
  const Node *node = placement->nodes.at[item];
  const Wish *fallback = placement->problem.default_wish;
  int device = placement->solution.devices[item];
  const char *requested = node->scope ? node->scope->request_text : NULL;
  if (!requested && fallback && !placement->problem.items.at[item].follows) requested = fallback->text;
  return (Row){node->name,  node_op_name(node),
               node->where, device == NO_DEVICE ? NULL : &placement->problem.devices->all.at[device],
               requested,   placement->solution.reasons[item]};
}

Rows report_rows(Arena *arena, const Findings *findings) {
  const Placement *placement = findings->placement;
  Rows rows = {0};
  EACH(item, placement->nodes) PUSH(arena, rows, row_of(placement, item));
  FOR_EACH(Node, node, findings->specialised->merged) {
    int item = placement->item_of[findings->specialised->image[node->id]->id];
    if (item == NO_ITEM) continue;
    Row row = row_of(placement, item);
    PUSH(arena, rows,
         (Row){node->name, node_op_name(node), node->where, row.device, row.requested,
               arena_format(arena, "the same value as `%s`", row.name)});
  }
  return rows;
}

static const char *printable(char *text) {
  make_printable(text);
  return text;
}

Strings placement_log(Arena *arena, const Findings *findings) {
  Rows rows = report_rows(arena, findings);
  Strings lines = {0};
  EACH(i, rows) {
    const Row *row = &rows.at[i];
    PUSH(arena, lines,
         printable(arena_format(arena, "%s: (%s): %s: %s", row->name, row->op,
                                row->device ? row->device->full_name : "no device", row->reason)));
  }
  return lines;
}

static const char *warning(Arena *arena, Location where, const char *message) {
  return arena_adopt(arena, diagnostic_format("warning", where, message), free);
}

typedef struct {
  const Override *first;
  int more;
} Tally;

/* The nodes that one request lost to one device for one cause share a warning. */
Strings override_warnings(Arena *arena, const Findings *findings) {
  const Placement *placement = findings->placement;
  Table seen = {0};
  VEC(Tally *) tallies = {0};
  EACH(i, placement->solution.overrides) {
    const Override *override = &placement->solution.overrides.at[i];
    Tally **tally = (Tally **)name_slot(
        arena, &seen,
        arena_format(arena, "%p %d %s", (const void *) override->wish, override->device, override->cause));
    if (*tally) {
      (*tally)->more++;
      continue;
    }
    *tally = arena_copy(arena, &(Tally){override, 0}, sizeof(Tally));
    PUSH(arena, tallies, *tally);
  }
  Strings warnings = {0};
  FOR_EACH(Tally, tally, tallies) {
    const Override *override = tally->first;
    const char *message = arena_format(
        arena, "soft placement moved `%s`%s from %s to %s: %s", placement->problem.items.at[override->item].name,
        tally->more ? arena_format(arena, " and %d more", tally->more) : "", override->wish->text,
        placement->problem.devices->all.at[override->device].short_name, override->cause);
    PUSH(arena, warnings,
         warning(arena, (Location){override->wish->where.source, override->wish->where.line, 0}, message));
  }
  return warnings;
}

static const char *rough_number(Arena *arena, double number) {
  int exponent = (int)log10(MAX(number, 1));
  return exponent < 6 ? arena_format(arena, "%.0f", number)
                      : arena_format(arena, "%.0fe%d", number / pow(10, exponent), exponent);
}

const char *pruning_warning(Arena *arena, const Findings *findings) {
  const Specialised *specialised = findings->specialised;
  const Pruned *largest = NULL;
  double work = 0;
  EACH(i, specialised->pruned) {
    const Pruned *pruned = &specialised->pruned.at[i];
    work += pruned->work;
    if (!largest || pruned->work > largest->work) largest = pruned;
  }
  if (!largest || work < REAL_WORK) return NULL;
  int others = specialised->pruned.count - 1;
  return warning(
      arena, largest->node->where,
      arena_format(arena,
                   "pruned the %s `%s` on line %d%s: no output or effect uses %s, so about %s operations do not run",
                   node_op_name(largest->node), largest->node->name, largest->node->where.line,
                   others ? arena_format(arena, " and %d other node%s", others, plural(others)) : "",
                   others ? "them" : "it", rough_number(arena, work)));
}

static const char *place_text(Arena *arena, Location where) {
  if (!where.source) return "";
  return arena_format(arena, where.column ? "%s:%d:%d" : "%s:%d", where.source->name, where.line, where.column);
}

/* The line, or as much of it round the column as fits. */
static const char *excerpt(Arena *arena, Location where) {
  const char *line = location_text(where);
  if (!line) return "";
  int length = (int)strlen(line), start = 0;
  if (length > WIDEST_EXCERPT) start = (int)clamp(where.column - WIDEST_EXCERPT / 2, 0, length - WIDEST_EXCERPT);
  int end = MIN(length, start + WIDEST_EXCERPT);
  while ((line[start] & 0xc0) == 0x80) start++;
  while ((line[end] & 0xc0) == 0x80) end++;
  return arena_format(arena, "%s%.*s%s", start ? "..." : "", end - start, line + start, end < length ? "..." : "");
}

static void write_conflict(Text *text, const Conflict *conflict) {
  Arena *arena = text->arena;
  int place_width = 0, excerpt_width = 0;
  EACH(i, conflict->remarks) {
    place_width = MAX(place_width, (int)strlen(place_text(arena, conflict->remarks.at[i].where)));
    excerpt_width = MAX(excerpt_width, (int)strlen(excerpt(arena, conflict->remarks.at[i].where)));
  }
  text_add(text, "error: %s%s", conflict->message, conflict->remarks.count ? "\n" : "");
  EACH(i, conflict->remarks) {
    const Remark *remark = &conflict->remarks.at[i];
    text_add(text, "\n  %-*s  %-*s   %s", place_width, place_text(arena, remark->where), excerpt_width,
             excerpt(arena, remark->where), remark->note);
  }
  if (conflict->fixes.count) text_add(text, "\n\neach of these was checked by placing the graph again:");
  FOR_EACH(const char, fix, conflict->fixes) text_add(text, "\n  - %s", fix);
}

const char *conflicts_text(Arena *arena, const Findings *findings) {
  const Solution *solution = &findings->placement->solution;
  Text text = {.arena = arena};
  EACH(i, solution->conflicts) {
    text_add(&text, "%s", i ? "\n\n" : "");
    write_conflict(&text, &solution->conflicts.at[i]);
  }
  return text.length ? printable(text.chars) : "";
}

berth_error *placement_error(Arena *arena, const Findings *findings) {
  const Conflict *first = &findings->placement->solution.conflicts.at[0];
  Location where = first->culprit != NO_ITEM ? findings->placement->problem.items.at[first->culprit].where
                   : first->remarks.count    ? first->remarks.at[0].where
                                             : NOWHERE;
  return error_with_text(BERTH_ERROR_PLACEMENT, where, first->message, conflicts_text(arena, findings));
}

const char *assumptions_text(Arena *arena, const Specialised *specialised, const char *prefix) {
  Text text = {.arena = arena};
  EACH(i, specialised->assumptions) text_add(&text, "%s%s", i ? ", " : "", specialised->assumptions.at[i]);
  for (char *c = text.chars; c && *c; c++)
    if (*c == '\n' || *c == '\\') *c = ' ';
  return text.length ? printable(arena_format(arena, "%sassuming %s\n", prefix, text.chars)) : "";
}

const char *explanation_text(Arena *arena, const Findings *findings) {
  const Specialised *specialised = findings->specialised;
  Text text = {.arena = arena};
  text_add(&text, "%s", assumptions_text(arena, specialised, ""));
  Strings lines = placement_log(arena, findings), warnings = override_warnings(arena, findings);
  FOR_EACH(const char, line, lines) text_line(&text, "%s", line);
  if (specialised->pruned.count) text_line(&text, "\npruned, because no output or effect uses them:");
  EACH(i, specialised->pruned) {
    const Node *node = specialised->pruned.at[i].node;
    text_line(&text, "  %s (%s), line %d", node->name, node_op_name(node), node->where.line);
  }
  EACH(i, warnings) text_line(&text, "%s%s", i ? "" : "\n", warnings.at[i]);
  return printable(text.chars);
}
