openblas = dependency('openblas', required: false, include_type: 'system')
openmp = dependency('openmp', required: false)
if not (openblas.found() and openmp.found())
  message('The benchmark needs OpenBLAS and OpenMP, so it is left out')
  subdir_done()
endif

# Only compiled with -ffast-math: linking with it would turn on flush-to-zero in whatever loads the library.
shared_module('rivals', 'contest/plain.c', 'contest/tuned.c',
  c_args: ['-O3', '-ffast-math'] + cc.get_supported_arguments('-Wno-pass-failed') + cc.first_supported_argument('-march=native', '-mcpu=native'),
  dependencies: [openmp, cc.find_library('m')],
)
foreach name : ['bounded', 'gradients', 'overheads']
  program = executable(name, name + '.c', 'timing.c', dependencies: [internals, openblas])
  benchmark(name, program, workdir: meson.project_source_root(), timeout: 900)
endforeach
