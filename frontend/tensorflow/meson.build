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

# Reading the file makes Meson configure again when it changes.
ops_text = fs.read('ops.berth').replace('"', '\\"').replace('\n', '\\n')
configure_file(output: 'ops_text.h', configuration: {'OPS_TEXT': '"' + ops_text + '"'})

sources += [schema[0]] + files(
  'attributes.c',
  'checkpoint.c',
  'conflicts.c',
  'copies.c',
  'estimates.c',
  'explain.c',
  'flat.c',
  'import.c',
  'import_blocks.c',
  'import_branches.c',
  'import_images.c',
  'import_library.c',
  'import_lists.c',
  'import_loops.c',
  'import_ops.c',
  'import_random.c',
  'import_scatters.c',
  'import_shapes.c',
  'import_sizes.c',
  'import_step.c',
  'import_transposes.c',
  'import_variables.c',
  'import_windows.c',
  'interface.c',
  'log_errors.c',
  'log_placed.c',
  'logs.c',
  'lowering.c',
  'model.c',
  'obstacles.c',
  'read.c',
  'remedies.c',
  'results.c',
  'rules.c',
  'structure.c',
  'table.c',
  'text_format.c',
  'variables.c',
  'variants.c',
  'visible.c',
  'xla.c',
)
