/* The kernel table: which dtypes each op has a kernel for on each kind of device. */
#pragma once

#include "ops/op.h"
#include "runtime/device.h"

typedef struct {
  unsigned dtypes;
  unsigned host_operands; /* bit i: the kernel wants operand i in host memory */
} KernelEntry;

typedef struct {
  KernelEntry of[OP_COUNT][DEVICE_KINDS];
} KernelTable;

KernelTable kernels_built_in(void);
/* Replaces the lines that the file gives. */
void kernels_read(Arena *arena, KernelTable *table, const char *path);
/* Writes the table in the form that kernels_read takes. */
const char *kernels_string(Arena *arena, const KernelTable *table);
