/* A carry whose next value reads its neighbours, as in a stencil or `x @ m`, is lowered to a value and then a copy.
 * Here it gets two halves that take turns, so that each trip writes straight into the half that the next will read.
 * Where trips change only a part of it, both halves start with the rest. */
#include "executor/schedule/schedule.h"

enum { FEWEST_ELEMENTS = 64, FEWEST_TRIPS = 4, PAGE_BYTES = 4096 };

typedef struct {
  Scheduler *s;
  const Stmt *copy;
  Buffer *carry, *next, *both;
  Expr *halves[2]; /* where the carry is, and where its next value goes */
  const Stmt *at, *maker;
  int next_uses;
  bool fits, copied, touches_next, touches_either;
} Turns;

static void note_touch(Buffer *buffer, bool writes, void *turns) {
  Turns *t = turns;
  t->fits &= buffer != t->carry || !writes || t->at == t->copy;
  t->touches_next |= buffer == t->next;
  t->touches_either |= buffer == t->next || buffer == t->carry;
}

static bool touches_either(Turns *t, Stmt *stmt, bool deep) {
  t->at = stmt;
  t->touches_next = t->touches_either = false;
  stmt_touches(t->s->p, stmt, deep, note_touch, t);
  return t->touches_either;
}

static void survey(Stmt *stmt, void *turns) {
  Turns *t = turns;
  if (touches_either(t, stmt, false)) t->fits &= stmt->kind == STMT_NEST && !on_gpu(t->s->p, stmt->device);
  t->fits &= !buffers_have(stmt->buffers, t->next) && !(t->touches_next && t->copied);
  if (t->touches_next && !t->next_uses++) t->maker = stmt;
  t->copied |= stmt == t->copy;
}

static bool is_whole(const Turns *t) {
  const Store *store = &t->copy->stores.at[0];
  return !store->adds && t->next->count == t->carry->count && store->address == store->value->args[0] &&
         nest_iterations(t->copy) == (double)t->carry->count;
}

/* Earlier buffers than `first_own` are shared with other lanes. */
static bool can_take_turns(Turns *t, Stmt *loop, int first_own) {
  const Store *store = &t->copy->stores.at[0];
  if (store->value->kind != X_LOAD || t->copy->ordered || store->address->reads || store->buffer->id < first_own ||
      store->buffer->id >= loop->first_local || store->value->buffer->id < loop->first_local ||
      (store->buffer->count < FEWEST_ELEMENTS && !t->s->forced))
    return false;
  t->carry = store->buffer;
  t->next = store->value->buffer;
  stmt_walk(loop, survey, t);
  if (!t->fits || !is_used_only_by(t->s, t->next, t->next_uses)) return false;
  return is_whole(t) ||
         (t->next_uses == 2 && t->maker->stores.at[0].address == store->value->args[0] &&
          nest_iterations(t->maker) == nest_iterations(t->copy) && t->next->count == (int64_t)nest_iterations(t->copy));
}

static Expr *load_from_half(Expr *x, void *turns) {
  Turns *t = turns;
  if (x->buffer != t->carry && x->buffer != t->next) return x->reads ? NULL : x;
  Expr *address = x_rewrite(t->s->x, x->args[0], load_from_half, t);
  return x_load(t->s->x, t->both, x_scale_add(t->s->x, t->halves[x->buffer == t->next], 1, address));
}

static void use_halves(Stmt *stmt, void *turns) {
  Turns *t = turns;
  if (stmt == t->copy || !touches_either(t, stmt, false)) return;
  Store *store = &stmt->stores.at[0];
  store->value = x_rewrite(t->s->x, store->value, load_from_half, t);
  store->address = x_rewrite(t->s->x, store->address, load_from_half, t);
  if (store->buffer != t->next) return;
  const Store *copy = &t->copy->stores.at[0];
  if (copy->adds)
    store->value = x_op(t->s->x, OP_ADD, load_from_half(x_load(t->s->x, t->carry, copy->address), t), store->value);
  store->buffer = t->both;
  store->address = x_scale_add(t->s->x, t->halves[1], 1, is_whole(t) ? store->address : copy->address);
}

