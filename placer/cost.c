#include "placer/cost.h"

#include "ops/work.h"

#include <math.h>

/* The constants are round figures for a workstation and a data-centre GPU, not measurements of this machine, so that a
 * graph is placed alike everywhere. Rates are operations per nanosecond. docs/placement.md repeats them. */
typedef struct {
  double lane_rate;   /* of one SIMD lane, or one GPU thread */
  double team_rate;   /* the most in one lane of a map: one core, or one block of threads */
  double peak_rate;   /* of the whole device */
  double spread_work; /* the least in one step for which a single lane uses the whole device */
  double step;        /* nanoseconds between dependent array operations in a lane */
  double launch;      /* nanoseconds to start a kernel */
} Model;

static const Model MODELS[DEVICE_KINDS] = {
    [DEVICE_CPU] = {.lane_rate = 2, .team_rate = 20, .peak_rate = 100, .spread_work = 4e5, .step = 2, .launch = 20},
    [DEVICE_GPU] =
        {.lane_rate = 0.2, .team_rate = 50, .peak_rate = 20000, .spread_work = 1e5, .step = 150, .launch = 5000},
};

#define COPY_LATENCY 10000.0
#define COPY_BYTES_PER_NANOSECOND 12.0
/* Three hours. Sums of millions of these still fit in 64 bits. */
#define LONGEST 1e13

int64_t node_nanoseconds(const Node *node, DeviceKind kind) {
  const Model *model = &MODELS[kind];
  double work = node_work(node), lanes = 1, steps = 1;
  for (const Region *region = node->region; region->node; region = region->parent)
    *(region->node->op == OP_MAP && !(region->node->traits & PRINTS) ? &lanes : &steps) *= node_trips(region->node);
  bool top = !region_in_loop(node->region), spreads = work >= model->spread_work;
  /* Elementwise nodes fuse with their neighbours, so each pays a small share of a launch. */
  double launches = top                     ? (node->bodies[0]               ? 1
                                               : work == 0                   ? 0
                                               : op_is_elementwise(node->op) ? 0.1
                                                                             : 1)
                    : spreads && lanes == 1 ? steps
                                            : 0;
  double width = work == 0 ? 1 : work / op_cost(node->op);
  double rate =
      MIN(model->peak_rate, lanes * MIN(width * model->lane_rate, spreads ? model->peak_rate : model->team_rate));
  double step = work == 0 || lanes == 0 ? 0 : lanes * work / rate + (width > 1 && !top ? model->step : 0);
  return (int64_t)ceil(MIN(steps * step + launches * model->launch, LONGEST));
}

int64_t copy_nanoseconds(double bytes, double times, bool free_from_host, int from, int to) {
  if (from == to || bytes == 0 || (from == HOST && free_from_host)) return 0;
  double legs = from == HOST || to == HOST ? 1 : 2;
  return (int64_t)MIN(times * legs * (COPY_LATENCY + bytes / COPY_BYTES_PER_NANOSECOND), LONGEST);
}

const char *format_nanoseconds(Arena *arena, int64_t nanoseconds) {
  static const char *const UNITS[] = {"ns", "us", "ms", "s"};
  int unit = 0;
  int64_t tenths = 10 * MIN(nanoseconds, INT64_MAX / 20);
  for (; tenths >= 10000 && unit + 1 < LENGTH(UNITS); unit++) tenths = (tenths + 500) / 1000;
  if (tenths >= 100 || !unit) return arena_format(arena, "%lld %s", (long long)(tenths + 5) / 10, UNITS[unit]);
  return arena_format(arena, "%lld.%lld %s", (long long)tenths / 10, (long long)tenths % 10, UNITS[unit]);
}
