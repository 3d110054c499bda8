/* Soft placement, and the fixes offered for a conflict. A fix is offered only if, with it, every part of the failing
 * groups has a device. */
#include "placer/groups.h"

/* Checking a link walks its group, so of a long chain only those near the ends are tried. */
enum { LINKS_TRIED_AT_EACH_END = 2 };

/* A request is overridden for a missing device if it matches none, and otherwise for a kernel or another request. */
static bool may_override(const Wish *wish, unsigned soft) { return soft & (wish->matches ? SOFT_KERNEL : SOFT_DEVICE); }

DeviceSet soft_candidates(const Groups *groups, const Group *group, unsigned soft) {
  /* Of the devices that override equally few requests, one of the kind that they ask for is the nearest. */
  int64_t overridden[MAX_DEVICES] = {0}, fewest = INT64_MAX, weight = (int64_t)group->items.count + 1;
  DeviceSet allowed = group->runs_on, best = 0;
  Table seen = {0};
  EACH(i, group->items) {
    const Wish *wish = wish_of(groups, group->items.at[i]);
    if (!wish || table_get(&seen, (const void *)&wish, sizeof(Wish *))) continue;
    *table_slot(groups->scratch, &seen, (const void *)&wish, sizeof(Wish *)) = &seen;
    if (!may_override(wish, soft)) allowed &= wish->matches;
    EACH(device, groups->problem->devices->all)
      if (!(wish->matches >> device & 1)) overridden[device] += weight * weight + !(wish->same_kind >> device & 1);
  }
  EACH(device, groups->problem->devices->all) {
    if (!(allowed >> device & 1) || overridden[device] > fewest) continue;
    best = (overridden[device] < fewest ? 0 : best) | only_device(device);
    fewest = overridden[device];
  }
  return best;
}

static const char *request_for(const Groups *groups, int index) {
  const Device *device = &groups->problem->devices->all.at[index];
  if (device->short_name[0] == '/') return device->full_name;
  return arena_format(groups->arena, "/%s:%d", device->kind == DEVICE_CPU ? "cpu" : "gpu", device->name.id);
}

static void offer_other_request(Groups *groups, Ints failing, Conflict *conflict, int item) {
  const Wish *wish = wish_of(groups, item);
  DeviceSet devices = wish ? every_device(groups->problem->devices) : 0;
  int others = -1;
  EACH(g, failing) {
    const Group *group = &groups->groups.at[failing.at[g]];
    devices &= group->runs_on;
    EACH(i, group->items) {
      const Wish *own = wish_of(groups, group->items.at[i]);
      others += own == wish;
      if (own && own != wish) devices &= own->matches;
    }
  }
  if (!devices) return;
  int device = __builtin_ctzll(devices & wish->same_kind ? devices & wish->same_kind : devices);
  const char *rest =
      others ? arena_format(groups->arena, " and the %d other node%s under that request", others, plural(others)) : "";
  PUSH(groups->arena, conflict->fixes,
       (Fix){FIX_REQUEST, item, device, NO_LINK,
             arena_format(groups->arena, "request %s for `%s`%s", request_for(groups, device),
                          item_at(groups, item)->name, rest)});
}

static bool same_place(Location a, Location b) {
  bool same_file = a.source && b.source ? a.source->name == b.source->name : a.source == b.source;
  return same_file && a.line == b.line && a.column == b.column;
}

bool fix_removes(const Problem *problem, const Fix *fix, int link) {
  const Link *named = &problem->links.at[fix->link], *other = &problem->links.at[link];
  return link == fix->link ||
         (fix->kind == FIX_UNCOLOCATE && other->kind == LINK_COLOCATE && same_place(named->where, other->where));
}

/* The devices left for the part of the group that holds `start`, once the fix has removed its links. */
static DeviceSet part_candidates(Groups *groups, const Fix *fix, int start) {
  const Problem *problem = groups->problem;
  DeviceSet devices = every_device(problem->devices);
  bool asks = false, computes = false;
  Ints part = {0};
  PUSH(groups->scratch, part, start);
  groups->distance[start] = 0;
  EACH(next, part) {
    const Item *item = item_at(groups, part.at[next]);
    bool detached = fix->kind == FIX_DETACH && part.at[next] == fix->item;
    devices &= item->runs_on & (detached ? only_device(fix->device) : item->wish ? item->wish->matches : devices);
    asks |= detached || item->wish;
    computes |= !item->follows;
    const Ints *links = &groups->links_of[part.at[next]];
    EACH(i, *links) {
      int other = other_end(&problem->links.at[links->at[i]], part.at[next]);
      if (groups->distance[other] >= 0 || fix_removes(problem, fix, links->at[i])) continue;
      groups->distance[other] = 0;
      PUSH(groups->scratch, part, other);
    }
  }
  return problem->default_wish && computes && !asks ? devices & problem->default_wish->matches : devices;
}

