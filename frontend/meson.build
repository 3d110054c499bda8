sources += files(
  'api/control.c',
  'api/explain.c',
  'api/graph.c',
  'api/literals.c',
  'api/ops.c',
  'api/options.c',
  'api/plan.c',
  'api/session.c',
  'api/show.c',
  'language/calls.c',
  'language/lexer.c',
  'language/parser.c',
  'language/printer.c',
  'language/tensor_literal.c',
  'language/translate.c',
  'report/json.c',
  'report/survey.c',
  'report/text.c',
  'report/why.c',
)

command_sources = files('command/arguments.c', 'command/colour.c', 'command/main.c', 'command/run.c')
