#include "placer/kernels.h"

#include <string.h>

KernelTable kernels_built_in(void) {
  KernelTable table = {0};
  for (int op = 0; op < OP_COUNT; op++) {
    table.of[op][DEVICE_CPU].dtypes = OPS[op].dtypes;
    table.of[op][DEVICE_GPU].dtypes = op_is(op, HOST_ONLY) ? 0 : OPS[op].dtypes;
  }
  return table;
}

typedef struct {
  Arena *arena;
  const char *line, *rest;
  Location where; /* of the last word */
} Words;

#define TABLE_ERROR(words, ...) fail((words)->arena->trap, BERTH_ERROR_DATA, (words)->where, __VA_ARGS__)

/* NULL at the end of the line or at a comment. */
static const char *next_word(Words *words) {
  words->rest += strspn(words->rest, " \t,");
  words->where.column = (int)(words->rest - words->line) + 1;
  int length = (int)strcspn(words->rest, " \t,#");
  words->rest += length;
  return length ? arena_format(words->arena, "%.*s", length, words->rest - length) : NULL;
}

static OpCode read_op(const Words *words, const char *name) {
  OpCode op;
  if (op_find(name, &op) && op_is(op, NEEDS_NO_KERNEL))
    TABLE_ERROR(words, "%s has no kernel, because it becomes other ops before a graph is placed", name);
  if (op_find(name, &op)) return op;
  Guess guess = {.typed = name};
  for (int i = 0; i < OP_COUNT; i++) guess_offer(&guess, OPS[i].name);
  TABLE_ERROR(words, "there is no op `%s`%s", name, guess_hint(words->arena, &guess));
}

static void read_line(Words *words, KernelTable *table) {
  const char *word = next_word(words);
  if (!word) return;
  OpCode op = read_op(words, word);
  word = next_word(words);
  if (!word || (strcasecmp(word, "cpu") != 0 && strcasecmp(word, "gpu") != 0))
    TABLE_ERROR(words, "expected `cpu` or `gpu` after the op");
  DeviceKind kind = strcasecmp(word, "cpu") ? DEVICE_GPU : DEVICE_CPU;
  KernelEntry kernel = {0};
  Dtype dtype;
  bool none = (word = next_word(words)) && !strcmp(word, "none");
  if (none) word = next_word(words);
  for (; !none && word && dtype_find(word, &dtype); word = next_word(words)) kernel.dtypes |= 1U << dtype;
  if (kernel.dtypes && kind == DEVICE_GPU && op_is(op, HOST_ONLY))
    TABLE_ERROR(words, "%s runs only on the host, so it cannot be given a GPU kernel", OPS[op].name);
  if ((!none && !kernel.dtypes) || (word && strcmp(word, "host") != 0))
    TABLE_ERROR(words,
                "expected dtypes (f32 f64 i32 i64 bool) or `none`, then perhaps `host` and the names of arguments");
  while (word && (word = next_word(words))) {
    int position = op_operand_position(op, word);
    if (position < 0)
      TABLE_ERROR(words, "%s has no argument `%s`; its arguments are: %s", OPS[op].name, word,
                  *OPS[op].operand_names ? OPS[op].operand_names : "none with a name");
    kernel.host_operands |= 1U << position;
  }
  table->of[op][kind] = kernel;
}

void kernels_read(Arena *arena, KernelTable *table, const char *path) {
  const Source *source = source_new(arena, path, read_text_file(arena, path));
  for (int i = 0; i < source->line_count; i++)
    read_line(&(Words){arena, source->lines[i], source->lines[i], {source, i + 1, 1}}, table);
}

const char *kernels_string(Arena *arena, const KernelTable *table) {
  Text text = {.arena = arena};
  text_line(&text, "%-10s %-7s %-21s %s", "# op", "device", "dtypes", "arguments kept in host memory");
  for (int op = 0; op < OP_COUNT; op++)
    for (int kind = 0; kind < DEVICE_KINDS && !op_is(op, NEEDS_NO_KERNEL); kind++) {
      const KernelEntry *kernel = &table->of[op][kind];
      text_add(&text, "%-10s %-7s %-*s", OPS[op].name, kind == DEVICE_CPU ? "cpu" : "gpu",
               kernel->host_operands ? 21 : 0, dtypes_string(arena, kernel->dtypes, " "));
      if (kernel->host_operands) text_add(&text, " host");
      for (int i = 0; kernel->host_operands >> i; i++)
        if (kernel->host_operands >> i & 1) text_add(&text, " %s", op_operand_name(arena, op, i));
      text_add(&text, "\n");
    }
  return text.chars;
}
