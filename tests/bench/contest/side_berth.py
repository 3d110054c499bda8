"""Berth, through its shared library. The first call loads, plans and compiles the program."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from contestant import Call, Task

DTYPES = ["float32", "float64", "int32", "int64", "bool"]
IMPORTED = "tests/tensorflow/runs/pairwise_full_size/graph.pb", ["Identity"]


def forms(task: Task) -> list[Call]:
    library = ctypes.CDLL(str(task.build / "libberth.so"))
    library.berth_error_text.restype = c_char_p

    def pointer(name: str, *arguments: Any) -> c_void_p:
        library_function = getattr(library, f"berth_{name}")
        library_function.restype = c_void_p
        return c_void_p(library_function(*arguments))

    def checked(name: str, *arguments: Any) -> None:
        if error := pointer(name, *arguments):
            raise SystemExit(library.berth_error_text(error).decode())

    def wrapped(array: Any) -> c_void_p:
        tensor, dims = c_void_p(), (c_int64 * array.ndim)(*array.shape)
        memory = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        checked("tensor_wrap", DTYPES.index(array.dtype.name), array.ndim, dims, *memory, None, None, byref(tensor))
        return tensor

    path, outputs = (str(task.program.path), task.program.outputs) if task.side == "Berth" else IMPORTED

    @functools.cache
    def session() -> c_void_p:
        graph, opened = pointer("graph_new"), c_void_p()
        library.berth_graph_load(graph, path.encode())
        checked("session_open", graph, None, byref(opened))
        for name, array in zip(task.program.inputs, task.inputs, strict=True):
            checked("feed", opened, name.encode(), wrapped(array))
        if task.program.rival:
            checked("select", opened, len(outputs), (c_char_p * len(outputs))(*(name.encode() for name in outputs)))
        return opened

    def fetch(name: str, like: Any) -> Any:
        tensor = c_void_p()
        checked("fetch", session(), name.encode(), byref(tensor))
        memory = (ctypes.c_char * like.nbytes).from_address(pointer("tensor_data", tensor).value or 0)
        return np.ndarray(like.shape, like.dtype, memory)

    def run() -> Any:
        checked("run", session())
        return [fetch(name, like) for name, like in zip(outputs, task.results, strict=True)]

    return [run]
