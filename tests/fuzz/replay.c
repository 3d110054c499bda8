/* Gives each file to the fuzz target that its ending names. A fault ends the process. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const char *data, size_t size);

static char bytes[1 << 20];

int main(void) {
  glob_t found;
  if (glob("tests/fuzz/kept/*.*", 0, NULL, &found)) return EXIT_FAILURE;
  for (size_t i = 0; i < found.gl_pathc; i++) {
    FILE *file = fopen(found.gl_pathv[i], "rbe");
    if (!file) return EXIT_FAILURE;
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    fprintf(stderr, "%s\n", found.gl_pathv[i]);
    setenv("BERTH_FUZZ", strrchr(found.gl_pathv[i], '.') + 1, 1);
    LLVMFuzzerTestOneInput(bytes, size);
  }
  globfree(&found);
}
