# An export holds these texts. A copy makes Meson configure again, and give source.c a new path, when one changes.
paths = []
foreach macro, name : {
  'OPENING': 'opening.inc',
  'DRIVER': 'driver.inc',
  'POOL': '../../runtime/pool.c',
  'CLAIMS': '../../runtime/claims.h',
  'SORT': '../../runtime/sort.c',
}
  copy = fs.hash(name, 'sha1') + '.txt'
  configure_file(input: name, output: copy, copy: true)
  paths += '-DBERTH_EXPORT_@0@="@1@"'.format(macro, meson.current_build_dir() / copy)
endforeach
drivers += declare_dependency(compile_args: paths)

sources += files('binding.c', 'faults.c', 'header.c', 'source.c', 'steps.c')
