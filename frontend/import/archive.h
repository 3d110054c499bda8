/* Files and folders that hold tensors by name. A tensor is read only when it is asked for. */
#pragma once

#include "runtime/tensor.h"

typedef struct Archive {
  Arena *arena;
  const char *path;
  Strings keys;
  Table entries; /* by key: what `read` needs */

  /* The arena holds the tensor. */
  Tensor *(*read)(const struct Archive *archive, const char *key, void *entry);
  void *source;
} Archive;

/* It goes by what the file holds, and not by its name. It lasts as long as the arena. */
Archive *archive_open(Arena *arena, const char *path);
/* NULL if it has no such key. */
Tensor *archive_read(const Archive *archive, const char *key);

/* -- For each kind (safetensors.c, npz.c) -- */

_Noreturn void archive_fail(const Archive *archive, const char *format, ...) PRINTF(2, 3);
void archive_add(Archive *archive, const char *key, void *entry);
/* The key of a .npy file's name, or NULL if it is another kind of file. */
const char *npy_key(Arena *arena, const char *name);

void safetensors_open(Archive *archive, int file, int64_t bytes);
void npz_open(Archive *archive, int64_t bytes);
