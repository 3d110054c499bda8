"""TensorFlow's graphs, explained and run, against TensorFlow's own answers in tests/tensorflow."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

BERTH = os.path.abspath(sys.argv.pop(1))
DATA = Path(__file__).resolve().parent / "tensorflow"
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
INPUT = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'


def node(name, op, *inputs, more=FLOAT, field="node"):
    reads = " ".join(f'input: "{source}"' for source in inputs)
    return f'{field} {{ name: "{name}" op: "{op}" {reads} {more} }}\n'


def wrapped(field, payload):
    size, length = len(payload), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([field << 3 | 2]) + length + bytes([size]) + payload


class TensorFlow(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)

    def berth(self, *words, status=0):
        run = subprocess.run([BERTH, *words], capture_output=True, text=True, check=False)
        self.assertIn(run.returncode, np.atleast_1d(status), run.stderr)
        return run.stdout + run.stderr

    def explain(self, graph, *words, status=0):
        return self.berth("explain", DATA / "graphs" / graph, "--devices", "cpu=1,gpu=1", *words, status=status)

    def run_words(self, folder):
        inputs = [f"{path.stem}={path}" for path in folder.glob("*.npy") if path.stem != "result"]
        return [folder / "graph.pb", *inputs, "--fetch", "result"]

    def test_placements_agree_node_for_node(self):
        problems = [json.loads(line) for line in (DATA / "placements.jsonl").read_text().splitlines()]
        self.assertEqual(len(problems), 200)
        for number, problem in enumerate(problems):
            with self.subTest(number):
                Path("g.pbtxt").write_text(problem["graph"])
                status = 0 if problem["devices"] else 1
                text = self.berth("explain", "g.pbtxt", "--devices", "cpu=3", "--json", status=status)
                if problem["devices"]:
                    placed = {row["name"]: row["device"].split("device:")[-1] for row in json.loads(text)["nodes"]}
                    self.assertEqual(placed, problem["devices"])

    def test_results_agree(self):
        folders = sorted(path.parent for path in DATA.glob("runs/*/result.npy"))
        self.assertGreater(len(folders), 20)
        for folder in folders:
            for mode in [[], ["--interpret"]]:
                with self.subTest(folder.name, mode=mode):
                    self.berth("run", *self.run_words(folder), "--out", "out", *mode)
                    got, expected = np.load("out/result.npy"), np.load(folder / "result.npy")
                    self.assertEqual((got.dtype, got.shape), (expected.dtype, expected.shape))
                    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-6)


unittest.main()
