wanted = get_option('python').disable_auto_if(meson.is_subproject())
interpreter = import('python').find_installation(required: wanted, pure: false)
python_headers = interpreter.found() ? interpreter.dependency(required: wanted, include_type: 'system') : disabler()
with_python = not is_disabler(python_headers) and python_headers.found()
summary({'Python': with_python}, section: 'Features', bool_yn: true)
if with_python
  subdir('berth')
endif
