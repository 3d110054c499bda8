"""Times each stage on programs with a gradient, of three shapes and two sizes.

usage: growth.py BERTH
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

# Line i of each shape computes x{i + 1} with three ops.
SHAPES: dict[str, Callable[[int], str]] = {
    "a chain": lambda i: f"tanh(x{i}) * 0.9 + x0",
    "a fan": lambda i: f"sin(x0 * {i + 2} + 1)",
    "stacked diamonds": lambda i: f"sin(x{i}) * cos(x{i})",
}
STAGES = {
    "parsed": "show --stage graph",
    "gradients": "show --stage pruned",
    "lowered": "show --stage code",
    "compiled": "run",
}


def measure(shape: str, ops: int, stage: str) -> str:
    count = ops // 3
    lines = ["input x0: f32[8] = fill([8], 0.5)", *(f"x{i + 1} = {SHAPES[shape](i)}" for i in range(count))]
    ends = range(count) if shape == "a fan" else [count - 1]
    lines.append(f"g = grad(sum([{', '.join(f'x{i + 1}' for i in ends)}]), x0)\noutput g")
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/p.berth", "w") as file:
        print(*lines, sep="\n", file=file, flush=True)
        environment = {**os.environ, "BERTH_CACHE": folder, "BERTH_GPU": "none"}
        child = subprocess.Popen(
            [sys.argv[1], *STAGES[stage].split(), file.name], stdout=subprocess.DEVNULL, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{shape}: {stage} failed")
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


if __name__ == "__main__":
    print(f"| program | ops | {' | '.join(STAGES)} |\n|---|---|---|---|---|---|")
    for name in SHAPES:
        for size in [1_000, 10_000]:
            print(f"| {name} | {size:,} | {' | '.join(measure(name, size, stage) for stage in STAGES)} |", flush=True)
