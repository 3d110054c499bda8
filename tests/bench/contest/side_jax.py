"""JAX. Where a program has several forms, the fastest takes part."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from contestant import Call, Task
from jax import lax, vmap

jax.config.update("jax_enable_x64", True)
Form = Callable[..., Any]


def pairs(term: Form) -> Form:
    return lambda a, b: vmap(vmap(term, (None, 0)), (0, None))(a, b)


def nested_maps(term: Form) -> Form:
    return lambda a, b: lax.map(lambda x: lax.map(lambda y: term(x, y), b), a)


def in_blocks(form: Form, size: int) -> Form:
    """The form on a block of its first input at a time, which keeps what it stores in the cache."""
    return lambda first, *rest: lax.map(lambda row: form(row[None], *rest)[0], first, batch_size=size)


def l1(x: Any, y: Any) -> Any:
    return abs(x - y).sum()


def distances(a: Any, b: Any) -> Any:
    return ((a[:, None] - b) ** 2).sum(-1)


def distances_by_product(a: Any, b: Any) -> Any:
    return (a * a).sum(1)[:, None] - 2 * a @ b.T + (b * b).sum(1)


def loop_matmul(x: Any, m: Any, steps: Any) -> Any:
    return lax.fori_loop(0, steps, lambda _, x: x @ m, x)


def agent(series: Any, flat1: Any, flat2: Any, held1: Any, held2: Any) -> Any:
    def step(carry: Any, row: Any) -> Any:
        position, profit = carry
        state = jnp.append(row, position)
        scores = lax.cond(
            position == 0, lambda: jnp.tanh(state @ flat1) @ flat2, lambda: jnp.tanh(state @ held1) @ held2
        )
        return ((jnp.argmax(scores) - 1).astype(jnp.float32), profit + position * row[0]), None

    return lax.scan(step, (jnp.float32(0), jnp.float32(0)), series)[0][1]


def nearest(measure: Form) -> Form:
    return lambda points, centres: measure(points, centres).argmin(1)


def density(measure: Form) -> Form:
    return lambda queries, samples: jnp.exp(-0.5 * measure(queries, samples)).mean(1)


def pull(at: Any, positions: Any, masses: Any) -> Any:
    apart = [positions[:, axis] - at[:, axis, None] for axis in range(3)]
    r2 = apart[0] ** 2 + apart[1] ** 2 + apart[2] ** 2 + 0.01
    return jnp.stack([(part * (masses / (r2 * jnp.sqrt(r2)))).sum(1) for part in apart], 1)


def escape(cy: Any, cx: Any) -> Any:
    def goes_on(carry: Any) -> Any:
        return (carry[0] < 255) & (carry[1] ** 2 + carry[2] ** 2 <= 4)

    def step(carry: Any) -> Any:
        i, x, y = carry
        return i + 1, x * x - y * y + cx, 2 * x * y + cy

    return lax.while_loop(goes_on, step, (jnp.int32(0), jnp.float32(0), jnp.float32(0)))[0].astype(jnp.int64)


def collatz(start: Any) -> Any:
    def step(carry: Any) -> Any:
        return carry[0] + 1, jnp.where(carry[1] & 1, 3 * carry[1] + 1, carry[1] >> 1)

    return lax.while_loop(lambda carry: carry[1] != 1, step, (0, start))[0]


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(1, keepdims=True)
    return jax.nn.gelu(centred * lax.rsqrt((centred**2).mean(1, keepdims=True) + 1e-5) * gain + bias)


def heat(store: Form) -> Form:
    def step(_: Any, u: Any) -> Any:
        return store(u, 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))

    return lambda start: lax.fori_loop(0, 51, step, start)


def inside_border(u: Any, middle: Any) -> Any:
    return jnp.where(jnp.pad(jnp.ones(middle.shape, bool), 1), jnp.pad(middle, 1), u)


def training(images: Any, labels: Any, w1: Any, w2: Any) -> Any:
    def loss(w1: Any, w2: Any) -> Any:
        scores = jnp.tanh(images @ w1) @ w2
        return (jax.nn.logsumexp(scores, 1) - jnp.take_along_axis(scores, labels[:, None], 1)[:, 0]).mean()

    value, slopes = jax.value_and_grad(loss, (0, 1))(w1, w2)
    return w1 - 0.5 * slopes[0], w2 - 0.5 * slopes[1], value


BEST: dict[str, list[Form]] = {
    "pairwise_dot": [pairs(jnp.dot)],
    "pairwise_l1": [pairs(l1)],
    "loop_matmul": [loop_matmul],
    "agents": [vmap(agent, (0, None, None, None, None))],
    "nearest": [nearest(distances), nearest(distances_by_product)],
    "density": [density(distances), density(distances_by_product), in_blocks(density(distances_by_product), 32)],
    "nbody": [lambda at, masses: pull(at, at, masses), lambda at, masses: in_blocks(pull, 32)(at, at, masses)],
    "mandelbrot": [pairs(escape), in_blocks(pairs(escape), 1)],
    "collatz": [vmap(collatz), in_blocks(vmap(collatz), 256), lambda starts: lax.map(collatz, starts)],
    "softmax": [jax.nn.softmax],
    "layer_norm": [layer_norm],
    "chain": [lambda a, b: jax.nn.relu((0.25 * a + 0.75 * b) * a - 0.5) + abs(b)],
    "column_sums": [lambda x: x.sum(0), lambda x: jnp.ones(len(x), x.dtype) @ x],
    "transpose": [jnp.transpose],
    "heat": [heat(lambda u, middle: u.at[1:-1, 1:-1].set(middle)), heat(inside_border)],
    "embedding": [lambda table, bags: table[bags].sum(1), lambda table, bags: sum(table[column] for column in bags.T)],
    "histogram": [lambda bins, weights: jax.ops.segment_sum(weights, bins, 1009)],
    "small_matmuls": [jnp.matmul, lambda a, b: (a[..., None] * b[:, None]).sum(2)],
    "matmul": [jnp.matmul],
    "training": [training],
}

AS_WRITTEN: dict[str, list[Form]] = {
    "pairwise_dot": [nested_maps(lambda x, y: (x * y).sum())],
    "pairwise_l1": [nested_maps(l1)],
    "loop_matmul": [loop_matmul],
    "agents": [lambda data, *weights: lax.map(lambda series: agent(series, *weights), data)],
}


def forms(task: Task) -> list[Call]:
    inputs = jax.block_until_ready([jnp.array(array) for array in task.inputs])

    def calling(compiled: Form) -> Call:
        return lambda: jax.tree.leaves(jax.block_until_ready(compiled(*inputs)))[0]

    return [calling(jax.jit(form)) for form in (BEST if task.side == "JAX" else AS_WRITTEN)[task.program.stem]]
