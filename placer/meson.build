sources += files(
  'conflict.c',
  'fixes.c',
  'groups.c',
  'kernels.c',
  'place_graph.c',
  'placer.c',
)
