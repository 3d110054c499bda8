/* TensorList ops. A list is the tensor of its elements, stacked. */
#include "frontend/tensorflow/import.h"

Term list_of(Value *tensor) { return (Term){tensor, true, tensor->type.dims[0]}; }

static Term list_arg(const Importer *im, int position) {
  if (position >= im->args.count || !im->args.at[position].is_list)
    import_fail(im, "its input %d is not a list", position);
  return im->args.at[position];
}

Value *list_tensor(Importer *im, Term list, const Type *element) {
  if (list.tensor) return list.tensor;
  Type type = stacked_type(im->g, element, list.length);
  return add_filled(im->g, &type, 0);
}

static Value *elements_of(Importer *im, Term list, int shape_position) {
  if (list.tensor) return list.tensor;
  Numbers sizes = numbers_arg(im, shape_position);
  Type element = {0};
  if (!tensor_arg(im, shape_position)->type.rank || sizes.count > MAX_RANK)
    import_fail(im, "its list is empty, and has no shape");
  fail_if(im->arena->trap, type_from(dtype_attribute(im, "element_dtype", BERTH_F32), sizes.count, sizes.at, false,
                                     im->node->where, &element));
  return list_tensor(im, list, &element);
}

static void reserve(Importer *im) {
  int64_t length = numbers_arg(im, 1).at[0];
  if (length < 0) import_fail(im, "its length is negative");
  PUSH(im->arena, im->results, (Term){NULL, true, length});
}

static void from_tensor(Importer *im) {
  checked_axis(im, 0, tensor_arg(im, 0)->type.rank);
  PUSH(im->arena, im->results, list_of(tensor_arg(im, 0)));
}

static void stack(Importer *im) { give_tensor(im, elements_of(im, list_arg(im, 0), 1)); }
static void get_items(Importer *im) {
  give_tensor(im, pick_along(im, elements_of(im, list_arg(im, 0), 2), 0, tensor_arg(im, 1), false));
}
static void length(Importer *im) { give_tensor(im, add_number(im->g, BERTH_I32, (double)list_arg(im, 0).length)); }

/* A list with dynamic_size grows to hold the index. */
static Term grown(Importer *im, Term list, const Value *index) {
  const void *data = is_integer(index->type.dtype) && !index->type.rank ? known_data(im, index, true) : NULL;
  if (!data)
    shape_unknown(im,
                  "its list has dynamic_size, so the length depends on the data: give the TensorArray a fixed size");
  int64_t more = clamp(scalar_load(data, index->type.dtype, 0).i, -1, MAX_ELEMENTS) + 1 - list.length;
  if (more <= 0) return list;
  if (!list.tensor) return (Term){NULL, true, list.length + more};
  Type element = type_row(&list.tensor->type);
  return list_of(add_with(im->g, OP_CONCAT, (Attributes){.axis_count = 1},
                          VALUES(list.tensor, list_tensor(im, (Term){NULL, true, more}, &element))));
}

static void set_items(Importer *im) {
  bool several = tf_is(im->node, " TensorListScatterIntoExistingList ");
  Term list = list_arg(im, 0);
  if (!several && tf_flag(im->node->def, "resize_if_index_out_of_bounds")) list = grown(im, list, tensor_arg(im, 1));
  Value *items = tensor_arg(im, several ? 1 : 2), *index = unwrapped(im, tensor_arg(im, several ? 2 : 1), list.length);
  if (several) checked_axis(im, 0, items->type.rank);
  Type element = several ? type_row(&items->type) : items->type;
  PUSH(im->arena, im->results, list_of(add_at_row(im->g, OP_SET, list_tensor(im, list, &element), index, items)));
}

static void concat_items(Importer *im) {
  Value *items = elements_of(im, list_arg(im, 0), 1);
  checked_axis(im, 1, items->type.rank);
  Type type = type_row(&items->type), lengths = vector_type(BERTH_I64, items->type.dims[0]);
  type.dims[0] *= items->type.dims[0];
  give_tensor(im, add_reshaped(im->g, items, &type));
  give_tensor(im, add_filled(im->g, &lengths, (double)items->type.dims[1]));
}

const Translation LIST_OPS[] = {{" TensorListReserve ", reserve},
                                {" TensorListFromTensor ", from_tensor},
                                {" TensorListStack ", stack},
                                {" TensorListGetItem TensorListGather ", get_items},
                                {" TensorListSetItem TensorListScatterIntoExistingList ", set_items},
                                {" TensorListLength ", length},
                                {" TensorListConcatV2 ", concat_items},
                                {NULL, NULL}};