static bool unlinking_works(Groups *groups, const Group *group, const Fix *fix) {
  EACH(i, group->items) groups->distance[group->items.at[i]] = -1;
  EACH(i, group->items)
    if (groups->distance[group->items.at[i]] < 0 && !part_candidates(groups, fix, group->items.at[i])) return false;
  return true;
}

static void offer_unlinking(Groups *groups, const Group *group, Conflict *conflict, int index) {
  const Link *link = &groups->problem->links.at[index];
  const Item *member = item_at(groups, link->member), *anchor = item_at(groups, link->anchor);
  Fix fix = {FIX_UNCOLOCATE, link->member, NO_DEVICE, index, NULL};
  EACH(i, conflict->fixes)
    if (conflict->fixes.at[i].kind == FIX_UNCOLOCATE && fix_removes(groups->problem, &conflict->fixes.at[i], index))
      return;
  if (link->kind == LINK_COLOCATE) {
    fix.text =
        arena_format(groups->arena, "remove the colocation with `%s` on line %d", anchor->name, link->where.line);
  } else if (link->kind == LINK_BODY && link->member == conflict->culprit && member->runs_on && !member->wish) {
    fix.kind = FIX_DETACH;
    fix.device = __builtin_ctzll(member->runs_on);
    fix.text =
        arena_format(groups->arena, "request %s for `%s` alone: the host then drives `%s`, with copies on every trip",
                     request_for(groups, fix.device), member->name, anchor->name);
  }
  if (fix.text && unlinking_works(groups, group, &fix)) PUSH(groups->arena, conflict->fixes, fix);
}

/* Compared with the group's being where the request asked, if there is such a device. */
const char *added_copies(const Groups *groups, Ints moved, const Wish *wish) {
  int copies = 0;
  double bytes = 0;
  if (!wish->matches) return "";
  EACH(g, moved) {
    const Group *group = &groups->groups.at[moved.at[g]];
    Estimate there = estimate_on(groups, group, group->device),
             asked = estimate_on(groups, group, __builtin_ctzll(wish->matches));
    copies += there.copies - asked.copies;
    bytes += there.bytes - asked.bytes;
  }
  if (copies <= 0) return " and adds no copy";

  /* The move may spare other copies, and those may be the larger. */
  const char *amount = bytes > 0 ? format_bytes(groups->arena, bytes) : "but copies no more bytes in all";
  return arena_format(groups->arena, " and adds %d cop%s (%s%s)", copies, copies == 1 ? "y" : "ies", amount,
                      groups->problem->assumes_sizes ? ", at the assumed sizes" : "");
}

/* Of the group's requests that its device does not meet, the one that would have needed the fewest copies. */
static const Wish *dearest_override(const Groups *groups, const Group *group) {
  const Wish *dearest = NULL;
  DeviceSet tried = 0;
  int fewest = 0;
  EACH(i, group->items) {
    const Wish *wish = wish_of(groups, group->items.at[i]);
    if (!wish || !wish->matches || wish->matches >> group->device & 1) continue;
    int device = __builtin_ctzll(wish->matches);
    if (tried >> device & 1) continue;
    tried |= only_device(device);
    int copies = estimate_on(groups, group, device).copies;
    if (dearest && copies >= fewest) continue;
    dearest = wish;
    fewest = copies;
  }
  return dearest;
}

static void offer_soft(Groups *groups, Ints failing, Conflict *conflict) {
  int nodes = 0;
  DeviceSet devices = 0;
  EACH(g, failing) {
    const Group *group = &groups->groups.at[failing.at[g]];
    if (!group->candidates) return;
    nodes += group->items.count;
    devices |= only_device(group->device);
  }
  const Wish *wish = conflict->kind == CONFLICTING_DEVICES ? dearest_override(groups, &groups->groups.at[failing.at[0]])
                                                           : conflict->wish;
  int all = groups->problem->items.count;
  PUSH(groups->arena, conflict->fixes,
       (Fix){FIX_SOFT, NO_ITEM, NO_DEVICE, NO_LINK,
             arena_format(groups->arena, "%s: %s %d of %d node%s %s %s%s",
                          groups->problem->as_flags ? "pass --soft" : "set the option `soft`",
                          conflict->kind == CONFLICTING_DEVICES ? "puts" : "moves", nodes, all, plural(all),
                          conflict->kind == CONFLICTING_DEVICES ? "on" : "to",
                          devices_string(groups->arena, groups->problem->devices, devices),
                          wish ? added_copies(groups, failing, wish) : "")});
}

void find_fixes(Groups *groups, Ints failing, Conflict *conflict) {
  offer_other_request(groups, failing, conflict, conflict->chain.at[0]);
  if (conflict->kind == CONFLICTING_DEVICES) offer_other_request(groups, failing, conflict, conflict->culprit);
  EACH(i, conflict->links)
    if (i < LINKS_TRIED_AT_EACH_END || i >= conflict->links.count - LINKS_TRIED_AT_EACH_END)
      offer_unlinking(groups, &groups->groups.at[failing.at[0]], conflict, conflict->links.at[i]);
  offer_soft(groups, failing, conflict);
}
