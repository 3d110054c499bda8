/* Every row of a against every row of b, written as two nested maps.
 * It prints: [[1.0, 2.0, 3.0], [3.0, 4.0, 7.0]] */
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
  berth_value b = berth_input(g, "b", BERTH_F32, BERTH_SHAPE(BERTH_ANY, 2));
  berth_value x = berth_map_begin(g, a);
  berth_value y = berth_map_begin(g, b);
  berth_value row = berth_map_end(g, berth_sum(g, berth_mul(g, x, y)));
  berth_output(g, "c", berth_map_end(g, row));

  float a_rows[] = {1, 2, 3, 4}, b_rows[] = {1, 0, 0, 1, 1, 1};
  berth_session *session;
  berth_tensor *left, *right, *c;
  check(berth_session_open(g, NULL, &session));
  check(berth_tensor_new(BERTH_F32, BERTH_SHAPE(2, 2), a_rows, sizeof a_rows, &left));
  check(berth_tensor_new(BERTH_F32, BERTH_SHAPE(3, 2), b_rows, sizeof b_rows, &right));
  check(berth_feed(session, "a", left));
  check(berth_feed(session, "b", right));
  check(berth_run(session));
  check(berth_fetch(session, "c", &c));

  char *text = berth_tensor_format(c);
  puts(text);
  berth_free(text);
  berth_tensor_release(left);
  berth_tensor_release(right);
  berth_session_close(session);
  berth_graph_free(g);
}
