/* Kernels, control flow and loop nests as C for a CPU. The text includes no header, which keeps compiling quick. */
#include "executor/abi.h"
#include "executor/emit.h"

#include <inttypes.h>

static const char PRELUDE[] =
    "typedef float f32;\n"
    "typedef double f64;\n"
    "typedef __INT32_TYPE__ i32;\n"
    "typedef __INT64_TYPE__ i64;\n"
    "typedef __UINT8_TYPE__ u8;\n"
    "typedef __UINT32_TYPE__ u32;\n"
    "typedef __UINT64_TYPE__ u64;\n"
    "#define INFINITY __builtin_inff()\n"
    "#define NAN __builtin_nanf(\"\")\n"
    "#define INLINE static inline __attribute__((always_inline))\n"
    "#define UNROLLED _Pragma(\"GCC unroll 16\")\n"
    "#define UNLIKELY(condition) __builtin_expect(condition, 0)\n"
    "#define CHOOSE(condition, a, b) ((condition) ? (a) : (b))\n"
    "#define BLEND(mask, a, b) ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & "
    "(__typeof__(mask))(b))))\n"
    "#define SPLAT(type, scalar) ((scalar) - (type){0})\n"
    "#define FAULT(site, value, position, lane) worker->fault(worker, key, site, value, position, lane)\n"
    "typedef struct Worker {\n"
#define FIELD(...) "  " #__VA_ARGS__ ";\n"
    WORKER_FIELDS
#undef FIELD
    "} Worker;\n";

static void emit_loops(Emitter *e, int level, Stores stores);

/* Does `count` iterations or vectors from the open index on, or from `start` if the index is not open. */
static void emit_pass(Emitter *e, int level, Stores stores, Expr *start, int count) {
  Expr *index = e->nest->loops.at[level].index;
  int lanes = index->slot == e->nest->vector_slot ? e->nest->width : 1;
  /* Inner loops vary fastest among the copies, which keeps a tile's scalars alive for the shortest time. */
  Stores copies = {NEW_ARRAY(e->arena, Store, stores.count * count), stores.count * count, 0};
  for (int u = 0; u < count; u++) {
    Substitution shift = {0};
    substitution_add(&shift, index, x_op(e->x, OP_ADD, start, x_int(e->x, (int64_t)u * lanes)));
    Stores shifted = stores_substituted(e->p, stores, &shift);
    EACH(i, shifted) copies.at[i * count + u] = shifted.at[i];
  }
  emit_loops(e, level + 1, copies);
}

static void begin_vectors(Emitter *e, const Expr *index, Stores stores, int active) {
  if (index->slot != e->nest->vector_slot) return;
  e->vectors =
      (Vectors){index->slot, e->nest->width, active, widest_element(e->x, store_values(e->p, stores), index->slot)};
}

/* What is left after the last whole pass. A loop in chunks does it in the last one. */
static void emit_leftover(Emitter *e, int level, Stores stores, int64_t start, int count, int active) {
  const Loop *loop = &e->nest->loops.at[level];
  if (!count || !active) return;
  EmitScope scope = scope_begin(e);
  if (loop->begin)
    text_line(&e->out, "if (%s + %" PRId64 " >= %" PRId64 ") {", emit_value(e, loop->begin), loop->chunk,
              x_extent(loop->index));
  else
    text_line(&e->out, "{");
  bool vector = loop->index->slot == e->nest->vector_slot;
  if (vector) text_line(&e->out, "const i64 %s = %" PRId64 ";", open_index(e, loop->index), start);
  begin_vectors(e, loop->index, stores, active);
  emit_pass(e, level, stores, vector ? loop->index : x_int(e->x, start), count);
  text_line(&e->out, "}");
  scope_end(e, scope);
}

