"""The example models in ONNX Runtime, with all of its optimisations."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


def opened(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def minilm_rival(path: str) -> Callable[[Any], Any]:
    session = opened(path)

    def embed(ids: Any) -> Any:
        batch = ids[None]
        feeds = {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": np.zeros_like(batch)}
        pooled = session.run(None, feeds)[0][0].mean(0)
        return pooled / np.linalg.norm(pooled)

    return embed


def resnet_model(weights: dict[str, Any]) -> Any:
    """It is published only as weights, so the graph is written out here."""
    nodes: list[Any] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"], **attributes))
        return f"v{len(nodes) - 1}"

    def filtered(x: str, name: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{name}.weight"].shape[2] // 2] * 4
        settings = (f"{norm}.{part}" for part in ["weight", "bias", "running_mean", "running_var"])
        return add("BatchNormalization", add("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=pads), *settings)

    x = add("MaxPool", add("Relu", filtered("x", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in [f"layer{stage}.{i}" for stage in range(1, 5) for i in range(2)]:
        halves = f"{block}.downsample.0.weight" in weights
        inner = add("Relu", filtered(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        shortcut = filtered(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = add("Relu", add("Add", filtered(inner, f"{block}.conv2", f"{block}.bn2"), shortcut))
    x = add("Softmax", add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1))

    constants = [numpy_helper.from_array(array, key) for key, array in weights.items() if array.ndim]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in [("x", [1, 3, 224, 224]), (x, [1, 1000])]
    ]
    graph = helper.make_graph(nodes, "resnet18", ends[0], ends[1], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet_rival(path: str) -> Callable[[Any], Any]:
    session = opened(resnet_model(load_file(path)).SerializeToString())
    mean, spread = np.float32([[[0.485]], [[0.456]], [[0.406]]]), np.float32([[[0.229]], [[0.224]], [[0.225]]])

    def likeliest(images: Any) -> Any:
        colours = (images.transpose(0, 3, 1, 2).astype(np.float32, "C") / 255 - mean) / spread
        return -np.sort(-session.run(None, {"x": colours})[0])[:, :5]

    return likeliest
