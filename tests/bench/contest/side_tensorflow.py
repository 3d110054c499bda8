"""The reference programs as users write them for TensorFlow: map_fn, while_loop and cond, in a tf.function."""

from typing import Any

import tensorflow as tf
from contestant import Call, Task


def nested_maps(term: Any) -> Any:
    return lambda a, b: tf.map_fn(lambda x: tf.map_fn(lambda y: tf.reduce_sum(term(x, y)), b), a)


def loop_matmul(x: Any, m: Any, steps: Any) -> Any:
    return tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, x @ m), (tf.zeros_like(steps), x))[1]


def agents(data: Any, flat1: Any, flat2: Any, held1: Any, held2: Any) -> Any:
    def agent(series: Any) -> Any:
        def step(t: Any, position: Any, profit: Any) -> Any:
            state = tf.concat([series[t], [position]], 0)[None]
            scores = tf.cond(
                position == 0, lambda: tf.tanh(state @ flat1) @ flat2, lambda: tf.tanh(state @ held1) @ held2
            )
            return t + 1, tf.cast(tf.argmax(scores[0]) - 1, tf.float32), profit + position * series[t, 0]

        return tf.while_loop(lambda t, *_: t < series.shape[0], step, (0, 0.0, 0.0))[2]

    return tf.map_fn(agent, data)


FUNCTIONS = {
    "pairwise_dot": nested_maps(lambda x, y: x * y),
    "pairwise_l1": nested_maps(lambda x, y: abs(x - y)),
    "loop_matmul": loop_matmul,
    "agents": agents,
}


def forms(task: Task) -> list[Call]:
    inputs = [tf.constant(array) for array in task.inputs]
    function = tf.function(FUNCTIONS[task.program.stem], autograph=False)
    return [lambda: function(*inputs)]