static void emit_loops(Emitter *e, int level, Stores stores) {
  if (level == e->nest->loops.count) {
    emit_stores(e, stores);
    return;
  }
  const Loop *loop = &e->nest->loops.at[level];
  int lanes = loop->index->slot == e->nest->vector_slot ? e->nest->width : 1;
  int64_t extent = x_extent(loop->index), step = (int64_t)loop->unroll * lanes;
  int64_t whole = extent == step && !loop->begin ? 0 : extent / step * step, rest = extent - whole;
  const char *begin = loop->begin ? emit_value(e, loop->begin) : "0", *end = arena_format(e->arena, "%" PRId64, whole);
  emit_invariants(e, store_roots(e->p, stores));
  if (whole) {
    EmitScope scope = scope_begin(e);
    if (loop->begin)
      end = arena_format(e->arena, "CHOOSE(%1$s + %2$" PRId64 " < %3$s, %1$s + %2$" PRId64 ", %3$s)", begin,
                         loop->chunk, end);
    text_line(&e->out, "for (i64 %1$s = %2$s; %1$s < %3$s; %1$s += %4$" PRId64 ") {", open_index(e, loop->index), begin,
              end, step);
    begin_vectors(e, loop->index, stores, lanes);
    emit_pass(e, level, stores, loop->index, loop->unroll);
    text_line(&e->out, "}");
    scope_end(e, scope);
  }
  emit_leftover(e, level, stores, whole, (int)(rest / lanes), lanes);
  emit_leftover(e, level, stores, extent - rest % lanes, 1, (int)(rest % lanes));
}

static const char *pointer_to(Emitter *e, const Buffer *buffer) {
  return arena_format(e->arena, "%s%s", e->by_value[buffer->id] ? "&" : "", buffer_name(e, buffer));
}

static void emit_stop(Emitter *e) {
  if (e->can_fail) text_line(&e->out, "if (UNLIKELY(*worker->stop <= key)) return;");
}

static void emit_block(Emitter *e, Block block);

static void emit_trip_start(Emitter *e, Stmt *loop) {
  if (!loop->generated && stmt_traits(loop) & (CAN_FAIL | CAN_HANG)) emit_stop(e);
  if (loop->trips != UNKNOWN_TRIPS) return;
  text_line(&e->out, "if (UNLIKELY((budget -= %.0f) < 0)) budget = worker->busy(worker);",
            MIN(1 + loop->work / GUESSED_TRIPS, (double)PARALLEL_WORK));
}

static void emit_control(Emitter *e, Stmt *stmt) {
  const char *condition = stmt->condition ? buffer_name(e, stmt->condition) : NULL;
  if (stmt->kind == STMT_IF) text_line(&e->out, "if (%s) {", condition);
  if (stmt->kind == STMT_WHILE) text_line(&e->out, "for (;;) {");
  if (stmt->kind == STMT_FOR) {
    EmitScope scope = scope_begin(e);
    const char *begin = emit_value(e, stmt->begin), *end = emit_value(e, stmt->end);
    scope_end(e, scope);
    text_line(&e->out, "for (%1$s = %2$s; %1$s < %3$s; %1$s++) {", buffer_name(e, stmt->counter), begin, end);
  }
  if (stmt->kind != STMT_IF) emit_trip_start(e, stmt);
  emit_block(e, stmt->blocks[0]);
  if (stmt->kind == STMT_WHILE) text_line(&e->out, "if (!%s) break;", condition);
  if (stmt->kind == STMT_IF && stmt->blocks[1].count) text_line(&e->out, "} else {");
  emit_block(e, stmt->blocks[1]);
  text_line(&e->out, "}");
}

static void emit_print(Emitter *e, const Stmt *stmt) {
  Text values = {.arena = e->arena};
  FOR_EACH(Buffer, buffer, stmt->buffers)
    if (e->by_value[buffer->id])
      text_add(&values, "&(%s){%s}, ", type_name(e, buffer->dtype, false), buffer_name(e, buffer));
    else
      text_add(&values, "%s, ", buffer_name(e, buffer));
  emit_stop(e);
  text_line(&e->out, "worker->print(worker, %d, (const void *[]){%s0});", stmt->site, text_string(&values));
}

static void emit_sort(Emitter *e, const Stmt *stmt) {
  const char *start = emit_value(e, stmt->begin);
  Buffer *const *buffers = stmt->buffers.at;
  text_line(&e->out, "worker->sort(%s + %s, %d, %" PRId64 ", %s + %s, %s);", pointer_to(e, buffers[0]), start,
            (int)buffers[0]->dtype, stmt->trips, pointer_to(e, buffers[1]), start, pointer_to(e, buffers[2]));
}

