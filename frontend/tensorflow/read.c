/* A GraphDef in either form, alone or inside a MetaGraphDef or a SavedModel. None of them has a magic number. */
#include "frontend/tensorflow/model.h"
#include "runtime/files.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SNIFFED_BYTES = 4096 };

static void *allocate(void *arena, size_t size) { return arena_alloc(arena, size, 1); }

static void keep(void *arena, void *block) { (void)arena, (void)block; }

static bool has_nodes(const Tf__Graph *graph) {
  for (size_t i = 0; graph && i < graph->n_node; i++)
    if (!graph->node[i]->name || !graph->node[i]->op) return false;
  return graph && graph->n_node;
}

static const Tf__Graph *from_binary(Arena *arena, const uint8_t *bytes, size_t size) {
  ProtobufCAllocator allocator = {allocate, keep, arena};
  const Tf__Graph *graph = tf__graph__unpack(&allocator, size, bytes);
  if (has_nodes(graph)) return graph;
  const Tf__MetaGraph *meta = tf__meta_graph__unpack(&allocator, size, bytes);
  if (meta && has_nodes(meta->graph_def)) return meta->graph_def;
  const Tf__SavedModel *saved = tf__saved_model__unpack(&allocator, size, bytes);
  return saved && saved->n_meta_graphs && has_nodes(saved->meta_graphs[0]->graph_def) ? saved->meta_graphs[0]->graph_def
                                                                                      : NULL;
}

static const Tf__Graph *from_text(Arena *arena, const char *name, const char *text) {
  const Tf__Text *file = read_text_format(arena, source_new(arena, name, text), text, &tf__text__descriptor);
  if (file->n_meta_graphs) return file->meta_graphs[0]->graph_def;
  if (file->graph_def) return file->graph_def;
  return arena_copy(arena, &(Tf__Graph){.n_node = file->n_node, .node = file->node, .library = file->library},
                    sizeof(Tf__Graph));
}

static bool looks_like_text(const char *bytes, size_t size) {
  for (size_t i = 0; i < MIN(size, SNIFFED_BYTES); i++)
    if ((uint8_t)bytes[i] < ' ' && (!bytes[i] || !strchr("\t\r\n", bytes[i]))) return false;
  return true;
}

static const char *other_kind(const char *bytes, size_t size) {
  static const struct {
    size_t at;
    const char *magic, *kind;
  } KINDS[] = {{0, "\x93NUMPY", "a .npy array"},
               {0, "PK\x03\x04", "a zip archive, such as a .keras or PyTorch file"},
               {0, "\x89HDF", "an HDF5 file, such as Keras's .h5"},
               {4, "TFL3", "a TensorFlow Lite model"},
               {0, "\x1f\x8b", "compressed with gzip"},
               {0, "version https://git-lfs", "a Git LFS pointer"}};
  for (int i = 0; i < LENGTH(KINDS); i++)
    if (size >= KINDS[i].at + strlen(KINDS[i].magic) &&
        !memcmp(bytes + KINDS[i].at, KINDS[i].magic, strlen(KINDS[i].magic)))
      return KINDS[i].kind;
  return NULL;
}

const Tf__Graph *tf_read_bytes(Arena *arena, const char *name, const char *bytes, size_t size) {
  const char *kind = size ? other_kind(bytes, size) : "empty";
  if (kind) fail(arena->trap, BERTH_ERROR_DATA, NOWHERE, "cannot read %s as a TensorFlow graph: it is %s", name, kind);
  bool text = looks_like_text(bytes, size);
  const Tf__Graph *graph = text ? from_text(arena, name, bytes) : from_binary(arena, (const uint8_t *)bytes, size);
  if (graph && graph->n_node) return graph;
  fail(arena->trap, BERTH_ERROR_DATA, NOWHERE, "cannot read %s as a TensorFlow graph: %s", name,
       text ? "it has no `node`" : "it is cut off or damaged, or is not a GraphDef, a MetaGraphDef or a SavedModel");
}

const Tf__Graph *tf_read_file(Arena *arena, const char *path) {
  struct stat status;
  if (!stat(path, &status) && S_ISDIR(status.st_mode)) {
    const char *binary = arena_format(arena, "%s/saved_model.pb", path), *text = arena_format(arena, "%stxt", binary);
    if (access(binary, F_OK) && access(text, F_OK))
      fail(arena->trap, BERTH_ERROR_DATA, NOWHERE, "cannot read %s: it is a folder, and has no saved_model.pb", path);
    path = access(binary, F_OK) ? text : binary;
  }
  size_t size;
  const char *bytes = read_file(arena, path, &size);
  return tf_read_bytes(arena, path, bytes, size);
}
