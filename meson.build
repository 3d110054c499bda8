project('berth', 'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
fs = import('fs')
add_project_arguments('-D_GNU_SOURCE', language: 'c')
root = include_directories('.')
jansson = dependency('jansson')
libraries = [
  dependency('threads'),
  dependency('libxxhash'),
  jansson,
  cc.find_library('m'),
  cc.find_library('dl', required: false),
]

sources = []
drivers = []
subdir('runtime')
subdir('ops')
subdir('placer')
subdir('executor')
subdir('frontend')

libberth = both_libraries('berth', sources,
  c_args: ['-DBERTH_NO_MACROS', '-DBERTH_VERSION="@0@"'.format(meson.project_version())],
  include_directories: root,
  dependencies: libraries + drivers,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)
install_headers('runtime/berth.h')
import('pkgconfig').generate(libberth, description: 'A dataflow graph runtime for nested maps, loops and reductions')
berth_dep = declare_dependency(link_with: libberth.get_shared_lib(), include_directories: include_directories('runtime'))
meson.override_dependency('berth', berth_dep)

# The static library also gives the tests the functions that the shared one hides.
internals = declare_dependency(link_with: libberth.get_static_lib(), include_directories: root, dependencies: libraries)
command = executable('berth', command_sources, dependencies: internals, install: true)

if not meson.is_subproject()
  subdir('examples')
  subdir('tests')
endif
