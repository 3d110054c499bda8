sources += files('paths.c')
protobuf = dependency('libprotobuf-c', required: get_option('tensorflow'), include_type: 'system')
protoc = find_program('protoc-c', required: get_option('tensorflow'))
with_tensorflow = protobuf.found() and protoc.found()
summary({'TensorFlow graphs': with_tensorflow}, section: 'Features', bool_yn: true)
if not with_tensorflow
  sources += files('absent.c')
  subdir_done()
endif

schema = custom_target(input: 'schema.proto', output: ['schema.pb-c.c', 'schema.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)
# A copy makes Meson configure again, and so give table.c a new path, when the table changes.
table_name = fs.hash('kernels.table', 'sha1') + '.table'
configure_file(input: 'kernels.table', output: table_name, copy: true)
table_path = meson.current_build_dir() / table_name
drivers += declare_dependency(
  sources: schema[1],
  include_directories: include_directories('.', is_system: true),
  compile_args: '-DBERTH_TENSORFLOW_TABLE="@0@"'.format(table_path),
)
libraries += protobuf
sources += [schema[0]] + files(
  'conflicts.c',
  'explain.c',
  'flat.c',
  'import.c',
  'import_control.c',
  'import_lists.c',
  'import_ops.c',
  'import_shapes.c',
    'import_sizes.c',
  'load.c',
  'model.c',
  'read.c',
  'rules.c',
  'table.c',
  'text_format.c',
)
