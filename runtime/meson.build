sources += files(
  'arena.c',
  'cache.c',
  'cpu.c',
  'device.c',
  'device_name.c',
  'error.c',
  'npy.c',
  'pool.c',
  'sort.c',
  'tensor.c',
  'tensor_text.c',
  'text.c',
)
