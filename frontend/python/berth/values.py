"""Tracing. While a function is traced its arguments are Values, and each operator on one adds a node to a graph."""

from __future__ import annotations

import linecache
import math
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_int64
from types import FrameType
from typing import Any

import numpy as np

from .api import (
    ANY_SIZE,
    BF16,
    CONTEXT,
    DTYPES,
    Handle,
    Subscript,
    as_tensor,
    c,
    dtype_number,
    exception_for,
    free_with,
    listed,
)

PACKAGE = os.path.dirname(__file__)
Axes = int | Sequence[int] | None

# NumPy's names for ops, where they are not Berth's.
UFUNCS = dict(
    pair.split("=")
    for pair in """subtract=sub multiply=mul divide=div true_divide=div floor_divide=floordiv remainder=mod power=pow
    negative=neg absolute=abs less=lt less_equal=le greater=gt greater_equal=ge equal=eq not_equal=ne logical_and=and
    logical_or=or logical_not=not rint=round arcsin=asin arccos=acos arctan=atan arctan2=atan2""".split()
)
COMPOSED_UFUNCS: dict[str, Any] = {
    "log2": lambda x: op("div", op("log", x), math.log(2)),
    "log10": lambda x: op("div", op("log", x), math.log(10)),
    "exp2": lambda x: 2**x,
    "reciprocal": lambda x: 1 / x,
    "isfinite": lambda x: op("not", op("or", op("isnan", x), op("isinf", x))),
}


class Graph:
    """A berth_graph. The one that a thread is tracing is `tracing.graph`."""

    def __init__(self) -> None:
        self.address: int = c.graph_new_in(CONTEXT)
        free_with(self, c.graph_free, self.address)
        self.files: set[str] = set()
        self.names: set[str] = set()
        self.variables: dict[Any, tuple[str, Handle]] = {}
        self.updated: set[Any] = set()
        self.depth = 0  # of the bodies that are open

    def point_at_caller(self) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_back and os.path.dirname(frame.f_code.co_filename) == PACKAGE:
            frame = frame.f_back
        assert frame

        file = frame.f_code.co_filename
        if file not in self.files:
            self.files.add(file)
            c.graph_source(self.address, os.fsencode(file), "".join(linecache.getlines(file, frame.f_globals)).encode())

        line = linecache.getline(file, frame.f_lineno)
        c.at(self.address, os.fsencode(file), frame.f_lineno, len(line) - len(line.lstrip(" \t")) + bool(line))

    def check(self) -> None:
        if error := c.graph_error(self.address):
            raise exception_for(error)

    def build(self, function: str, *arguments: Any) -> Any:
        self.point_at_caller()
        result = getattr(c, function)(self.address, *arguments)
        self.check()
        return result

    def unique(self, name: str) -> str:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def handle(self, x: Any) -> Handle:
        """Python's numbers are literals, which take the dtype that they meet."""
        if isinstance(x, Operand):
            return x.handle_in(self)

        handle: Handle
        if isinstance(x, list | tuple):
            handle = op("stack", *x).handle if x else self.build("ints", 0, None)
        elif type(x) in (bool, int, float):
            if isinstance(x, int) and not -(2**63) <= x < 2**64:
                raise OverflowError(f"{x} does not fit in 64 bits")
            handle = self.build("uint" if isinstance(x, int) and x >= 2**63 else type(x).__name__, x)
        else:
            tensor = as_tensor(x)
            handle = self.build("constant", tensor.address)
        return handle

    def handles(self, values: Sequence[Any]) -> tuple[int, Any]:
        """None is an operand that is left out."""
        return listed(Handle, [Handle() if x is None else self.handle(x) for x in values])

    def values(self, handles: Any) -> list[Value]:
        return [Value(self, Handle.from_buffer_copy(handle)) for handle in handles]

    def subscripts(self, rank: int, given: Any) -> tuple[int, Any]:
        parts = list(given) if isinstance(given, tuple) else [given]
        unnamed = rank - sum(part is not None and part is not ... for part in parts)

        subscripts = []
        for part in parts:
            if part is ...:
                subscripts += [Subscript()] * unnamed
            elif isinstance(part, slice):
                subscripts.append(Subscript(Handle(), *self.handles([part.start, part.stop, part.step])[1]))
            else:
                subscripts.append(c.new_axis() if part is None else Subscript(self.handle(part)))
        return listed(Subscript, subscripts)


class Tracing(threading.local):
    graph: Graph | None = None


tracing = Tracing()


def current() -> Graph:
    if not tracing.graph:
        raise RuntimeError(
            "this builds a graph, so it must be called inside a function that berth.jit is tracing; "
            "outside one, use a Variable's .numpy()"
        )
    return tracing.graph


