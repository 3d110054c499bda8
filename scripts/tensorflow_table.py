"""Writes the table of TensorFlow's ops and kernels that `berth explain --kernels` reads.

    python3 scripts/tensorflow_table.py > my.table                           of the TensorFlow that is installed
    python3 scripts/tensorflow_table.py NAME KERNELS.pb OPS.pb > my.table    of a saved KernelList and OpList

Use a CUDA build, which registers its GPU kernels even on a machine with no GPU.

The first line is `tensorflow` and the name of the build. Each op is a line, followed by one for each kernel:

    op NAME <input:TYPE >output:TYPE attribute=default
    DEVICE attribute=allowed,values !argument_in_host_memory @label ^priority

A TYPE is a dtype, or `$` and the attribute that holds one or a list of them. `*N` repeats it as often as the
attribute N says, and `&` makes it a ref.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import kernel_def_pb2, op_def_pb2, types_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels

Constraints = tuple[tuple[str, frozenset[str]], ...]
Kernel = tuple[str, tuple[str, ...], Constraints]


def dtype(number: int) -> str:
    return str(types_pb2.DataType.Name(number)).removeprefix("DT_").lower()


def words(value: Any) -> list[str]:
    kind = value.WhichOneof("value")
    if kind == "list":
        fields = {field.name: list(items) for field, items in value.list.ListFields()}
    else:
        fields = {kind: [getattr(value, kind)]}
    return [
        *map(dtype, fields.get("type", [])),
        *(text.decode() for text in fields.get("s", [])),
        *(str(item).lower() for item in fields.get("i", []) + fields.get("b", [])),
    ]


def argument(sign: str, arg: Any) -> str:
    attribute = arg.type_attr or arg.type_list_attr
    count = f"*{arg.number_attr}" if arg.number_attr else ""
    return f"{sign}{arg.name}:{'$' + attribute if attribute else dtype(arg.type)}{count}{'&' * arg.is_ref}"


def kernel_of(kernel: Any) -> Kernel:
    marks = [f"!{name}" for name in kernel.host_memory_arg]
    marks += [f"@{kernel.label}"] * bool(kernel.label) + [f"^{kernel.priority}"] * bool(kernel.priority)
    constraints = sorted((each.name, frozenset(words(each.allowed_values))) for each in kernel.constraint)
    return kernel.device_type, tuple(marks), tuple(constraints)


def merged(found: list[Kernel], attribute: str) -> list[Kernel]:
    """Kernels that differ only in what they allow for the attribute become one."""
    allowed: dict[tuple[Kernel, bool], set[str]] = defaultdict(set)
    for device, marks, constraints in found:
        others = tuple(each for each in constraints if each[0] != attribute)
        allowed[(device, marks, others), others != constraints] |= dict(constraints).get(attribute, set())
    return [
        (device, marks, tuple(sorted([*others, (attribute, frozenset(values))])) if constrained else others)
        for ((device, marks, others), constrained), values in allowed.items()
    ]


def lines_of(op: Any, found: list[Kernel]) -> list[str]:
    constrained = sorted({name for _, _, constraints in found for name, _ in constraints})
    lists = {attr.name for attr in op.attr if attr.type.startswith("list")}
    for name in constrained:
        found = found if name in lists else merged(found, name)
    arguments = [*op.input_arg, *op.output_arg]
    needed = {*constrained, *(name for a in arguments for name in [a.type_attr, a.type_list_attr, a.number_attr])}
    head = [f"op {op.name}", *(argument("<", a) for a in op.input_arg), *(argument(">", a) for a in op.output_arg)]
    for attr in op.attr:
        if attr.name in needed and attr.HasField("default_value"):
            head.append(f"{attr.name}={','.join(words(attr.default_value))}")
    rows = [
        " ".join([device, *(f"{name}={','.join(sorted(values))}" for name, values in constraints), *marks])
        for device, marks, constraints in found
    ]
    return [" ".join(head), *sorted(rows)]


def main() -> None:
    if len(sys.argv) == 4:
        name = sys.argv[1]
        registered = kernel_def_pb2.KernelList.FromString(Path(sys.argv[2]).read_bytes())
        ops = op_def_pb2.OpList.FromString(Path(sys.argv[3]).read_bytes())
    elif len(sys.argv) == 1:
        name = f"{tf.__version__} {'with' if tf.test.is_built_with_cuda() else 'without'} CUDA"
        registered = kernels.get_all_registered_kernels()
        ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    else:
        sys.exit(__doc__)
    by_op = defaultdict(list)
    for kernel in registered.kernel:
        if kernel.device_type in ["CPU", "GPU", "DEFAULT"]:
            by_op[kernel.op].append(kernel_of(kernel))
    print(f"# Written by scripts/tensorflow_table.py, from TensorFlow's registries (Apache-2.0).\ntensorflow {name}")
    for op in sorted(ops.op, key=lambda op: op.name):
        print(*lines_of(op, by_op[op.name]), sep="\n")


if __name__ == "__main__":
    main()
