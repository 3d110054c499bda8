"""The reference programs as an expert would write them for Numba: scalar loops and register tiles."""

# mypy: allow-untyped-decorators

from typing import Any

import numpy as np
from contestant import Call, Task
from numba import njit, prange


def pairwise(term: Any) -> Any:
    """Four rows of `a` by two of `b` at a time, in vectors along the rows. The last tile repeats its last row."""

    @njit(parallel=True, fastmath=True)
    def tiled(a: Any, b: Any, out: Any) -> None:
        n, m = out.shape
        for block in prange((m + 63) // 64):
            for i0 in range(0, n, 4):
                i1, i2, i3 = min(i0 + 1, n - 1), min(i0 + 2, n - 1), min(i0 + 3, n - 1)
                x0, x1, x2, x3 = a[i0], a[i1], a[i2], a[i3]
                for j0 in range(64 * block, min(64 * block + 64, m), 2):
                    j1 = min(j0 + 1, m - 1)
                    y0, y1 = b[j0], b[j1]
                    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = np.float32(0)
                    for k in range(len(y0)):
                        s0, t0 = s0 + term(x0[k], y0[k]), t0 + term(x0[k], y1[k])
                        s1, t1 = s1 + term(x1[k], y0[k]), t1 + term(x1[k], y1[k])
                        s2, t2 = s2 + term(x2[k], y0[k]), t2 + term(x2[k], y1[k])
                        s3, t3 = s3 + term(x3[k], y0[k]), t3 + term(x3[k], y1[k])
                    out[i0, j0], out[i1, j0], out[i2, j0], out[i3, j0] = s0, s1, s2, s3
                    out[i0, j1], out[i1, j1], out[i2, j1], out[i3, j1] = t0, t1, t2, t3

    return tiled


@njit(fastmath=True, inline="always")
def product(x: Any, m: Any, out: Any, columns: int) -> None:
    """A constant number of columns would be unrolled before the vectoriser saw the loop."""
    for i in range(16):
        for j in range(columns):
            total = np.float32(0)
            for k in range(16):
                total += x[16 * i + k] * m[16 * k + j]
            out[16 * i + j] = total


@njit(fastmath=True)
def loop_matmul(x: Any, m: Any, steps: Any, out: Any) -> None:
    """Two trips at a time, so that the arrays never swap and are known not to overlap. `steps` is even."""
    one, other, factor = x.ravel().copy(), np.empty(256, np.float32), m.ravel().copy()
    for _ in range(steps[()] // 2):
        product(one, factor, other, m.shape[1])
        product(other, factor, one, m.shape[1])
    out[:] = one.reshape(16, 16)


@njit(fastmath=True, inline="always")
def tanh(x: Any) -> Any:
    """Numba has no vector tanh without Intel's library. This is Lambert's continued fraction, to eleven terms."""
    x = min(max(x, np.float32(-8)), np.float32(8))
    square, above, below = x * x, np.float32(23), np.float32(1)
    for odd in range(21, 0, -2):
        above, below = np.float32(odd) * above + square * below, above
    return x * below / above


@njit(parallel=True, fastmath=True, error_model="numpy")
def agents(data: Any, flat1: Any, flat2: Any, held1: Any, held2: Any, out: Any) -> None:
    firsts, seconds = np.stack((flat1, held1)), np.stack((flat2.T.copy(), held2.T.copy()))
    for agent in prange(len(data)):
        hidden, position, profit = np.empty(32, np.float32), np.float32(0), np.float32(0)
        for step in range(data.shape[1]):
            held = int(position != 0)
            profit += position * data[agent, step, 0]
            for j in range(32):
                total = position * firsts[held, 16, j]
                for k in range(16):
                    total += data[agent, step, k] * firsts[held, k, j]
                hidden[j] = total
            down = flat = up = np.float32(0)
            for j in range(32):
                active = tanh(hidden[j])
                down += active * seconds[held, 0, j]
                flat += active * seconds[held, 1, j]
                up += active * seconds[held, 2, j]
            position = np.float32(1 if up > max(down, flat) else 0 if flat > down else -1)
        out[agent] = profit


KERNELS = {
    "pairwise_dot": pairwise(njit(lambda x, y: x * y, fastmath=True)),
    "pairwise_l1": pairwise(njit(lambda x, y: abs(x - y), fastmath=True)),
    "loop_matmul": loop_matmul,
    "agents": agents,
}


def forms(task: Task) -> list[Call]:
    def call() -> Any:
        KERNELS[task.program.stem](*task.inputs, task.result)
        return task.result

    return [call]
