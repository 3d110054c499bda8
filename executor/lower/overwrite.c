/* Values never change, but buffers do. A changed copy takes over the buffer of a value that dies there, and a loop's
 * new carries are written over its old ones. This file decides when that is safe. */
#include "executor/lower/lowering.h"

Rights *rights_to(Lowering *l, const Buffer *buffer) {
  while (l->rights.count <= buffer->id) PUSH(l->arena, l->rights, (Rights){0});
  return &l->rights.at[buffer->id];
}

bool can_take_over(Lowering *l, const Value *value) {
  const Buffer *buffer = whole_buffer(l, value);
  if (!buffer || buffer->has_range || lowered(l, value)->remaining != 1) return false;

  Rights rights = *rights_to(l, buffer);
  if (rights.frame != l->frame->id) return false;
  if (rights.shared) return is_linear(l, value);

  /* A scalar is copied unless lanes share it, which leaves a loop's carry free to live in a register. */
  return buffer->count > 1 || (l->node->op == OP_MAP && buffer->role == BUFFER_VARIABLE);
}

Buffer *take_over(Lowering *l, const Value *value, const char *purpose) {
  operand(l, value);
  if (!can_take_over(l, value)) return copy_of(l, value, purpose);

  /* Any value that would still load from the buffer is computed now. */
  Buffer *buffer = whole_buffer(l, value);
  l->frame->computed = (Table){0};
  Values live = live_values(l);
  FOR_EACH(Value, other, live)
    if (other != value && x_reads(l->x, lowered(l, other)->expr, buffer, NULL)) store_value(l, other);
  return buffer;
}

/* Whether the value can be written straight into buffer `at`, after the buffers before it have been written. */
static bool can_assign_directly(Lowering *l, Buffers buffers, const bool *changes, int at, const Value *value) {
  Expr *x = lowered(l, value)->expr;
  for (int i = 0; i < at; i++)
    if (changes[i] && x_reads(l->x, x, buffers.at[i], NULL)) return false;

  /* An element may read its own old value. But a tile may compute one twice, so not in a nest with a reduction. */
  bool in_place = buffers.at[at]->count == 1 || !(x->has & HAS_REDUCE);
  Expr *own_element = in_place ? whole_load(l, buffers.at[at], &value->type) : NULL;
  return !x_reads(l->x, x, buffers.at[at], own_element);
}

void assign_all(Lowering *l, Buffers buffers, Values values) {
  const Node *node = l->node;
  int device = l->device;

  /* Storing a value forgets its device. */
  int *devices = NEW_ARRAY(l->arena, int, buffers.count);
  EACH(i, buffers) devices[i] = lowered(l, values.at[i])->device;

  bool *changes = NEW_ARRAY(l->arena, bool, buffers.count);
  EACH(i, buffers) {
    changes[i] = whole_buffer(l, values.at[i]) != buffers.at[i] && type_count(&values.at[i]->type);
    if (changes[i] && !can_assign_directly(l, buffers, changes, i, values.at[i])) store_value(l, values.at[i]);
  }

  EACH(i, buffers) {
    const Value *value = values.at[i];
    l->device = devices[i] == NO_DEVICE ? device : devices[i];
    l->node = value->node && value->node->name ? value->node : node;
    if (changes[i]) append_store(l, buffers.at[i], x_int(l->x, 0), &value->type, lowered(l, value)->expr);
  }
  l->device = device;
  l->node = node;
}
