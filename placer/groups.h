/* The groups of a problem, and walks along their links. Private to the placer. */
#pragma once

#include "placer/placer.h"

typedef struct {
  Ints items;         /* in an order that does not depend on the problem's */
  DeviceSet runs_on;  /* the devices with a kernel for every member */
  DeviceSet wished;   /* the devices that meet every request */
  bool takes_default; /* its first item stands for the default request */
} Group;

enum { NO_LINK = -1 };

typedef struct {
  Arena *arena;
  const Problem *problem;
  VEC(Group) groups;
  int *group_of;  /* by item */
  Ints *links_of; /* by item */
  /* The last walk, by item: the link that reached it, and how far it is from a start. */
  int *via, *distance;
} Groups;

Groups find_groups(Arena *arena, const Problem *problem);
/* The item's own request, or the default where it stands for that. */
const Wish *wish_of(const Groups *groups, int item);
static inline const Item *item_at(const Groups *groups, int item) { return &groups->problem->items.at[item]; }
static inline int other_end(const Link *link, int item) { return link->anchor == item ? link->member : link->anchor; }
/* Visits the group breadth first from the given items, and returns its items in that order. */
Ints walk_group(Groups *groups, const Group *group, Ints starts);

/* Says why a group has no device. */
Conflict find_conflict(Groups *groups, const Group *group);
/* The devices that soft placement would choose among, given its permissions; none if it cannot help. */
DeviceSet soft_candidates(const Groups *groups, const Group *group, unsigned soft);
/* Why the request cannot be met on the group's behalf: "mul has no GPU kernel for i64". */
const char *missing_kernel(const Groups *groups, int item, DeviceSet devices);
void find_fixes(Groups *groups, const Group *group, Conflict *conflict);
