#include "executor/program.h"

#define LONG_WORK 1e7

Buffer *buffer_new(Program *p, const char *purpose, Dtype dtype, int64_t count, const Node *node) {
  Buffer *buffer = NEW(p->arena, Buffer);
  *buffer = (Buffer){.id = p->buffers.count, .dtype = dtype, .count = count, .purpose = purpose, .node = node};
  PUSH(p->arena, p->buffers, buffer);
  return buffer;
}

bool buffers_have(Buffers buffers, const Buffer *buffer) {
  FOR_EACH(Buffer, other, buffers)
    if (other == buffer) return true;
  return false;
}

Buffer *counter_new(Program *p, const char *purpose, int64_t trips, const Node *node) {
  Buffer *counter = buffer_new(p, purpose, BERTH_I64, 1, node);
  counter->has_range = true;
  counter->high = trips == UNKNOWN_TRIPS ? INT64_MAX : trips - 1;
  return counter;
}

Expr *x_scalar(Program *p, Buffer *buffer) { return x_load(&p->exprs, buffer, x_int(&p->exprs, 0)); }

Stmt *stmt_new(Program *p, StmtKind kind, const Node *node, int device) {
  Stmt *stmt = NEW(p->arena, Stmt);
  *stmt = (Stmt){.kind = kind, .node = node, .device = device, .vector_slot = NO_SLOT, .unroll_slot = NO_SLOT};
  return stmt;
}

Stmt *nest_new(Program *p, const Node *node, int device, Exprs indices, Store store) {
  Stmt *nest = stmt_new(p, STMT_NEST, node, device);
  FOR_EACH(Expr, index, indices)
    if (!x_is_const(index)) PUSH(p->arena, nest->loops, (Loop){.index = index, .unroll = 1});
  PUSH(p->arena, nest->stores, store);
  return nest;
}

Stmt *for_new(Program *p, const Node *node, int device, Buffer *counter, int64_t trips) {
  Stmt *loop = stmt_new(p, STMT_FOR, node, device);
  loop->counter = counter;
  loop->trips = trips;
  loop->step = 1;
  loop->begin = x_int(&p->exprs, 0);
  loop->end = x_int(&p->exprs, trips);
  return loop;
}

Exprs store_values(Program *p, Stores stores) {
  Exprs values = {0};
  EACH(i, stores) PUSH(p->arena, values, stores.at[i].value);
  return values;
}

Exprs store_roots(Program *p, Stores stores) {
  Exprs roots = {0};
  EACH(i, stores) {
    PUSH(p->arena, roots, stores.at[i].value);
    PUSH(p->arena, roots, stores.at[i].address);
  }
  return roots;
}

Stores stores_substituted(Program *p, Stores stores, const Substitution *s) {
  Stores result = {0};
  EACH(i, stores) {
    Store store = stores.at[i];
    store.address = x_canonical(&p->exprs, x_substitute(&p->exprs, store.address, s));
    store.value = x_substitute(&p->exprs, store.value, s);
    if (store.guard) store.guard = x_substitute(&p->exprs, store.guard, s);
    PUSH(p->arena, result, store);
  }
  return result;
}

Exprs nest_indices(Program *p, const Stmt *nest) {
  Exprs indices = {0};
  EACH(i, nest->loops) PUSH(p->arena, indices, nest->loops.at[i].index);
  return indices;
}

Slots nest_slots(const Stmt *nest) {
  Slots slots = 0;
  EACH(i, nest->loops) slots |= nest->loops.at[i].index->free;
  EACH(i, nest->stores) slots |= nest->stores.at[i].value->bound | nest->stores.at[i].address->bound;
  return slots;
}

double nest_iterations(const Stmt *nest) {
  double iterations = 1;
  EACH(i, nest->loops)
    iterations *= (double)(nest->loops.at[i].begin ? nest->loops.at[i].chunk : x_extent(nest->loops.at[i].index));
  return iterations;
}

void stmt_walk(Stmt *stmt, void (*visit)(Stmt *, void *), void *context) {
  visit(stmt, context);
  for (int i = 0; i < LENGTH(stmt->blocks); i++)
    FOR_EACH(Stmt, inner, stmt->blocks[i]) stmt_walk(inner, visit, context);
  FOR_EACH(Kernel, kernel, stmt->kernels)
    FOR_EACH(Stmt, inner, kernel->body) stmt_walk(inner, visit, context);
}

typedef struct {
  Program *p;
  TouchFn touch;
  void *context;
} Touching;

static bool touch_load(Expr *x, void *touching) {
  const Touching *t = touching;
  if (x->kind == X_LOAD) t->touch(x->buffer, false, t->context);
  return x->reads;
}

static void touch_expr(Touching *t, Expr *x) {
  if (x) x_walk(&t->p->exprs, ONE_EXPR(x), touch_load, t);
}

static void touch_own(Stmt *stmt, void *touching) {
  Touching *t = touching;
  touch_expr(t, stmt->begin);
  touch_expr(t, stmt->end);
  EACH(i, stmt->loops) touch_expr(t, stmt->loops.at[i].begin);
  EACH(i, stmt->stores) {
    const Store *store = &stmt->stores.at[i];
    touch_expr(t, store->value);
    touch_expr(t, store->address);
    touch_expr(t, store->guard);
    if (store->adds) t->touch(store->buffer, false, t->context);
  }
  EACH(i, stmt->stores) t->touch(stmt->stores.at[i].buffer, true, t->context);
  if (stmt->condition) t->touch(stmt->condition, false, t->context);
  if (stmt->counter) t->touch(stmt->counter, true, t->context);
  if (stmt->kind != STMT_FOR)
    EACH(i, stmt->buffers)
      t->touch(stmt->buffers.at[i],
               stmt->kind == STMT_SORT ? i : stmt->kind == STMT_CALL && i == stmt->buffers.count - 1, t->context);
}

void stmt_touches(Program *p, Stmt *stmt, bool deep, TouchFn touch, void *context) {
  Touching touching = {p, touch, context};
  if (deep)
    stmt_walk(stmt, touch_own, &touching);
  else
    touch_own(stmt, &touching);
}

bool is_long_loop(const Stmt *stmt) {
  return stmt->trips == UNKNOWN_TRIPS || (stmt->kind == STMT_FOR && !stmt->generated && stmt->work >= LONG_WORK);
}

static void add_traits(Stmt *stmt, void *context) {
  unsigned *traits = context;
  if (stmt->kind == STMT_PRINT || stmt->kind == STMT_CALL) *traits |= stmt->node->traits;
  if (stmt->trips == UNKNOWN_TRIPS) *traits |= CAN_HANG;
  EACH(i, stmt->stores)
    if ((stmt->stores.at[i].value->has | stmt->stores.at[i].address->has) & HAS_CHECK) *traits |= CAN_FAIL;
}

unsigned stmt_traits(Stmt *stmt) {
  unsigned traits = 0;
  stmt_walk(stmt, add_traits, &traits);
  return traits;
}
