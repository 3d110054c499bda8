/* A drawing in Graphviz's language, and through `dot` as a picture. The fills are tints of Okabe and Ito's palette,
 * which colour-blind readers can tell apart, and nothing is told by colour alone. */
#include "frontend/report/drawing.h"

#include "frontend/report/json.h"
#include "runtime/files.h"

#include <string.h>
#include <unistd.h>

enum { WIDEST_LINE = 44, LONGEST_LABEL = 300, LAYOUT_SECONDS = 120 };
static const char *const FILLS[] = {"#bfe1f6", "#f7d48a", "#99d8c7", "#f7f1a0", "#ebc9dc"};
#define BLAMED "color=\"#d01c00\", penwidth=3"
#define DEAD "color=\"#999999\", fontcolor=\"#777777\", fillcolor=\"#eeeeee\", style=\"rounded,filled,dashed\""

typedef struct {
  const Drawing *d;
  Text out;
  bool *has_arrow; /* by shape */
  int clusters;
  DeviceSet devices;
  bool any_dead, any_unplaced, any_outline, any_time, any_arrow[ARROW_CHAIN + 1];
} Writer;

static const char *fill_of(int device) {
  return device == NO_DEVICE ? "white" : FILLS[device == HOST ? 0 : 1 + (device - 1) % (LENGTH(FILLS) - 1)];
}

/* Graphviz reads escapes and HTML entities even between quotes. Long lines are broken, after a space or slash if
 * possible. */
