/* Maps, loops and branches that become real control flow. */
#include "executor/lower/lower.h"
#include "ops/shape.h"
#include "ops/work.h"

enum { MOST_SUMMED_F32_LANES = 1 << 17 };

static void define_results(Lowering *l, const Node *node, Buffers buffers) {
  EACH(i, buffers) define(l, node->results.at[i], whole_load(l, buffers.at[i], &node->results.at[i]->type), NO_DEVICE);
}

static Buffers take_carries(Lowering *l, const Node *node) {
  Buffers carries = {0};
  for (int i = 0; i < node->attributes.carries; i++) {
    PUSH(l->arena, carries, take_over(l, node->args.at[i], "carry"));
    if (!is_state(node->args.at[i])) LAST(carries)->carry = node->bodies[0]->params.at[i]->name;
  }
  return carries;
}

static void define_carries(Lowering *l, const Region *body, Buffers carries) {
  count_readers(l, body);
  EACH(i, carries) define(l, body->params.at[i], whole_load(l, carries.at[i], &body->params.at[i]->type), NO_DEVICE);
}

static void end_trip(Lowering *l, const Region *body, Buffers carries) {
  assign_all(l, carries, body->yields);
  release_yields(l, body);
}

/* Lanes whose large results are only summed add to one row, as they would to a variable. */
static Buffer *stacked_buffer(Lowering *l, const Value *result, Stmt *loop) {
  const Node *fold = folded_by(l, result);
  if (!fold || fold->op != OP_SUM || !loop->parallel)
    return temporary(l, "stacked", result->type.dtype, type_count(&result->type));
  Type row = type_row(&result->type);
  /* A running f32 total over very many lanes would lose the digits that `sum` promises. */
  bool has_f64 = !l->p->devices || l->p->devices->all.at[l->device].dtypes >> BERTH_F64 & 1;
  if (row.dtype == BERTH_F32 && result->type.dims[0] > MOST_SUMMED_F32_LANES && has_f64) row.dtype = BERTH_F64;
  Buffer *sum = temporary(l, "sum", row.dtype, type_count(&row));
  emit_store(l, sum, x_int(l->x, 0), &row, x_number(l->x, row.dtype, 0));
  PUSH(l->arena, loop->buffers, sum);
  return sum;
}

static void lower_counted(Lowering *l, const Node *node) {
  const Region *body = node->bodies[0];
  bool accumulates = node->op == OP_SCAN && only_accumulates(l, node), is_map = node->op == OP_MAP || accumulates;
  prepare_loop(l, node);
  Buffers carries = take_carries(l, node), stacked = {0}, newly_shared = {0};
  Stmt *loop =
      for_new(l->p, node, l->device, counter_new(l->p, is_map ? "lane" : "trip", node->attributes.length, node),
              node->attributes.length);
  loop->parallel = is_map && !(node->traits & PRINTS);
  for (int i = carries.count; i < node->results.count; i++)
    PUSH(l->arena, stacked, stacked_buffer(l, node->results.at[i], loop));
  EACH(i, carries) {
    if (body->params.at[i]->summed || accumulates) PUSH(l->arena, loop->buffers, carries.at[i]);
    if (is_map && !carries.at[i]->shared) PUSH(l->arena, newly_shared, carries.at[i]);
    carries.at[i]->shared |= is_map;
  }
  Nesting nesting;
  enter_body(l, &nesting, node, &loop->blocks[0], carries);
  loop->first_local = l->p->buffers.count;
  Expr *trip = x_scalar(l->p, loop->counter), *outer = l->lane;
  if (node->op == OP_MAP && !outer) l->lane = trip;
  define_carries(l, body, carries);
  define_elements(l, node, trip);
  lower_nodes(l, body);
  EACH(i, stacked) {
    const Value *row = body->yields.at[carries.count + i];
    bool sums = buffers_have(loop->buffers, stacked.at[i]);
    emit_store(l, stacked.at[i], sums ? x_int(l->x, 0) : x_op(l->x, OP_MUL, trip, x_int(l->x, type_count(&row->type))),
               &row->type, x_cast(l->x, operand(l, row), stacked.at[i]->dtype));
    if (sums) LAST(loop->blocks[0])->stores.at[0].adds = true;
  }
  end_trip(l, body, carries);
  l->lane = outer;
  loop->end_local = l->p->buffers.count;
  leave_body(l, &nesting, carries);
  FOR_EACH(Buffer, buffer, newly_shared) buffer->shared = false;
  emit_stmt(l, loop);
  define_results(l, node, carries);
  EACH(i, stacked) {
    const Value *result = node->results.at[carries.count + i];
    if (buffers_have(loop->buffers, stacked.at[i]))
      define_folded(l, result, stacked.at[i], 1);
    else
      define(l, result, whole_load(l, stacked.at[i], &result->type), NO_DEVICE);
  }
}

