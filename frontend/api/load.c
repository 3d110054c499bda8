/* Reading a graph from a file of any format. */
#include "frontend/import/format.h"
#include "frontend/language/translate.h"

static void import_file(berth_graph *g, const GraphFormat *format, const char *path, const char *signature) {
  BUILDING(g, );
  if (!format) fail(&g->trap, BERTH_ERROR_USAGE, NOWHERE, "only a SavedModel has signatures, such as `%s`", signature);
  if (g->graph->node_count)
    fail(&g->trap, BERTH_ERROR_USAGE, NOWHERE, "an imported file must be all that its graph holds");

  format->load(g, path, signature);
  g->imported_nodes = g->graph->node_count;
}

void berth_graph_load_signature(berth_graph *g, const char *path, const char *signature) {
  const GraphFormat *format = path ? format_of_path(path) : NULL;
  if (format || signature)
    import_file(g, format, path, signature);
  else
    read_program_file(g, path);
}

void berth_graph_load(berth_graph *g, const char *path) { berth_graph_load_signature(g, path, NULL); }
