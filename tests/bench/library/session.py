"""A session of Berth's, through its shared library, on NumPy's own memory."""

import ctypes
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

DTYPES = ["float32", "float64", "int32", "int64", "bool", "uint8"]


class Session:
    def __init__(self, build: Path, path: str = "", text: str = "", weights: str = "") -> None:
        self.library = ctypes.CDLL(str(build / "libberth.so"))
        self.library.berth_error_text.restype = c_char_p
        self.arrays: dict[str, Any] = {}  # which must outlast their tensors

        graph, self.session = self.pointer("graph_new"), c_void_p()
        if path:
            self.library.berth_graph_load(graph, path.encode())
        else:
            self.library.berth_graph_parse(graph, b"benchmark", text.encode())
        self.checked("session_open", graph, None, byref(self.session))
        if weights:
            self.checked("feed_from", self.session, weights.encode())

    def pointer(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self.library, f"berth_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def checked(self, name: str, *arguments: Any) -> None:
        if error := self.pointer(name, *arguments):
            raise SystemExit(self.library.berth_error_text(error).decode())

    def feed(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            tensor, dims = c_void_p(), (c_int64 * array.ndim)(*array.shape)
            memory = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
            self.checked(
                "tensor_wrap", DTYPES.index(array.dtype.name), array.ndim, dims, *memory, None, None, byref(tensor)
            )
            self.checked("feed", self.session, name.encode(), tensor)
            self.library.berth_tensor_release(tensor)
            self.arrays[name] = array

    def run(self, output: str) -> Any:
        """The result lasts until the next run."""
        tensor = c_void_p()
        self.checked("run", self.session)
        self.checked("fetch", self.session, output.encode(), byref(tensor))

        shape = ctypes.cast(self.pointer("tensor_dims", tensor), ctypes.POINTER(c_int64))[
            : self.library.berth_tensor_rank(tensor)
        ]
        memory = (ctypes.c_char * self.library.berth_tensor_bytes(tensor)).from_address(
            self.pointer("tensor_data", tensor).value or 0
        )
        return np.ndarray(shape, DTYPES[self.library.berth_tensor_dtype(tensor)], memory)
