/* Loop nests and control flow as source text, for CPUs and GPUs alike. */
#include "executor/emit/emit.h"

#include <inttypes.h>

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
  /* A whole vector is far quicker to load and store than a part of one, so the last starts early if it may. */
  int early = vector && start && !loop->begin && e->nest->may_repeat ? e->nest->width - active : 0;
  if (vector) text_line(&e->out, "const i64 %s = %" PRId64 ";", open_index(e, loop->index), start - early);
  begin_vectors(e, loop->index, stores, active + early);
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

void emit_stop(Emitter *e) {
  if (e->p->can_fail && !e->gpu) text_line(&e->out, "if (UNLIKELY(*worker->stop <= key)) return;");
  if (e->kernel->can_fail && e->gpu) emit_gpu_stop(e);
}

static bool looks_for_stop(Stmt *stmt) {
  return (stmt->kind == STMT_FOR || stmt->kind == STMT_WHILE) && !stmt->generated &&
         stmt_traits(stmt) & (CAN_FAIL | CAN_HANG);
}

static bool has_barrier(Emitter *e, Stmt *stmt) {
  if (!e->gpu || e->solo || stmt->solo) return false;
  for (int i = 0; i < LENGTH(stmt->blocks); i++)
    FOR_EACH(Stmt, inner, stmt->blocks[i])
      if (has_barrier(e, inner)) return true;
  return stmt->kind == STMT_BARRIER || (looks_for_stop(stmt) && e->kernel->can_fail);
}

/* A loop with barriers that may make no trip is a branch around them, and PoCL's time to compile doubles with each of
 * those. So such a loop has a barrier before its test, in place of the one that ends a trip, and one after it. */
static bool waits_first(Emitter *e, Stmt *loop) {
  if (loop->kind != STMT_WHILE && loop->kind != STMT_FOR) return false;
  return (e->guard || loop->kind == STMT_WHILE || !x_is_const(loop->end)) && has_barrier(e, loop);
}

static const char *guard_prefix(Emitter *e) { return e->guard ? arena_format(e->arena, "%s && ", e->guard) : ""; }

static const char *condition_text(Emitter *e, const Stmt *stmt) {
  if (stmt->width) return any_lane(e, stmt->condition, stmt->width);
  return arena_format(e->arena, "%s%s", buffer_name(e, stmt->condition), e->by_value[stmt->condition->id] ? "" : "[0]");
}

static void emit_trip_start(Emitter *e, Stmt *loop) {
  if (looks_for_stop(loop)) emit_stop(e);
  if (!is_long_loop(loop) || e->gpu) return;
  text_line(&e->out, "if (UNLIKELY((budget -= %.0f) < 0) && !(budget = worker->busy(worker))) return;",
            MIN(1 + loop->work / (double)(loop->trips == UNKNOWN_TRIPS ? GUESSED_TRIPS : loop->trips),
                (double)PARALLEL_WORK));
}

static void emit_for_heading(Emitter *e, Stmt *loop) {
  EmitScope scope = scope_begin(e);
  const char *begin = emit_value(e, loop->begin), *end = emit_value(e, loop->end),
             *counter = buffer_name(e, loop->counter);
  scope_end(e, scope);
  if (waits_first(e, loop)) {
    text_line(&e->out, "for (%1$s = %2$s;; %1$s += %3$d) {", counter, begin, loop->step);
    text_line(&e->out, "BARRIER();");
    text_line(&e->out, "if (!(%s%s < %s)) break;", guard_prefix(e), counter, end);
    return;
  }
  /* A thread with at most one item needs no loop, and the compiler can then keep its addresses from trip to trip. */
  if (loop->generated && loop->step >= loop->trips && loop->step > 1)
    text_line(&e->out, "if ((%s = %s) < %s) {", counter, begin, end);
  else
    text_line(&e->out, "%6$sfor (%1$s = %2$s; %5$s%1$s < %3$s; %1$s += %4$d) {", counter, begin, end, loop->step,
              guard_prefix(e),
              e->gpu && loop->generated && loop->step == 1 && loop->solo && x_is_const(loop->end) ? "UNROLLED " : "");
}