static void emit_block(Emitter *e, Block block) {
  FOR_EACH(Stmt, stmt, block) {
    EmitScope scope = scope_begin(e);
    e->nest = stmt;
    if (stmt->kind == STMT_NEST)
      emit_loops(e, 0, stmt->stores);
    else if (stmt->kind == STMT_PRINT)
      emit_print(e, stmt);
    else if (stmt->kind == STMT_SORT)
      emit_sort(e, stmt);
    else
      emit_control(e, stmt);
    scope_end(e, scope);
  }
}

/* A scalar in memory is held in a variable while the kernel runs, unless other tasks may write it too. */
static void declare_buffers(Emitter *e, const Kernel *kernel) {
  FOR_EACH(Buffer, buffer, kernel->buffers) e->by_value[buffer->id] = buffer->count == 1;
  FOR_EACH(Buffer, buffer, kernel->written) e->by_value[buffer->id] &= buffer->home || kernel->tasks == 1;
  FOR_EACH(Buffer, buffer, kernel->buffers) {
    const char *type = type_name(e, buffer->dtype, false), *name = buffer_name(e, buffer);
    if (lives_in_registers(buffer))
      text_line(&e->out, e->by_value[buffer->id] ? "%s %s = 0;" : "%s %s[%" PRId64 "];", type, name,
                MAX(buffer->count, 1));
    else if (buffer->home)
      text_line(&e->out, "%1$s *const %2$s = (%1$s *)(worker->scratch + %3$" PRId64 ");", type, name, buffer->offset);
    else if (e->by_value[buffer->id])
      text_line(&e->out, "%1$s %2$s = *(%1$s *)worker->memory[%3$d];", type, name, buffer->id);
    else
      text_line(&e->out, "%s *const %s = worker->memory[%d];", type, name, buffer->id);
  }
}

static void emit_kernel(Emitter *e, const Kernel *kernel) {
  e->kernel = kernel;
  e->variables = 0;
  text_line(&e->out, "\nstatic void kernel%d(Worker *worker, i64 first, i64 last) {", kernel->number);
  declare_buffers(e, kernel);
  text_line(&e->out, "i64 key = worker->first_key, budget = worker->budget;");
  if (kernel->task) text_line(&e->out, "for (%1$s = first; %1$s < last; %1$s++) {", buffer_name(e, kernel->task));
  if (kernel->tasks_are_lanes && e->can_fail) {
    text_line(&e->out, "key = worker->first_key + %s;", buffer_name(e, kernel->task));
    emit_stop(e);
  }
  emit_block(e, kernel->body);
  if (kernel->task) text_line(&e->out, "}");
  FOR_EACH(Buffer, buffer, kernel->written)
    if (e->by_value[buffer->id] && !buffer->home)
      text_line(&e->out, "*(%s *)worker->memory[%d] = %s;", type_name(e, buffer->dtype, false), buffer->id,
                buffer_name(e, buffer));
  text_line(&e->out, "worker->budget = budget;");
  text_line(&e->out, "}");
}

const char *emit_cpu(Program *p, int vector_bytes) {
  Emitter e = {p,
               &p->exprs,
               p->arena,
               vector_bytes,
               .prelude = {.arena = p->arena},
               .out = {.arena = p->arena},
               .vectors = SCALARS,
               .by_value = NEW_ARRAY(p->arena, bool, p->buffers.count)};
  FOR_EACH(Stmt, stmt, p->body) e.can_fail |= stmt_traits(stmt) & CAN_FAIL;
  FOR_EACH(Kernel, kernel, p->kernels) emit_kernel(&e, kernel);
  text_line(&e.out, "\nvoid (*const berth_kernels[])(Worker *, i64, i64) = {");
  FOR_EACH(Kernel, kernel, p->kernels) text_line(&e.out, "kernel%d,", kernel->number);
  text_line(&e.out, "};");
  return arena_format(p->arena, "%s%s%s", PRELUDE, text_string(&e.prelude), e.out.chars);
}
