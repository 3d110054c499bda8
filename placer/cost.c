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

/* How often a node runs: in lanes side by side, and in steps one after another. */
typedef struct {
  double lanes, steps;
} Repeats;

/* Whether the next value of a scalar carry is `carry op term`, with an op that may be regrouped. */
static bool is_running_total(const Region *body, int carry) {
  const Node *next = body->yields.at[carry]->node;
  const Value *before = body->params.at[carry];
  OpCode reduction;
  if (!next || before->type.rank || !op_reduction_of(next->op == OP_SUB ? OP_ADD : next->op, &reduction)) return false;
  return op_may_regroup(reduction, before->type.dtype) && (next->args.at[0] == before) != (next->args.at[1] == before);
}

static bool runs_side_by_side(const Node *loop) {
  if (loop->traits & PRINTS) return false;
  if (loop->op == OP_MAP) return true;
  if ((loop->op != OP_SCAN && loop->op != OP_REDUCE) || loop->traits & CAN_FAIL) return false;

  for (int carry = 0; carry < loop->attributes.carries; carry++)
    if (!is_running_total(loop->bodies[0], carry)) return false;
  return true;
}

static Repeats repeats_of(const Node *node) {
  Repeats repeats = {1, 1};
  for (const Region *region = node->region; region->node; region = region->parent)
    *(runs_side_by_side(region->node) ? &repeats.lanes : &repeats.steps) *= node_trips(region->node);
  return repeats;
}

/* The parts of one execution that can run at the same time. */
static double width_of(const Node *node, DeviceKind kind) {
  double elements = node_work(node) == 0 ? 1 : node_work(node) / op_cost(node->op);
  if (node->op != OP_ARGSORT || kind == DEVICE_GPU) return elements;

  /* One CPU thread sorts a whole row. */
  const Type *keys = &node->args.at[0]->type;
  return MAX(1, elements / MAX(1, estimated_size(keys->dims[keys->rank - 1])));
}

static double launches_of(const Node *node, const Model *model, Repeats repeats) {
  double work = node_work(node);
  if (region_in_loop(node->region)) return work >= model->spread_work && repeats.lanes == 1 ? repeats.steps : 0;
  if (node->bodies[0]) return 1;
  if (work == 0) return 0;

  /* Elementwise nodes fuse with their neighbours, so each pays a small share of a launch. */
  return op_is_elementwise(node->op) ? 0.1 : 1;
}

/* `peak_rate` is that of the part of the device that it gets. */
static int64_t nanoseconds_at(const Node *node, DeviceKind kind, double peak_rate) {
  const Model *model = &MODELS[kind];
  Repeats repeats = repeats_of(node);
  double work = node_work(node), width = width_of(node, kind);

  double lane_limit = work >= model->spread_work ? peak_rate : model->team_rate;
  double rate = MIN(peak_rate, repeats.lanes * MIN(width * model->lane_rate, lane_limit));
  double wait = width > 1 && region_in_loop(node->region) ? model->step : 0;
  double step = work == 0 || repeats.lanes == 0 ? 0 : repeats.lanes * work / rate + wait;
  return (int64_t)ceil(MIN(repeats.steps * step + launches_of(node, model, repeats) * model->launch, LONGEST));
}

int64_t node_nanoseconds(const Node *node, DeviceKind kind) {
  return nanoseconds_at(node, kind, MODELS[kind].peak_rate);
}

int64_t narrow_nanoseconds(const Node *node, int64_t threads) {
  const Model *gpu = &MODELS[DEVICE_GPU];
  int64_t on_those = nanoseconds_at(node, DEVICE_GPU, MIN(gpu->peak_rate, (double)threads * gpu->lane_rate));
  return MAX(on_those, node_nanoseconds(node, DEVICE_CPU));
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
