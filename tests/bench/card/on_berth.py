"""Berth, by the card's own clock, from a run's first kernel to its last."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from workloads import REHEARSING, Timing, Workload

MOST_SECONDS = 120 if REHEARSING else 30
MOST_STEPS = 30


def gpu_seconds(workload: Workload, bundle: Path, folder: str, steps: int) -> float:
    options = ["--device", "/gpu:0", "--json", "--out", folder, "--steps", str(steps)]
    command = [str(bundle / "berth"), "run", str(workload.path), *options]
    run = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=MOST_SECONDS)
    return float(json.loads(run.stdout)["stats"]["gpu_seconds"])


def measure(workload: Workload, bundle: Path, _side: str) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        # Variables change from step to step, so the result is that of a run of one.
        seconds = gpu_seconds(workload, bundle, folder, 1)
        result = np.load(Path(folder, f"{workload.output_name}.npy"))

        if not REHEARSING:
            seconds = gpu_seconds(workload, bundle, folder, min(MOST_STEPS, 2 + int(0.2 / seconds)))
    return workload.judged(bundle, seconds, result)
