/* Loads and stores of 128 bits on a GPU, wherever one pass of a nest has four neighbours that start at a multiple of
 * four.
 *
 *   x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]      const float4 q = *(float4 *)&x[4 * i];   q.x, q.y, q.z, q.w
 */
#include "executor/emit/emitter.h"

static const char MEMBERS[QUAD] = {'x', 'y', 'z', 'w'};

static const char *quad_type(const Buffer *buffer) {
  if (is_float(buffer->dtype)) return "float4";
  return is_unsigned(buffer->dtype) ? "uint4" : "int4";
}

static const char *quad_at(Emitter *e, const Buffer *buffer, Expr *address) {
  return arena_format(e->arena, "*(%s %s *)&%s", memory_space(buffer), quad_type(buffer),
                      element_text(e, buffer, address, 0));
}

static bool exprs_have(Exprs all, const Expr *x) {
  FOR_EACH(Expr, other, all)
    if (other == x) return true;
  return false;
}

static void load_if_whole(Emitter *e, Expr *first, Exprs loads) {
  Expr *members[QUAD];
  for (int i = 0; i < QUAD; i++) {
    members[i] = x_load(e->x, first->buffer, x_plus(e->x, first->args[0], x_int(e->x, i)));
    if (members[i]->name || !exprs_have(loads, members[i])) return;
  }

  const char *place = quad_at(e, first->buffer, first->args[0]), *name = fresh_variable(e, "q");
  text_line(&e->out, "const %s %s = %s;", quad_type(first->buffer), name, place);
  for (int i = 0; i < QUAD; i++) give_name(e, members[i], arena_format(e->arena, "%s.%c", name, MEMBERS[i]));
}

void emit_quad_loads(Emitter *e, Exprs roots) {
  Exprs parts = x_parts(e->x, roots, false), loads = {0};
  FOR_EACH(Expr, part, parts)
    if (part->kind == X_LOAD && !lives_in_registers(part->buffer) && !(part->has & HAS_CHECK))
      PUSH(e->arena, loads, part);

  FOR_EACH(Expr, load, loads)
    if (starts_a_quad(load->buffer, load->args[0])) load_if_whole(e, load, loads);
}

static bool store_a_quad(Emitter *e, const Store *stores) {
  for (int i = 0; i < QUAD; i++) {
    const Store *store = &stores[i];
    bool is_next = store->buffer == stores->buffer && store->address == x_plus(e->x, stores->address, x_int(e->x, i));
    if (!is_next || store->adds || store->guard != stores->guard) return false;
  }
  return starts_a_quad(stores->buffer, stores->address);
}

bool emit_quad_store(Emitter *e, const Store *stores, const char *const *values) {
  if (!store_a_quad(e, stores)) return false;

  const char *place = quad_at(e, stores->buffer, stores->address), *guard = guard_text(e, stores);
  text_line(&e->out, "%s%s = QUAD_OF(%s, %s, %s, %s, %s);", guard, place, quad_type(stores->buffer), values[0],
            values[1], values[2], values[3]);
  return true;
}
