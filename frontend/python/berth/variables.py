"""Variables. Each session that uses one has a copy, and is given the newest before it runs."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from .api import Handle, as_tensor
from .values import Graph, Operand, Value, op, tracing

if TYPE_CHECKING:
    from .session import Session


class FirstUseInBody(BaseException):
    """A graph declares its variables outside every body, so the trace must start again."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable


class Variable(Operand):
    """State that lasts from call to call. Make it outside the functions that use it."""

    def __init__(self, first: Any, name: str = "variable") -> None:
        if tracing.graph:
            raise RuntimeError("a Variable must be made outside the function that is traced")

        self.name = name
        self.array: np.ndarray[Any, Any] = np.array(memoryview(as_tensor(first)))
        self.version = 0
        self.holder: tuple[Session, str] | None = None  # which has a newer value than `array`
        self.lock = threading.RLock()  # which a run holds from its start to its end

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self.numpy(), self.name)

    def handle_in(self, graph: Graph) -> Handle:
        if self not in graph.variables:
            if graph.depth:
                raise FirstUseInBody(self)
            name = graph.unique(self.name)
            first = op("fill", self.array.shape, self.array.dtype.type(0))
            graph.variables[self] = name, graph.build("variable", name.encode(), first.handle)
        return graph.variables[self][1]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.array.dtype
        return dtype

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of its value."""
        with self.lock:
            if self.holder:
                session, name = self.holder
                self.array, self.holder = session.get_variable(name), None
            return self.array.copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        if tracing.graph:
            raise TypeError("NumPy would see the variable as it is now, and not as it is in each run: use it as it is")
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if tracing.graph:
            return super().__array_ufunc__(ufunc, method, *operands, **options)
        return getattr(ufunc, method)(*(x.numpy() if isinstance(x, Variable) else x for x in operands), **options)

    def __bool__(self) -> bool:
        return bool(self.read_value())

    def __repr__(self) -> str:
        return f"<berth.Variable {self.name} = {self.numpy()!r}>"

    def read_value(self) -> Any:
        """Its value at this point of the program."""
        graph = tracing.graph
        return Value(graph, graph.build("read", self.handle_in(graph))) if graph else self.numpy()

    def update(self, function: str, value: Any, at: Any) -> None:
        if graph := tracing.graph:
            graph.build(function, self.handle_in(graph), *graph.subscripts(self.ndim, at), graph.handle(value))
            graph.updated.add(self)
            return

        with self.lock:
            self.array = self.numpy()
            if function == "assign":
                self.array[at] = value
            else:
                np.add.at(self.array, at, value)
            self.version += 1

    def assign(self, value: Any, at: Any = ()) -> None:
        """`at` is what would stand between brackets."""
        self.update("assign", value, at)

    def assign_add(self, value: Any, at: Any = ()) -> None:
        self.update("assign_add", value, at)

    def assign_sub(self, value: Any, at: Any = ()) -> None:
        self.update("assign_add", -value, at)

    def __setitem__(self, subscripts: Any, value: Any) -> None:
        self.assign(value, subscripts)
