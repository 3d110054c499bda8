subdir('bench')

check = dependency('check', required: get_option('tests'), include_type: 'system')
if not check.found()
  message('Check was not found, so the tests are left out')
  subdir_done()
endif

support = static_library('support', 'allocations.c', 'random_program.c', 'support.c', dependencies: [check, internals])
settings = {
  'workdir': meson.project_source_root(),
  'timeout': 900,
  'env': {'BERTH_CACHE': meson.current_build_dir() / 'cache'},
}

# The suite `threads` is what runs under ThreadSanitizer.
foreach name, suite : {
  'random': 'plain',
  'executor': 'threads',
  'api': 'threads',
  'runtime': 'threads',
  'language': 'plain',
  'rewrite': 'plain',
  'placer': 'plain',
}
  program = executable('test_' + name, 'test_' + name + '.c',
    link_whole: support,
    link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign',
    dependencies: [check, internals],
  )
  test(name, program, suite: suite, kwargs: settings)
endforeach

# The system's Python is the one that a distribution's NumPy belongs to.
python = disabler()
foreach name : ['/usr/bin/python3', 'python3']
  candidate = find_program(name, required: false)
  if candidate.found() and run_command(candidate, '-c', 'import numpy', check: false).returncode() == 0
    python = candidate
  endif
endforeach
if is_disabler(python)
  warning('NumPy was not found, so the tests of the command and of the ops are left out')
endif

foreach name, words : {
  'ops': ['test_ops.py'],
  'cases': ['test_cases.py'],
  'cases interpreted': ['test_cases.py', '--interpret'],
  'command': ['test_command.py'],
  'project': ['test_project.py'],
}
  options = words.length() > 1 ? words[1] : []
  test(name, python, args: [files(words[0]), command, options], depends: examples, suite: 'plain', kwargs: settings)
endforeach
