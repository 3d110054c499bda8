#include "frontend/report/drawing.h"

#include <string.h>

enum { MOST_SHAPES = 80, MOST_NEIGHBOURHOOD = 40, MOST_GROUPS = 40, MOST_ARROWS = 240 };

void add_arrow(Drawing *d, Arrow arrow) {
  if (arrow.from == NO_SHAPE || arrow.to == NO_SHAPE || (arrow.from == arrow.to && arrow.kind != ARROW_CARRY)) return;
  void **known = table_slot(d->arena, &d->joined, &arrow, offsetof(Arrow, kind) + sizeof arrow.kind);
  if (*known) return;
  *known = d;
  PUSH(d->arena, d->arrows, arrow);
}

Drawing drawing_new(Arena *arena, const Problem *problem, const Solution *solution) {
  Drawing d = {arena, problem->devices,
               .caption = solution->conflicts.count ? solution->conflicts.at[0].message : NULL};
  EACH(i, problem->items) {
    const Item *item = &problem->items.at[i];
    const char *detail = item->where.line ? arena_format(arena, "%s, line %d", item->op, item->where.line) : item->op;
    PUSH(arena, d.shapes, (Shape){item->name, detail, solution->devices[i], NO_SHAPE, .outline = NO_OUTLINE});
  }
  EACH(c, solution->conflicts) {
    const Conflict *conflict = &solution->conflicts.at[c];
    EACH(i, conflict->chain) d.shapes.at[conflict->chain.at[i]].blamed = true;
    EACH(i, conflict->links)
      add_arrow(&d, (Arrow){conflict->chain.at[i], conflict->chain.at[i + 1], ARROW_CHAIN,
                            link_name(problem->links.at[conflict->links.at[i]].kind)});
    if (!conflict->chain.count) continue;
    Shape *first = &d.shapes.at[conflict->chain.at[0]], *last = &d.shapes.at[LAST(conflict->chain)];
    if (conflict->wish && !strstr(first->detail, "\nasks"))
      first->detail = arena_format(arena, "%s\nasks for %s", first->detail, conflict->wish->text);
    if (conflict->kind == NO_KERNEL) last->detail = arena_format(arena, "%s\nhas no kernel there", last->detail);
  }
  return d;
}

void mark_copies(Drawing *d, const Findings *findings) {
  static const char *const WHEN[] = {"once", "each step", "each trip"};
  Table by_name = {0};
  Ints *leaving = NEW_ARRAY(d->arena, Ints, d->shapes.count);
  int caller = NO_SHAPE;
  for (int i = d->shapes.count - 1; i >= 0; i--) *name_slot(d->arena, &by_name, d->shapes.at[i].name) = &leaving[i];
  EACH(i, d->arrows) PUSH(d->arena, leaving[d->arrows.at[i].from], i);
  EACH(c, findings->copies) {
    const CopyRow *copy = &findings->copies.at[c];
    const Ints *arrows = name_get(&by_name, copy->maker ? copy->maker : copy->name);
    if (!arrows) continue;
    const char *label = arena_format(
        d->arena, "%s %s", copy->bytes == UNKNOWN_BYTES ? "copied" : format_bytes(d->arena, (double)copy->bytes),
        WHEN[copy->when]);
    int source = (int)(arrows - leaving), found = 0;
    for (int i = 0; i < arrows->count && !found; i++) {
      Arrow *arrow = &d->arrows.at[arrows->at[i]];
      const Shape *reader = &d->shapes.at[arrow->to];
      bool is_reader =
          d->shapes.at[source].device != copy->to &&
          (reader->device == copy->to || strstr(copy->cause, arena_format(d->arena, "`%s`", reader->name)));
      if ((found = arrow->kind == ARROW_DATA && is_reader)) *arrow = (Arrow){source, arrow->to, ARROW_COPY, label};
    }
    if (found) continue;
    if (caller == NO_SHAPE) {
      caller = d->shapes.count;
      PUSH(d->arena, d->shapes, (Shape){"the caller", "", HOST, NO_SHAPE, NO_OUTLINE, .is_caller = true});
    }
    bool arrives = d->shapes.at[source].device == copy->to;
    add_arrow(d, (Arrow){arrives ? caller : source, arrives ? source : caller, ARROW_COPY, label});
  }
}

