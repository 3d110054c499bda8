check = dependency('check', required: get_option('tests'))
if not check.found()
  subdir_done()
endif

support = static_library('support', 'support.c', 'random_program.c', dependencies: [check, internals])
foreach name : ['random']
  suite = executable('test_' + name, 'test_' + name + '.c', link_whole: support, dependencies: [check, internals])
  test(name, suite, workdir: meson.project_source_root(), timeout: 900)
endforeach
