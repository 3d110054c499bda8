"""Times exported programs beside `berth run`. The two take turns, and each one's best median of some steps counts.

usage: exported.py BERTH [COMPILER]     from the project's root
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BERTH, COMPILER = sys.argv[1], "".join(sys.argv[2:]) or "cc"
PROGRAMS = """examples/pairwise_dot examples/pairwise_l1 examples/agents tests/bench/programs/mandelbrot
    tests/bench/programs/softmax tests/bench/programs/heat tests/bench/programs/training""".split()
ROUNDS, STEPS, OUTPUT_BYTES = 7, 21, 1 << 26

# Its outputs are on huge pages, as those of the command are.
MAIN = """
#include "%(name)s.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + 1e-9 * t.tv_nsec; }
int main(void) {
  void *out[16];
  for (int i = 0; i < 16; i++) madvise(out[i] = aligned_alloc(2 << 20, %(bytes)d), %(bytes)d, MADV_HUGEPAGE);
  %(name)s *plan = %(name)s_open(0);
  for (int step = 0; step < %(steps)d; step++) {
    double began = now();
    if (%(name)s_run(plan, %(arguments)s)) return 1;
    printf("%%.9f\\n", now() - began);
  }
}
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def build(program: Path, folder: Path) -> Path:
    output_of(BERTH, "export", program, "--out", folder)
    header = (folder / f"{program.stem}.h").read_text()
    inputs, outputs = (len(re.findall(rf"^ \*   {kind}_", header, re.M)) for kind in ["in", "out"])

    arguments = ", ".join(["NULL"] * inputs + [f"out[{i}]" for i in range(outputs)])
    values = {"name": program.stem, "arguments": arguments, "steps": STEPS, "bytes": OUTPUT_BYTES}
    (folder / "main.c").write_text(MAIN % values)
    flags = ["-O2", "-march=native", "-fno-math-errno", "-o", str(folder / "main")]
    output_of(COMPILER, *flags, folder / "main.c", folder / f"{program.stem}.c", "-lm", "-pthread")
    return folder / "main"


def report(program: Path, folder: Path) -> None:
    exported, ours, theirs = build(program, folder), [], []
    for _ in range(ROUNDS):
        ours.append(sorted(map(float, output_of(exported).split()))[STEPS // 2])
        run = output_of(BERTH, "run", program, "--device", "/cpu:0", "--steps", str(STEPS), "--json")
        theirs.append(json.loads(run)["stats"]["run_seconds"])
    print(
        f"| {program.stem} | {1e3 * min(ours):.3g} ms | {1e3 * min(theirs):.3g} ms | {min(ours) / min(theirs):.2f}x |"
    )


def main() -> None:
    print("| program | exported | `berth run` | ratio |\n|---|---|---|---|")
    for name in PROGRAMS:
        with tempfile.TemporaryDirectory() as folder:
            report(Path(f"{name}.berth"), Path(folder))


if __name__ == "__main__":
    main()
