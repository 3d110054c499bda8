/* Reading a graph from a file of any format. */
#include "frontend/import/format.h"
#include "frontend/language/translate.h"

static void import_file(berth_graph *g, const GraphFormat *format, const char *path) {
  BUILDING(g, );
  if (g->graph->node_count)
    fail(&g->trap, BERTH_ERROR_USAGE, NOWHERE, "an imported file must be all that its graph holds");
  format->load(g, path);
}

void berth_graph_load(berth_graph *g, const char *path) {
  const GraphFormat *format = path ? format_of_path(path) : NULL;
  if (format)
    import_file(g, format, path);
  else
    read_program_file(g, path);
}