static Buffer *scalar_holding(Lowering *l, const char *purpose, Expr *x) {
  Buffer *buffer = temporary(l, purpose, x->dtype, 1);
  emit_store(l, buffer, x_int(l->x, 0), &(Type){.dtype = x->dtype}, x);
  return buffer;
}

static bool is_limited(const Lowering *l, const Node *loop) { return l->options.max_trips && !loop->bounded; }

/* A `while` whose trips can be counted before it starts becomes a `for`, which needs no condition on each trip. */
static Stmt *as_counted(Lowering *l, const Node *node, Counter *counter) {
  int64_t trips = UNKNOWN_TRIPS;
  if (is_limited(l, node) || node->bodies[0]->nodes.count != 1 || !find_counter(node, counter)) return NULL;
  if (!known_trips(node, &trips) && (counter->step != 1 || counter->inclusive)) return NULL;
  Stmt *loop = for_new(l->p, node, l->device, counter_new(l->p, "trip", trips, node), trips);
  if (trips != UNKNOWN_TRIPS) return loop;
  /* The host counts, if the ends are at hand there, so that a loop that it drives reads nothing back. */
  Expr *ends[] = {x_cast(l->x, operand(l, node->args.at[counter->carry]), BERTH_I64),
                  x_cast(l->x, operand(l, counter->bound), BERTH_I64)};
  Expr *distance = x_op(l->x, OP_SUB, ends[1], ends[0]), *zero = x_int(l->x, 0);
  distance = x_where(l->x, x_op(l->x, OP_LT, distance, zero), x_int(l->x, INT64_MAX), distance);
  loop->end =
      ends[0] == zero && ends[1]->kind == X_LOAD && ends[1]->buffer->role == BUFFER_INPUT && ends[1]->buffer->count == 1
          ? ends[1]
          : x_scalar(l->p,
                     scalar_holding(l, "trips", x_where(l->x, x_op(l->x, OP_LT, ends[0], ends[1]), distance, zero)));
  return loop;
}

static void lower_test(Lowering *l, const Node *node, Stmt *loop, Buffers carries) {
  const Region *test = node->bodies[0];
  Nesting nesting;
  enter_body(l, &nesting, node, &loop->blocks[0], carries);
  define_carries(l, test, carries);
  lower_nodes(l, test);
  loop->condition = scalar_holding(l, "again", operand(l, LAST(test->yields)));
  loop->trips = UNKNOWN_TRIPS;
  end_trip(l, test, carries);
  leave_body(l, &nesting, carries);
}

static void limit_trips(Lowering *l, Buffer *trips) {
  Expr *done = x_scalar(l->p, trips), *limit = x_int(l->x, l->options.max_trips);
  Expr *check = checked(l, FAULT_TRIPS, 0, x_op(l->x, OP_LT, done, limit), limit);
  emit_store(l, trips, x_int(l->x, 0), &(Type){.dtype = BERTH_I64},
             x_after(l->x, check, x_op(l->x, OP_ADD, done, x_int(l->x, 1))));
}

