/* Folders, files that appear whole or not at all, and other programs. */
#pragma once

#include "runtime/text.h"

#include <stdatomic.h>
#include <stdio.h>

/* Makes the folder and those above it, as far as it can. */
void make_folders(Arena *arena, const char *path, unsigned mode);

/* For arena_adopt. */
void close_stream(void *stream);
void close_folder(void *folder);

/* A file being written. Until it is committed it has no name, where the file system allows that, so a process that is
 * killed leaves nothing behind. It is dropped with the arena. A device or a pipe is written as it is. */
typedef struct {
  FILE *file;
  const char *path, *temporary;
  bool named;
} Draft;

Draft *draft_open(Arena *arena, const char *path);
void draft_commit(Arena *arena, Draft *draft);

/* The path of a program on $PATH, or NULL. */
const char *find_program(Arena *arena, const char *name);
/* Runs a command, which ends in NULL, on these three descriptors; -1 stands for /dev/null. Returns NULL if it succeeds,
 * and otherwise words such as "failed with status 1". It is killed after `seconds`, or when `cancelled` is set. */
const char *run_program(Arena *arena, const char *const *command, const int streams[3], double seconds,
                        const atomic_bool *cancelled);
