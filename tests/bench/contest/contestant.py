"""One side of a contest, in a process of its own, so that its first call and its peak memory are its own.

It saves its result, reports its first call, and then answers each line of its input with the best time of a round.

usage: contestant.py BUILD FOLDER PROGRAM SIDE
"""

import ctypes
import importlib
import json
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from programs import PROGRAMS, SIDES, Program

ROUND_SECONDS = 0.12
Call = Callable[[], Any]


@dataclass
class Task:
    build: Path
    program: Program
    side: str
    inputs: list[Any]
    results: list[Any]  # arrays of the right shapes and types, for a side that writes into them

    @property
    def result(self) -> Any:
        return self.results[0]

    def split_inputs(self) -> tuple[dict[str, int], dict[str, Any]]:
        """By name: the integer scalars, which a rival may take as constants, and the arrays."""
        named = dict(zip(self.program.inputs, self.inputs, strict=True))
        constants = {name: int(array) for name, array in named.items() if array.dtype.kind == "i" and not array.ndim}
        return constants, {name: array for name, array in named.items() if name not in constants}


def kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def best_of_round(call: Call) -> float:
    best, end = float("inf"), time.perf_counter() + ROUND_SECONDS
    while (began := time.perf_counter()) < end:
        call()
        best = min(best, time.perf_counter() - began)
    return best


def aligned(array: Any) -> Any:
    """A copy that starts on a cache line, so that no side is luckier than another."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def first_call(call: Call, results: list[Any]) -> tuple[float, Call, Any, dict[str, float]]:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, began = kilobytes("VmRSS"), time.perf_counter()
    got = call()
    report = {"first": time.perf_counter() - began, "peak": 1024.0 * (kilobytes("VmHWM") - before)}
    got = got if isinstance(got, list) else [got]
    if got[0] is results[0]:
        report["peak"] += sum(result.nbytes for result in results)
    got = [np.array(array) for array in got]
    return best_of_round(call), call, got, report


def main() -> None:
    build, folder, name, side = sys.argv[1:]
    program = next(program for program in PROGRAMS if program.name == name)
    inputs = [aligned(np.load(Path(folder, f"{name}.npy"))) for name in program.inputs]
    if SIDES[side].as_users_write and inputs[-1].ndim == 0:
        inputs[-1] //= program.share
    elif SIDES[side].as_users_write:
        inputs[0] = inputs[0][: len(inputs[0]) // program.share]
    results = [aligned(np.zeros_like(np.load(Path(folder, f"{name}.npy")))) for name in program.outputs]
    forms = importlib.import_module(SIDES[side].module).forms(Task(Path(build), program, side, inputs, results))
    _, call, got, report = min((first_call(form, results) for form in forms), key=lambda tried: tried[0])
    np.savez(Path(folder, f"{side}.npz"), *got)
    print(json.dumps(report), flush=True)
    for _ in sys.stdin:
        print(best_of_round(call), flush=True)


if __name__ == "__main__":
    main()
