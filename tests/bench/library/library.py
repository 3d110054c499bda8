"""Times the example models and the built-in functions beside ONNX Runtime, NumPy and LAPACK, on the same threads.

It downloads the models' published weights from Hugging Face.

usage: library.py BUILD [WORD]     from the project's root; a word picks the rows that have it
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from onnx_rivals import minilm_rival, resnet_rival
from rows import HEADING, Call, Row, report
from session import Session

BUILD, WORD = Path(sys.argv[1]), "".join(sys.argv[2:])
RANDOM = np.random.default_rng(1)


def program(text: str, **inputs: Any) -> Call:
    lines = [f"input {name}: f{8 * array.itemsize}{list(array.shape)}" for name, array in inputs.items()]
    session = Session(BUILD, text="\n".join([*lines, text, "output y"]))
    session.feed(**inputs)
    return lambda: session.run("y")


def minilm() -> Session:
    weights = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    return Session(BUILD, path="examples/models/minilm.berth", weights=weights)


def minilm_rows() -> Iterator[Row]:
    session, rival = minilm(), minilm_rival(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for length in [9, 32, 128, 256]:
        ids = RANDOM.integers(1000, 30000, length)
        session.feed(ids=ids)
        yield Row(
            f"MiniLM, {length} tokens", "ONNX Runtime", 1.1, lambda: session.run("embedding"), partial(rival, ids)
        )


def resnet_rows() -> Iterator[Row]:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    session, rival = Session(BUILD, path="examples/models/resnet18.berth", weights=weights), resnet_rival(weights)
    images = RANDOM.integers(0, 256, (1, 224, 224, 3), np.uint8)
    session.feed(images=images)
    yield Row("ResNet-18, one image", "ONNX Runtime", 1.1, lambda: session.run("chances"), lambda: rival(images))


def sort_rows() -> Iterator[Row]:
    x = RANDOM.normal(0, 1, 2_000_000).astype(np.float32)
    yield Row("argsort of 2 million", "NumPy", 1, program("y = argsort(x)", x=x), lambda: np.argsort(x))
    yield Row("sort of 2 million", "NumPy", 2, program("y = sort(x)", x=x), lambda: np.sort(x))


def neighbour_rows() -> Iterator[Row]:
    queries, points = (RANDOM.normal(0, 1, (count, 64)).astype(np.float32) for count in [500, 50000])

    def with_numpy() -> Any:
        distances = (points * points).sum(1) - 2 * queries @ points.T
        nearest = np.argpartition(distances, 10)[:, :10]
        return np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(), 1)

    text = "_, y = map q in queries { top_k(map p in points { -sum(square(q - p)) }, 10) }"
    yield Row(
        "ten neighbours of 500 in 50,000", "NumPy", 0.5, program(text, queries=queries, points=points), with_numpy
    )


def algebra_rows() -> Iterator[Row]:
    a, b = RANDOM.normal(0, 1, (500, 500)), RANDOM.normal(0, 1, 500)
    positive = a @ a.T + np.eye(500)
    yield Row("solve, 500 by 500", "LAPACK", 4, program("y = solve(a, b)", a=a, b=b), lambda: np.linalg.solve(a, b))
    yield Row(
        "cholesky, 500 by 500",
        "LAPACK",
        4,
        program("y = cholesky(a)", a=positive),
        lambda: np.linalg.cholesky(positive),
    )


def report_sentences() -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BERTH_CACHE"] = cache
        began, session = time.perf_counter(), minilm()
        for length in range(5, 65):
            session.feed(ids=RANDOM.integers(1000, 30000, length))
            session.run("embedding")
        print(f"| sixty sentences, from an empty cache | {time.perf_counter() - began:.2f} s | | | 3 s |")


def main() -> None:
    print(HEADING)
    for rows in [minilm_rows, resnet_rows, sort_rows, neighbour_rows, algebra_rows]:
        for row in rows() if WORD in rows.__name__ else []:
            report(row)
    if WORD in "minilm":
        report_sentences()


if __name__ == "__main__":
    main()
