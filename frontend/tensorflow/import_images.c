/* Convolutions, pooling, normalising and resizing. Berth's functions take [batch, channels, ...], so these turn their
 * operands round, and the gradient ops are Berth's own gradients of those. */
#include "frontend/tensorflow/import.h"

#include <string.h>

enum { MOST_AXES = 3 };

bool has_channels_first(const Importer *im) {
  return !strncmp(tf_text(im->arena, im->node->def, "data_format", ""), "NC", 2);
}

static Value *moved_axis(Importer *im, Value *x, int from, int to) {
  int8_t order[MAX_RANK] = {0};
  for (int axis = 0, next = 0; axis < x->type.rank; axis++) {
    next += next == from;
    order[axis] = (int8_t)(axis == to ? from : next++);
  }
  return add_transposed(im->g, x, order);
}

static void require_image(const Importer *im, const Value *x) {
  if (x->type.rank < 3 || x->type.rank > MOST_AXES + 2)
    import_fail(im, "it takes images, not %s", type_string(im->arena, &x->type));
}

static Value *in_berths_order(Importer *im, Value *x) {
  require_image(im, x);
  return has_channels_first(im) ? x : moved_axis(im, x, x->type.rank - 1, 1);
}

static Value *in_own_order(Importer *im, Value *x) {
  return has_channels_first(im) ? x : moved_axis(im, x, 1, x->type.rank - 1);
}

/* -- Windows -- */

typedef struct {
  int axes;
  int64_t sizes[MOST_AXES], strides[MOST_AXES], dilations[MOST_AXES], padding[MOST_AXES][2];
} Window;

/* TensorFlow lists a number for the batch and the channels too. */
static void read_setting(const Importer *im, const char *name, int axes, int64_t *settings) {
  Numbers given = numbers_attribute(im, name);
  int first = has_channels_first(im) ? 2 : 1;
  if (given.count && given.count != axes + 2) import_fail(im, "its `%s` does not have %d numbers", name, axes + 2);

  for (int i = 0; i < given.count; i++) {
    bool is_of_space = i >= first && i < first + axes;
    if (is_of_space ? given.at[i] < 1 || given.at[i] > INT32_MAX : given.at[i] != 1)
      import_fail(im, "its `%s` must be positive, and 1 for the batch and the channels", name);
  }
  for (int axis = 0; axis < axes; axis++) settings[axis] = given.count ? given.at[first + axis] : 1;
}

/* SAME gives a place for every stride, and puts the odd element of padding at the end. */
static void read_padding(Importer *im, const Value *x, Window *window) {
  bool is_same = !strcmp(tf_text(im->arena, im->node->def, "padding", ""), "SAME");
  Numbers given = numbers_attribute(im, "explicit_paddings");
  int first = has_channels_first(im) ? 2 : 1;

  for (int axis = 0; axis < window->axes; axis++) {
    int64_t length = known_size(im, x->type.dims[2 + axis]), stride = window->strides[axis];
    int64_t reach = (MIN(known_size(im, window->sizes[axis]), INT32_MAX) - 1) * window->dilations[axis] + 1;
    int64_t total = MAX((divide_up(length, stride) - 1) * stride + reach - length, 0);

    window->padding[axis][0] = is_same ? total / 2 : given.at[2 * (first + axis)];
    window->padding[axis][1] = is_same ? total - total / 2 : given.at[2 * (first + axis) + 1];
  }
}

/* `x` is in Berth's order. A pool has no `sizes`, and takes its own from an attribute. */
static Window window_over(Importer *im, const Value *x, const int64_t *sizes) {
  Window window = {.axes = x->type.rank - 2};
  read_setting(im, "ksize", window.axes, window.sizes);
  read_setting(im, "strides", window.axes, window.strides);
  read_setting(im, "dilations", window.axes, window.dilations);
  if (sizes) memcpy(window.sizes, sizes, (size_t)window.axes * sizeof *sizes);

  read_padding(im, x, &window);
  return window;
}

