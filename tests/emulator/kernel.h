/* What the parts of the emulator share, and a module that was built for the host too (compiler/device.inc). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MOST_PARAMETERS = 512, MOST_THREADS = 1024, WARP = 32 };

/* Memory that nothing has written holds this in every byte: a huge negative number in every dtype but bool. */
enum { POISON = 0xFA };

typedef enum { LOAD, STORE, ATOMIC, PEEK } AccessKind;

/* What a running thread knows of itself. */
typedef struct {
  struct {
    unsigned x;
  } thread, block;
  void (*barrier)(int line);
  /* Waits for the threads of the warp that the mask names, and returns what the one at `source` has offered. */
  unsigned long long (*meet)(int line, unsigned mask, unsigned long long offer, unsigned source);
  /* NULL unless the block is being measured. `site` is a place in the code. */
  void (*note)(AccessKind kind, const void *address, size_t bytes, const void *site);
} ThreadView;

/* A module has one of these for each kernel, called `NAME_emulated`. */
typedef struct {
  int threads; /* its launch bounds */
  int parameter_count;
  unsigned char parameter_sizes[MOST_PARAMETERS];
  bool is_pointer[MOST_PARAMETERS];

  void (*run)(void **parameters); /* NULL in a cubin */
  bool has_barriers, has_warp_barriers;
  ThreadView *view;
  char *shared_begin, *shared_end;
} EmulatedKernel;

/* Says which rule was broken, and aborts. */
__attribute__((noreturn)) void broken_rule(const char *where, const char *rule);
#define REQUIRE(holds) ((holds) ? (void)0 : broken_rule(__func__, #holds))

/* Runs every thread of every block, and returns when they have ended (threads.c). */
void run_grid(const EmulatedKernel *kernel, unsigned blocks, void **parameters);

/* Whether it lies in a block of device memory (driver.c). */
bool is_device_memory(const void *address);

/* The measuring of one block (meter.c). The first does nothing until a test has asked for counts. */
void meter_begin(const EmulatedKernel *kernel);
void meter_count_wait(bool is_shuffle);
void meter_end(void);

typedef struct Module Module;
/* The image is a cubin for this architecture, or a shared object (modules.c). */
Module *module_open(const void *image, unsigned architecture);
void module_close(Module *module);
EmulatedKernel module_kernel(const Module *module, const char *name);
