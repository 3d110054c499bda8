/* Padding, and the functions that slide a window over a tensor of [batch, channels, ...]. All the windows together are
 * one gather, whose subscripts are sums of ranges, so lowering turns it into plain addresses and stores nothing:
 *
 *   windows[b, c, i, j, y, x] = padded[b, c, i * dilation + y * stride, j * dilation + x * stride]
 *
 * Pooling reduces that over i and j, and a convolution multiplies it by the weights. */
#include "frontend/library/library.h"

#include <math.h>

enum { FIRST_SPACE_AXIS = 2, MOST_SPACE_AXES = 3, LARGEST_SETTING = 1 << 24 };

/* -- Padding -- */

typedef struct {
  berth_value before, after;
} Margins;

static berth_value padded(berth_graph *g, berth_value x, const Margins *margins, berth_value filler) {
  int rank = type_of(g, x)->rank;
  berth_value sizes[MAX_RANK];
  berth_subscript inside[MAX_RANK] = {0};
  bool grows = false;
  for (int axis = 0; axis < rank; axis++) {
    int64_t before, after;
    sizes[axis] = length_of(g, x, axis);
    if (berth_is_none(margins[axis].before)) continue;
    if (is_known_integer(g, margins[axis].before, &before) && is_known_integer(g, margins[axis].after, &after) &&
        !before && !after)
      continue;

    inside[axis] = berth_slice(margins[axis].before, OP(g, OP_ADD, margins[axis].before, sizes[axis]), berth_none());
    sizes[axis] = OP(g, OP_ADD, inside[axis].stop, margins[axis].after);
    grows = true;
  }
  return grows ? berth_set(g, OP(g, OP_FILL, built_in_op(g, OP_STACK, rank, sizes), filler), rank, inside, x) : x;
}

static berth_value amount_from(berth_graph *g, berth_value amount) {
  int64_t number;
  if (!is_known_integer(g, amount, &number)) return berth_cast(g, amount, BERTH_I64);
  if (number < 0) REFUSE(g, "it was given the negative amount %" PRId64 "; to cut a tensor, slice it", number);
  return berth_int(g, number);
}

/* One amount for both ends, or a pair. */
static Margins margins_from(berth_graph *g, berth_value amounts) {
  if (!type_of(g, amounts)->rank) return (Margins){amount_from(g, amounts), amount_from(g, amounts)};
  return (Margins){amount_from(g, list_item(g, amounts, 0)), amount_from(g, list_item(g, amounts, 1))};
}

void build_pad(FunctionCall *call) {
  berth_graph *g = call->g;
  berth_value x = settled(g, call->args[0]), amounts = call->args[1];
  const Type *type = type_of(g, x), *given = type_of(g, amounts);
  bool has_pairs = given->rank && given->dims[given->rank - 1] == 2, by_axis = given->rank == 2;
  if (!is_integer(given->dtype) || (given->rank && !has_pairs) || given->rank > 2 ||
      (by_axis && given->dims[0] != type->rank))
    REFUSE(g, "the amounts are %s, but %s needs a pair of integers for each axis, as in [[before, after], ...]",
           type_text(g, amounts), type_text(g, x));

  berth_value filler = berth_cast(g, berth_int(g, 0), type->dtype);
  if (!berth_is_none(call->args[2])) filler = handle_of(g, literal_meets(g, value_of(g, call->args[2]), type->dtype));
  if (type_of(g, filler)->rank || type_of(g, filler)->dtype != type->dtype)
    REFUSE(g, "`value` is %s, but it must be a scalar %s", type_text(g, filler), berth_dtype_name(type->dtype));

  Margins margins[MAX_RANK] = {0};
  for (int axis = 0; axis < type->rank; axis++)
    margins[axis] = margins_from(g, by_axis ? list_item(g, amounts, axis) : amounts);
  call->results[0] = padded(g, x, margins, filler);
}

/* -- Windows -- */

typedef struct {
  berth_graph *g;
  int axes; /* that the window slides along */
  int64_t strides[MOST_SPACE_AXES], dilations[MOST_SPACE_AXES];
  berth_value sizes[MOST_SPACE_AXES];  /* of the window */
  berth_value places[MOST_SPACE_AXES]; /* how many it has */
  Margins margins[MAX_RANK];
} Sliding;

