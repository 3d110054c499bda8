/* Arenas, and the growable arrays and hash tables that live in them. An allocation that fails jumps to the arena's
 * trap, so callers never see NULL. Everything is freed at once. */
#pragma once

#include "runtime/error.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
static inline int64_t clamp(int64_t x, int64_t low, int64_t high) { return x < low ? low : MIN(x, high); }

typedef struct {
  Trap *trap;
  struct Chunk *chunks;
  struct Cleanup *cleanups;
  char *next;
  size_t left;
} Arena;

/* A test clears this, so that each block is an allocation that it can make fail. */
extern bool arenas_share_chunks;

/* Zeroed memory for `count` items. */
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *data, size_t bytes);
/* Calls release(object) when the arena is freed, or at once if this cannot be recorded. Returns the object. */
void *arena_adopt(Arena *arena, void *object, void (*release)(void *));
berth_error *arena_adopt_error(Arena *arena, berth_error *error);
/* An arena for memory that is freed early, or at the latest with its parent. */
Arena *arena_child(Arena *parent);
/* Gives back a block that nothing refers to any more, if it is large enough to be worth it. */
void arena_discard(void *block, size_t bytes);
/* Leaves the arena empty and usable. */
void arena_free(Arena *arena);

#define NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_alloc(arena, (size_t)(count), sizeof(type)))

/* A growable array. All zeros is the empty one. */
#define VEC(type)                                                                                                      \
  struct {                                                                                                             \
    type *at;                                                                                                          \
    int count, capacity;                                                                                               \
  }

void *vec_grow(Arena *arena, void *items, int count, int *capacity, size_t size) __attribute__((returns_nonnull));

/* `item` is evaluated first, so computing it may push to the same array. */
#define PUSH(arena, vec, ...)                                                                                          \
  do {                                                                                                                 \
    __typeof__(*(vec).at) pushed = (__VA_ARGS__);                                                                      \
    (vec).at = vec_grow(arena, (vec).at, (vec).count, &(vec).capacity, sizeof pushed);                                 \
    (vec).at[(vec).count++] = pushed;                                                                                  \
  } while (0)
/* For a long array that nothing points into while it grows: its old copies are given back. */
#define PUSH_MOVING(arena, vec, ...)                                                                                   \
  do {                                                                                                                 \
    void *before = (vec).at;                                                                                           \
    size_t bytes = (size_t)(vec).capacity * sizeof *(vec).at;                                                          \
    PUSH(arena, vec, __VA_ARGS__);                                                                                     \
    if (before != (vec).at) arena_discard(before, bytes);                                                              \
  } while (0)
#define LAST(vec) ((vec).at[(vec).count - 1])
#define EACH(i, vec) for (int i = 0; i < (vec).count; i++)
/* Visits the items that an array of pointers has when the loop starts. */
#define FOR_EACH(type, item, vec)                                                                                      \
  for (type * item, *const *item##_at = (vec).at,                                                                      \
                           *const *item##_end = (vec).count ? item##_at + (vec).count : item##_at;                     \
       item##_at != item##_end && ((item = *item##_at), true); item##_at++)

typedef VEC(int) Ints;
typedef VEC(const char *) Strings;

/* A map from byte strings to pointers. Keys are copied. All zeros is the empty one. */
typedef struct {
  struct Entry *entries;
  size_t count, capacity;
} Table;

/* The key's slot, which holds NULL if the key is new. It moves when another key is added. */
void **table_slot(Arena *arena, Table *table, const void *key, size_t size);
/* Adds a new key that is the start of its own value, which must last as long as the table. */
void table_add(Arena *arena, Table *table, void *value, size_t key_size);
void *table_get(const Table *table, const void *key, size_t size);
void **name_slot(Arena *arena, Table *table, const char *name);
void *name_get(const Table *table, const char *name);

/* Runs `work` with an arena of its own, frees that, and returns the error that ended the work, or NULL. */
berth_error *with_arena(void (*work)(Arena *, void *), void *argument);
