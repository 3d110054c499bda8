"""Times `berth explain` on generated graphs of several kinds, at two sizes.

usage: explain.py BERTH
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

NO_GPU_SORT = Path(__file__).parents[2] / "examples/no_gpu_sort.kernels"

# For each kind: the nodes in one line, and line i, which computes x{i + 1} from x{i}.
KINDS: dict[str, tuple[int, Callable[[int], str]]] = {
    "a chain, placed by cost": (1, lambda i: f"x{i + 1} = tanh(x{i})" if i % 50 else f"x{i + 1} = x{i} @ x0"),
    "one chain of colocations that conflicts": (1, lambda i: f"colocate x{i} {{ x{i + 1} = -x{i} }}"),
    "a request on every node": (1, lambda i: f'on "/{"gpu" if i // 3 % 2 else "cpu"}:0" {{ x{i + 1} = -x{i} }}'),
    "a conflict at every other node": (2, lambda i: f'on "/gpu:0" {{ x{i + 1} = f32(argsort(x{i})) }}'),
    "a map at every fourth node": (4, lambda i: f"x{i + 1} = map r in x{i} {{ r * sum(r) + r }}"),
}


def measure(kind: str, nodes: int) -> str:
    per_line, line = KINDS[kind]
    count = nodes // per_line
    lines = ['input x: f32[512, 512]\non "/gpu:0" { x0 = -x }', *map(line, range(count))]
    lines.append(f"colocate x{count} {{ y = {'argsort' if 'colocations' in kind else '-'}(x{count}) }}\noutput y")
    with tempfile.NamedTemporaryFile("w", suffix=".berth") as file:
        print(*lines, sep="\n", file=file, flush=True)
        began = time.perf_counter()
        command = [sys.argv[1], "explain", file.name, "--devices", "gpu=1", "--kernels", str(NO_GPU_SORT)]
        _, status, usage = os.wait4(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
        )
        seconds = time.perf_counter() - began
    if os.waitstatus_to_exitcode(status) != int("conflict" in kind):
        sys.exit(f"{kind}: the wrong exit status")
    return f"{seconds:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


if __name__ == "__main__":
    print("| graph | 100,000 nodes | 1,000,000 nodes |\n|---|---|---|")
    for name in KINDS:
        print(f"| {name} | {measure(name, 100_000)} | {measure(name, 1_000_000)} |", flush=True)
