/* Strided loads that lie side by side cover whole vectors of memory between them. They are loaded as those, and sorted
 * out by shuffles, which is far quicker than an element at a time. */
#include "executor/emit/emitter.h"

enum { LONGEST_RECORD = 4, MOST_LANES = 16 };

static const char *shuffled(Emitter *e, Dtype dtype, const char *a, const char *b, const int *lanes) {
  Text list = {.arena = e->arena};
  for (int lane = 0; lane < e->vectors.width; lane++) text_add(&list, ", %d", lanes[lane]);
  const char *name = fresh_variable(e, "t");
  text_line(&e->out, "const %s %s = SHUFFLE(%s, %s, %s%s);", type_name(e, dtype, true), name,
            type_name(e, integer_of_size(dtype_size(dtype)), true), a, b, list.chars);
  return name;
}

/* Each round swaps the off-diagonal halves of blocks, which are half the size of those in the round before. */
static void transpose(Emitter *e, Dtype dtype, const char **rows) {
  int width = e->vectors.width, lanes[MOST_LANES] = {0};
  for (int half = width / 2; half; half /= 2)
    for (int row = 0; row < width; row++) {
      const char *pair[] = {rows[row], rows[row | half]};
      for (int second = 0; second < 2 && !(row & half); second++) {
        for (int lane = 0; lane < width; lane++)
          lanes[lane] = (lane & half ? width + lane - half : lane) + second * half;
        rows[row + second * half] = shuffled(e, dtype, pair[0], pair[1], lanes);
      }
    }
}

/* One field of records that lie one after another. In records of three, no two of its elements are in the same lane of
 * their vectors, so they are blended where they are, which is cheap, and moved only once. */
static const char *field_of(Emitter *e, Dtype dtype, const char *const *rows, int fields, int field) {
  int width = e->vectors.width, lanes[MOST_LANES] = {0};
  bool blends = fields % 2;
  const char *found = rows[0];
  for (int row = 1; row < fields; row++) {
    for (int lane = 0; lane < width; lane++) lanes[lane] = lane;
    for (int lane = 0, at = field; lane < width; lane++, at += fields) {
      if (at / width == row) lanes[blends ? at % width : lane] = width + at % width;
      if (at < width && row == 1 && !blends) lanes[lane] = at;
    }
    found = shuffled(e, dtype, found, rows[row], lanes);
  }
  for (int lane = 0; lane < width; lane++) lanes[lane] = (field + lane * fields) % width;
  return blends ? shuffled(e, dtype, found, found, lanes) : found;
}

static bool find_strided(Expr *x, void *strided) {
  Search *s = strided;
  int64_t stride;
  if (x->name || !is_vector(s->e, x)) return false;
  if (x->kind == X_LOAD && x->dtype != BERTH_BOOL && x_stride(x->args[0], s->e->vectors.slot, &stride) && stride != 1)
    PUSH(s->e->arena, s->found, x);
  return x_is_arithmetic(x);
}

static Expr *neighbour(Exprs loads, const Expr *first, Expr *address) {
  FOR_EACH(Expr, load, loads)
    if (load->buffer == first->buffer && load->args[0] == address && !load->name) return load;
  return NULL;
}

void emit_strided_loads(Emitter *e, Exprs roots) {
  if (e->vectors.slot == NO_SLOT || e->vectors.active < e->vectors.width) return;
  Search strided = {e, {0}};
  x_walk(e->x, roots, find_strided, &strided);
  FOR_EACH(Expr, first, strided.found) {
    int64_t stride;
    x_stride(first->args[0], e->vectors.slot, &stride);
    bool records = stride > 1 && stride <= LONGEST_RECORD && stride != e->vectors.width;
    int count = records ? (int)stride : e->vectors.width, found = 0;
    Expr *group[MOST_LANES];
    while (found < count &&
           (group[found] = neighbour(strided.found, first, x_scale_add(e->x, first->args[0], 1, x_int(e->x, found)))))
      found++;
    if (found < count) continue;
    const char *rows[MOST_LANES] = {0};
    for (int i = 0; i < count; i++) {
      const char *row = whole_vector(e, first->buffer, first->args[0], i * (records ? e->vectors.width : stride));
      text_line(&e->out, "const %s %s = %s;", type_name(e, first->dtype, true), rows[i] = fresh_variable(e, "row"),
                row);
    }
    if (!records) transpose(e, first->dtype, rows);
    for (int i = 0; i < count; i++)
      give_name(e, group[i], records ? field_of(e, first->dtype, rows, count, i) : rows[i]);
  }
}