def axes_from(axis: Axes) -> tuple[int, Any]:
    return listed(c_int64, [] if axis is None else [axis] if isinstance(axis, int | np.integer) else axis)


def op(name: str, *operands: Any, axis: Axes = None) -> Value:
    """Any op or built-in function, as Berth's language spells it."""
    graph = current()
    return Value(graph, graph.build("op_along", name.encode(), *graph.handles(operands), *axes_from(axis)))


def operator(name: str, is_reflected: bool = False) -> Any:
    def apply(*operands: Any) -> Value:
        return op(name, *(operands[::-1] if is_reflected else operands))

    apply.__qualname__ = name
    return apply


def refuse_out(out: Any) -> None:
    """NumPy's functions pass out=None to the method of their name."""
    if out is not None:
        raise TypeError("a traced value cannot be written to `out`: use the result")


def as_value(x: Any, dtype: Any = None) -> Value:
    graph = current()
    return Value(graph, graph.handle(x) if dtype is None else graph.build("cast", graph.handle(x), dtype_number(dtype)))


def reduction(name: str) -> Any:
    def apply(x: Any, axis: Axes = None, *, dtype: Any = None, out: None = None, keepdims: bool = False) -> Value:
        refuse_out(out)
        value = as_value(x, dtype)
        if isinstance(axis, Sequence) and not axis:
            return op(name, value[..., None], axis=-1)
        if not keepdims:
            return op(name, value, axis=axis)
        return Value(value.graph, value.graph.build("op_keepdims", name.encode(), value.handle, *axes_from(axis)))

    apply.__qualname__ = name
    return apply


