/* Translating a TensorFlow graph into Berth's, at known shapes. What TensorFlow computes about shapes is then constant,
 * and is worked out here when an op needs it, unless a slice, a range or a list has a size that only the run knows
 * (import_sizes.c). import.c walks the bodies, import_ops.c and import_shapes.c have the ops
 * on tensors, import_lists.c those on lists, and import_control.c the loops and branches. */
#pragma once

#include "frontend/tensorflow/model.h"
#include "frontend/tensorflow/tensorflow.h"
#include "ops/build.h"
#include "ops/shape.h"

#define TF_PLACEHOLDER " Placeholder PlaceholderV2 PlaceholderWithDefault "

/* A tensor, or a list of them, which is the tensor of its elements stacked. */
typedef struct {
  Value *tensor; /* NULL for a list whose elements have no shape yet */
  bool is_list;
  int64_t length; /* or BERTH_ANY */
  Value *count;   /* if not NULL, its length as an i64. Its tensor, if it has one, then has room to grow. */
} Term;
typedef VEC(Term) Terms;

/* A loop that is being built with a known count, and a value in it that counts its trips from 0. */
typedef struct {
  Node *loop;
  Value *value;
} TripCounter;

typedef struct {
  Arena *arena;
  Graph *g;
  const TfModel *model;
  const Request *request;
  const berth_graph *stub;
  bool *keyed;
  Table known;  /* the elements of values, by id */
  Table scopes; /* by request */
  VEC(TripCounter) counters;
  int64_t steps;
  VEC(const TfNode *) loops; /* that are open */
  Table *unrolled;           /* by While: the error to give if it cannot be unrolled */
  Table *growing;            /* by While: it lengthens a list */
  bool *fixes_sizes;         /* an op could not take a run-time size, so slices keep their lengths or are unrolled */
  bool measures;             /* the loop being built only finds how long its lists grow */
  jmp_buf *restart;

  /* The node being translated: */
  const TfNode *node;
  Terms args, results;
} Importer;

typedef struct {
  const char *ops; /* with spaces round each */
  void (*translate)(Importer *im);
} Translation;
/* Each ends with a NULL entry. */
extern const Translation TENSOR_OPS[], SHAPE_OPS[], LIST_OPS[], CONTROL_OPS[];
/* The postfix form of an elementwise op, and then one for integers or NULL. NULL for any other op. */
const char *const *tf_formula(const TfNode *node);
void translate_formula(Importer *im);

void tf_declare(berth_graph *g, TfModel *model);
/* Returns false for a shape whose rank is unknown or too large. */
bool tf_shape(const Tf__Shape *shape, Type *type);

_Noreturn void import_fail(const Importer *im, const char *format, ...) PRINTF(2, 3);
/* For a shape that is not known. The trips of an open loop may decide it, so the translation starts again with one more
 * of them unrolled. With none left, this fails. */
_Noreturn void shape_unknown(const Importer *im, const char *problem);
_Noreturn void shape_unknown_for(const Importer *im, const berth_error *error);
/* Translates what these ends of the body need, and with `effects` what it keeps for those. */
Terms translate_body(Importer *im, const TfBody *body, Terms arguments, TfEnds wanted, bool effects);

Value *tensor_arg(const Importer *im, int position);
Term list_of(Value *tensor);
Value *list_length(Importer *im, Term list);
/* The list with zeros added, up to at least this length. */
Term lengthened(Importer *im, Term list, Value *length);
/* Starts again, knowing that the open loops lengthen lists. */
_Noreturn void lists_grow(const Importer *im);
/* Whether that has been found of the innermost one. */
bool is_known_to_grow(const Importer *im);
/* A list with no shape yet holds zeros, once something tells its elements' type. */
Value *list_tensor(Importer *im, Term list, const Type *element);
void give_tensor(Importer *im, Value *tensor);
void add_assertion(Importer *im, Value *condition, const char *complaint);
Dtype dtype_attribute(const Importer *im, const char *name, Dtype fallback);
/* A value's elements if they follow from shapes and constants, and with `by_inputs` from small integer inputs; or NULL.
 */
const void *known_data(Importer *im, const Value *value, bool by_inputs);

typedef struct {
  int count;
  int64_t at[2 * MAX_RANK];
} Numbers;
/* An operand that must be a short list of integers, known with the shapes. */
Numbers numbers_arg(Importer *im, int position);
/* Counts from the front, and checks that it is below `rank`. */
int checked_axis(const Importer *im, int64_t axis, int rank);
/* x[:, ..., index], where a negative index is out of range unless it `wraps`. */
Value *pick_along(Importer *im, Value *x, int axis, Value *index, bool wraps);
Value *unwrapped(Importer *im, Value *index, Value *size);
/* The element of an open loop that is x[index], if the index counts its trips; or NULL. */
Value *loop_element(Importer *im, Value *x, const Value *index);

/* -- Sizes that only the run knows (import_sizes.c) -- */

/* For an op that cannot take one. The translation starts again, and makes none. */
_Noreturn void size_unknown(const Importer *im);
/* The size, if it is known. */
int64_t known_size(const Importer *im, int64_t size);
/* Each of these is a constant if it is known, and an i64. */
Value *size_of(Importer *im, Value *x, int axis);
Value *count_of(Importer *im, Value *x, unsigned axes);
Value *item_of(Importer *im, Value *list, int at);
Value *shape_of(Importer *im, Value *x);
/* `x` with axes of size 1 added or removed. */
Value *reshaped(Importer *im, Value *x, const Type *type);
