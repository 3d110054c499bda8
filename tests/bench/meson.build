openblas = dependency('openblas', required: false, include_type: 'system')
openmp = dependency('openmp', required: false)
if not (openblas.found() and openmp.found())
  message('The benchmark needs OpenBLAS and OpenMP, so it is left out')
  subdir_done()
endif

# Only compiled with -ffast-math: linking with it would turn on flush-to-zero for Berth too.
baselines = static_library('baselines', 'baselines.c',
  c_args: ['-O3', '-ffast-math'] + cc.get_supported_arguments('-Wno-pass-failed') + cc.first_supported_argument('-march=native', '-mcpu=native'),
  include_directories: root,
  dependencies: openmp,
)
foreach name : ['bench', 'gradients', 'overheads']
  program = executable(name, name + '.c', 'timing.c', link_with: baselines, dependencies: [internals, openblas, openmp])
  benchmark(name, program, workdir: meson.project_source_root(), timeout: 900, verbose: true)
endforeach