def running(name: str) -> Any:
    def apply(x: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Value:
        refuse_out(out)
        value = as_value(x, dtype)
        return op(name, value.ravel() if axis is None else value, axis=axis)

    apply.__qualname__ = name
    return apply


def along_an_axis(name: str) -> Any:
    """For Berth's functions that work on the last one."""

    def apply(x: Any, axis: int = -1) -> Value:
        value = as_value(x)
        if axis in (-1, value.ndim - 1):
            return op(name, value)
        return op(name, value.swapaxes(axis, -1)).swapaxes(axis, -1)

    apply.__qualname__ = name
    return apply


class Operand:
    """What has NumPy's operators and methods: a traced value or a variable."""

    def handle_in(self, graph: Graph) -> Handle:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size that only the run knows is a traced integer."""
        graph = current()
        handle = self.handle_in(graph)
        sizes = [c.value_dim(graph.address, handle, axis) for axis in range(c.value_rank(graph.address, handle))]
        return tuple(op("len", self, axis=axis) if size == ANY_SIZE else size for axis, size in enumerate(sizes))

    @property
    def dtype(self) -> Any:
        """NumPy's, or the name of the one that it lacks."""
        number = c.value_dtype(current().address, self.handle_in(current()))
        return "bfloat16" if number == BF16 else DTYPES[number]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        count = 1
        for size in self.shape:
            count = count * size
        return count

    @property
    def T(self) -> Value:
        return op("transpose", self)

    @property
    def at(self) -> Changes:
        """`x.at[i].set(v)` and `x.at[i].add(v)` give changed copies."""
        return Changes(self, ())

    __add__, __radd__ = operator("add"), operator("add", True)
    __sub__, __rsub__ = operator("sub"), operator("sub", True)
    __mul__, __rmul__ = operator("mul"), operator("mul", True)
    __truediv__, __rtruediv__ = operator("div"), operator("div", True)
    __floordiv__, __rfloordiv__ = operator("floordiv"), operator("floordiv", True)
    __mod__, __rmod__ = operator("mod"), operator("mod", True)
    __pow__, __rpow__ = operator("pow"), operator("pow", True)
    __matmul__, __rmatmul__, dot = operator("matmul"), operator("matmul", True), operator("matmul")
    __and__, __rand__ = operator("bitwise_and"), operator("bitwise_and", True)
    __or__, __ror__ = operator("bitwise_or"), operator("bitwise_or", True)
    __xor__, __rxor__ = operator("bitwise_xor"), operator("bitwise_xor", True)
    __lshift__, __rlshift__ = operator("left_shift"), operator("left_shift", True)
    __rshift__, __rrshift__ = operator("right_shift"), operator("right_shift", True)
    __lt__, __le__, __gt__, __ge__ = operator("lt"), operator("le"), operator("gt"), operator("ge")
    __eq__, __ne__ = operator("eq"), operator("ne")
    __neg__, __abs__, __invert__ = operator("neg"), operator("abs"), operator("invert")
    __hash__ = object.__hash__

    sum, prod, mean, max, min = (reduction(name) for name in ["sum", "prod", "mean", "max", "min"])
    argmax, argmin, any, all = (reduction(name) for name in ["argmax", "argmin", "any", "all"])
    argsort, round = along_an_axis("argsort"), operator("round")
    cumsum, cumprod = running("cumsum"), running("cumprod")

    def __pos__(self) -> Operand:
        return self

    def __getitem__(self, subscripts: Any) -> Value:
        graph = current()
        return Value(graph, graph.build("index", self.handle_in(graph), *graph.subscripts(self.ndim, subscripts)))

    def __setitem__(self, subscripts: Any, value: Any) -> None:
        raise TypeError("a traced value cannot be changed in place: write x = x.at[i].set(v)")

    def astype(self, dtype: Any) -> Value:
        return as_value(self, dtype)

    def reshape(self, *shape: Any, order: str = "C") -> Value:
        if order != "C":
            raise TypeError("a traced value is reshaped only in the order C: transpose it first")
        return op("reshape", self, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)

    def transpose(self, *axes: Any) -> Value:
        return op("transpose", self, axis=axes[0] if len(axes) == 1 else axes)

    def swapaxes(self, first: int, second: int) -> Value:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    def ravel(self) -> Value:
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self, axis: int | None = None) -> Value:
        if axis is None:
            return self.reshape([size for size in self.shape if not isinstance(size, int) or size != 1])
        return self.reshape([size for at, size in enumerate(self.shape) if at != range(self.ndim)[axis]])

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> Operand:
        refuse_out(out)
        raised = self if min is None else op("maximum", self, min)
        return raised if max is None else op("minimum", raised, max)

    def var(self, axis: Axes = None, *, dtype: Any = None, ddof: int = 0, **options: Any) -> Any:
        x = as_value(self, dtype)
        means = x.mean(axis, keepdims=True)
        spread = op("square", x - means).mean(axis, **options)
        if not ddof:
            return spread

        count = as_value(x.size // means.size, spread.dtype)
        return spread * count / (count - ddof)

    def std(self, axis: Axes = None, **options: Any) -> Value:
        return op("sqrt", self.var(axis, **options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """So `np.exp(x)` and `array + x` add nodes too."""
        if method != "__call__" or options:
            return NotImplemented
        if ufunc.__name__ in COMPOSED_UFUNCS:
            return COMPOSED_UFUNCS[ufunc.__name__](*operands)
        return op(UFUNCS.get(ufunc.__name__, ufunc.__name__), *operands)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise TypeError("this value has no length that is known before the run: use x.shape[0]")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))


class Value(Operand):
    """A tensor of a graph that is being traced. It has a dtype and a shape, and no elements yet."""

    def __init__(self, graph: Graph, handle: Handle) -> None:
        self.graph, self.handle = graph, handle

    def handle_in(self, graph: Graph) -> Handle:
        if graph is not self.graph:
            raise RuntimeError("this value is from a trace that has ended: return it, and pass the result in")
        return self.handle

    def __repr__(self) -> str:
        if tracing.graph is not self.graph:
            return "<traced value>"
        return f"<traced {self.dtype}[{', '.join(str(size) if isinstance(size, int) else '?' for size in self.shape)}]>"

    def __bool__(self) -> bool:
        raise TypeError(
            "a traced value is not known yet, so Python's `if`, `while`, `and`, `or` and `not` cannot test it. Write "
            "berth.cond(test, if_true, if_false), berth.while_loop(test, body, first), berth.where(test, a, b), "
            "or &, | and ~. To keep an argument Python's, use jit's static_argnums, or a lambda that holds it"
        )

    def has_no_elements(self, *_: Any, **__: Any) -> Any:
        raise TypeError(
            "a traced value has no elements yet, so Python and NumPy cannot use it as a number or an array. Use "
            "Berth's function of that name, berth.asarray(table)[i] for a subscript, berth.fori_loop for a range, "
            "or jit's static_argnums"
        )

    __int__ = __float__ = __index__ = __array__ = has_no_elements


class Changes:
    def __init__(self, whole: Operand, subscripts: Any) -> None:
        self.whole, self.subscripts = whole, subscripts

    def __getitem__(self, subscripts: Any) -> Changes:
        return Changes(self.whole, subscripts)

    def change(self, function: str, value: Any) -> Value:
        graph = current()
        subscripts = graph.subscripts(self.whole.ndim, self.subscripts)
        return Value(graph, graph.build(function, graph.handle(self.whole), *subscripts, graph.handle(value)))

    def set(self, value: Any) -> Value:
        return self.change("set", value)

    def add(self, value: Any) -> Value:
        return self.change("add_to", value)
