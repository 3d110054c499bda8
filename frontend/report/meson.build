# Reading the files makes Meson configure again when they change. `?` is escaped so that no two make a trigraph.
page = fs.read('page.html').replace('SCRIPT_GOES_HERE', fs.read('page.js'))
page_text = page.replace('\\', '\\\\').replace('"', '\\"').replace('?', '\\?').replace('\n', '\\n')
configure_file(output: 'page_text.h', configuration: {'PAGE_TEXT': '"' + page_text + '"'})

sources += files(
  'dot.c',
  'drawing.c',
  'fallbacks.c',
  'folding.c',
  'json.c',
  'narrow.c',
  'page.c',
  'profile.c',
  'screen.c',
  'sketch.c',
  'survey.c',
  'text.c',
  'verdict.c',
  'why.c',
)
