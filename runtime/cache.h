/* The disk cache of compiled kernels. An entry is named after the hash of everything that decides its bytes. It is
 * written under another name and then renamed, so processes can share the folder, and it ends in a checksum, so one
 * that is damaged is built again. Each miss first trims the folder to its size bound, and removes old drafts. */
#pragma once

#include "runtime/text.h"

typedef struct {
  int compiles;
  double seconds;
} CompileStats;

typedef struct {
  const char *path;
  const char *draft; /* where to write an entry that was not found */
  const void *bytes; /* NULL if it was not found */
  size_t size;
} CacheEntry;

/* The draft goes when the arena is freed. If the cache is full or not writable, or others can write to it, the entry
 * goes too, from a temporary folder. */
CacheEntry cache_open(Arena *arena, const char *key, const char *source, const char *extension);
/* Any whole entry whose extension matches a pattern of the shell's. It has no draft. */
CacheEntry cache_find(Arena *arena, const char *key, const char *source, const char *pattern);
void cache_commit(Arena *arena, const CacheEntry *entry);
/* Writes the draft and commits it. */
void cache_store(Arena *arena, const CacheEntry *entry, const void *bytes, size_t size);
