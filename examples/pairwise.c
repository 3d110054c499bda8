/* The dot product of every pair of rows. It prints: 5 11 11 25 */
#include <berth.h>
#include <stdio.h>
#include <stdlib.h>

static void check(berth_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", berth_error_text(error));
  exit(EXIT_FAILURE);
}

int main(void) {
  berth_graph *g = berth_graph_new();
  berth_value a = berth_input(g, "a", BERTH_F32, BERTH_SHAPE(BERTH_ANY, 2));
  berth_value x = berth_map_begin(g, a);
  berth_value y = berth_map_begin(g, a);
  berth_value row = berth_map_end(g, berth_sum(g, berth_mul(g, x, y)));
  berth_output(g, "c", berth_map_end(g, row));

  float rows[] = {1, 2, 3, 4};
  berth_session *session;
  berth_tensor *input, *c;
  check(berth_session_open(g, NULL, &session));
  check(berth_tensor_wrap(BERTH_F32, BERTH_SHAPE(2, 2), rows, sizeof rows, NULL, NULL, &input));
  check(berth_feed(session, "a", input));
  check(berth_run(session));
  check(berth_fetch(session, "c", &c));
  for (int i = 0; i < 4; i++) printf("%g\n", ((float *)berth_tensor_data(c))[i]);

  berth_tensor_release(input);
  berth_session_close(session);
  berth_graph_free(g);
}