static Sliding sliding_over(berth_graph *g, berth_value x) {
  int axes = type_of(g, x)->rank - FIRST_SPACE_AXIS;
  if (axes < 1 || axes > MOST_SPACE_AXES)
    REFUSE(g, "`x` is %s, but it must be [batch, channels] and one to three more axes; x[None] adds a batch",
           type_text(g, x));
  return (Sliding){g, .axes = axes};
}

/* A setting for one axis: the only one that was given, or an item of a list. */
static berth_value setting_for(const Sliding *s, berth_value given, const char *name, int axis) {
  const Type *type = type_of(s->g, given);
  if (!is_integer(type->dtype) || (type->rank && type->dims[0] != s->axes))
    REFUSE(s->g, "`%s` is %s, but it must be an integer or a list of %d", name, type_text(s->g, given), s->axes);
  return type->rank ? list_item(s->g, given, axis) : given;
}

static int64_t positive(berth_graph *g, berth_value given, const char *name) {
  int64_t number = 1;
  if (!berth_is_none(given) && !is_known_integer(g, given, &number))
    REFUSE(g, "`%s` must be written with integer literals", name);
  if (number < 1 || number > LARGEST_SETTING) REFUSE(g, "`%s` must be from 1 to 2^24, not %" PRId64, name, number);
  return number;
}

static void read_steps(const Sliding *s, berth_value given, const char *name, int64_t *steps) {
  for (int axis = 0; axis < s->axes; axis++)
    steps[axis] = positive(s->g, berth_is_none(given) ? given : setting_for(s, given, name, axis), name);
}

static void read_padding(Sliding *s, berth_value given) {
  for (int axis = 0; axis < s->axes && !berth_is_none(given); axis++) {
    berth_value amounts = setting_for(s, given, "padding", axis);
    const Type *type = type_of(s->g, amounts);
    if (type->rank > 1 || (type->rank && type->dims[0] != 2))
      REFUSE(s->g, "`padding` is %s, but each axis takes an integer or [before, after]", type_text(s->g, given));
    s->margins[FIRST_SPACE_AXIS + axis] = margins_from(s->g, amounts);
  }
}

/* range(count) * step, along one of the last axes of the windows. */
static berth_value steps_along(berth_graph *g, berth_value count, int64_t step, int later_axes) {
  berth_value steps = OP(g, OP_RANGE, count);
  if (step > 1) steps = OP(g, OP_MUL, steps, berth_int(g, step));
  function_stop_on_error(g);
  return handle_of(g, with_unit_axes(g, value_of(g, steps), ((1U << later_axes) - 1) << 1));
}

static berth_value count_places(const Sliding *s, berth_value x, int axis) {
  berth_graph *g = s->g;
  berth_value one = berth_int(g, 1), length = length_of(g, x, FIRST_SPACE_AXIS + axis);
  berth_value reach =
      OP(g, OP_ADD, OP(g, OP_MUL, OP(g, OP_SUB, s->sizes[axis], one), berth_int(g, s->dilations[axis])), one);

  int64_t needed, have;
  if (is_known_integer(g, reach, &needed) && is_known_integer(g, length, &have) && needed > have)
    REFUSE(g, "the window covers %" PRId64 " along axis %d, which with its padding has only %" PRId64, needed,
           FIRST_SPACE_AXIS + axis, have);
  return OP(g, OP_ADD, OP(g, OP_FLOORDIV, OP(g, OP_SUB, length, reach), berth_int(g, s->strides[axis])), one);
}

/* [batch, channels, the window's axes, its places] */
static berth_value windows_of(Sliding *s, berth_value x, berth_value filler) {
  berth_graph *g = s->g;
  x = padded(g, x, s->margins, filler);

  berth_subscript at[MAX_RANK] = {0};
  for (int axis = 0; axis < s->axes; axis++) {
    s->places[axis] = count_places(s, x, axis);
    berth_value within = steps_along(g, s->sizes[axis], s->dilations[axis], 2 * s->axes - 1 - axis);
    berth_value start = steps_along(g, s->places[axis], s->strides[axis], s->axes - 1 - axis);
    at[FIRST_SPACE_AXIS + axis] = berth_pick(OP(g, OP_ADD, within, start));
  }
  return berth_index(g, x, FIRST_SPACE_AXIS + s->axes, at);
}

/* -- Pooling -- */

