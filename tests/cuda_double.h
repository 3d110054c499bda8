/* A strict stand-in for libcuda, with two GPUs. It moves bytes but runs no kernel. It aborts on a call with no context
 * or the wrong one, a stale handle, a copy out of bounds, or arguments that differ from those that the cubin declares.
 */
#pragma once

/* The calls so far, and the objects that are alive. */
int double_calls(void);
int double_live_objects(void);
int double_launches(void);
/* Makes the call after `more` others fail, or none if that is negative. Calls that give something back never fail. */
void double_fail_after(int more);
void double_set_memory(long bytes);
void double_set_driver(int version);
void double_add_watchdog(void);