static void emit_control(Emitter *e, Stmt *stmt) {
  const char *condition = stmt->condition ? condition_text(e, stmt) : NULL;
  Block blocks[] = {stmt->blocks[0], stmt->blocks[1]}, *last = &blocks[stmt->kind == STMT_WHILE];
  bool waits = waits_first(e, stmt);
  if (waits && last->count && LAST(*last)->kind == STMT_BARRIER) last->count--;
  if (stmt->kind == STMT_IF) text_line(&e->out, "if (%s) {", condition);
  if (stmt->kind == STMT_WHILE) text_line(&e->out, "while (1) {");
  if (stmt->kind == STMT_WHILE && waits) text_line(&e->out, "BARRIER();");
  if (stmt->kind == STMT_WHILE && e->guard) text_line(&e->out, "if (!%s) break;", e->guard);
  if (stmt->kind == STMT_FOR) emit_for_heading(e, stmt);
  if (stmt->kind != STMT_IF) emit_trip_start(e, stmt);
  emit_block(e, blocks[0]);
  if (stmt->kind == STMT_WHILE) text_line(&e->out, "if (!%s) break;", condition);
  if (stmt->kind == STMT_IF && blocks[1].count) text_line(&e->out, "} else {");
  emit_block(e, blocks[1]);
  text_line(&e->out, "}");
  if (waits) text_line(&e->out, "BARRIER();");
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

static void emit_call(Emitter *e, const Stmt *stmt) {
  Text values = {.arena = e->arena};
  FOR_EACH(Buffer, buffer, stmt->buffers) text_add(&values, "%s, ", pointer_to(e, buffer));
  emit_stop(e);
  text_line(&e->out, "if (!worker->call(worker, key, %d, %s, (void *[]){%s})) return;", stmt->site,
            emit_value(e, stmt->begin), values.chars);
}

static void emit_sort(Emitter *e, const Stmt *stmt) {
  const char *start = emit_value(e, stmt->begin);
  Buffer *const *buffers = stmt->buffers.at;
  text_line(&e->out, "worker->sort(%s + %s, %d, %" PRId64 ", %s + %s, %s);", pointer_to(e, buffers[0]), start,
            (int)buffers[0]->dtype, stmt->trips, pointer_to(e, buffers[1]), start, pointer_to(e, buffers[2]));
}

static void emit_statement(Emitter *e, Stmt *stmt) {
  EmitScope scope = scope_begin(e);
  bool solo = e->solo;
  e->nest = stmt;
  e->solo |= stmt->solo;
  if (stmt->kind == STMT_NEST)
    emit_loops(e, 0, stmt->stores);
  else if (stmt->kind == STMT_BARRIER)
    text_line(&e->out, "BARRIER();");
  else if (stmt->kind == STMT_PRINT)
    emit_print(e, stmt);
  else if (stmt->kind == STMT_CALL)
    emit_call(e, stmt);
  else if (stmt->kind == STMT_SORT)
    emit_sort(e, stmt);
  else
    emit_control(e, stmt);
  e->solo = solo;
  scope_end(e, scope);
}

/* PoCL gets barriers inside branches wrong. So a branch that holds one is flattened: every thread passes all its
 * barriers, and each stretch between them is guarded by itself.  */
void emit_guarded(Emitter *e, Block block, const char *guard) {
  bool open = false;
  FOR_EACH(Stmt, stmt, block) {
    bool waits = has_barrier(e, stmt);
    if (guard && open == waits) text_line(&e->out, open ? "}" : "if (%s) {", guard);
    open = guard && !waits;
    e->guard = waits ? guard : NULL;
    if (!waits || stmt->kind != STMT_IF) {
      emit_statement(e, stmt);

      continue;
    }
    const char *arms[] = {fresh_variable(e, "then"), fresh_variable(e, "otherwise")};
    text_line(&e->out, "const bool %1$s = %3$s%4$s, %2$s = %3$s!%1$s;", arms[0], arms[1], guard_prefix(e),
              condition_text(e, stmt));
    for (int i = 0; i < 2; i++) emit_guarded(e, stmt->blocks[i], arms[i]);
  }
  if (open) text_line(&e->out, "}");
}

void emit_block(Emitter *e, Block block) { emit_guarded(e, block, NULL); }

void declare_local(Emitter *e, const Buffer *buffer) {
  text_line(&e->out,
            buffer->count == 1 ? "%s %s = 0;"
            : e->gpu           ? "%s %s[%" PRId64 "];"
                               : "%s %s[%" PRId64 "] = {0};",
            type_name(e, buffer->dtype, false), buffer_name(e, buffer), MAX(buffer->count, 1));
}

const char *emitted_source(const Emitter *e, const char *prelude) {
  if (e->out.length > (size_t)MOST_SOURCE_MIB << 20)
    fail(e->arena->trap, BERTH_ERROR_GRAPH, NOWHERE,
         "the kernels take more than %d MiB of source: write repeated steps as a loop or a map, or use the option "
         "`interpret`",
         MOST_SOURCE_MIB);
  return arena_format(e->arena, "%s%s%s", prelude, text_string(&e->prelude), text_string(&e->out));
}

Emitter emitter_new(Program *p, int vector_bytes) {
  return (Emitter){p,
                   &p->exprs,
                   p->arena,
                   vector_bytes,
                   .gpu = !vector_bytes,
                   .prelude = {.arena = p->arena},
                   .out = {.arena = p->arena},
                   .vectors = SCALARS,
                   .by_value = NEW_ARRAY(p->arena, bool, p->buffers.count)};
}
