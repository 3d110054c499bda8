"""Times one side on the first GPU, with its inputs resident, and checks its results against Berth's on the CPU.

Each result is written as soon as it is known: to times.jsonl in RESULTS, and to the table of all sides in times.md.

usage: card.py BUNDLE RESULTS SIDE [PROGRAM...]     from the project's root
"""

import importlib
import json
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from workloads import WORKLOADS, Timing, Workload

SIDES = {
    "Berth": "on_berth",
    "cuBLAS": "on_nvidia",
    "CUB": "on_nvidia",
    "PyTorch": "on_torch",
    "JAX": "on_jax",
}


def cell(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return timing.trouble or f"{1e3 * timing.seconds:.3f} ms"


def row(workload: Workload, timings: dict[str, Timing]) -> str:
    sound = {side: timing.seconds for side, timing in timings.items() if not timing.trouble}
    ours = sound.pop("Berth", None)
    ratio = f"{ours / min(sound.values()):.2f}x" if ours and sound else ""
    cells = [workload.name, *(cell(timings.get(side)) for side in SIDES), ratio, workload.target]
    return f"| {' | '.join(cells)} |"


def write_table(results: Path) -> None:
    timings: dict[str, dict[str, Timing]] = {}
    for line in (results / "times.jsonl").read_text().splitlines():
        entry = json.loads(line)
        timings.setdefault(entry["program"], {})[entry["side"]] = Timing(entry["seconds"], entry["trouble"])

    heading = ["program", *SIDES, "Berth over the best rival", "target on an H100"]
    lines = [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|"]
    lines += [row(workload, timings[workload.name]) for workload in WORKLOADS if workload.name in timings]
    (results / "times.md").write_text("\n".join(lines) + "\n")


def record(results: Path, workload: Workload, side: str, timing: Timing) -> None:
    print(f"{workload.name}: {cell(timing)}", flush=True)
    with (results / "times.jsonl").open("a") as file:
        print(json.dumps({"program": workload.name, "side": side, **asdict(timing)}), file=file)
    write_table(results)


def main() -> int:
    bundle, results, side, *names = sys.argv[1:]
    measure = importlib.import_module(SIDES[side]).measure

    failed = False
    for workload in WORKLOADS:
        if names and workload.name not in names:
            continue
        try:
            timing = measure(workload, Path(bundle), side)
        except Exception as error:  # Time on a card is scarce, so no program may stop the others.
            traceback.print_exc()
            timing = Timing(0, f"FAILED: {type(error).__name__}")
        if timing is not None:
            record(Path(results), workload, side, timing)
            failed |= bool(timing.trouble)
    return failed


if __name__ == "__main__":
    sys.exit(main())
