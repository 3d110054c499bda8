/* Feeding inputs from a file of tensors, each by its key. A key may stand for several tensors, which are then stacked:
 *
 *   "layer.*.{query,key}"      [[layer.0.query, layer.0.key], [layer.1.query, layer.1.key], ...]
 */
#include "frontend/api/flags.h"
#include "frontend/api/session.h"
#include "frontend/import/archive.h"
#include "ops/specialise.h"

#include <string.h>

enum { NEAR_KEYS = 3 };

typedef struct {
  Session *s;
  const Archive *archive;
  const Input *input;
  Type stack;   /* an axis for each `*` or list that has been met */
  Strings keys; /* that the input's stands for */
} Search;

#define REFUSE(search, ...) fail(&(search)->s->trap, BERTH_ERROR_DATA, (search)->input->node->where, __VA_ARGS__)

static const char *key_of(const Input *input) { return input->key ? input->key : input->name; }
static bool has_key(const Search *search, const char *key) { return name_get(&search->archive->entries, key); }

/* -- The keys that a pattern stands for -- */

/* Where the first `*` or list starts, and its length. NULL if there is none. */
static const char *first_choice(const char *pattern, int *length) {
  const char *start = strpbrk(pattern, "*{"), *end = start && *start == '{' ? strchr(start, '}') : start;
  if (end) *length = (int)(end - start) + 1;
  return end ? start : NULL;
}

/* The pattern with one option in place of its first choice; NULL past the end of a list. */
static const char *chosen(Arena *arena, const char *pattern, int option) {
  int length = 0;
  const char *start = first_choice(pattern, &length), *word = start + 1, *rest = start + length;
  if (*start == '*') return arena_format(arena, "%.*s%d%s", (int)(start - pattern), pattern, option, rest);

  for (; option && word < rest; option--) word += strcspn(word, ",}") + 1;
  return word < rest
             ? arena_format(arena, "%.*s%.*s%s", (int)(start - pattern), pattern, (int)strcspn(word, ",}"), word, rest)
             : NULL;
}

static const char *first_key(Arena *arena, const char *pattern) {
  for (int choices = 0; choices < MAX_RANK && first_choice(pattern, &(int){0}); choices++)
    pattern = chosen(arena, pattern, 0);
  return pattern;
}

/* A `*` counts from 0 for as long as the file has such keys. */
static void expand(Search *search, const char *pattern, int axis) {
  Arena *arena = search->s->scratch;
  const char *start = search->input->key && !has_key(search, pattern) ? first_choice(pattern, &(int){0}) : NULL;
  if (!start) {
    PUSH(arena, search->keys, pattern);
    return;
  }
  if (axis == MAX_RANK) REFUSE(search, "a tensor has at most %d axes", MAX_RANK);

  int count = 0;
  for (const char *next; (next = chosen(arena, pattern, count)); count++) {
    if (*start == '*' && count && !has_key(search, first_key(arena, next))) break;
    expand(search, next, axis + 1);
  }

  if (axis < search->stack.rank && search->stack.dims[axis] && search->stack.dims[axis] != count)
    REFUSE(search, "in %s, \"%s\" stands for %d tensors, which is not as many as its neighbours", search->archive->path,
           pattern, count);
  search->stack.dims[axis] = count;
  search->stack.rank = MAX(search->stack.rank, axis + 1);
}

/* -- Reading -- */

static const char *near_keys(Arena *arena, const char *key, Strings offered) {
  Strings near = nearest_names(arena, key, offered, NEAR_KEYS);
  Text text = {.arena = arena};
  EACH(i, near) text_add(&text, "%s\"%s\"", i ? ", " : "; the nearest: ", near.at[i]);
  return text_string(&text);
}

static Tensor *read_one(const Search *search, const char *key) {
  Tensor *tensor = archive_read(search->archive, key);
  if (tensor) return tensor;
  REFUSE(search, "%s has no tensor \"%s\", which is a part of `%s`%s", search->archive->path, key, search->input->name,
         near_keys(search->s->scratch, key, search->archive->keys));
}

static Tensor *stacked(const Search *search) {
  Arena *arena = search->s->scratch;
  Tensor *first = read_one(search, search->keys.at[0]);
  if (!search->stack.rank) return first;

  Type type = search->stack;
  if (type_count(&type) != search->keys.count || type.rank + first->type.rank > MAX_RANK)
    REFUSE(search, "the tensors \"%s\" in %s do not make one of at most %d axes", key_of(search->input),
           search->archive->path, MAX_RANK);
  type.dtype = first->type.dtype;
  for (int axis = 0; axis < first->type.rank; axis++) type.dims[type.rank++] = first->type.dims[axis];

  Tensor *whole = arena_adopt_tensor(arena, tensor_new(arena->trap, &type, search->input->node->where));
  char *end = whole->data;
  EACH(i, search->keys) {
    const Tensor *part = i ? read_one(search, search->keys.at[i]) : first;
    if (!type_equal(&part->type, &first->type))
      REFUSE(search, "\"%s\" is %s and \"%s\" is %s, so `%s` cannot stack them", search->keys.at[0],
             type_string(arena, &first->type), search->keys.at[i], type_string(arena, &part->type),
             search->input->name);
    end = mempcpy(end, part->data, type_bytes(&part->type));
  }
  return whole;
}

