# The extension holds the whole library, and the rest of the package calls that through ctypes.
python_extension = interpreter.extension_module('_native', '../native.c',
  link_whole: whole,
  include_directories: root,
  dependencies: libraries + [python_headers],
  subdir: 'berth',
  install: get_option('wheel'),
  install_tag: 'python-runtime',
)

# With these copies, the build folder's frontend/python can go on PYTHONPATH.
modules = ['__init__.py', '_native.pyi', 'api.py', 'compiling.py', 'control.py', 'functions.py', 'py.typed', 'report.py', 'session.py', 'trees.py', 'values.py', 'variables.py']
foreach name : modules
  configure_file(input: name, output: name, copy: true)
endforeach
if get_option('wheel')
  interpreter.install_sources(modules, subdir: 'berth', install_tag: 'python-runtime')
endif
