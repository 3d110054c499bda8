/* Safetensors: the length of a header in eight bytes, the header in JSON, and then the elements of every tensor,
 * little-endian and by rows.
 *
 *   {"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}
 *
 * The file is mapped, and each tensor is a view of it. */
#include "frontend/import/archive.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/mman.h>

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 };

typedef struct {
  Type type;
  char *data;
  const char *obstacle; /* why Berth cannot take it, which matters only if it is asked for; or NULL */
} Entry;

/* -- The mapping, which is a tensor of bytes that each view holds a reference to -- */

static void unmap(Tensor *mapping) { munmap(mapping->data, type_bytes(&mapping->type)); }
static void let_go_of(void *mapping) { berth_tensor_release(mapping); }

static Tensor *map_file(const Archive *archive, int file, int64_t bytes) {
  void *memory = mmap(NULL, (size_t)bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (memory == MAP_FAILED) archive_fail(archive, "it cannot be mapped: %s", strerror(errno));

  Tensor *mapping;
  berth_error *error = berth_tensor_wrap(BERTH_U8, 1, &bytes, memory, (size_t)bytes, NULL, NULL, &mapping);
  if (error) munmap(memory, (size_t)bytes);
  fail_if(archive->arena->trap, error);

  mapping->finish = unmap;
  return arena_adopt_tensor(archive->arena, mapping);
}

static Tensor *read_entry(const Archive *archive, const char *key, void *found) {
  const Entry *entry = found;
  const Type *type = &entry->type;
  if (entry->obstacle) archive_fail(archive, "the tensor \"%s\" %s", key, entry->obstacle);

  /* The format does not promise that elements are aligned, nor that a true byte is 1. */
  Trap *trap = archive->arena->trap;
  Tensor *tensor;
  if ((uintptr_t)entry->data % (size_t)dtype_size(type->dtype) || type->dtype == BERTH_BOOL) {
    fail_if(trap, berth_tensor_new(type->dtype, type->rank, type->dims, entry->data, type_bytes(type), &tensor));
    return arena_adopt_tensor(archive->arena, tensor);
  }

  fail_if(trap, berth_tensor_wrap(type->dtype, type->rank, type->dims, entry->data, type_bytes(type), let_go_of,
                                  archive->source, &tensor));
  berth_tensor_retain(archive->source);
  tensor->is_read_only = true;
  return arena_adopt_tensor(archive->arena, tensor);
}

/* -- The header -- */

static void release_json(void *json) { json_decref(json); }

/* Its names for dtypes are Berth's in capitals. */
static const char *read_type(const Archive *archive, const char *key, const char *dtype, const json_t *shape,
                             Type *type) {
  if (!json_is_array(shape)) archive_fail(archive, "the shape of \"%s\" is not a list", key);
  if (json_array_size(shape) > MAX_RANK) return arena_format(archive->arena, "has more than %d axes", MAX_RANK);

  for (; type->rank < (int)json_array_size(shape); type->rank++) {
    const json_t *size = json_array_get(shape, (size_t)type->rank);
    type->dims[type->rank] = json_integer_value(size);
    if (!json_is_integer(size) || json_integer_value(size) < 0)
      archive_fail(archive, "the shape of \"%s\" is not a list of sizes", key);
  }
  if (type_too_large(type)) archive_fail(archive, "the shape of \"%s\" has more than 2^48 elements", key);

  for (type->dtype = 0; berth_dtype_name(type->dtype); type->dtype++)
    if (!strcasecmp(dtype, berth_dtype_name(type->dtype))) return NULL;
  return arena_format(archive->arena, "has the dtype %.20s, which Berth lacks: convert it to a wider one", dtype);
}

static Entry *entry_from(const Archive *archive, const char *key, json_t *fields, char *data, int64_t bytes) {
  const char *dtype;
  json_t *shape;
  json_int_t begin, end;
  if (json_unpack(fields, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets", &begin, &end))
    archive_fail(archive, "its header does not give the dtype, shape and data_offsets of \"%s\"", key);
  if (begin < 0 || end < begin) archive_fail(archive, "the data_offsets of \"%s\" are no range of bytes", key);
  if (end > bytes)
    archive_fail(archive,
                 "the file is cut off, or its header is wrong: \"%s\" ends at byte %lld of data that has %" PRId64, key,
                 (long long)end, bytes);

  Entry *entry = NEW(archive->arena, Entry);
  entry->data = data + begin;
  entry->obstacle = read_type(archive, key, dtype, shape, &entry->type);
  if (!entry->obstacle && type_bytes(&entry->type) != (size_t)(end - begin))
    archive_fail(archive, "its header gives \"%s\" %lld bytes, but %s takes %zu", key, (long long)(end - begin),
                 type_string(archive->arena, &entry->type), type_bytes(&entry->type));
  return entry;
}

void safetensors_open(Archive *archive, int file, int64_t bytes) {
  Tensor *mapping = archive->source = map_file(archive, file, bytes);
  archive->read = read_entry;

  uint64_t length;
  char *header = (char *)mapping->data + LENGTH_BYTES;
  memcpy(&length, mapping->data, sizeof length);
  if (length > (uint64_t)MIN(bytes - LENGTH_BYTES, LONGEST_HEADER))
    archive_fail(archive,
                 "the file is cut off, or its header is wrong: that claims %" PRIu64 " bytes, of %" PRId64 " in all",
                 length, bytes);

  json_error_t problem = {0};
  json_t *tensors = json_loadb(header, length, JSON_REJECT_DUPLICATES, &problem);
  if (!tensors && (!*problem.text || json_error_code(&problem) == json_error_out_of_memory))
    fail_with(archive->arena->trap, error_out_of_memory());
  if (!tensors) archive_fail(archive, "its header is not JSON: %s", problem.text);
  arena_adopt(archive->arena, tensors, release_json);

  const char *key;
  json_t *fields;
  json_object_foreach(tensors, key, fields) {
    if (!strcmp(key, "__metadata__")) continue;
    archive_add(archive, key,
                entry_from(archive, key, fields, header + length, bytes - LENGTH_BYTES - (int64_t)length));
  }
}
