sources += files(
  'choose.c',
  'conflict.c',
  'cost.c',
  'flows.c',
  'min_cut.c',
  'own_fixes.c',
  'fixes.c',
  'groups.c',
  'in_order.c',
  'kernels.c',
  'place_graph.c',
  'placer.c',
)
