"""Berth's functions on traced values, under NumPy's names where it has them. `op` reaches any other."""

from collections.abc import Sequence
from ctypes import c_char_p
from typing import Any

import numpy as np

from .api import Handle, listed
from .values import Value, along_an_axis, as_value, current, op, operator, reduction, running

__all__ = """
    abs all any arange argmax argmin argsort asarray atan2 avg_pool broadcast_to ceil check cholesky clip
    concatenate conv cos cumsum erf exp expm1 eye floor full isinf isnan linspace log log1p logsumexp matmul max
    max_pool maximum mean min minimum name normal ones pad print prod relu reshape round sigmoid sign sin softmax
    softplus solve sort sqrt square stack stop_gradient sum tan tanh top_k trunc uniform where zeros zeros_like
""".split()

abs, sign, square, sqrt, relu, maximum, minimum, where, isnan, isinf, floor, ceil, trunc, round = map(
    operator, "abs sign square sqrt relu maximum minimum where isnan isinf floor ceil trunc round".split()
)
exp, expm1, log, log1p, sigmoid, softplus, erf, sin, cos, tan, tanh, atan2 = map(
    operator, "exp expm1 log log1p sigmoid softplus erf sin cos tan tanh atan2".split()
)
matmul, clip, solve, cholesky, eye, linspace, uniform, normal, stop_gradient = map(
    operator, "matmul clip solve cholesky eye linspace uniform normal stop_gradient".split()
)
softmax, argsort, sort = map(along_an_axis, ["softmax", "argsort", "sort"])
asarray, cumsum = as_value, running("cumsum")
arange, broadcast_to, reshape = map(operator, ["range", "broadcast", "reshape"])
sum, prod, mean, max, min, argmax, argmin, any, all, logsumexp = map(
    reduction, "sum prod mean max min argmax argmin any all logsumexp".split()
)


def full(shape: Any, value: Any, dtype: Any = None) -> Value:
    return op("fill", shape, asarray(value, dtype))


def zeros(shape: Any, dtype: Any = np.float32) -> Value:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = np.float32) -> Value:
    return full(shape, 1, dtype)


def zeros_like(x: Any) -> Value:
    return zeros(x.shape, x.dtype)


def stack(parts: Sequence[Any], axis: int = 0) -> Value:
    stacked = op("stack", *parts)
    if not axis:
        return stacked

    axes = list(range(1, stacked.ndim))
    axes.insert(range(stacked.ndim)[axis], 0)
    return stacked.transpose(axes)


def concatenate(parts: Sequence[Any], axis: int = 0) -> Value:
    return op("concat", *parts, axis=axis)


def pad(x: Any, amounts: Any, value: Any = None) -> Value:
    return op("pad", x, amounts, value)


def conv(x: Any, w: Any, stride: Any = None, padding: Any = None, dilation: Any = None, groups: int = 1) -> Value:
    return op("conv", x, w, stride, padding, dilation, groups)


def max_pool(x: Any, window: Any, stride: Any = None, padding: Any = None) -> Value:
    return op("max_pool", x, window, stride, padding)


def avg_pool(x: Any, window: Any, stride: Any = None, padding: Any = None) -> Value:
    return op("avg_pool", x, window, stride, padding)


def top_k(x: Any, k: Any) -> tuple[Value, ...]:
    """The largest along the last axis, and their indices."""
    graph, results = current(), (Handle * 2)()
    graph.build("op_n", b"top_k", *graph.handles([x, k]), 2, results)
    return tuple(graph.values(results))


def name(label: str, x: Any) -> Value:
    """Names a value for reports and errors, and gives it back."""
    graph = current()
    return Value(graph, graph.build("name", graph.unique(label).encode(), graph.handle(x)))


def check(condition: Any, message: str) -> None:
    """Fails the run unless the condition holds."""
    graph = current()
    graph.build("assert", graph.handle(condition), message.encode())


def print(*items: Any) -> None:
    """Prints in every run, where Python's own would print only while the function is traced."""
    graph = current()
    _, texts = listed(c_char_p, [item.encode() if isinstance(item, str) else None for item in items])
    graph.build("print", *graph.handles([None if isinstance(item, str) else item for item in items]), texts)
