/* Telling ONNX's files from Berth's own, which every build can do. */
#include "frontend/onnx/onnx.h"

bool is_onnx_path(const char *path) { return has_ending(path, ".onnx"); }
bool is_onnx_table(Arena *arena, const char *path) { return table_starts_with(arena, path, "onnxruntime "); }