static void build_pool(FunctionCall *call, OpCode reduction) {
  berth_graph *g = call->g;
  berth_value x = settled(g, call->args[0]), stride = berth_is_none(call->args[2]) ? call->args[1] : call->args[2];
  require_operand(g, x, "x", OPS[reduction].dtypes, 0);

  Sliding s = sliding_over(g, x);
  int64_t sizes[MOST_SPACE_AXES], axes[MOST_SPACE_AXES];
  read_steps(&s, call->args[1], "window", sizes);
  read_steps(&s, stride, "stride", s.strides);
  read_steps(&s, berth_none(), "dilation", s.dilations);
  read_padding(&s, call->args[3]);
  for (int axis = 0; axis < s.axes; axis++) {
    s.sizes[axis] = berth_int(g, sizes[axis]);
    axes[axis] = FIRST_SPACE_AXIS + axis;
  }

  /* Padding never wins a maximum, and counts as zeros in a mean. */
  Dtype dtype = type_of(g, x)->dtype;
  berth_value filler =
      handle_of(g, add_number(g->graph, dtype, reduction == OP_MAX && dtype != BERTH_BOOL ? -INFINITY : 0));
  call->results[0] = berth_op_along(g, OPS[reduction].name, BERTH_VALUES(windows_of(&s, x, filler)), s.axes, axes);
}

void build_max_pool(FunctionCall *call) { build_pool(call, OP_MAX); }
void build_avg_pool(FunctionCall *call) { build_pool(call, OP_MEAN); }

/* -- Convolution -- */

static berth_value product_of(berth_graph *g, berth_value first, int count, const berth_value *factors) {
  for (int i = 0; i < count; i++) first = OP(g, OP_MUL, first, factors[i]);
  return first;
}

static void require_weights(berth_graph *g, berth_value x, berth_value w, int64_t groups) {
  const Type *image = type_of(g, x), *weights = type_of(g, w);
  if (weights->rank != image->rank || weights->dtype != image->dtype)
    REFUSE(g, "`w` is %s, but it needs the dtype and the number of axes of `x`, which is %s", type_text(g, w),
           type_text(g, x));
  if (is_known(weights->dims[1]) && sizes_differ(weights->dims[1] * groups, image->dims[1]))
    REFUSE(g, "`x` has %" PRId64 " channels, but `w` is %s, which in %" PRId64 " group%s takes %" PRId64,
           image->dims[1], type_text(g, w), groups, plural(groups), weights->dims[1] * groups);
  if (is_known(weights->dims[0]) && weights->dims[0] % groups)
    REFUSE(g, "the %" PRId64 " filters of `w` do not divide into %" PRId64 " groups", weights->dims[0], groups);
}

void build_conv(FunctionCall *call) {
  berth_graph *g = call->g;
  Value *pair[] = {value_of(g, call->args[0]), value_of(g, call->args[1])};
  literals_meet(g, NUMBERS, 2, pair);
  berth_value x = handle_of(g, pair[0]), w = handle_of(g, pair[1]);
  require_operand(g, x, "x", NUMBERS, 0);

  Sliding s = sliding_over(g, x);
  int64_t group_count = positive(g, call->args[5], "groups");
  require_weights(g, x, w, group_count);
  read_steps(&s, call->args[2], "stride", s.strides);
  read_padding(&s, call->args[3]);
  read_steps(&s, call->args[4], "dilation", s.dilations);
  for (int axis = 0; axis < s.axes; axis++) s.sizes[axis] = length_of(g, w, FIRST_SPACE_AXIS + axis);

  berth_value windows = windows_of(&s, x, berth_cast(g, berth_int(g, 0), type_of(g, x)->dtype));

  /* In each group, a matrix of filters by terms meets one of terms by places. */
  berth_value batch = length_of(g, x, 0), filters = length_of(g, w, 0), groups = berth_int(g, group_count);
  berth_value terms = product_of(g, length_of(g, w, 1), s.axes, s.sizes),
              places = product_of(g, berth_int(g, 1), s.axes, s.places);
  berth_value left = OP(g, OP_RESHAPE, w, OP(g, OP_STACK, groups, OP(g, OP_FLOORDIV, filters, groups), terms));
  berth_value right = OP(g, OP_RESHAPE, windows, OP(g, OP_STACK, batch, groups, terms, places));

  berth_value shape[MAX_RANK] = {batch, filters};
  for (int axis = 0; axis < s.axes; axis++) shape[FIRST_SPACE_AXIS + axis] = s.places[axis];
  call->results[0] =
      OP(g, OP_RESHAPE, OP(g, OP_MATMUL, left, right), built_in_op(g, OP_STACK, FIRST_SPACE_AXIS + s.axes, shape));
}