static Stmt *fill(const Turns *t, Expr *index, Buffer *buffer, Expr *address, Expr *value) {
  return nest_new(t->s->p, t->carry->node, t->copy->device, ONE_EXPR(index),
                  (Store){buffer, address, value, .adds = false});
}

/* The nest that has just given the carry its first value can as well write the first half. */
static bool start_in_half(Turns *t, Block before) {
  int i = before.count - 1;
  while (i >= 0 && !touches_either(t, before.at[i], true)) i--;
  Stmt *nest = i < 0 || before.at[i]->kind != STMT_NEST ? NULL : before.at[i];
  if (!nest || nest->device != t->copy->device || nest->stores.at[0].buffer != t->carry || !can_repeat(t->s, nest) ||
      nest_iterations(nest) != (double)t->carry->count)
    return false;
  nest->stores.at[0].buffer = t->both;
  return true;
}

/* A load waits for an earlier store to the same place in another page, so the halves start half a page apart. */
static int64_t half_bytes(int64_t bytes) {
  return bytes <= PAGE_BYTES / 2 ? round_up(bytes, TENSOR_ALIGNMENT) : round_up(bytes, PAGE_BYTES) + PAGE_BYTES / 2;
}

/* Returns the statement that puts the last value in the carry's own buffer. */
static Stmt *take_turns(Turns *t, Stmt *loop, Stmt **copy, Block *before) {
  Scheduler *s = t->s;
  int64_t count = t->carry->count, half = half_bytes(buffer_bytes(t->carry)) / dtype_size(t->carry->dtype);
  t->both = buffer_new(s->p, "halves", t->carry->dtype, 2 * half, t->carry->node);
  Buffer *turn = counter_new(s->p, "turn", 2, loop->node);
  Expr *zero = x_int(s->x, 0), *i = x_index(s->x, 0, count),
       *other = x_op(s->x, OP_SUB, x_int(s->x, 1), x_scalar(s->p, turn));
  t->halves[0] = x_scale_add(s->x, x_scalar(s->p, turn), half, zero);
  t->halves[1] = x_scale_add(s->x, other, half, zero);
  stmt_walk(loop, use_halves, t);
  if (!start_in_half(t, *before)) PUSH(s->arena, *before, fill(t, i, t->both, i, x_load(s->x, t->carry, i)));
  if (!is_whole(t))
    PUSH(s->arena, *before, fill(t, i, t->both, x_scale_add(s->x, i, 1, x_int(s->x, half)), x_load(s->x, t->both, i)));
  PUSH(s->arena, *before, fill(t, zero, turn, zero, zero));
  *copy = fill(t, zero, turn, zero, other);
  return fill(t, i, t->carry, i, x_load(s->x, t->both, x_scale_add(s->x, t->halves[0], 1, i)));
}

Block alternate_carries(Scheduler *s, Block block, int first_own) {
  Block out = {0};
  FOR_EACH(Stmt, loop, block) {
    Block after = {0}, *body = &loop->blocks[loop->kind == STMT_WHILE];
    bool repeats = (loop->kind == STMT_WHILE || loop->kind == STMT_FOR) && !loop->parallel &&
                   !on_gpu(s->p, loop->device) &&
                   (loop->trips == UNKNOWN_TRIPS || loop->trips >= FEWEST_TRIPS || s->forced);
    for (int i = 0; repeats && i < body->count; i++) {
      Turns turns = {s, body->at[i], .fits = true};
      if (body->at[i]->kind == STMT_NEST && can_take_turns(&turns, loop, first_own))
        PUSH(s->arena, after, take_turns(&turns, loop, &body->at[i], &out));
    }
    for (int i = 0; i < LENGTH(loop->blocks); i++)
      loop->blocks[i] = alternate_carries(s, loop->blocks[i], loop->parallel ? loop->first_local : first_own);
    PUSH(s->arena, out, loop);
    FOR_EACH(Stmt, stmt, after) PUSH(s->arena, out, stmt);
  }
  return out;
}
