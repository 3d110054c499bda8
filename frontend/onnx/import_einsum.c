/* Einsum. Each label gets an axis, those of the result first. An operand is indexed by a range along the axis of each
 * of its labels, which transposes it and takes its diagonals at once:
 *
 *   "ik,kj->ij"     =>     sum(a[i, k] * b[k, j], axis=2)     where i is range(n)[:, None, None], and so on */
#include "frontend/onnx/import.h"

#include <string.h>

/* The axes that `...` stands for get digits, counted from the back, since they broadcast. */
static const char DIGITS[] = "76543210";

static char *spelt_out(Importer *im, const char *term, int hidden) {
  const char *dots = strstr(term, "...");
  if (!dots) return arena_string(im->arena, term);

  const char *digits = DIGITS + MAX_RANK - clamp(hidden, 0, MAX_RANK);
  return arena_format(im->arena, "%.*s%s%s", (int)(dots - term), term, digits, dots + strlen("..."));
}

static int count_in(const char *text, char label) {
  int count = 0;
  for (; *text; text++) count += *text == label;
  return count;
}

/* With no arrow, the result has the labels that stand once, in the order of the alphabet. */
static const char *implied_result(Importer *im, const char *left) {
  Text result = {.arena = im->arena};
  text_add(&result, "...");
  for (int label = 'A'; label <= 'z'; label++)
    if (count_in(left, (char)label) == 1) text_add(&result, "%c", label);
  return result.chars;
}

static char *without_spaces(Importer *im) {
  const Onnx__Attribute *given = attribute_of(im->node, "equation");
  char *equation = arena_string(im->arena, given ? bytes_as_string(im->arena, given->s) : ""), *end = equation;
  for (const char *c = equation; *c; c++)
    if (*c != ' ') *end++ = *c;
  *end = '\0';
  return equation;
}

static Value *aligned(Importer *im, Value *x, const char *own, const char *labels) {
  Values picks = {0};
  for (int axis = 0; axis < x->type.rank; axis++)
    PUSH(im->arena, picks,
         places_along(im, size_along(im->g, x, axis), (int)(strchr(labels, own[axis]) - labels), (int)strlen(labels)));
  return picks.count ? add_at_picks(im->g, OP_INDEX, x, picks, NULL) : x;
}

static _Noreturn void refuse_equation(Importer *im) {
  graph_fail(im->g, "its equation, \"%s\", does not fit its inputs", without_spaces(im));
}

void translate_einsum(Importer *im) {
  char *left = without_spaces(im), *arrow = strstr(left, "->");
  if (arrow) *arrow = '\0';
  const char *result = arrow ? arrow + strlen("->") : implied_result(im, left);

  /* The labels of each operand. */
  Strings terms = {0};
  Text all = {.arena = im->arena};
  int most_hidden = 0;
  for (const char *term; (term = strsep(&left, ","));) {
    int rank = input_tensor(im, terms.count)->type.rank, hidden = rank - (int)strlen(term) + (int)strlen("...");
    PUSH(im->arena, terms, spelt_out(im, term, hidden));
    if (strlen(LAST(terms)) != (size_t)rank) refuse_equation(im);

    if (strstr(term, "...")) most_hidden = MAX(most_hidden, hidden);
    text_add(&all, "%s", LAST(terms));
  }

  Text labels = {.arena = im->arena};
  text_add(&labels, "%s", spelt_out(im, result, most_hidden));
  size_t kept = labels.length;
  for (size_t i = 0; i < kept; i++)
    if (count_in(labels.chars, labels.chars[i]) > 1 || !count_in(text_string(&all), labels.chars[i]))
      refuse_equation(im);
  for (const char *label = text_string(&all); *label; label++)
    if (!count_in(text_string(&labels), *label)) text_add(&labels, "%c", *label);
  if (labels.length > MAX_RANK) graph_fail(im->g, "its equation has more than %d labels", MAX_RANK);
  if (terms.count != im->node->inputs.count) refuse_equation(im);

  Value *product = NULL;
  EACH(i, terms) {
    Value *factor = aligned(im, input_tensor(im, i), terms.at[i], text_string(&labels));
    product = product ? ADD(im->g, OP_MUL, product, factor) : factor;
  }
  give_result(im, kept < labels.length ? add_reduction(im->g, OP_SUM, product, ~0U << kept) : product);
}
