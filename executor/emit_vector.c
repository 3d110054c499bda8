/* The functions that CPU code calls on vectors. Each is added to the prelude when it is first used. */
#include "executor/emit.h"

#include <string.h>

/* Given x = n ln 2 + r, these leave e^r - 1 in `q`, and n + `bias` in the low bits of `n_bits`. The polynomial is the
 * minimax fit of the relative error on |r| <= ln(2) / 2, which is 1.4e-8. */
#define REDUCE_AND_EXPAND(bias)                                                                                        \
  "$t shifted = x * 1.44269504f + (0x1.8p23f + " bias "), n = shifted - (0x1.8p23f + " bias ");\n"                     \
  "$t r = x - n * 0.693359375f + n * 0.00021219444f, r2 = r * r;\n"                                                    \
  "$t q = r + r2 * (0.49999997f + r * 0.16666543f + r2 * (0.0416672f + r * 0.00836658f + r2 * 0.001388251f));\n"       \
  "$u n_bits = ($u)shifted;\n"

/* These are inlined and have no branch, so a call spills no registers, and large arguments cost no more. 2^n is applied
 * in two halves, so that it overflows and underflows only when the result does. */
static const char *const OWN_F32[][2] = {
    {"exp", "$t x = @smaller($z + 89, @larger($z - 104, a));\n" REDUCE_AND_EXPAND(
                "254") "$u half = n_bits >> 1 << 23;\n"
                       "return (($t)half + ($t)half * q) * ($t)((n_bits << 23) - half);"},
    {"tanh",
     "$t x = @smaller($z + 20, @fabs(a + a));\n" REDUCE_AND_EXPAND(
         "127") "$t power = ($t)(n_bits << 23);\n"
                "return ($t)(($u)((power * q + (power - 1)) / (power * q + (power + 1))) | ($u)a & 1u << 31);"}};

/* The name of an x86 instruction that compilers do not find from portable code, or NULL. */
static const char *x86_builtin(Emitter *e, const char *stem, int element_bytes) {
#ifdef __x86_64__
  int bytes = e->vectors.width * element_bytes;
  if (bytes == 16 || (bytes == 32 && cpu_target().vector_bytes >= 32))
    return arena_format(e->arena, "__builtin_ia32_%sp%c%s", stem, element_bytes == 4 ? 's' : 'd',
                        bytes == 32 ? "256" : "");
#endif
  (void)e, (void)stem, (void)element_bytes;
  return NULL;
}

void define_lanewise(Emitter *e, const char *name, const char *scalar, const char *result, const char *type,
                     int operands) {
  text_line(&e->prelude, "INLINE %s %s(%s a%s%s%s) {", result, name, type, operands > 1 ? ", " : "",
            operands > 1 ? type : "", operands > 1 ? " b" : "");
  text_line(&e->prelude, "%s r;", result);
  text_line(&e->prelude, "UNROLLED for (int l = 0; l < %d; l++) r[l] = %s(a[l]%s);", e->vectors.width, scalar,
            operands > 1 ? ", b[l]" : "");
  text_line(&e->prelude, "return r;");
  text_line(&e->prelude, "}");
}

static const char *own_body(Emitter *e, const char *function, Dtype dtype, bool vector) {
  bool larger = !strcmp(function, "larger");
  if (larger || !strcmp(function, "smaller")) {
    const char *builtin = vector ? x86_builtin(e, larger ? "max" : "min", dtype_size(dtype)) : NULL;
    return builtin  ? arena_format(e->arena, "return %s(a, b);", builtin)
           : larger ? "return $?(a > b, a, b);"
                    : "return $?(a < b, a, b);";
  }
  if (vector && !strcmp(function, "fabs")) return "return ($t)(($u)a & ~($u)-$z);";
  for (int i = 0; i < LENGTH(OWN_F32) && vector && dtype == BERTH_F32; i++)
    if (!strcmp(function, OWN_F32[i][0])) return OWN_F32[i][1];
  return NULL;
}

const char *maths_function(Emitter *e, const char *function, Dtype dtype, bool vector) {
  const char *body = own_body(e, function, dtype, vector);
  const char *library = arena_format(e->arena, "%s%s", function, dtype == BERTH_F32 ? "f" : "");
  const char *scalar = arena_format(e->arena, "__builtin_%s", library);
  if (!body && !vector) return e->gpu ? function : scalar; /* both GPU languages overload them */
  const char *type = type_name(e, dtype, vector), *name = arena_format(e->arena, "%s_%s", function, type);
  if (!first_mention(e, name)) return name;
  int operands = !strcmp(function, "pow") || !strcmp(function, "larger") || !strcmp(function, "smaller") ? 2 : 1;
  const char *symbol =
      body ? NULL
           : cpu_vector_function(e->arena, library, operands, e->vectors.width, e->vectors.width * dtype_size(dtype));
  if (body)
    define_function(e, name, body, operands, dtype, vector);
  else if (symbol)
    text_line(&e->prelude, "__attribute__((const)) %s %s(%s%s%s) __asm__(\"%s\");", type, name, type,
              operands > 1 ? ", " : "", operands > 1 ? type : "", symbol);
  else
    define_lanewise(e, name, scalar, type, type, operands);
  return name;
}

const char *any_lane(Emitter *e, const Buffer *mask, int width) {
  Vectors outer = e->vectors;
  e->vectors.width = width;
  const char *type = type_name(e, mask->dtype, true), *name = arena_format(e->arena, "any_%s", type);
  const char *signs = x86_builtin(e, "movmsk", dtype_size(mask->dtype));
  const char *floats = type_name(e, mask->dtype == BERTH_I32 ? BERTH_F32 : BERTH_F64, true);
  e->vectors = outer;
  bool undefined = first_mention(e, name);
  if (undefined && signs)
    text_line(&e->prelude, "INLINE int %s(%s a) { return %s((%s)a); }", name, type, signs, floats);
  if (undefined && !signs)
    text_line(&e->prelude,
              "INLINE int %s(%s a) { int any = 0; UNROLLED for (int l = 0; l < %d; l++) any |= a[l]; return any; }",
              name, type, width);
  Text all = {.arena = e->arena};
  for (int first = 0; first < mask->count; first += width)
    text_add(&all, "%s*(%s *)&%s[%d]", first ? " | " : "", type, buffer_name(e, mask), first);
  return arena_format(e->arena, "%s(%s)", name, all.chars);
}

/* Each round swaps the off-diagonal halves of blocks, which are half the size of those in the round before. */
void transpose_vectors(Emitter *e, Dtype dtype, const char **rows) {
  int width = e->vectors.width;
  const char *type = type_name(e, dtype, true),
             *indices = type_name(e, dtype_size(dtype) == 4 ? BERTH_I32 : BERTH_I64, true);
  for (int half = width / 2; half; half /= 2)
    for (int row = 0; row < width; row++) {
      if (row & half) continue;
      const char *pair[] = {rows[row], rows[row + half]};
      for (int second = 0; second < 2; second++) {
        Text lanes = {.arena = e->arena};
        for (int lane = 0; lane < width; lane++)
          text_add(&lanes, ", %d", (lane & half ? width + lane - half : lane) + second * half);
        rows[row + second * half] = fresh_variable(e, "t");
        text_line(&e->out, "const %s %s = SHUFFLE(%s, %s, %s%s);", type, rows[row + second * half], indices, pair[0],
                  pair[1], lanes.chars);
      }
    }
}