/* -- Convolutions -- */

/* Weights are [window..., inputs, outputs], or for a depthwise one [window..., channels, outputs of each]. */
static Value *convolved(Importer *im, Value *image, Value *w) {
  Value *x = in_berths_order(im, image);
  int rank = x->type.rank;
  if (w->type.rank != rank || known_size(im, type_count(&w->type)) < 1)
    import_fail(im, "its filter %s does not fit its input", type_string(im->arena, &w->type));

  if (strstr(im->node->op, "Depthwise")) {
    Type grouped = w->type;
    grouped.dims[rank - 1] *= grouped.dims[rank - 2];
    grouped.dims[rank - 2] = 1;
    w = add_reshaped(im->g, w, &grouped);
  }

  Window window = window_over(im, x, w->type.dims);
  Value *groups = add_integer(im->g, MAX(known_size(im, x->type.dims[1]) / w->type.dims[rank - 2], 1));
  Value *filters = moved_axis(im, moved_axis(im, w, rank - 2, 0), rank - 1, 0);
  return in_own_order(im, call_function(im, "conv",
                                        VALUES(x, filters, literal_list(im, window.strides, window.axes, false),
                                               literal_list(im, window.padding[0], window.axes, true),
                                               literal_list(im, window.dilations, window.axes, false), groups)));
}

static void convolve(Importer *im) { give_tensor(im, convolved(im, tensor_arg(im, 0), tensor_arg(im, 1))); }

/* A convolution is linear in each operand, so its gradient may be taken at zeros. */
static void convolve_back(Importer *im) {
  Value *seed = tensor_arg(im, 2);
  bool is_for_filter = strstr(im->node->op, "Filter");
  Value *zeros = zeros_shaped_by(im, is_for_filter, seed->type.dtype);

  Value *y = is_for_filter ? convolved(im, tensor_arg(im, 0), zeros) : convolved(im, zeros, tensor_arg(im, 1));
  give_tensor(im, transposed_use(im, y, seed, zeros));
}

/* -- Pooling -- */

static Value *pool_call(Importer *im, const char *name, Value *x, const Window *window) {
  return call_function(im, name,
                       VALUES(x, literal_list(im, window->sizes, window->axes, false),
                              literal_list(im, window->strides, window->axes, false),
                              literal_list(im, window->padding[0], window->axes, true)));
}

static Value *pooled(Importer *im, Value *image) {
  Value *x = in_berths_order(im, image);
  Window window = window_over(im, x, NULL);
  if (*im->node->op == 'M') return in_own_order(im, pool_call(im, "max_pool", x, &window));

  /* Berth's mean counts the padding, and TensorFlow's does not. */
  Value *mean = pool_call(im, "avg_pool", x, &window);
  Type plane = x->type;
  plane.dims[0] = plane.dims[1] = 1;
  bool is_padded = false;
  for (int axis = 0; axis < window.axes; axis++) is_padded |= window.padding[axis][0] || window.padding[axis][1];

  if (is_padded) mean = ADD(im->g, OP_DIV, mean, pool_call(im, "avg_pool", add_filled(im->g, &plane, 1), &window));
  return in_own_order(im, mean);
}

static void pool(Importer *im) { give_tensor(im, pooled(im, tensor_arg(im, 0))); }

static void pool_back(Importer *im) {
  bool is_max = *im->node->op == 'M';
  Value *seed = tensor_arg(im, is_max ? 2 : 1);
  Value *x = is_max ? ADD(im->g, OP_STOP_GRADIENT, tensor_arg(im, 0)) : zeros_shaped_by(im, 0, seed->type.dtype);
  give_tensor(im, transposed_use(im, pooled(im, x), seed, x));
}

/* -- Batch normalisation -- */

