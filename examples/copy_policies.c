/* linspace(7, 8, 4) on the GPU under each copy policy. Run it from the project's root; with no GPU, set
 * BERTH_GPU=opencl.
 *
 * Under examples/linspace.kernels, the GPU's kernel keeps its arguments in host memory. Copying them to the GPU first
 * looks helpful, and only makes the op copy them back. */
#include <berth.h>

#include <stdio.h>
#include <stdlib.h>

static void check(berth_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", berth_error_text(error));
  exit(EXIT_FAILURE);
}

static void show_log(void *user, berth_log_kind kind, const char *line) {
  (void)user, (void)kind;
  printf("  %s\n", line);
}

static void try_linspace(const char *table, const char *policy, int copy_first) {
  berth_options *options = berth_options_new();
  berth_eager *e;
  berth_options_set_log(options, show_log, NULL);
  if (table) check(berth_options_set(options, "kernels", table));
  check(berth_options_set(options, "copy-policy", policy));
  check(berth_eager_open(NULL, options, &e));
  check(berth_eager_device_begin(e, "/gpu:0"));
  printf("%s, %s, arguments on the %s\n", table ? table : "the built-in table", policy, copy_first ? "GPU" : "host");

  berth_tensor *args[3], *line;
  check(berth_tensor_parse("7", BERTH_F32, &args[0]));
  check(berth_tensor_parse("8", BERTH_F32, &args[1]));
  check(berth_tensor_parse("4", BERTH_I32, &args[2]));
  for (int i = 0; i < 3 && copy_first; i++) {
    berth_tensor *on_host = args[i];
    check(berth_eager_copy(e, on_host, "/gpu:0", &args[i]));
    berth_tensor_release(on_host);
  }
  berth_error *error = berth_eager_op(e, "linspace", 3, args, &line);
  if (error)
    printf("  %s\n", berth_error_text(error));
  else
    printf("  %.0f copies, and the result is on %s\n", berth_eager_stat(e, BERTH_STAT_COPIES),
           berth_tensor_device(line));

  berth_error_free(error);
  berth_tensor_release(line);
  for (int i = 0; i < 3; i++) berth_tensor_release(args[i]);
  berth_eager_close(e);
  berth_options_free(options);
}

int main(void) {
  static const char *const POLICIES[] = {"explicit", "warn", "silent", "silent-for-int32"};
  try_linspace(NULL, "explicit", 0);
  try_linspace("examples/linspace.kernels", "explicit", 0);
  for (int i = 0; i < 4; i++) try_linspace("examples/linspace.kernels", POLICIES[i], 1);
}
