"""The programs of the contest, and who takes part in each."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Side:
    module: str
    needs: str  # the Python package without which it is left out
    as_users_write: bool = False


SIDES = {
    "Berth": Side("side_berth", "numpy"),
    "Berth from TensorFlow": Side("side_berth", "numpy"),
    "tuned C": Side("side_c", "numpy"),
    "plain C": Side("side_c", "numpy"),
    "OpenBLAS": Side("side_c", "numpy"),
    "FMA floor": Side("side_c", "numpy"),
    "bandwidth floor": Side("side_c", "numpy"),
    "JAX": Side("side_jax", "jax"),
    "Numba": Side("side_numba", "numba"),
    "JAX as written": Side("side_jax", "jax", as_users_write=True),
    "TensorFlow as written": Side("side_tensorflow", "tensorflow", as_users_write=True),
}


@dataclass(frozen=True)
class Program:
    stem: str
    targets: dict[str, float]  # by rival: the most that Berth's time may be, as a multiple of its time
    others: tuple[str, ...] = ()
    multiply_adds: float = 0  # one for each term; with none, its floor is the time to read its inputs and result
    passes: int = 1  # over those; with none, it has no floor
    sequential: bool = False
    share: int = 1  # the forms that users write are timed on this fraction of the work
    tolerance: float = 1e-4  # beside the largest element of the result
    may_differ: float = 0  # the fraction of elements that a rounding error may send another way
    shapes: dict[str, tuple[int, int]] = field(default_factory=dict)  # random inputs in place of the defaults

    @property
    def name(self) -> str:
        sizes = [*(shape[0] for shape in self.shapes.values()), *{shape[1] for shape in self.shapes.values()}]
        return f"{self.stem} {'x'.join(map(str, sizes))}".strip()

    @property
    def is_reference(self) -> bool:
        return Path("examples", f"{self.stem}.berth").exists()

    @property
    def path(self) -> Path:
        return Path("examples" if self.is_reference else "tests/bench/programs", f"{self.stem}.berth")

    @property
    def inputs(self) -> list[str]:
        return re.findall(r"^input (\w+)", self.path.read_text(), re.M)

    @property
    def output(self) -> str:
        return str(re.findall(r"^output (\w+)", self.path.read_text(), re.M)[0])

    @property
    def floor(self) -> list[str]:
        return ["FMA floor"] if self.multiply_adds else ["bandwidth floor"] if self.passes else []


AS_WRITTEN = ("JAX as written", "TensorFlow as written")
DOT, TUNED = {"OpenBLAS": 1.05, "JAX": 1.05}, {"tuned C": 1.0, "Numba": 1.0}
ADDED = {"plain C": 1.1, "JAX": 1.0}
ODD = {"a": (61, 251), "b": (65521, 251)}

PROGRAMS = [
    Program("pairwise_dot", DOT, ("Berth from TensorFlow", "Numba", *AS_WRITTEN), 64 * 65536 * 256, share=64),
    Program("pairwise_dot", DOT, (), 61 * 65521 * 251, shapes=ODD),
    Program("pairwise_l1", TUNED, ("JAX", *AS_WRITTEN), 64 * 65536 * 256, share=64),
    Program("pairwise_l1", TUNED, ("JAX",), 61 * 65521 * 251, shapes=ODD),
    Program("loop_matmul", dict.fromkeys(TUNED, 1.05), ("JAX", *AS_WRITTEN), 2**20 * 16**3, sequential=True, share=16),
    Program("agents", TUNED, ("JAX", *AS_WRITTEN), 114 * 320 * 32 * 20, share=19, may_differ=0.02),
    Program("nearest", ADDED, (), 50021 * 101 * 37, tolerance=0, may_differ=0.001),
    Program("density", ADDED, (), 1009 * 10007 * 19),
    Program("nbody", ADDED, (), 4099 * 4099 * 6),
    Program("mandelbrot", ADDED, passes=0, tolerance=0, may_differ=0.01),
    Program("collatz", ADDED, passes=0, tolerance=0),
    Program("softmax", ADDED),
    Program("layer_norm", ADDED),
    Program("chain", ADDED),
    Program("column_sums", ADDED),
    Program("transpose", ADDED, tolerance=0),
    Program("heat", ADDED, passes=51),
    Program("embedding", ADDED),
    Program("histogram", ADDED),
    Program("small_matmuls", ADDED),
    Program("matmul", ADDED | {"OpenBLAS": math.inf}, (), 1009 * 1013 * 1019),
    Program("training", ADDED, (), 509 * 251 * (2 * 787 + 3 * 11)),
]
