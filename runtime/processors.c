/* A container with a quota of two processors on a large machine still sees all of them. Threads for them all would use
 * up the quota at once, and then all be stopped until the next period. */
#include "runtime/processors.h"

#include "runtime/files.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 4096 };

/* The first two numbers in a file. A word such as "max", or a missing file, gives 0. */
static void read_numbers(const char *path, int64_t *first, int64_t *second) {
  char line[64] = "", *rest = line;
  FILE *file = fopen(path, "re");
  if (file && fgets(line, sizeof line, file)) {
    *first = strtoll(line, &rest, 10);
    if (second) *second = strtoll(rest, NULL, 10);
  }
  if (file) fclose(file);
}

static int64_t quota_of(Arena *arena, const char *folder, bool is_version_2) {
  int64_t quota = 0, period = 0;
  if (is_version_2) {
    read_numbers(arena_format(arena, "%s/cpu.max", folder), &quota, &period);
  } else {
    read_numbers(arena_format(arena, "%s/cpu.cfs_quota_us", folder), &quota, NULL);
    read_numbers(arena_format(arena, "%s/cpu.cfs_period_us", folder), &period, NULL);
  }
  return quota > 0 && period > 0 ? divide_up(quota, period) : INT_MAX;
}

/* A line of /proc/self/cgroup is "number:controllers:path", with no controllers in version 2. Every group on the path
 * limits the process. A container may see its own group at the top, and then the rest of the path is missing. */
static int64_t quota_along(Arena *arena, const char *root, char *line) {
  strsep(&line, ":");
  const char *controllers = strsep(&line, ":");
  char *path = strsep(&line, "\n");
  if (!path) return INT_MAX;

  bool is_version_2 = !*controllers;
  if (!is_version_2 && !strstr(arena_format(arena, ",%s,", controllers), ",cpu,")) return INT_MAX;

  int64_t least = INT_MAX;
  for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
    *end = '\0';
    const char *folder = arena_format(arena, "%s/sys/fs/cgroup/%s%s", root, controllers, path);
    int64_t quota = quota_of(arena, folder, is_version_2);
    least = MIN(least, quota);
  }
  return least;
}

int cgroup_processors(Arena *arena, const char *root) {
  FILE *groups = fopen(arena_format(arena, "%s/proc/self/cgroup", root), "re");
  if (!groups) return INT_MAX;

  arena_adopt(arena, groups, close_stream);
  int64_t least = INT_MAX;
  for (char line[LONGEST_LINE]; fgets(line, sizeof line, groups);) {
    int64_t quota = quota_along(arena, root, line);
    least = MIN(least, quota);
  }
  return (int)least;
}

int processor_count(Arena *arena) {
  cpu_set_t allowed;
  int processors = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);

  Arena *scratch = arena_child(arena);
  int quota = cgroup_processors(scratch, "");
  arena_free(scratch);
  return MIN(processors, quota);
}
