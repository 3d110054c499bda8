/* Telling TensorFlow's files from Berth's own, which every build can do. */
#include "frontend/tensorflow/tensorflow.h"

#include <string.h>
#include <sys/stat.h>

static bool has_ending(const char *path, const char *const *endings) {
  const char *ending = strrchr(path, '.');
  for (int i = 0; ending && endings[i]; i++)
    if (!strcasecmp(ending, endings[i])) return true;
  return false;
}

bool is_keras_path(const char *path) { return has_ending(path, (const char *const[]){".keras", ".h5", ".hdf5", NULL}); }

bool is_tensorflow_path(const char *path) {
  static const char *const ENDINGS[] = {".pb", ".pbtxt", ".pbtext", ".textproto", ".meta", NULL};
  if (has_ending(path, ENDINGS) || is_keras_path(path)) return true;

  struct stat status;
  return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool is_tensorflow_table(Arena *arena, const char *path) {
  const Source *source = source_new(arena, path, read_text_file(arena, path));
  for (int i = 0; i < source->line_count; i++)
    if (*source->lines[i] && *source->lines[i] != '#')
      return !strncmp(source->lines[i], "tensorflow ", strlen("tensorflow "));
  return false;
}
