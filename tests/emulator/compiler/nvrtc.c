/* An NVRTC that builds the CUDA text with the host's C++ compiler. Its "cubin" is a shared object, which only the
 * emulator can load. */
#include <cuda.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Signed overflow, an index outside an array and a misaligned load are undefined on a card, and here they stop the
 * test. */
#define HOST_FLAGS                                                                                                     \
  "-O1", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fsanitize=signed-integer-overflow,bounds,alignment",     \
      "-fsanitize-undefined-trap-on-error"

/* These are GCC's names. See "The meter" in device.inc. */
#define METER_FLAGS                                                                                                    \
  "-DMETERED", "-fsanitize=thread", "--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"

static bool is_metered(void) { return getenv("BERTH_EMULATOR_METER") != NULL; }

typedef struct {
  char *bytes;
  size_t size;
} Bytes;

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier): the header's name for it
  char *source;
  Bytes image, log;
};

/* Berth's cache goes by the version. This one is no real NVRTC's, and changes whenever device.inc does. */
nvrtcResult nvrtcVersion(int *major, int *minor) {
  *major = CUDA_VERSION / 1000;
  *minor = 100 + 2 * DEVICE_HASH + is_metered();
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) { return result ? "NVRTC_ERROR_COMPILATION" : "NVRTC_SUCCESS"; }

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
  *numArchs = 2;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
  supportedArchs[0] = 75;
  supportedArchs[1] = 90;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
  if (!name || numHeaders || headers || includeNames) return NVRTC_ERROR_INVALID_INPUT;

  *prog = calloc(1, sizeof **prog);
  if (!*prog) return NVRTC_ERROR_OUT_OF_MEMORY;
  (*prog)->source = strdup(src);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
  free((*prog)->source);
  free((*prog)->image.bytes);
  free((*prog)->log.bytes);
  free(*prog);
  *prog = NULL;
  return NVRTC_SUCCESS;
}

/* `end` is NULL for the end of the text. */
static bool occurs(const char *begin, const char *end, const char *words) {
  const char *found = strstr(begin, words);
  return found && (!end || found < end);
}

/* A kernel's heading is a line such as `KERNEL(256) kernel3(...) {`. */
static void write_exports(FILE *out, const char *source) {
  static const char HEADING[] = "\nKERNEL(";
  for (const char *at = strstr(source, HEADING); at; at = strstr(at + 1, HEADING)) {
    char *name;
    long threads = strtol(at + strlen(HEADING), &name, 10);
    name += strlen(") ");

    const char *next = strstr(name, HEADING);
    fprintf(out, "EXPORT(%.*s, %ld, %d, %d)\n", (int)strcspn(name, "("), name, threads,
            occurs(name, next, "BARRIER();"), occurs(name, next, "WARP_BARRIER("));
  }
}

static bool run_compiler(FILE *source, char *library, FILE *log) {
#define ARGUMENTS                                                                                                      \
  "-xc++", "-shared", "-fPIC", "-nodefaultlibs", HOST_FLAGS, "-include", DEVICE_PATH, "-o", library, "-", "-lm", "-lc"
  char *plain[] = {"c++", ARGUMENTS, NULL}, *metered[] = {"g++", ARGUMENTS, METER_FLAGS, NULL};
  char **words = is_metered() ? metered : plain;

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(source), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(log), STDERR_FILENO);

  pid_t child;
  int status = -1;
  if (!posix_spawnp(&child, words[0], &actions, NULL, words, environ)) waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  return !status;
}

/* All of the file and a zero, after which it is closed. */
static Bytes take_contents(FILE *file) {
  if (!file || fseek(file, 0, SEEK_END)) abort();
  size_t size = (size_t)ftell(file);
  rewind(file);

  Bytes contents = {calloc(size + 1, 1), size + 1};
  if (!contents.bytes || fread(contents.bytes, 1, size, file) != size) abort();
  fclose(file);
  return contents;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
  /* The host's compiler fuses nothing, which is true to a card only with this option. */
  bool fuses = true;
  for (int i = 0; i < numOptions; i++) fuses &= strcmp(options[i], "--fmad=false") != 0;
  if (fuses) return NVRTC_ERROR_INVALID_OPTION;

  char library[] = P_tmpdir "/berth-nvrtc-XXXXXX";
  FILE *source = tmpfile(), *log = tmpfile();
  if (!source || !log || close(mkstemp(library))) abort();
  fputs(prog->source, source);
  write_exports(source, prog->source);
  rewind(source);

  bool compiled = run_compiler(source, library, log);
  fclose(source);
  prog->log = take_contents(log);
  if (compiled) prog->image = take_contents(fopen(library, "rb"));
  unlink(library);
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

static nvrtcResult give_size(size_t *to, Bytes bytes) {
  *to = bytes.size;
  return NVRTC_SUCCESS;
}

static nvrtcResult give(char *to, Bytes bytes) {
  memcpy(to, bytes.bytes, bytes.size);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) { return give_size(logSizeRet, prog->log); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) { return give(log, prog->log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) { return give_size(cubinSizeRet, prog->image); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) { return give(cubin, prog->image); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) { return give_size(ptxSizeRet, prog->image); }
nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) { return give(ptx, prog->image); }
