sources += files(
  'choose.c',
  'conflict.c',
  'cost.c',
  'flows.c',
  'min_cut.c',
  'fixes.c',
  'groups.c',
  'kernels.c',
  'place_graph.c',
  'placer.c',
)
