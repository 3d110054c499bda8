/* Explaining a session's graph without running it. */
#include "frontend/api/session.h"
#include "frontend/report/report.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* Its texts and its tree are made when they are first asked for. */
struct berth_report {
  Trap trap;
  Arena arena;
  berth_graph *builder;
  Devices devices;
  Specialised specialised;
  Placement placement;
  Findings findings;
  const char *texts[3];
  json_t *tree;
};

/* The report outlives the session, so it is placed with copies of what the session holds. */
static void fill_report(const Session *s, berth_report *report) {
  Arena *arena = &report->arena, *scratch = arena_child(arena);
  Session view = {.builder = s->builder,
                  .graph = s->graph,
                  .settings = s->settings,
                  .kernels = s->kernels,
                  .devices = report->devices = devices_copy(arena, &s->devices)};
  if (view.settings.device) view.settings.device = arena_string(arena, view.settings.device);
  Request request = session_request(s, FOR_RUN);
  request.assume = true;
  report->specialised = session_specialise(s, arena, &request);
  report->placement = session_place(&view, arena, &report->specialised);
  report->findings = (Findings){.specialised = &report->specialised, .placement = &report->placement};
  if (berth_report_ok(report) && needs_survey(&report->placement))
    survey_plan(arena,
                session_schedule(s, scratch, report->specialised.graph, &report->placement,
                                 report->placement.nodes.count > MOST_SCHEDULED_NODES),
                &report->findings);
  report->placement.problem.devices = &report->devices;
  arena_free(scratch);
}

static void fill_foreign_report(const Session *s, berth_report *report) {
  Arena *arena = &report->arena;
  report->devices = devices_copy(arena, &s->devices);
  report->findings = tf_explain(arena, s->builder, &s->settings, &report->devices, s->selection);
  report->placement = *report->findings.placement;
  report->findings.placement = &report->placement;
}

static berth_error *try_fill(const Session *s, berth_report *report) {
  if (CAUGHT(&report->trap)) return trap_take(&report->trap);
  (s->builder->tensorflow ? fill_foreign_report : fill_report)(s, report);
  if (s->settings.no_loop_copies) forbid_loop_copies(&report->arena, &report->findings, &report->placement.solution);
  if (s->settings.log_placement) session_log(s, BERTH_LOG_PLACEMENT, placement_log(&report->arena, &report->findings));
  return NULL;
}

berth_error *berth_explain(berth_session *s, berth_report **report) {
  if (!s || !report) return NULL_ARGUMENT();
  berth_report *made = *report = calloc(1, sizeof *made);
  if (!made) return error_out_of_memory();
  made->arena.trap = &made->trap;
  made->builder = s->builder;
  atomic_fetch_add(&s->builder->references, 1);
  berth_error *error = try_fill(s, made);
  if (!error) return NULL;
  berth_report_free(made);
  *report = NULL;
  return error;
}

void berth_report_free(berth_report *report) {
  if (!report) return;
  json_decref(report->tree);
  berth_error_free(report->trap.error);
  arena_free(&report->arena);
  berth_graph_free(report->builder);
  free(report);
}

int berth_report_ok(const berth_report *report) { return report && !report->placement.solution.conflicts.count; }

static const char *text_of(berth_report *report, int which, const char *(*write)(Arena *, const Findings *)) {
  if (!report) return NULL;
  if (CAUGHT(&report->trap)) return NULL;
  if (!report->texts[which]) report->texts[which] = write(&report->arena, &report->findings);
  return report->texts[which];
}

const char *berth_report_text(berth_report *report) { return text_of(report, 0, explanation_text); }
const char *berth_report_errors(berth_report *report) { return text_of(report, 1, conflicts_text); }
const char *berth_report_json(berth_report *report) { return text_of(report, 2, explanation_json); }

berth_error *berth_report_why(berth_report *report, const char *node, const char **text) {
  if (!report || !node || !text) return NULL_ARGUMENT();
  *text = NULL;
  if (CAUGHT(&report->trap)) return trap_take(&report->trap);
  *text = story_text(&report->arena, &report->findings, report->builder->graph, node);
  return NULL;
}

static const json_t *follow(berth_report *report, const char *path) {
  if (!path || !berth_report_json(report)) return NULL;
  if (!report->tree) report->tree = json_loads(berth_report_json(report), 0, NULL);
  const json_t *at = report->tree;
  while (at && *path) {
    size_t length = strcspn(path, ".");
    bool is_number = length && strspn(path, "0123456789") == length;
    at = is_number ? json_array_get(at, strtoul(path, NULL, 10)) : json_object_getn(at, path, length);
    path += length + (path[length] == '.');
  }
  return at;
}

int berth_report_count(berth_report *report, const char *path) { return (int)json_array_size(follow(report, path)); }
const char *berth_report_string(berth_report *report, const char *path) {
  return json_string_value(follow(report, path));
}

int64_t berth_report_number(berth_report *report, const char *path) {
  const json_t *value = follow(report, path);
  return json_is_boolean(value) ? json_is_true(value) : json_is_integer(value) ? json_integer_value(value) : -1;
}
