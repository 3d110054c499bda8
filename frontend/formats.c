/* The formats that can be imported. Nothing else outside a format's folder names it. */
#include "frontend/import/format.h"
#include "frontend/tensorflow/tensorflow.h"

static const GraphFormat *const FORMATS[] = {&TENSORFLOW_FORMAT, NULL};

const GraphFormat *format_of_path(const char *path) {
  for (int i = 0; FORMATS[i]; i++)
    if (FORMATS[i]->has_path(path)) return FORMATS[i];
  return NULL;
}

const GraphFormat *format_of_table(Arena *arena, const char *path) {
  for (int i = 0; FORMATS[i]; i++)
    if (FORMATS[i]->has_table(arena, path)) return FORMATS[i];
  return NULL;
}
