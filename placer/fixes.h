/* The one engine for fixes. It proposes the changes that might end a conflict, the least drastic first. The rules that
 * the graph was placed by then try each, and word it for their users. */
#pragma once

#include "placer/placer.h"

/* Returns the fix in words if, with it, everything in the conflict gets a device; and otherwise NULL. It may fill in
 * the fix's device. */
typedef const char *(*TryFix)(void *rules, const Conflict *conflict, Fix *fix);

/* Adds the fixes that work to the conflict. */
void propose_fixes(Arena *arena, const Problem *problem, Conflict *conflict, TryFix try_fix, void *rules);
