/* Soft placement, and the fixes offered for a conflict. A fix is offered only if the group then has a device. */
#include "placer/groups.h"

/* A request is overridden for a missing device if it matches none, and otherwise for a kernel or another request. */
static bool may_override(const Wish *wish, unsigned soft) { return soft & (wish->matches ? SOFT_KERNEL : SOFT_DEVICE); }

DeviceSet soft_candidates(const Groups *groups, const Group *group, unsigned soft) {
  /* Of the devices that override equally few requests, one of the kind that they ask for is the nearest. */
  int64_t overridden[MAX_DEVICES] = {0}, fewest = INT64_MAX;
  DeviceSet allowed = group->runs_on, best = 0;
  Table seen = {0};
  EACH(i, group->items) {
    const Wish *wish = wish_of(groups, group->items.at[i]);
    if (!wish || table_get(&seen, (const void *)&wish, sizeof(Wish *))) continue;
    *table_slot(groups->arena, &seen, (const void *)&wish, sizeof(Wish *)) = &seen;
    if (!may_override(wish, soft)) allowed &= wish->matches;
    EACH(device, groups->problem->devices->all)
      if (!(wish->matches >> device & 1))
        overridden[device] += group->items.count + 1 + !(wish->same_kind >> device & 1);
  }
  EACH(device, groups->problem->devices->all) {
    if (!(allowed >> device & 1) || overridden[device] > fewest) continue;
    best = (overridden[device] < fewest ? 0 : best) | only_device(device);
    fewest = overridden[device];
  }
  return best;
}

/* The devices that the group could go to if this request asked for them. */
static DeviceSet without_wish(const Groups *groups, const Group *group, const Wish *dropped) {
  DeviceSet devices = group->runs_on;
  EACH(i, group->items) {
    const Wish *wish = wish_of(groups, group->items.at[i]);
    if (wish && wish != dropped) devices &= wish->matches;
  }
  return devices;
}

static void offer_other_device(Groups *groups, const Group *group, Conflict *conflict, int item) {
  const Wish *wish = wish_of(groups, item);
  DeviceSet devices = wish ? without_wish(groups, group, wish) : 0;
  if (!devices) return;
  const Device *device = &groups->problem->devices->all.at[__builtin_ctzll(devices)];
  const char *name =
      device->short_name[0] == '/'
          ? device->full_name
          : arena_format(groups->arena, "/%s:%d", device->kind == DEVICE_CPU ? "cpu" : "gpu", device->name.id);
  PUSH(groups->arena, conflict->fixes,
       arena_format(groups->arena, "request %s for `%s`", name, item_at(groups, item)->name));
}

void find_fixes(Groups *groups, const Group *group, Conflict *conflict) {
  offer_other_device(groups, group, conflict, conflict->chain.at[0]);
  if (conflict->kind == CONFLICTING_DEVICES) offer_other_device(groups, group, conflict, conflict->culprit);
  DeviceSet soft = soft_candidates(groups, group, SOFT_DEVICE | SOFT_KERNEL);
  if (soft)
    PUSH(groups->arena, conflict->fixes,
         arena_format(groups->arena, "pass --soft: puts %d of %d node%s on %s", group->items.count,
                      groups->problem->items.count, plural(groups->problem->items.count),
                      devices_string(groups->arena, groups->problem->devices, soft & -soft)));
}
