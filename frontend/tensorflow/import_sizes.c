/* Sizes that only the run knows, such as those of x[:i] and of a short last batch. Their type has BERTH_ANY, and what
 * TensorFlow computes from them becomes nodes. */
#include "frontend/tensorflow/import.h"

void size_unknown(const Importer *im) {
  if (*im->fixes_sizes) shape_unknown(im, "a size depends on the data");

  *im->fixes_sizes = true;
  *im->growing = (Table){0};
  longjmp(*im->restart, 1);
}

int64_t known_size(const Importer *im, int64_t size) {
  if (!is_known(size)) size_unknown(im);
  return size;
}

Value *size_of(Importer *im, Value *x, int axis) {
  return is_known(x->type.dims[axis]) ? add_integer(im->g, x->type.dims[axis]) : add_length(im->g, x, axis);
}

Value *count_of(Importer *im, Value *x, unsigned axes) {
  int64_t known = 1;
  Value *count = NULL;
  for (int axis = 0; axis < x->type.rank; axis++) {
    if (!(axes >> axis & 1)) continue;

    if (is_known(x->type.dims[axis]))
      known *= x->type.dims[axis];
    else
      count = count ? ADD(im->g, OP_MUL, count, size_of(im, x, axis)) : size_of(im, x, axis);
  }

  if (!count) return add_integer(im->g, known);
  return known == 1 ? count : ADD(im->g, OP_MUL, count, add_integer(im->g, known));
}

/* A shape is often put together from pieces of others, and only some of those may be known. */
Value *item_of(Importer *im, Value *list, int at) {
  const void *data = known_data(im, list, true);
  if (data)
    return add_integer(im->g, clamp(scalar_load(data, list->type.dtype, at).i, -2 * MAX_ELEMENTS, 2 * MAX_ELEMENTS));

  const Node *node = list->node;
  OpCode op = node ? node->op : OP_INPUT;
  if (op == OP_CAST && is_integer(node->args.at[0]->type.dtype)) return item_of(im, node->args.at[0], at);
  if (op == OP_STACK) return item_of(im, node->args.at[at], 0);

  for (int i = 0; op == OP_CONCAT && is_known(node->args.at[i]->type.dims[0]); i++) {
    if (at < node->args.at[i]->type.dims[0]) return item_of(im, node->args.at[i], at);
    at -= (int)node->args.at[i]->type.dims[0];
  }

  bool is_slice = op == OP_INDEX && node->args.at[0]->type.rank == 1 && node->attributes.subscripts[0] != PICK;
  if (is_slice) {
    Access access = node_access(NULL, node);
    return item_of(im, node->args.at[0], (int)(access.axes[0].start + access.axes[0].step * at));
  }

  Value *item = list->type.rank ? add_at_row(im->g, OP_INDEX, list, add_integer(im->g, at), NULL) : list;
  return add_cast(im->g, item, BERTH_I64);
}

Value *shape_of(Importer *im, Value *x) {
  if (type_count(&x->type) > 0) return add_shape(im->g, &x->type);

  Value *sizes[MAX_RANK];
  for (int axis = 0; axis < x->type.rank; axis++) sizes[axis] = size_of(im, x, axis);
  return add_op(im->g, OP_STACK, x->type.rank, sizes);
}

/* The sizes that are not known keep their order. */
Value *reshaped(Importer *im, Value *x, const Type *type) {
  Value *sizes[MAX_RANK];
  int next = 0;
  for (int axis = 0; axis < type->rank; axis++) {
    if (is_known(type->dims[axis])) continue;

    while (next < x->type.rank && is_known(x->type.dims[next])) next++;
    if (next == x->type.rank) size_unknown(im);
    sizes[axis] = size_of(im, x, next++);
  }
  if (!next) return add_reshaped(im->g, x, type);

  for (int axis = 0; axis < type->rank; axis++)
    if (is_known(type->dims[axis])) sizes[axis] = add_integer(im->g, type->dims[axis]);
  return ADD(im->g, OP_RESHAPE, x, add_op(im->g, OP_STACK, type->rank, sizes));
}
