/* The warning for a session that compiles again and again because one dimension keeps changing. */
#include "frontend/api/session.h"

#include <inttypes.h>

enum { TOO_MANY_COMPILES = 3, SMALLEST_ADVISED_BOUND = 64 };

typedef struct {
  int64_t sizes[TOO_MANY_COMPILES];
  int count;
} Sizes;

/* A power of two with room to spare. */
static int64_t advised_bound(const Sizes *seen) {
  int64_t bound = SMALLEST_ADVISED_BOUND;
  for (int i = 0; i < seen->count; i++)
    while (bound < 2 * seen->sizes[i]) bound *= 2;
  return bound;
}

static const char *advice(Arena *arena, const Session *s, const char *name, int64_t bound) {
  if (!name) return arena_format(arena, "give that axis a name and a bound, as in `n <= %" PRId64 "`", bound);

  const char *option = arena_format(
      arena, s->settings.as_flags ? "pass --bound %s=%" PRId64 : "set the option bound to %s=%" PRId64, name, bound);
  return s->builder->format
             ? option
             : arena_format(arena, "write `%s <= %" PRId64 "` in the input's type, or %s", name, bound, option);
}

/* `name` is NULL for an axis that has none. */
static void note_size(Session *s, Arena *scratch, const char *subject, const char *name, int64_t size) {
  if (s->recompiles.warned || find_bound(s->bounds, name) != NO_BOUND) return;

  Sizes **seen = (Sizes **)name_slot(&s->arena, &s->recompiles.dimensions, subject);
  if (!*seen) *seen = NEW(&s->arena, Sizes);
  for (int i = 0; i < (*seen)->count; i++)
    if ((*seen)->sizes[i] == size) return;

  (*seen)->sizes[(*seen)->count++] = size;
  if ((*seen)->count < TOO_MANY_COMPILES) return;

  const int64_t *sizes = (*seen)->sizes;
  s->recompiles.warned = true;
  s->settings.log(s->settings.log_user, BERTH_LOG_WARNING,
                  arena_format(scratch,
                               "warning: this session has compiled three times because %s changes (%" PRId64
                               ", %" PRId64 ", %" PRId64 "). For one plan that serves every size up to a bound, %s",
                               subject, sizes[0], sizes[1], sizes[2], advice(scratch, s, name, advised_bound(*seen))));
}

void note_compile(Session *s, Arena *scratch) {
  EACH(i, s->graph->inputs) {
    const Input *input = &s->graph->inputs.at[i];
    const Tensor *tensor = s->inputs[i];
    if (!s->fed[i]) continue;

    if (s->keyed[i] && input->node->results.at[0]->is_static)
      note_size(s, scratch, arena_format(scratch, "the dimension `%s`", input->name), input->name,
                scalar_load(tensor->data, tensor->type.dtype, 0).i);

    for (int axis = 0; axis < input->declared.rank; axis++) {
      const char *name = input->dim_names[axis];
      const char *subject = name ? arena_format(scratch, "the dimension `%s`", name)
                                 : arena_format(scratch, "axis %d of `%s`", axis, input->name);
      note_size(s, scratch, subject, name, tensor->type.dims[axis]);
    }
  }
}
