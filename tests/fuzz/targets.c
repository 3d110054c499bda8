/* The fuzz targets: one for each reader written here. $BERTH_FUZZ names the target, by the ending of its files.
 * scripts/fuzz links this with libFuzzer, and the tests link it with replay.c. */
#include "runtime/berth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char path[64];

static void remove_input(void) { remove(path); }

/* No input may cause an internal error. */
static int succeeds(berth_error *error) {
  if (error && berth_error_code(error) == BERTH_ERROR_SYSTEM) {
    fputs(berth_error_text(error), stderr);
    abort();
  }
  berth_error_free(error);
  return !error;
}

static void ignore(void *user, berth_log_kind kind, const char *line) { (void)user, (void)kind, (void)line; }

/* Everything up to the compiler, which is too slow to start for each input. */
static void plan_graph(berth_graph *g, const berth_options *options) {
  static const char *const STAGES[] = {"pruned", "code"};
  berth_session *session;
  berth_report *report;
  if (succeeds(berth_session_open(g, options, &session))) {
    if (succeeds(berth_explain(session, &report))) {
      berth_report_text(report);
      berth_report_verdict(report);
      berth_report_json(report);
      berth_report_free(report);
    }
    char *text;
    for (int i = 0; i < 2 && succeeds(berth_show(session, STAGES[i], &text)); i++) berth_free(text);
    berth_session_close(session);
  }
  berth_graph_free(g);
}

static void plan_example(const berth_options *options) {
  berth_graph *g = berth_graph_new();
  berth_graph_parse(g, "example", "input x: f32[3]\non \"/gpu:0\" { y = x * x }\nz = argsort(y)\noutput z");
  plan_graph(g, options);
}

static void read_tensor(void) {
  berth_tensor *tensor, *converted;
  if (!succeeds(berth_tensor_load(path, &tensor))) return;
  berth_free(berth_tensor_format(tensor));
  if (succeeds(berth_tensor_convert(tensor, BERTH_I32, &converted))) berth_tensor_release(converted);
  berth_tensor_release(tensor);
}

/* The run reads every element that the file claims to have. */
static void feed_from_file(void) {
  berth_graph *g = berth_graph_new();
  berth_graph_parse(g, "example",
                    "input w: f32[n, m] = [[1]]\ninput parts \"h.*.{a,b}\": i64[k, 2] = [[1, 2]]\n"
                    "y = sum(w) + f32(sum(parts))\noutput y");
  berth_options *options = berth_options_new();
  berth_options_set_log(options, ignore, NULL);
  succeeds(berth_options_set(options, "interpret", "true"));

  berth_session *session;
  if (succeeds(berth_session_open(g, options, &session)) && succeeds(berth_feed_from(session, path)))
    succeeds(berth_run(session));
  berth_session_close(session);
  berth_options_free(options);
  berth_graph_free(g);
}

static void write_beside(char *beside, const char *ending, const void *data, size_t size) {
  snprintf(beside, sizeof path, "%.*s%s", (int)(strrchr(path, '.') - path), path, ending);
  FILE *file = fopen(beside, "wbe");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file)) abort();
}

/* The file is the index of a checkpoint whose one variable is six zeros. */
static void restore_checkpoint(void) {
  static const char GRAPH[] =
      "graph_def { node { name: 'v' op: 'VariableV2' attr { key: 'dtype' value { type: DT_FLOAT } }"
      "  attr { key: 'shape' value { shape { dim { size: -1 } dim { size: 3 } } } } }"
      "node { name: 'keys' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_STRING string_val: 'v' } } } }"
      "node { name: 'restore' op: 'RestoreV2' input: ['keys', 'keys'] }"
      "node { name: 'assign' op: 'Assign' input: ['v', 'restore'] } node { name: 'y' op: 'Neg' input: 'v' } }";
  static const float ZEROS[6];
  char meta[sizeof path], data[sizeof path];
  write_beside(meta, ".meta", GRAPH, strlen(GRAPH));
  write_beside(data, ".data-00000-of-00001", ZEROS, sizeof ZEROS);

  berth_graph *g = berth_graph_new();
  berth_graph_load(g, meta);
  berth_options *options = berth_options_new();
  succeeds(berth_options_set(options, "interpret", "true"));
  succeeds(berth_options_set(options, "device", "/cpu:0"));

  berth_session *session;
  if (succeeds(berth_session_open(g, options, &session))) succeeds(berth_run(session));
  berth_session_close(session);
  berth_options_free(options);
  berth_graph_free(g);
  remove(meta);
  remove(data);
}

static void read_device_names(berth_options *options, const char *text) {
  const char *rest = strchr(text, '\n');
  char *first = strndup(text, strcspn(text, "\n"));
  succeeds(berth_options_set(options, "device", first));
  if (rest) succeeds(berth_options_set(options, "devices", rest + 1));
  plan_example(options);
  free(first);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const char *target = getenv("BERTH_FUZZ");
  if (!target) abort();
  if (!*path) atexit(remove_input);
  snprintf(path, sizeof path, "/dev/shm/berth-fuzz-%d.%s", getpid(), target);
  FILE *file = fopen(path, "wbe");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file)) abort();
  berth_options *options = berth_options_new();
  berth_options_set_log(options, ignore, NULL);
  succeeds(berth_options_set(options, "devices", "gpu=1"));
  succeeds(berth_options_set(options, "verify", "true"));
  if (!strcmp(target, "npy")) {
    read_tensor();
  } else if (!strcmp(target, "safetensors") || !strcmp(target, "npz")) {
    feed_from_file();
  } else if (!strcmp(target, "index")) {
    restore_checkpoint();
  } else if (!strcmp(target, "device")) {
    char *text = strndup(data, size);
    read_device_names(options, text);
    free(text);
  } else if (!strcmp(target, "kernels")) {
    if (succeeds(berth_options_set(options, "kernels", path))) plan_example(options);
  } else {
    berth_graph *g = berth_graph_new();
    berth_graph_load(g, path);
    plan_graph(g, options);
  }
  berth_options_free(options);
  return 0;
}
