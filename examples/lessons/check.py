#!/usr/bin/env python3
"""Says whether an exercise of docs/placement-tutorial.md has been mended. The exit status is 0 if it has, and 1 if not.

usage: check.py LESSON [FILE]     FILE is your copy; without it, the one in exercises/ is checked

It needs no GPU. It uses $BERTH, or else the `berth` on the PATH, or else the one in this checkout's build folder.
"""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BERTH = os.environ.get("BERTH") or shutil.which("berth") or str(HERE.parents[1] / "build/berth")
FEW_BYTES = 1024


@dataclass
class Exercise:
    devices: dict[str, str]  # that these nodes must be on
    options: list[str] = field(default_factory=list)
    # Whether a copy, as `explain --json` gives it, is one that the exercise is about.
    is_bad: Callable[[dict[str, Any]], bool] = lambda copy: False
    prints: bool = False


def table(name: str) -> list[str]:
    return ["--kernels", str(HERE / name)]


def is_large(copy: dict[str, Any]) -> bool:
    return bool(copy["per"] != "once" and (copy["bytes"] is None or copy["bytes"] > FEW_BYTES))


EXERCISES = {
    "success": Exercise({"total": "GPU:0"}),
    "missing_kernel": Exercise({"total": "GPU:0"}, table("../no_i64_mul.kernels")),
    "colocation": Exercise({"best": "GPU:0", "gain": "GPU:0"}, table("../no_gpu_sort.kernels")),
    "soft": Exercise({"scores": "GPU:0"}, [*table("../no_gpu_sort.kernels"), "--soft"], is_large),
    "dead_node": Exercise({}),
    "host_argument": Exercise(
        {"low": "GPU:0", "grid": "GPU:0"}, table("host_argument.kernels"), lambda copy: "host memory" in copy["cause"]
    ),
    "print_in_loop": Exercise({"last": "GPU:0"}, is_bad=lambda copy: copy["in_loop"], prints=True),
    "small_loop": Exercise({"state": "CPU:0", "large": "GPU:0"}),
    "two_gpus": Exercise({"left": "GPU:0", "right": "GPU:1"}, ["--devices", "gpu=2"], is_large),
    "int32_on_host": Exercise({"shifted": "GPU:0"}, is_bad=is_large),
    "own_error": Exercise({"steps": "GPU:0"}),
}


def berth(*words: str | Path) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "BERTH_GPU": "none"}
    return subprocess.run([BERTH, *words], capture_output=True, text=True, env=environment, check=False)


def placement_fault(exercise: Exercise, path: Path) -> str:
    run = berth("explain", path, "--devices", "gpu=1", *exercise.options, "--json")
    if run.returncode:
        return f"it cannot be placed.\n\n{run.stderr.strip()}"

    report = json.loads(run.stdout)
    placed = {node["name"]: node["device"] for node in report["nodes"]}
    for name, device in exercise.devices.items():
        if not placed.get(name, "").endswith(device):
            return f"there must be a node `{name}` on {device}."

    for copy in filter(exercise.is_bad, report["copies"]):
        return f"`{copy['node']}` is still copied on every {copy['per']}: {copy['cause']}."
    return ""


def numbers_of(exercise: Exercise, path: Path) -> list[float]:
    """What it prints, if that matters, and then the elements of its results. Their dtypes may differ."""
    text = berth("run", path, "--soft").stdout
    if not exercise.prints:
        text = text[match.start() :] if (match := re.search(r"^\S+: \w+.* =", text, re.M)) else ""
    return [float(word) for word in re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", re.sub(r"(?m)^\S+: .*? =", "", text))]


def result_fault(exercise: Exercise, path: Path, solution: Path) -> str:
    got, wanted = numbers_of(exercise, path), numbers_of(exercise, solution)
    is_same = len(got) == len(wanted) and all(
        math.isclose(*pair, rel_tol=1e-3) for pair in zip(got, wanted, strict=True)
    )
    return "" if is_same else f"it gives {got}, but it should give {wanted}."


def main() -> None:
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in EXERCISES:
        print(__doc__, "The lessons are:", ", ".join(EXERCISES), file=sys.stderr)
        sys.exit(2)

    lesson = sys.argv[1]
    (solution,) = HERE.glob(f"solutions/{lesson}.*")
    path = Path(sys.argv[2]) if sys.argv[2:] else HERE / "exercises" / solution.name

    fault = placement_fault(EXERCISES[lesson], path) or result_fault(EXERCISES[lesson], path, solution)
    print(f"Not yet: {fault}" if fault else "Mended.")
    sys.exit(1 if fault else 0)


if __name__ == "__main__":
    main()