/* The tensor in the input's dtype, once its shape has been checked. */
static Tensor *fitted(const Search *search, Tensor *tensor) {
  Arena *arena = search->s->scratch;
  const Input *input = search->input;
  Type type = tensor->type;
  type.dtype = input->declared.dtype;
  if (!input->any_rank && !type_compatible(&input->declared, &type))
    REFUSE(search, "the input `%s` is declared as %s, but \"%s\" in %s is %s", input->name,
           input_type_string(arena, input, (Bounds){0}), key_of(input), search->archive->path,
           type_string(arena, &tensor->type));
  if (type.dtype == tensor->type.dtype) return tensor;

  berth_error *error = berth_tensor_convert(tensor, type.dtype, &tensor);
  if (!error) return arena_adopt_tensor(arena, tensor);

  arena_adopt_error(arena, error);
  fail(arena->trap, berth_error_code(error), input->node->where, "in \"%s\" of %s, %s", key_of(input),
       search->archive->path, berth_error_message(error));
}

/* -- Feeding -- */

/* A later file may still have the key, so this waits for a run that lacks the input. */
static void note_absence(Session *s, int slot, const char *key) {
  const char *near = near_keys(s->scratch, key, s->offered_keys);
  s->absences[slot] = arena_format(&s->arena, ": there is no tensor \"%s\" in %s%s", key, s->offering_paths, near);
}

static void remember_keys(Session *s, const Archive *archive) {
  if (!s->absences) s->absences = NEW_ARRAY(&s->arena, const char *, s->graph->inputs.count);
  s->offering_paths = s->offering_paths ? arena_format(&s->arena, "%s or %s", s->offering_paths, archive->path)
                                        : arena_string(&s->arena, archive->path);
  FOR_EACH(const char, key, archive->keys) PUSH(&s->arena, s->offered_keys, arena_string(&s->arena, key));
}

static bool is_given(const char *name, const char *const *assignments) {
  for (; assignments && *assignments; assignments++)
    if (!strncmp(*assignments, name, strlen(name)) && (*assignments)[strlen(name)] == '=') return true;
  return false;
}

static void warn_of_conversions(Session *s, const char *path, int count, const Input *first, Dtype from) {
  const char *others = count > 1 ? arena_format(s->scratch, ", and %d more", count - 1) : "";
  const char *line =
      arena_format(s->scratch, "note: converted \"%s\" in %s from %s to %s for `%s`%s", key_of(first), path,
                   berth_dtype_name(from), berth_dtype_name(first->declared.dtype), first->name, others);
  session_log(s, BERTH_LOG_WARNING, (Strings){&line, 1, 0});
}

/* Everything is read and checked before any input changes. The tensors last as long as `holder`. */
static Tensor **read_inputs(Session *s, Arena *holder, const char *path, const char *const *except) {
  const Archive *archive = archive_open(s->scratch, path);
  Tensor **tensors = NEW_ARRAY(holder, Tensor *, s->graph->inputs.count);
  const Input *first_converted = NULL;
  Dtype first_dtype = BERTH_F32;
  int converted = 0;
  bool has_remembered = false;

  EACH(i, s->graph->inputs) {
    Search search = {s, archive, .input = &s->graph->inputs.at[i]};
    if (is_given(search.input->name, except)) continue;

    expand(&search, key_of(search.input), 0);
    if (!has_key(&search, search.keys.at[0])) {
      if (s->fed[i] || search.input->node->args.count) continue;
      if (!has_remembered) remember_keys(s, archive);
      has_remembered = true;
      note_absence(s, i, search.keys.at[0]);
      continue;
    }

    Tensor *found = stacked(&search);
    tensors[i] = arena_adopt_tensor(holder, berth_tensor_retain(fitted(&search, found)));
    if (tensors[i] == found || converted++) continue;
    first_converted = search.input;
    first_dtype = found->type.dtype;
  }

  if (converted) warn_of_conversions(s, path, converted, first_converted, first_dtype);
  return tensors;
}

static berth_error *feed_all(Session *s, Arena *holder, const char *path, const char *const *except) {
  IN_SESSION(s);
  Tensor **tensors = read_inputs(s, holder, path, except);
  EACH(i, s->graph->inputs)
    if (tensors[i]) fail_if(&s->trap, berth_feed(s, s->graph->inputs.at[i].name, tensors[i]));
  return NULL;
}

berth_error *feed_from_except(berth_session *s, const char *path, const char *const *assignments) {
  Arena holder = {.trap = &s->trap};
  berth_error *error = feed_all(s, &holder, path, assignments);
  arena_free(&holder);
  arena_free(s->scratch);
  return error;
}

berth_error *berth_feed_from(berth_session *s, const char *path) {
  return s && path ? feed_from_except(s, path, NULL) : NULL_ARGUMENT();
}