static unsigned all_but_channels(const Importer *im, const Value *x) {
  int channels = has_channels_first(im) ? checked_axis(im, 1, x->type.rank) : checked_axis(im, -1, x->type.rank);
  return ((1U << x->type.rank) - 1) & ~(1U << channels);
}

static Value *by_channel(Importer *im, Value *vector, const Value *x) {
  return has_channels_first(im) ? with_trailing_axes(im, vector, x->type.rank - 1) : vector;
}

static Value *channel_mean(Importer *im, Value *x) { return add_reduction(im->g, OP_MEAN, x, all_but_channels(im, x)); }

static void bias_back(Importer *im) {
  Value *seed = tensor_arg(im, 0);
  give_tensor(im, add_total(im->g, OP_SUM, seed, all_but_channels(im, seed)));
}

typedef struct {
  Value *mean, *variance;
  Value *normal, *spread; /* (x - mean) / spread, and that divisor */
} Moments;

static bool is_training(const Importer *im) {
  return !tf_attribute(im->node->def, "is_training") || tf_flag(im->node->def, "is_training");
}

/* In training they are the batch's own, and otherwise the inputs 3 and 4. */
static Moments moments_of(Importer *im, Value *x) {
  Graph *g = im->g;
  Moments m = {.mean = is_training(im) ? channel_mean(im, x) : tensor_arg(im, 3)};
  Value *centred = ADD(g, OP_SUB, x, by_channel(im, m.mean, x));
  m.variance = is_training(im) ? channel_mean(im, ADD(g, OP_SQUARE, centred)) : tensor_arg(im, 4);

  Value *epsilon = add_number(g, x->type.dtype, float_attribute(im, "epsilon", 1e-4));
  m.spread = by_channel(im, ADD(g, OP_SQRT, ADD(g, OP_ADD, m.variance, epsilon)), x);
  m.normal = ADD(g, OP_DIV, centred, m.spread);
  return m;
}

static Value *running_mean(Importer *im, Value *fresh, int position) {
  double share = float_attribute(im, "exponential_avg_factor", 1);
  if (!is_training(im) || share == 1) return fresh;

  Value *operands[] = {tensor_arg(im, position), fresh, add_number(im->g, fresh->type.dtype, share)};
  return formula(im, "a 1 c sub mul b c mul add", 3, operands);
}

static void normalise(Importer *im) {
  Graph *g = im->g;
  Value *given = tensor_arg(im, 0), *scale = tensor_arg(im, 1), *x = add_cast(g, given, scale->type.dtype);
  Moments m = moments_of(im, x);
  Value *y = ADD(g, OP_ADD, ADD(g, OP_MUL, m.normal, by_channel(im, scale, x)), by_channel(im, tensor_arg(im, 2), x));
  give_tensor(im, add_cast(g, y, given->type.dtype));

  /* The variance that is kept has Bessel's correction. */
  Value *count = add_cast(g, count_of(im, x, all_but_channels(im, x)), x->type.dtype), *kept = m.variance;
  if (is_training(im)) kept = formula(im, "a b b 1 sub 1 maximum div mul", 2, (Value *[]){m.variance, count});
  give_tensor(im, running_mean(im, m.mean, 3));
  give_tensor(im, running_mean(im, kept, 4));

  give_tensor(im, m.mean);
  give_tensor(im, m.variance);
  give_tensor(im, add_number(g, x->type.dtype, 0));
}

