"""The rivals in plain.c and tuned.c, OpenBLAS, and the floors."""

import ctypes
import ctypes.util
from ctypes import c_float, c_int64, c_void_p
from typing import Any

import numpy as np
from contestant import Call, Task

ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112


def address(array: Any) -> c_void_p:
    return c_void_p(array.ctypes.data)


def calling(function: Any, arguments: list[Any], result: Any) -> list[Call]:
    def call() -> Any:
        function(*arguments)
        return result

    return [call]


def sgemm(task: Task) -> list[Call]:
    (a, b), (n, m) = task.inputs, task.result.shape
    sizes = [ROW_MAJOR, AS_IT_IS, AS_IT_IS if task.program.stem == "matmul" else TRANSPOSED, n, m, a.shape[1]]
    factors = [c_float(1), address(a), a.shape[1], address(b), b.shape[1]]
    function = ctypes.CDLL(ctypes.util.find_library("openblas")).cblas_sgemm
    return calling(function, [*sizes, *factors, c_float(0), address(task.result), m], task.result)


def forms(task: Task) -> list[Call]:
    program, rivals = task.program, ctypes.CDLL(str(task.build / "tests/bench/librivals.so"))
    if task.side == "OpenBLAS":
        return sgemm(task)
    if task.side == "FMA floor":
        return calling(rivals.multiply_add_floor, [c_int64(int(program.multiply_adds)), not program.sequential], 0)
    if task.side == "bandwidth floor":
        words = np.ones(sum(array.nbytes for array in [*task.inputs, task.result]) // 4, np.int32)
        return [lambda: [rivals.bandwidth_floor(address(words), c_int64(len(words))) for _ in range(program.passes)]]
    arguments: list[Any] = [address(array) for array in task.inputs]
    if program.stem == "training":
        return calling(rivals.training, arguments, task.inputs[2])
    arguments.append(address(task.result))
    if program.stem == "pairwise_l1":
        arguments += map(c_int64, [*task.result.shape, task.inputs[0].shape[1]])
    return calling(getattr(rivals, program.stem), arguments, task.result)