static void lower_while(Lowering *l, const Node *node) {
  const Region *body = node->bodies[1];
  prepare_loop(l, node);
  Counter counter = {0};
  Stmt *loop = as_counted(l, node, &counter);
  Buffers carries = take_carries(l, node);
  Buffer *trips = is_limited(l, node) ? scalar_holding(l, "trips", x_int(l->x, 0)) : NULL;
  if (!loop) lower_test(l, node, loop = stmt_new(l->p, STMT_WHILE, node, l->device), carries);

  Nesting nesting;
  enter_body(l, &nesting, node, &loop->blocks[loop->kind == STMT_WHILE], carries);
  loop->first_local = l->p->buffers.count;
  if (trips) limit_trips(l, trips);
  define_carries(l, body, carries);
  if (loop->trips > 0) { /* The counter's range is then known, which spares the checks of subscripts. */
    Expr *start = x_cast(l->x, lowered(l, node->args.at[counter.carry])->expr, BERTH_I64);
    lowered(l, body->params.at[counter.carry])->expr =
        x_cast(l->x, x_scale_add(l->x, x_scalar(l->p, loop->counter), counter.step, start), counter.bound->type.dtype);
  }
  lower_nodes(l, body);
  end_trip(l, body, carries);
  leave_body(l, &nesting, carries);
  emit_stmt(l, loop);
  define_results(l, node, carries);
}

/* The value from outside the arm that this one is a changed version of, or NULL. */
static const Value *origin_of(const Region *arm, const Value *value) {
  while (value && value_region(value) == arm) {
    const Node *node = value->node;
    if (node->op == OP_IF) {
      const Value *origin = origin_of(node->bodies[0], node->bodies[0]->yields.at[value->position]);
      value = origin ? origin : origin_of(node->bodies[1], node->bodies[1]->yields.at[value->position]);
    } else if (node->op == OP_SET || node->op == OP_ADD_TO || value->position < node->attributes.carries) {
      value = node->args.at[value->position];
    } else {
      value = NULL;
    }
  }
  return value;
}

/* A result that is a changed version of a value that dies here takes over its buffer. */
static Buffer *result_buffer(Lowering *l, const Node *node, const Value *result, Buffers taken) {
  for (int arm = 0; arm < 2; arm++) {
    const Value *origin = origin_of(node->bodies[arm], node->bodies[arm]->yields.at[result->position]);
    bool available = origin && can_take_over(l, origin);
    FOR_EACH(Buffer, buffer, taken) available = available && buffer != whole_buffer(l, origin);
    if (available) return take_over(l, origin, "chosen");
  }
  return temporary(l, "chosen", result->type.dtype, type_count(&result->type));
}

static void lower_branch(Lowering *l, const Node *node) {
  Stmt *branch = stmt_new(l->p, STMT_IF, node, l->device);
  branch->condition = scalar_holding(l, "taken", operand(l, node->args.at[0]));
  FOR_EACH(Value, capture, node->captures)
    if (operand(l, capture)->has & HAS_CHECK) store_value(l, capture);
  Buffers results = {0};
  FOR_EACH(Value, result, node->results) PUSH(l->arena, results, result_buffer(l, node, result, results));
  for (int arm = 0; arm < 2; arm++) {
    Nesting nesting;
    enter_body(l, &nesting, node, &branch->blocks[arm], results);
    count_readers(l, node->bodies[arm]);
    lower_nodes(l, node->bodies[arm]);
    end_trip(l, node->bodies[arm], results);
    leave_body(l, &nesting, results);
  }
  emit_stmt(l, branch);
  define_results(l, node, results);
}

/* With no trips, the carries come out as they went in and the stacked results are empty. */
static void lower_no_trips(Lowering *l, const Node *node) {
  FOR_EACH(Value, result, node->results) {
    bool carried = result->position < node->attributes.carries;
    define(l, result, carried ? operand(l, node->args.at[result->position]) : NULL, l->device);
  }
}

void lower_control(Lowering *l, const Node *node) {
  if (node->op == OP_WHILE)
    lower_while(l, node);
  else if (node->op == OP_IF)
    (can_inline(l, node) ? lower_select : lower_branch)(l, node);
  else if (!node->attributes.length)
    lower_no_trips(l, node);
  else
    (can_inline(l, node) ? lower_inlined_map : lower_counted)(l, node);
}
