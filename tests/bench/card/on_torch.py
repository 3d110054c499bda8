"""PyTorch's library calls, in strict fp32. Programs that would be a long loop in Python are left to JAX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from workloads import REHEARSING, Timing, Workload, seconds_each

DEVICE = "cpu" if REHEARSING else "cuda"
torch.backends.cudnn.allow_tf32 = False


def clusters(points: Any, centres: Any) -> Any:
    nearest = torch.cdist(points, centres).argmin(1)
    torch.bincount(nearest, minlength=len(centres))
    return torch.zeros_like(centres).index_add_(0, nearest, points)


def sequences(batch: Any, weights: Any) -> Any:
    state = torch.zeros_like(batch[:, 0])
    for tokens in batch.unbind(1):
        state = torch.addmm(tokens, state, weights).tanh_()
    return state


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    return functional.gelu(functional.layer_norm(x, gain.shape, gain, bias), approximate="tanh")


def training(images: Any, labels: Any, first: Any, second: Any) -> Any:
    weights = [first.detach().requires_grad_(), second.detach().requires_grad_()]
    loss = functional.cross_entropy((images @ weights[0]).tanh() @ weights[1], labels)
    slopes = torch.autograd.grad(loss, weights)
    return [before - 0.5 * slope for before, slope in zip((first, second), slopes, strict=True)][0]


FORMS: dict[str, Callable[..., Any]] = {
    "pairwise_dot": lambda a, b: a @ b.T,
    "pairwise_l1": lambda a, b: torch.cdist(a, b, p=1),
    "attention": lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
    "blur": lambda image, window: functional.conv2d(image[None, None], window[None, None])[0, 0],
    "clusters": clusters,
    "permute": lambda values, places: torch.zeros_like(values).scatter_(0, places, values),
    "row_sums": lambda table: table.cumsum(1),
    "running_sum": lambda terms: terms.cumsum(0),
    "sequences": sequences,
    "short_rows": lambda table: table.sum(1),
    "small_systems": lambda systems: torch.linalg.solve_ex(systems[..., :8], systems[..., 8])[0],
    "sort": lambda keys: keys.argsort(stable=True),
    "sort_rows": lambda keys: keys.argsort(stable=True),
    "chain": lambda a, b: ((0.25 * a + 0.75 * b) * a - 0.5).relu() + b.abs(),
    "column_sums": lambda x: x.sum(0),
    "density": lambda queries, samples: (-0.5 * torch.cdist(queries, samples) ** 2).exp().mean(1),
    "embedding": lambda table, bags: functional.embedding_bag(bags, table, mode="sum"),
    "histogram": lambda bins, weights: torch.zeros(1009, device=DEVICE).index_add_(0, bins, weights),
    "layer_norm": layer_norm,
    "matmul": torch.matmul,
    "nearest": lambda points, centres: torch.cdist(points, centres).argmin(1),
    "small_matmuls": torch.matmul,
    "softmax": lambda x: x.softmax(1),
    "training": training,
    "transpose": lambda x: x.T.contiguous(),
}


def wait(_result: Any) -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def measure(workload: Workload, bundle: Path, _side: str) -> Timing | None:
    form = FORMS.get(workload.name)
    if form is None:
        return None

    inputs = [torch.from_numpy(array).to(DEVICE) for array in workload.inputs(bundle)]
    result = form(*inputs).cpu().numpy()
    return workload.judged_as_a_rival(bundle, seconds_each(lambda: form(*inputs), wait), result)
