/* A libcuda that needs no card. It aborts on any call that breaks a rule of the real one, and on some that the real one
 * lets pass.
 *
 * With the NVRTC of compiler/, a module is the CUDA text built for the host, and a launch runs it. With NVIDIA's NVRTC
 * a module is a real cubin: a launch is then checked against that kernel's signature, and runs nothing.
 *
 * These functions let a test look inside it, and make it misbehave. */
#pragma once

/* Those that can fail, so far. */
int emulator_calls(void);
int emulator_launches(void);
/* Contexts, streams, events, blocks of memory, modules and functions. */
int emulator_live_objects(void);
/* One call fails after this many more; none if it is negative. */
void emulator_fail_after(int more);
void emulator_set_memory(long bytes);
void emulator_set_driver(int version);
void emulator_add_watchdog(void);