static const char *quoted(const Writer *w, const char *text, int widest) {
  char *plain = arena_string(w->out.arena, valid_utf8(w->out.arena, text));
  Text out = {.arena = w->out.arena};
  make_printable(plain);
  int column = 0, count = 0;
  text_add(&out, "\"");
  for (const char *c = plain; *c; c++) {
    bool starts = (*c & 0xc0) != 0x80;
    if (starts && ++count > LONGEST_LABEL) break;
    bool breaks = starts && (column >= 2 * widest || (column >= widest && strchr(" /", c[-1])));
    if (breaks || *c == '\n') text_add(&out, "\\n");
    column = breaks || *c == '\n' ? 0 : column + starts;
    if (*c != '\n') text_add(&out, *c == '&' ? "&amp;" : *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
  }
  text_add(&out, "%s\"", count > LONGEST_LABEL ? "..." : "");
  return out.chars;
}

static const char *label_of(Writer *w, const Shape *shape, const char *separator) {
  const char *device = shape->dead                  ? "pruned"
                       : shape->device == NO_DEVICE ? "no device"
                                                    : w->d->devices->all.at[shape->device].short_name;
  if (shape->device != NO_DEVICE) w->devices |= only_device(shape->device);
  w->any_dead |= shape->dead;
  w->any_unplaced |= !shape->dead && shape->device == NO_DEVICE;
  if (shape->is_caller) return quoted(w, shape->name, WIDEST_LINE);
  int first = (int)strcspn(shape->detail, "\n");
  return quoted(w,
                arena_format(w->out.arena, "%s%s%.*s, %s%s", shape->name, separator, first, shape->detail, device,
                             shape->detail + first),
                WIDEST_LINE);
}

static void write_node(Writer *w, int index) {
  const Shape *shape = &w->d->shapes.at[index];
  text_line(&w->out, "n%d [label=%s, fillcolor=\"%s\"%s];", index, label_of(w, shape, "\n"), fill_of(shape->device),
            shape->dead        ? ", " DEAD
            : shape->blamed    ? ", " BLAMED
            : shape->is_caller ? ", shape=ellipse"
                               : "");
}

static void write_body(Writer *w, int parent, int around);

static bool has_children(const Drawing *d, int parent) {
  EACH(i, d->shapes)
    if (d->shapes.at[i].parent == parent) return true;
  return false;
}

/* A box has a node of its own only if an arrow needs one. */
static void write_shape(Writer *w, int index, int around) {
  const Shape *shape = &w->d->shapes.at[index];
  if (!has_children(w->d, index)) {
    write_node(w, index);
    return;
  }
  bool own_node = w->has_arrow[index] || shape->blamed;
  text_line(&w->out, "subgraph cluster%d {", w->clusters++);
  text_line(&w->out,
            "label=%s; style=\"rounded,filled\"; fillcolor=\"%s\"; color=\"#888888\"; fontcolor=black; penwidth=1;",
            own_node ? "\"\"" : label_of(w, shape, ": "),
            shape->device == NO_DEVICE ? "#f7f7f7" : arena_format(w->out.arena, "%s55", fill_of(shape->device)));
  if (own_node) write_node(w, index);
  write_body(w, index, around);
  text_line(&w->out, "}");
}

/* `around` is the kernel whose outline is open. */
static void write_body(Writer *w, int parent, int around) {
  const Drawing *d = w->d;
  bool *written = NEW_ARRAY(w->out.arena, bool, d->shapes.count);
  EACH(i, d->shapes) {
    int outline = d->shapes.at[i].outline;
    if (d->shapes.at[i].parent != parent || written[i]) continue;
    if (outline == NO_OUTLINE || outline == around) {
      write_shape(w, i, around);
      continue;
    }
    w->any_outline = true;
    w->any_time |= d->outlines.at[outline].share > 0;
    text_line(&w->out, "subgraph cluster%d {", w->clusters++);
    text_line(&w->out, "label=%s; style=solid; color=\"#0b4f7c\"; fontcolor=\"#0b4f7c\"; penwidth=%.0f;",
              quoted(w, d->outlines.at[outline].label, WIDEST_LINE), 2 + 7 * d->outlines.at[outline].share);
    for (int j = i; j < d->shapes.count; j++)
      if (d->shapes.at[j].parent == parent && d->shapes.at[j].outline == outline && (written[j] = true))
        write_shape(w, j, outline);
    text_line(&w->out, "}");
  }
}

static const char *const ARROW_STYLES[] = {[ARROW_DATA] = "color=\"#555555\"",
                                           [ARROW_CARRY] = "color=\"#555555\", style=dashed, constraint=false",
                                           [ARROW_COPY] =
                                               "color=\"#8e2a88:white:#8e2a88\", fontcolor=\"#8e2a88\", penwidth=1.5",
                                           [ARROW_CHAIN] = BLAMED ", fontcolor=\"#d01c00\", dir=none"};

static void write_legend(Writer *w) {
  static const char *const ARROWS[][2] = {[ARROW_CARRY] = {"#555555", "dashed: to the next trip"},
                                          [ARROW_COPY] = {"#8e2a88", "double: a copy"},
                                          [ARROW_CHAIN] = {"#d01c00", "thick: the conflict"}};
  Text *out = &w->out;
  if (w->d->caption)
    text_line(out, "caption [shape=plain, style=\"\", fontsize=12, label=%s];",
              quoted(w, w->d->caption, 2 * WIDEST_LINE));
  text_add(out, "  labelloc=b; label=<<table border=\"0\" cellspacing=\"6\" cellpadding=\"3\"><tr><td>legend:</td>");
  for (int device = 0; device < w->d->devices->all.count; device++)
    if (w->devices >> device & 1)
      text_add(out, "<td border=\"1\" bgcolor=\"%s\">%s</td>", fill_of(device),
               w->d->devices->all.at[device].short_name);
  if (w->any_unplaced) text_add(out, "<td border=\"1\">no device</td>");
  if (w->any_dead) text_add(out, "<td border=\"1\" style=\"dashed\" bgcolor=\"#eeeeee\">pruned</td>");
  if (w->any_outline)
    text_add(out, "<td border=\"2\" color=\"#0b4f7c\">one kernel%s</td>", w->any_time ? ": its share of the time" : "");
  for (int kind = ARROW_CARRY; kind <= ARROW_CHAIN; kind++)
    if (w->any_arrow[kind]) text_add(out, "<td><font color=\"%s\">%s</font></td>", ARROWS[kind][0], ARROWS[kind][1]);
  text_add(out, "</tr></table>>;\n");
}

static const char *dot_text(const Drawing *d) {
  Writer w = {d, {.arena = d->arena}, .has_arrow = NEW_ARRAY(d->arena, bool, d->shapes.count)};
  text_line(&w.out, "digraph berth {");
  text_line(&w.out, "graph [fontname=Helvetica, fontsize=11, labeljust=l, nodesep=0.3, ranksep=0.35, newrank=true];");
  text_line(&w.out, "node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", color=\"#444444\"];");
  text_line(&w.out, "edge [fontname=Helvetica, fontsize=11, arrowsize=0.7];");
  EACH(i, d->arrows)
    w.has_arrow[d->arrows.at[i].from] = w.has_arrow[d->arrows.at[i].to] = w.any_arrow[d->arrows.at[i].kind] = true;
  write_body(&w, NO_SHAPE, NO_OUTLINE);
  EACH(i, d->arrows) {
    const Arrow *arrow = &d->arrows.at[i];
    const char *label = arrow->label
                            ? arena_format(d->arena, ", label=%s",
                                           quoted(&w, arena_format(d->arena, " %s ", arrow->label), WIDEST_LINE))
                            : "";
    text_line(&w.out, "n%d -> n%d [%s%s];", arrow->from, arrow->to,
              d->shapes.at[arrow->to].dead ? "color=\"#aaaaaa\"" : ARROW_STYLES[arrow->kind], label);
  }
  write_legend(&w);
  text_line(&w.out, "}");
  return w.out.chars;
}

static void render(Arena *arena, const char *text, const char *format, const Draft *draft,
                   const atomic_bool *cancelled) {
  const char *dot = find_program(arena, "dot");
  if (!dot)
    fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE,
         "a .%s picture needs Graphviz's `dot`: install the package graphviz, or ask for a .dot file", format);
  FILE *input = arena_adopt(arena, tmpfile(), close_stream);
  bool ready = fputs(text, input) >= 0 && !fflush(input) && !lseek(fileno(input), 0, SEEK_SET);
  const char *problem = !ready
                            ? "could not be given its input"
                            : run_program(arena, (const char *[]){dot, arena_format(arena, "-T%s", format), NULL},
                                          (int[]){fileno(input), fileno(draft->file), -1}, LAYOUT_SECONDS, cancelled);
  if (problem)
    fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE,
         "Graphviz's `dot` %s while drawing %s; a .dot file needs no Graphviz", problem, draft->path);
}

void save_drawing(const Drawing *d, const char *path, const atomic_bool *cancelled) {
  static const char *const FORMATS[] = {"dot", "svg", "png", "pdf"};
  const char *ending = strrchr(path, '.');
  int format = 0;
  while (format < LENGTH(FORMATS) && (!ending || strcasecmp(ending + 1, FORMATS[format]) != 0)) format++;
  if (format == LENGTH(FORMATS))
    fail(d->arena->trap, BERTH_ERROR_USAGE, NOWHERE,
         "cannot tell what kind of picture `%s` is: end its name in .dot, .svg, .png or .pdf", path);
  Draft *draft = draft_open(d->arena, path);
  Drawing shown = readable(d);
  if (format)
    render(d->arena, dot_text(&shown), FORMATS[format], draft, cancelled);
  else
    fputs(dot_text(&shown), draft->file);
  draft_commit(d->arena, draft);
}
