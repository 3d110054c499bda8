/* An op of your own, with an expression that fuses and a gradient. It prints: [0.25, 0.0625] */
#include <berth.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void check(berth_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", berth_error_text(error));
  exit(EXIT_FAILURE);
}

static const char *softsign(void *user, const berth_tensor *const *operands, berth_tensor *result) {
  (void)user;
  const float *a = berth_tensor_data(operands[0]);
  float *out = berth_tensor_data(result);
  for (int64_t i = 0; i < berth_tensor_count(result); i++) out[i] = a[i] / (1 + fabsf(a[i]));
  return NULL;
}

static void softsign_gradient(void *user, berth_graph *g, const berth_value *operands, berth_value result,
                              berth_value of_result, berth_value *of_operands) {
  (void)user, (void)operands;
  of_operands[0] = berth_mul(g, of_result, berth_square(g, berth_sub(g, berth_int(g, 1), berth_abs(g, result))));
}

int main(void) {
  berth_context *context;
  check(berth_context_new(&context));
  berth_op_definition op = {.size = sizeof op,
                            .name = "softsign",
                            .operands = 1,
                            .dtypes = BERTH_DTYPE(BERTH_F32),
                            .compute = softsign,
                            .expression = "a / (1 + fabs(a))",
                            .gradient = softsign_gradient};
  check(berth_register_op(context, &op));
  berth_graph *g = berth_graph_new_in(context);
  berth_graph_parse(g, "inline", "x = f32([1, -3]); slope = grad(sum(softsign(x)), x); output slope");

  berth_session *session;
  berth_tensor *slope;
  check(berth_session_open(g, NULL, &session));
  check(berth_run(session));
  check(berth_fetch(session, "slope", &slope));
  char *text = berth_tensor_format(slope);
  puts(text);

  berth_free(text);
  berth_session_close(session);
  berth_graph_free(g);
  berth_context_free(context);
}
