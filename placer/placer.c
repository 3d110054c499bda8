#include "placer/cost.h"
#include "placer/groups.h"

static const char *link_reason(const Groups *groups, int item) {
  const Link *link = &groups->problem->links.at[groups->via[item]];
  static const char *const FORMS[][2] = {
      [LINK_BODY] = {"its body holds", "in the body of"},
      [LINK_VARIABLE] = {"kept where it is updated, by", "updates"},
      [LINK_COLOCATE] = {"colocated with", "colocated with"},
      [LINK_RESOURCE] = {"gives a ref or a resource to", "takes a ref or a resource from"},
      [LINK_CLASS] = {"tied by `_class` to", "tied by `_class` to"}};
  return arena_format(groups->arena, "%s `%s`", FORMS[link->kind][link->member == item],
                      item_at(groups, other_end(link, item))->name);
}

static const char *wish_reason(const Groups *groups, const Wish *wish) {
  Arena *arena = groups->arena;
  if (wish->is_default) return arena_format(arena, "requested by %s", default_wish_text(arena, groups->problem));
  return arena_format(arena, wish->where.line ? "requested %s on line %d" : "requested %s", wish->text,
                      wish->where.line);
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

/* The candidates to compare the group's device with: those of another kind if there are any, because the choice of a
 * kind is what a reader wants explained. */
static DeviceSet rivals_of(const Groups *groups, const Group *group) {
  const Devices *devices = groups->problem->devices;
  DeviceSet others = group->candidates & ~only_device(group->device), unlike = 0;
  EACH(i, devices->all)
    if (devices->all.at[i].kind != devices->all.at[group->device].kind) unlike |= only_device(i);
  return others & unlike ? others & unlike : others;
}

/* Compares the group's device with the best of its rivals, with every other group where it is. */
static const char *cost_reason(const Groups *groups, const Group *group) {
  Arena *arena = groups->arena;
  Estimate here = estimate_on(groups, group, group->device), best = {0};
  int rival = NO_DEVICE;
  DeviceSet rivals = rivals_of(groups, group);
  EACH(device, groups->problem->devices->all) {
    if (!(rivals >> device & 1)) continue;
    Estimate there = estimate_on(groups, group, device);
    if (rival != NO_DEVICE && there.work + there.copying >= best.work + best.copying) continue;
    best = there;
    rival = device;
  }
  const char *name = groups->problem->devices->all.at[rival].short_name;
  int64_t ours = here.work + here.copying, theirs = best.work + best.copying;
  if (theirs <= ours) return arena_format(arena, "as cheap as %s, and first in the list", name);
  if (!here.work && !best.work)
    return arena_format(arena, "follows the nodes that use it, which saves about %s of copying",
                        format_nanoseconds(groups->scratch, theirs - ours));
  return arena_format(arena, "cheaper than %s by about %s (%s against %s, with copies)", name,
                      format_nanoseconds(groups->scratch, theirs - ours), format_nanoseconds(groups->scratch, ours),
                      format_nanoseconds(groups->scratch, theirs));
}

/* The reason of a group with no request, and the member that gives it. */
static const char *own_reason(const Groups *groups, const Group *group, int *item) {
  DeviceSet every = every_device(groups->problem->devices);
  *item = group->items.at[0];
  if (group->preference && groups->problem->in_order_of) *item = group->decider;
  if (item_at(groups, *item)->is_resident) return "its tensor is there";
  if (group->preference) return group->preference;
  if (group->candidates & (group->candidates - 1)) {
    EACH(i, group->items)
      if (item_at(groups, group->items.at[i])->prominence > item_at(groups, *item)->prominence)
        *item = group->items.at[i];
    return item_at(groups, *item)->is_input && group->device == HOST ? "inputs start on the host"
                                                                     : cost_reason(groups, group);
  }
  if (group->runs_on != group->candidates)
    return "the other devices are really the CPU, so they are used only on request";
  if (group->runs_on == every) return "the only device";
  *item = narrowest_kernel(groups, group, every);
  return arena_format(groups->arena, "the only kernel: %s",
                      missing_kernel(groups, *item, every & ~item_at(groups, *item)->runs_on));
}

static const char *requested_reason(Groups *groups, int index, int item, Solution *solution) {
  const Group *group = &groups->groups.at[index];
  const Wish *wish = wish_of(groups, item);
  if (wish->matches >> group->device & 1) return wish_reason(groups, wish);
  const Override *last = solution->overrides.count ? &LAST(solution->overrides) : NULL;
  bool same = last && last->wish == wish && groups->group_of[last->item] == index;
  Override override = {wish,
                       item,
                       group->device,
                       same ? last->cause : override_cause(groups, group, wish),
                       same ? "" : added_copies(groups, (Ints){&index, 1, 1}, wish),
                       false};
  PUSH(groups->arena, solution->overrides, override);
  return arena_format(groups->arena, "moved from %s by soft placement: %s", wish->text, override.cause);
}

/* Members with a reason of their own give it, and the others name the link that leads towards one of those. */
static void explain_group(Groups *groups, int index, Solution *solution) {
  const Group *group = &groups->groups.at[index];
  Ints deciders = {0};
  EACH(i, group->items) {
    int item = group->items.at[i];
    if (!wish_of(groups, item)) continue;
    PUSH(groups->scratch, deciders, item);
    solution->reasons[item] = requested_reason(groups, index, item, solution);
  }
  if (!deciders.count) {
    int item;
    const char *reason = own_reason(groups, group, &item);
    solution->reasons[item] = reason;
    PUSH(groups->scratch, deciders, item);
  }
  Ints order = group->items.count > 1 ? walk_group(groups, group, deciders) : deciders;
  for (int i = deciders.count; i < order.count; i++) {
    int item = order.at[i];
    solution->reasons[item] = link_reason(groups, item);
    solution->toward[item] = other_end(&groups->problem->links.at[groups->via[item]], item);
  }
}

typedef struct {
  Conflict conflict;
  Ints groups;
} Failing;
typedef VEC(Failing *) Failings;

/* One request for a device that does not exist is one error, however many groups it covers. */
static const char *note_conflict(Groups *groups, int index, Table *by_wish, Failings *failings) {
  Conflict conflict = find_conflict(groups, &groups->groups.at[index]);
  Failing *own = NULL,
          **failing = conflict.kind == NO_SUCH_DEVICE && !groups->problem->in_order_of
                          ? (Failing **)table_slot(groups->arena, by_wish, (const void *)&conflict.wish, sizeof(Wish *))
                          : &own;
  if (!*failing) {
    *failing = arena_copy(groups->scratch, &(Failing){conflict, {0}}, sizeof(Failing));
    PUSH(groups->arena, *failings, *failing);
  }
  PUSH(groups->arena, (*failing)->groups, index);
  return conflict.message;
}

/* Returns true if this leaves one candidate, where there were several. */
static bool narrow(Group *group, DeviceSet preferred) {
  DeviceSet both = group->candidates & preferred;
  if (!both || both == group->candidates) return false;
  group->candidates = both;
  return !(both & (both - 1));
}

/* A preference that cannot be met is dropped, so a gradient never makes a graph unplaceable. */
static void apply_preferences(Groups *groups, Group *group) {
  const Wish *fallback = groups->problem->default_wish;
  EACH(i, group->items) {
    const Wish *wish = item_at(groups, group->items.at[i])->preferred;
    if (wish && narrow(group, wish->matches))
      group->preference =
          arena_format(groups->arena, "prefers %s, as requested on line %d", wish->text, wish->where.line);
  }
  EACH(i, group->items) {
    int leader = item_at(groups, group->items.at[i])->leader;
    const Group *ahead = leader == NO_ITEM ? group : &groups->groups.at[groups->group_of[leader]];
    if (!ahead->derived && narrow(group, ahead->candidates))
      group->preference = arena_format(groups->arena, "prefers the device of `%s`", item_at(groups, leader)->name);
  }
  if (fallback && narrow(group, fallback->matches)) group->preference = wish_reason(groups, fallback);
}

Solution place(Arena *arena, const Problem *problem) {
  int count = problem->items.count;
  Solution solution = {NEW_ARRAY(arena, int, count), NEW_ARRAY(arena, const char *, count),
                       NEW_ARRAY(arena, int, count), .group_sizes = NEW_ARRAY(arena, int, count),
                       .groups = NEW_ARRAY(arena, int, count)};
  Groups groups = find_groups(arena, problem);
  bool *fails = NEW_ARRAY(arena, bool, groups.groups.count);
  EACH(g, groups.groups) {
    Group *group = &groups.groups.at[g];
    group->candidates = group->runs_on & group->wished;
    if (!group->candidates && problem->soft) group->candidates = soft_candidates(&groups, group, problem->soft);
    if ((fails[g] = !group->candidates) && !problem->in_order_of)
      group->candidates = soft_candidates(&groups, group, SOFT_DEVICE | SOFT_KERNEL);
  }
  EACH(g, groups.groups)
    if (groups.groups.at[g].derived) apply_preferences(&groups, &groups.groups.at[g]);
  (problem->in_order_of ? choose_in_order : choose_devices)(&groups);
  Table by_wish = {0};
  Failings failings = {0};
  EACH(g, groups.groups) {
    const Group *group = &groups.groups.at[g];
    const char *message = fails[g] ? note_conflict(&groups, g, &by_wish, &failings) : NULL;
    EACH(i, group->items) {
      int item = group->items.at[i];
      solution.devices[item] = fails[g] ? NO_DEVICE : group->device;
      solution.reasons[item] = message;
      solution.toward[item] = NO_ITEM;
      solution.group_sizes[item] = group->items.count;
      solution.groups[item] = g;
    }
    if (fails[g]) continue;

    explain_group(&groups, g, &solution);
    solution.chose_a_gpu |= problem->devices->all.at[group->device].kind == DEVICE_GPU && group->candidates >> HOST & 1;
  }
  FOR_EACH(Failing, failing, failings) {
    if (!problem->in_order_of) find_fixes(&groups, failing->groups, &failing->conflict);
    PUSH_MOVING(arena, solution.conflicts, failing->conflict);
  }
  arena_free(groups.scratch);
  return solution;
}
