/* The placer: a problem in; a device and a reason for each item, or conflicts, out. It knows no file format and no
 * driver. Linked items form a group, and a group goes to one device that meets all its requests and has a kernel for
 * every member. */
#pragma once

#include "runtime/device.h"

enum { NO_DEVICE = -1, NO_ITEM = -1 };

/* One `on` block, or the default that --device gives. */
typedef struct {
  const char *text;
  Location where;
  DeviceSet matches, same_kind;
  bool is_default;
} Wish;

typedef struct {
  const char *name, *op;
  Location where;
  const Wish *wish;                  /* NULL if it asks for nothing */
  DeviceSet runs_on;                 /* the devices with a kernel for it */
  const char *dtype;                 /* that its kernel is chosen by */
  const char *offered[DEVICE_KINDS]; /* the dtypes that the op takes on each kind of device; NULL if none */
  bool follows;                      /* it computes nothing, so the default request does not apply to it */
} Item;

typedef enum { LINK_BODY, LINK_VARIABLE, LINK_COLOCATE } LinkKind;

/* `member` is in the body of `anchor`, updates it, or is colocated with it. */
typedef struct {
  int anchor, member;
  LinkKind kind;
  Location where;
} Link;

/* What soft placement may override. */
enum { SOFT_DEVICE = 1, SOFT_KERNEL = 2 };

typedef struct {
  const Devices *devices;
  VEC(Item) items;
  VEC(Link) links;
  const Wish *default_wish; /* for the groups that have none */
  unsigned soft;
} Problem;

typedef enum { BAD_DEVICE_NAME, NO_SUCH_DEVICE, NO_KERNEL, CONFLICTING_DEVICES, NO_COMMON_DEVICE } ConflictKind;

/* A line of a conflict's story. */
typedef struct {
  Location where;
  const char *note;
} Remark;

typedef struct {
  ConflictKind kind;
  int culprit;      /* an item, or NO_ITEM */
  Ints chain;       /* items, from the request to the culprit */
  Ints links;       /* the links between them */
  const Wish *wish; /* the request at the start of the chain, if there is one */
  const char *message;
  VEC(Remark) remarks;
  Strings fixes; /* each was checked by placing again */
} Conflict;

typedef struct {
  const Wish *wish;
  int item, device;
  const char *cause;
} Override;

typedef struct {
  int *devices;         /* by item; NO_DEVICE in a group with a conflict */
  const char **reasons; /* by item */
  VEC(Conflict) conflicts;
  VEC(Override) overrides;
} Solution;

Solution place(Arena *arena, const Problem *problem);
