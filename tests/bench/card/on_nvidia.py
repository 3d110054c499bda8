"""cuBLAS and CUB, through nvidia.cu, on data of the programs' sizes."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import Timing, Workload

# For each program, the job and the sizes that it takes from the shapes of its inputs.
JOBS: dict[str, dict[str, Callable[..., list[Any]]]] = {
    "cuBLAS": {
        "pairwise_dot": lambda a, b: ["pairs", a[0], b[0], a[1]],
        "matmul": lambda a, b: ["product", a[0], b[1], a[1]],
        "small_matmuls": lambda a, _: ["products", a[0], a[1]],
    },
    "CUB": {
        "running_sum": lambda terms: ["scan", *terms],
        "sort": lambda keys: ["sort", *keys],
        "sort_rows": lambda keys: ["sort_rows", *keys],
        "short_rows": lambda table: ["sum_rows", *table],
    },
}


def measure(workload: Workload, bundle: Path, side: str) -> Timing | None:
    job = JOBS[side].get(workload.name)
    if job is None:
        return None

    words = job(*(array.shape for array in workload.inputs(bundle)))
    run = subprocess.run([bundle / "nvidia", *map(str, words)], check=True, stdout=subprocess.PIPE, timeout=30)
    return Timing(float(run.stdout))
