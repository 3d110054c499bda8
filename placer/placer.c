#include "placer/groups.h"

static const char *link_reason(const Groups *groups, int item) {
  const Link *link = &groups->problem->links.at[groups->via[item]];
  static const char *const FORMS[][2] = {[LINK_BODY] = {"its body holds", "in the body of"},
                                         [LINK_VARIABLE] = {"kept where it is updated, by", "updates"},
                                         [LINK_COLOCATE] = {"colocated with", "colocated with"}};
  return arena_format(groups->arena, "%s `%s`", FORMS[link->kind][link->member == item],
                      item_at(groups, other_end(link, item))->name);
}

static const char *wish_reason(Arena *arena, const Wish *wish) {
  if (wish->is_default) return arena_format(arena, "requested by --device %s", wish->text);
  return arena_format(arena, "requested %s on line %d", wish->text, wish->where.line);
}

/* The member that rules out the most devices, if one rules out any. */
static int narrowest_kernel(const Groups *groups, const Group *group, DeviceSet among) {
  int narrowest = NO_ITEM, fewest = __builtin_popcountll(among);
  EACH(i, group->items) {
    int count = __builtin_popcountll(item_at(groups, group->items.at[i])->runs_on & among);
    if (count >= fewest) continue;
    fewest = count;
    narrowest = group->items.at[i];
  }
  return narrowest;
}

static const char *override_cause(const Groups *groups, const Group *group, const Wish *wish) {
  if (!wish->matches) return "there is no such device";
  if (wish->matches & group->runs_on) return "it must share a device with a node that asks for another";
  int item = narrowest_kernel(groups, group, wish->matches);
  return missing_kernel(groups, item, wish->matches & ~item_at(groups, item)->runs_on);
}

/* Members with a reason of their own give it, and the others name the link that leads towards one of those. */
static void explain_group(Groups *groups, const Group *group, int device, Solution *solution) {
  Arena *arena = groups->arena;
  DeviceSet every = every_device(groups->problem->devices);
  Ints deciders = {0};
  EACH(i, group->items) {
    int item = group->items.at[i];
    const Wish *wish = wish_of(groups, item);
    if (!wish) continue;
    PUSH(arena, deciders, item);
    solution->reasons[item] = wish_reason(arena, wish);
    if (wish->matches >> device & 1) continue;
    PUSH(arena, solution->overrides, (Override){wish, item, device, override_cause(groups, group, wish)});
    solution->reasons[item] =
        arena_format(arena, "moved from %s by soft placement: %s", wish->text, LAST(solution->overrides).cause);
  }
  if (!deciders.count) {
    int narrowest = narrowest_kernel(groups, group, every);
    PUSH(arena, deciders, narrowest == NO_ITEM ? group->items.at[0] : narrowest);
    solution->reasons[deciders.at[0]] =
        narrowest != NO_ITEM ? missing_kernel(groups, narrowest, every & ~item_at(groups, narrowest)->runs_on)
        : every == 1         ? "the only device"
                             : "no request, so it stays on the host";
  }
  Ints order = walk_group(groups, group, deciders);
  for (int i = deciders.count; i < order.count; i++) solution->reasons[order.at[i]] = link_reason(groups, order.at[i]);
}

/* One request for a device that does not exist is one error, however many groups it covers. */
static bool reported_already(Arena *arena, Table *reported, const Conflict *conflict) {
  if (conflict->kind != NO_SUCH_DEVICE) return false;
  void **slot = table_slot(arena, reported, (const void *)&conflict->wish, sizeof(Wish *));
  bool seen = *slot;
  *slot = reported;
  return seen;
}

Solution place(Arena *arena, const Problem *problem) {
  Solution solution = {NEW_ARRAY(arena, int, problem->items.count),
                       .reasons = NEW_ARRAY(arena, const char *, problem->items.count)};
  Groups groups = find_groups(arena, problem);
  Table reported = {0};
  EACH(g, groups.groups) {
    const Group *group = &groups.groups.at[g];
    DeviceSet candidates = group->runs_on & group->wished;
    if (!candidates && problem->soft) candidates = soft_candidates(&groups, group, problem->soft);
    int device = candidates ? __builtin_ctzll(candidates) : NO_DEVICE;
    EACH(i, group->items) solution.devices[group->items.at[i]] = device;
    if (candidates) {
      explain_group(&groups, group, device, &solution);
      continue;
    }
    Conflict conflict = find_conflict(&groups, group);
    EACH(i, group->items) solution.reasons[group->items.at[i]] = conflict.message;
    if (reported_already(arena, &reported, &conflict)) continue;
    find_fixes(&groups, group, &conflict);
    PUSH(arena, solution.conflicts, conflict);
  }
  return solution;
}
