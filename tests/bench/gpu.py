"""Times the reference programs on the first GPU, with their inputs resident, and checks their results.

The rivals are cuBLAS in strict fp32 and, where they are installed, PyTorch and JAX. It needs only Python itself.

usage: gpu.py BERTH     from the project's root
"""

import array
import ctypes
import ctypes.util
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

N, M, D = 64, 65536, 256
Results = dict[str, "array.array[float]"]


def floats_in(path: Path) -> "array.array[float]":
    data = path.read_bytes()
    return array.array("f", data[10 + int.from_bytes(data[8:10], "little") :])


def run_berth(program: str, names: str, *options: str) -> tuple[dict[str, Any], Results]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.argv[1], "run", f"examples/{program}.berth", "--json", "--out", folder, *options]
        run = subprocess.run(command, check=True, stdout=subprocess.PIPE)
        return json.loads(run.stdout)["stats"], {name: floats_in(Path(folder, f"{name}.npy")) for name in names.split()}


def pairs_agree(program: str, c: "array.array[float]") -> bool:
    inputs = run_berth(program, "a b", "--fetch", "a,b", "--device", "/cpu:0")[1]
    for _ in range(200):
        i, j = random.randrange(N), random.randrange(M)
        pairs = zip(inputs["a"][i * D : (i + 1) * D], inputs["b"][j * D : (j + 1) * D], strict=True)
        want = sum(x * y if program == "pairwise_dot" else abs(x - y) for x, y in pairs)
        if not abs(c[i * M + j] - want) <= 1e-5 * want:
            return False
    return True


def is_right(program: str, name: str, got: "array.array[float]") -> bool:
    if name == "c":
        return pairs_agree(program, got)
    want = run_berth(program, name, "--device", "/cpu:0")[1][name]
    # An agent whose two best scores differ by a rounding error may go another way.
    wrong = sum(not abs(x - y) <= 1e-4 * (1 + abs(y)) for x, y in zip(got, want, strict=True))
    return wrong <= (len(want) // 50 if program == "agents" else 0)


def seconds_each(start: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The median time of a call, in batches that keep the GPU busy."""
    times = []
    for _ in range(7):
        began = time.perf_counter()
        for _ in range(50):
            result = start()
        wait(result)
        times.append((time.perf_counter() - began) / 50)
    return statistics.median(times)


def checked(status: int) -> None:
    if status:
        raise OSError(f"a CUDA call returned {status}")


def cublas() -> dict[str, float]:
    cuda = ctypes.CDLL("libcuda.so.1")
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    blas = ctypes.CDLL(ctypes.util.find_library("cublas") or f"{toolkit}/lib64/libcublas.so")
    context, handle = ctypes.c_void_p(), ctypes.c_void_p()
    checked(cuda.cuInit(0))
    checked(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    checked(cuda.cuCtxSetCurrent(context))
    checked(blas.cublasCreate_v2(ctypes.byref(handle)))  # Its default mode does not use TF32.
    a, b, c = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_uint64()
    for memory, count in (a, N * D), (b, M * D), (c, N * M):
        data = array.array("f", [random.random() for _ in range(N * D)]).tobytes() * (count // (N * D))
        checked(cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(len(data))))
        checked(cuda.cuMemcpyHtoD_v2(memory, data, ctypes.c_size_t(len(data))))
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    seconds = seconds_each(
        lambda: checked(blas.cublasSgemm_v2(handle, 1, 0, M, N, D, one, b, D, a, D, zero, c, M)),
        lambda _: checked(cuda.cuCtxSynchronize()),
    )
    return {"pairwise_dot": seconds}


def pytorch() -> dict[str, float]:
    torch = importlib.import_module("torch")
    a, b = torch.rand(N, D, device="cuda"), torch.rand(M, D, device="cuda")
    calls = {"pairwise_dot": lambda: a @ b.T, "pairwise_l1": lambda: torch.cdist(a, b, p=1)}
    return {name: seconds_each(call, lambda _: torch.cuda.synchronize()) for name, call in calls.items()}


def jax_vmap() -> dict[str, float]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = importlib.import_module("jax")
    gpu = jax.devices("gpu")[0]
    a, b = (jax.device_put(jax.random.uniform(jax.random.PRNGKey(n), (n, D)), gpu) for n in (N, M))
    l1 = jax.jit(jax.vmap(jax.vmap(lambda x, y: abs(x - y).sum(), (None, 0)), (0, None)))
    return {"pairwise_l1": seconds_each(lambda: l1(a, b), lambda result: result.block_until_ready())}


def main() -> int:
    subprocess.run([sys.argv[1], "devices"], check=True)
    rivals = {}
    for rival, measure in {"cuBLAS": cublas, "PyTorch": pytorch, "JAX": jax_vmap}.items():
        try:
            rivals[rival] = measure()
        except (ImportError, OSError, RuntimeError, AssertionError) as error:
            print(f"{rival} is left out: {error}")
    programs = [
        ("pairwise_dot", "c", 50, "1.3x cuBLAS"),
        ("pairwise_l1", "c", 50, "0.13 ms"),
        ("loop_matmul", "x", 3, "150 ms"),
        ("agents", "profits", 50, "0.6 ms"),
    ]
    print("\n| program | launches | on the GPU | whole run | on an H100, at most | rivals |\n|---|---|---|---|---|---|")
    all_right = True
    for program, name, steps, target in programs:
        steps = steps if os.environ.get("BERTH_GPU") != "opencl" else 2
        stats, results = run_berth(program, name, "--device", "/gpu:0", "--steps", str(steps))
        right = is_right(program, name, results[name])
        all_right &= right
        ours = stats["gpu_seconds"]
        theirs = [(rival, times[program]) for rival, times in rivals.items() if program in times]
        beside = "; ".join(f"{ours / time:.2f}x {rival} ({1e3 * time:.3f} ms)" for rival, time in theirs)
        times = f"{1e3 * ours:.3f} ms | {1e3 * stats['run_seconds']:.3f} ms"
        print(f"| {program} | {stats['launches']} | {times} | {target} | {beside} |{'' if right else ' WRONG RESULT'}")
    return not all_right


if __name__ == "__main__":
    sys.exit(main())
