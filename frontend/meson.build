sources += files(
  'api/control.c',
  'api/explain.c',
  'api/graph.c',
  'api/literals.c',
  'api/ops.c',
  'api/options.c',
  'api/plan.c',
  'api/session.c',
  'language/calls.c',
  'language/lexer.c',
  'language/parser.c',
  'language/printer.c',
  'language/tensor_literal.c',
  'language/translate.c',
  'report/json.c',
  'report/text.c',
)

command_sources = files('command/arguments.c', 'command/main.c', 'command/run.c')
