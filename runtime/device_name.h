/* Device names: /job:NAME/replica:N/task:N/device:TYPE:N, where any field may be left out. */
#pragma once

#include "runtime/text.h"

enum { UNSET = -1 };

/* Fields that are not set are NULL or UNSET. The type is in upper case. */
typedef struct {
  const char *job, *type;
  int replica, task, id;
} DeviceName;

#define ANY_DEVICE ((DeviceName){NULL, NULL, UNSET, UNSET, UNSET})

/* Returns NULL, or what is wrong with the text and at which position. */
const char *device_name_parse(Arena *arena, const char *text, DeviceName *name);
const char *device_name_string(Arena *arena, const DeviceName *name);
/* Leaves out the job, replica and task of this process: "GPU:0". */
const char *device_name_short(Arena *arena, const DeviceName *name);
/* The device of this process with that type and number. */
DeviceName device_name_local(const char *type, int id);

bool device_name_is_empty(const DeviceName *name);
bool device_name_equal(const DeviceName *a, const DeviceName *b);
/* Whether the device has every field that the request sets. */
bool device_name_matches(const DeviceName *request, const DeviceName *device);
/* The inner name's fields, and the outer one's where it sets none. */
DeviceName device_name_merge(const DeviceName *outer, const DeviceName *inner);