static void normalise_back(Importer *im) {
  Graph *g = im->g;
  Value *scale = tensor_arg(im, 2), *given = tensor_arg(im, 0), *seed = add_cast(g, given, scale->type.dtype);
  Value *x = add_cast(g, tensor_arg(im, 1), scale->type.dtype);
  Moments m = moments_of(im, x);
  Value *weighted = ADD(g, OP_MUL, seed, m.normal), *slope = seed;

  /* In training, each element also moves the mean and the variance. */
  if (is_training(im)) {
    Value *along = ADD(g, OP_MUL, m.normal, by_channel(im, channel_mean(im, weighted), x));
    slope = ADD(g, OP_SUB, ADD(g, OP_SUB, seed, by_channel(im, channel_mean(im, seed), x)), along);
  }

  slope = ADD(g, OP_MUL, slope, ADD(g, OP_DIV, by_channel(im, scale, x), m.spread));
  give_tensor(im, add_cast(g, slope, given->type.dtype));
  give_tensor(im, add_total(g, OP_SUM, weighted, all_but_channels(im, x)));
  give_tensor(im, add_total(g, OP_SUM, seed, all_but_channels(im, x)));
}

/* -- Resizing -- */

/* Where each new pixel along an axis lies among the old ones, as f32. A bilinear resize then takes 0.5 off. */
static Value *source_places(Importer *im, int64_t old, int64_t fresh) {
  Graph *g = im->g;
  bool joins_corners = tf_flag(im->node->def, "align_corners") && fresh > 1;
  float scale = joins_corners ? (float)(old - 1) / (float)(fresh - 1) : (float)old / (float)fresh;

  Value *places = add_cast(g, ADD(g, OP_RANGE, add_integer(g, fresh)), BERTH_F32);
  if (tf_flag(im->node->def, "half_pixel_centers")) places = ADD(g, OP_ADD, places, add_number(g, BERTH_F32, 0.5));
  return ADD(g, OP_MUL, places, add_number(g, BERTH_F32, scale));
}

static Value *pixels_at(Importer *im, Value *x, int axis, const char *rounding, Value *places) {
  Value *operands[] = {add_cast(im->g, formula(im, rounding, 1, &places), BERTH_I64),
                       add_integer(im->g, x->type.dims[axis] - 1)};
  return pick_along(im, x, axis, formula(im, "a 0 maximum b minimum", 2, operands), true);
}

static Value *resized_along(Importer *im, Value *x, int axis, int64_t size) {
  if (size < 1 || known_size(im, x->type.dims[axis]) < 1) import_fail(im, "an image is empty");

  Value *places = source_places(im, x->type.dims[axis], size);
  if (strstr(im->node->op, "Nearest"))
    return pixels_at(im, x, axis, tf_flag(im->node->def, "align_corners") ? "a 0.5 add floor" : "a floor", places);

  if (tf_flag(im->node->def, "half_pixel_centers")) places = formula(im, "a 0.5 sub", 1, &places);
  Value *share = with_trailing_axes(im, formula(im, "a a floor sub", 1, &places), x->type.rank - axis);
  Value *operands[] = {pixels_at(im, x, axis, "a floor", places), pixels_at(im, x, axis, "a ceil", places), share};
  return formula(im, "a b a sub c mul add", 3, operands);
}

static Value *resized(Importer *im, Value *x, const int64_t *sizes) {
  checked_axis(im, 3, x->type.rank);
  return resized_along(im, resized_along(im, x, 2, sizes[1]), 1, sizes[0]);
}

static void resize(Importer *im) {
  Value *x = tensor_arg(im, 0);
  give_tensor(
      im, resized(im, tf_is(im->node, " ResizeBilinear ") ? add_cast(im->g, x, BERTH_F32) : x, numbers_arg(im, 1).at));
}

const Translation IMAGE_OPS[] = {
    {" Conv2D Conv3D DepthwiseConv2dNative ", convolve},
    {" Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput ", convolve_back},
    {" Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter ", convolve_back},
    {" MaxPool MaxPool3D AvgPool AvgPool3D ", pool},
    {" MaxPoolGrad MaxPool3DGrad AvgPoolGrad AvgPool3DGrad ", pool_back},
    {" BiasAddGrad ", bias_back},
    {" FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 ", normalise},
    {" FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 ", normalise_back},
    {" ResizeNearestNeighbor ResizeBilinear ", resize},
    {NULL, NULL}};