/* `image` gives each shape's place among `shapes`, or NO_SHAPE. Copies and chains are drawn first, if not all fit. */
static Drawing redrawn(const Drawing *d, Drawing to, const int *image) {
  for (int plain = 0; plain < 2; plain++)
    EACH(i, d->arrows) {
      Arrow arrow = d->arrows.at[i];
      if ((arrow.kind < ARROW_COPY) != plain || to.arrows.count == MOST_ARROWS || image[arrow.from] == image[arrow.to])
        continue;
      add_arrow(&to, (Arrow){image[arrow.from], image[arrow.to], arrow.kind, arrow.label});
    }
  return to;
}

static int take(Drawing *to, const Drawing *d, int shape) {
  PUSH(d->arena, to->shapes, d->shapes.at[shape]);
  LAST(to->shapes).parent = NO_SHAPE;
  LAST(to->shapes).has_body = false;
  return to->shapes.count - 1;
}

static Drawing neighbourhood(const Drawing *d, int *image) {
  Drawing to = {d->arena, d->devices, .outlines = d->outlines};
  EACH(i, d->shapes) image[i] = d->shapes.at[i].blamed && to.shapes.count < MOST_SHAPES ? take(&to, d, i) : NO_SHAPE;
  int *added = NEW_ARRAY(d->arena, int, d->shapes.count), blamed = to.shapes.count;
  EACH(i, d->arrows) {
    int ends[] = {d->arrows.at[i].from, d->arrows.at[i].to};
    for (int side = 0; side < 2; side++)
      if (image[ends[side]] != NO_SHAPE && image[ends[side]] < blamed && image[ends[!side]] == NO_SHAPE &&
          to.shapes.count < MOST_NEIGHBOURHOOD && added[ends[side]]++ < 2)
        image[ends[!side]] = take(&to, d, ends[!side]);
  }
  to.caption = arena_format(d->arena, "%s\n%d of %d nodes are shown, round the conflict", d->caption, to.shapes.count,
                            d->shapes.count);
  return redrawn(d, to, image);
}

/* Each try is coarser: by kernel or by the start of the name, and then by stretches of the program. */
static const char *group_key(const Drawing *d, int index, int coarseness) {
  const Shape *shape = &d->shapes.at[index];
  if (shape->dead || shape->is_caller) return shape->dead ? "pruned" : "caller";
  if (coarseness)
    return arena_format(d->arena, "%d %d", shape->device,
                        (int)((int64_t)index * MOST_GROUPS / 2 / coarseness / d->shapes.count));
  if (shape->outline != NO_OUTLINE) return arena_format(d->arena, "kernel %d", shape->outline);
  return arena_format(d->arena, "%d %.*s", shape->device, (int)strcspn(shape->name, "/"), shape->name);
}

static Drawing grouped(const Drawing *d, int *image, int coarseness) {
  Drawing to = {d->arena, d->devices, .outlines = d->outlines};
  Table groups = {0};
  int *sizes = NEW_ARRAY(d->arena, int, d->shapes.count);
  EACH(i, d->shapes) {
    int **first = (int **)name_slot(d->arena, &groups, group_key(d, i, coarseness));
    image[i] = *first ? **first : take(&to, d, i);
    if (!*first) *first = &image[i];
    Shape *group = &to.shapes.at[image[i]];
    if (group->outline != d->shapes.at[i].outline) group->outline = NO_OUTLINE;
    if (strlen(d->shapes.at[i].name) < strlen(group->name)) group->name = d->shapes.at[i].name;
    sizes[image[i]]++;
  }
  if (to.shapes.count > MOST_SHAPES && coarseness < MOST_GROUPS) return grouped(d, image, MAX(1, 4 * coarseness));
  EACH(i, to.shapes)
    if (to.shapes.at[i].outline != NO_OUTLINE && d->outlines.at[to.shapes.at[i].outline].name)
      to.shapes.at[i].name = d->outlines.at[to.shapes.at[i].outline].name;
  EACH(i, to.shapes)
    if (sizes[i] > 1)
      to.shapes.at[i].detail = arena_format(d->arena, "and %d more node%s", sizes[i] - 1, plural(sizes[i] - 1));
  to.caption = arena_format(d->arena, "%d nodes, in %d groups", d->shapes.count, to.shapes.count);
  return redrawn(d, to, image);
}

Drawing readable(const Drawing *d) {
  if (d->shapes.count <= MOST_SHAPES) return *d;
  int *image = NEW_ARRAY(d->arena, int, d->shapes.count);
  EACH(i, d->shapes)
    if (d->shapes.at[i].blamed) return neighbourhood(d, image);
  return grouped(d, image, 0);
}
