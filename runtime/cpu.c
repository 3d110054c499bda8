#include "runtime/cpu.h"

#include "runtime/files.h"
#include "runtime/pool.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#define NATIVE_FLAG "-march=native"
#else
#define NATIVE_FLAG "-mcpu=native"
#endif

/* No -ffast-math: it breaks the rules for NaN, and can switch the whole process to flush-to-zero.
 * No contraction: the kernels say where a multiply and an add fuse, so that a value has the same bits everywhere.
 * No loop vectoriser: the kernels bring their own vectors, and that of gcc 12 miscompiles some gathers. */
static const char *const FLAGS[] = {"-std=gnu11",
                                    "-O2",
                                    NATIVE_FLAG,
                                    "-fPIC",
                                    "-shared",
                                    "-pipe",
                                    "-w",
                                    "-fwrapv",
                                    "-fno-math-errno",
                                    "-fno-trapping-math",
                                    "-ffp-contract=off",
                                    "-fno-strict-aliasing",
                                    "-fno-tree-vectorize",
                                    "-ftree-slp-vectorize",
                                    "-fno-stack-protector"};

CpuTarget cpu_target(void) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return (CpuTarget){64, 32};
  return (CpuTarget){__builtin_cpu_supports("avx2") ? 32 : 16, 16};
#else
  return (CpuTarget){16, 32};
#endif
}

/* Describes the processor well enough that code built for it is never loaded on a lesser one. */
static void add_processor_identity(Text *text) {
  text_add(text, "%lx %lx", getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
#ifdef __x86_64__
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid(1, &a, &b, &c, &d);
  text_add(text, " %x %x %x", a, c, d);
  __get_cpuid_count(7, 0, &a, &b, &c, &d);
  text_add(text, " %x %x %x %d", b, c, d, cpu_target().vector_bytes);
#endif
}

const char *cpu_vector_function(Arena *arena, const char *function, int operands, int lanes, int vector_bytes) {
  if (vector_bytes < 16 || vector_bytes > cpu_target().vector_bytes) return NULL;
#ifdef __x86_64__
  int isa = vector_bytes == 16 ? 'b' : vector_bytes == 32 ? 'd' : 'e';
#else
  int isa = 'n';
#endif
  const char *symbol = arena_format(arena, "_ZGV%cN%d%.*s_%s", isa, lanes, operands, "vv", function);
  void *library = dlopen("libmvec.so.1", RTLD_LAZY | RTLD_NODELETE);
  bool found = library && dlsym(library, symbol);
  if (library) dlclose(library);
  return found ? symbol : NULL;
}

Compiler compiler_find(Arena *arena) {
  const char *setting = getenv("BERTH_CC");
  Compiler compiler = {.name = arena_string(arena, setting && *setting ? setting : "cc"), .seconds = COMPILE_SECONDS};
  char *rest = NULL, *words = arena_string(arena, compiler.name);
  const char *separators = find_program(arena, words) ? "" : " ", *first = strtok_r(words, separators, &rest);
  for (const char *word = first ? find_program(arena, first) : NULL; word; word = strtok_r(NULL, separators, &rest))
    PUSH(arena, compiler.command, word);
  return compiler;
}

static void compile(Arena *arena, const Compiler *compiler, const char *source, const CacheEntry *entry) {
  const char *input = cache_write_scratch(arena, entry, "c", source),
             *log = cache_write_scratch(arena, entry, "log", "");
  Strings command = {0};
  FOR_EACH(const char, word, compiler->command) PUSH(arena, command, word);
  for (int i = 0; i < LENGTH(FLAGS); i++) PUSH(arena, command, FLAGS[i]);
  const char *rest[] = {input, "-o", entry->draft, "-lm", NULL};
  for (int i = 0; i < LENGTH(rest); i++) PUSH(arena, command, rest[i]);
  FILE *messages = arena_adopt(arena, fopen(log, "we"), close_stream);
  const char *how = run_program(arena, command.at, (int[]){-1, fileno(messages), fileno(messages)}, compiler->seconds,
                                compiler->cancelled);
  if (!how && !access(entry->draft, F_OK)) return;
  if (!how) how = "wrote no output";
  const char *output = read_text_file(arena, log);
  fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE,
       "the C compiler `%s` %s; set BERTH_CC to gcc or clang, or use the interpreter (--interpret)%s%.2000s",
       compiler->name, how, *output ? "\n" : "", output);
}

static void unload(void *library) { dlclose(library); }

void *compiler_load(Arena *arena, const Compiler *compiler, const char *source, CompileStats *stats) {
  if (!compiler->command.count)
    fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE,
         "the C compiler `%s` was not found: install gcc or clang, or set BERTH_CC", compiler->name);
  Arena *scratch = arena_child(arena);
  Text key = {.arena = scratch};
  struct stat program = {0};
  stat(compiler->command.at[0], &program);
  text_add(&key, "%lld %lld ", (long long)program.st_size, (long long)program.st_mtime);
  FOR_EACH(const char, word, compiler->command) text_add(&key, "%s ", word);
  for (int i = 0; i < LENGTH(FLAGS); i++) text_add(&key, "%s ", FLAGS[i]);
  add_processor_identity(&key);
  CacheEntry entry = cache_open(scratch, key.chars, source, "so");
  if (!entry.bytes) {
    double start = seconds_now();
    compile(scratch, compiler, source, &entry);
    cache_commit(scratch, &entry);
    stats->compiles++;
    stats->seconds += seconds_now() - start;
  }
  void *library = dlopen(entry.path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(arena->trap, BERTH_ERROR_SYSTEM, NOWHERE,
         "cannot load the compiled kernels: %s; set BERTH_CACHE to a folder that allows programs", dlerror());
  arena_adopt(arena, library, unload);
  arena_free(scratch);
  return library;
}
