"""Writes the table of ONNX's ops and ONNX Runtime's kernels that `berth explain --kernels` reads.

    python3 scripts/onnx_table.py > my.table

It needs the packages onnx and onnxruntime-gpu, on x86-64 Linux with CUDA's libraries.

The first line is `onnxruntime` and its version. Each op is a line, followed by one for each version and each kernel:

    op NAME DOMAIN
    since VERSION <input:TYPE >output:TYPE attribute attribute=default +OPSET
    CUDA FIRST-LAST TYPE=allowed,types <input_in_host_memory >output_in_host_memory

A TYPE is a type, or `$` and a variable. `*` after one marks a parameter that takes all further arguments. From the
opset after `+`, ONNX also defines the op by simpler ones. A default starts with i, f or s, for its kind.
"""

import ctypes
import re
import sys
from collections import defaultdict
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as registry

# Python cannot ask a kernel which arguments it keeps in host memory. These are the places of the two std::maps that say
# so, within the C++ object. check_layout notices if a release moves them.
MAPS = {"<": 224, ">": 272}
IN_HOST_MEMORY = (-2, -1)
PROVIDERS = {"CUDAExecutionProvider": "CUDA", "CPUExecutionProvider": "CPU"}
NO_LAST_VERSION = 2**31 - 1

Name = tuple[str, str]


def plain(type_name: str) -> str:
    return re.sub(r"(?<!_)tensor\((\w+)\)", r"\1", type_name).replace(" ", "").replace(",", ";")


def word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def positions_in_host_memory(node: int) -> list[int]:
    """Walks libstdc++'s tree, whose nodes hold two children and then a key and a value."""
    if not node:
        return []
    own = [word_at(node + 32)] if ctypes.c_int32.from_address(node + 40).value in IN_HOST_MEMORY else []
    return positions_in_host_memory(word_at(node + 16)) + own + positions_in_host_memory(word_at(node + 24))


def host_arguments(kernel: Any) -> list[str]:
    start = word_at(id(kernel) + 16)
    return [f"{side}{i}" for side, at in MAPS.items() for i in positions_in_host_memory(word_at(start + at + 16))]


def check_layout(kernels: list[Any]) -> None:
    found = {k.op_name: host_arguments(k) for k in kernels if PROVIDERS.get(k.provider) == "CUDA"}
    if not found:
        sys.exit("this ONNX Runtime has no CUDA kernels: install onnxruntime-gpu and CUDA's libraries")
    if (found["Shape"], found["Expand"]) != ([">0"], ["<1"]):
        sys.exit("this ONNX Runtime lays out its kernels in another way: change MAPS")


def kernel_lines(kernels: list[Any]) -> dict[Name, list[str]]:
    """Kernels that differ only in their first constraint share a line."""
    merged: dict[tuple[Name, str, str, str], set[str]] = defaultdict(set)
    for kernel in kernels:
        if kernel.provider not in PROVIDERS:
            continue
        provider, (first, last) = PROVIDERS[kernel.provider], kernel.version_range

        # An open range serves only the version that it starts at.
        head = f"{provider} {first}-{first if last == NO_LAST_VERSION else last}"
        allowed = [(name, sorted(set(map(plain, types)))) for name, types in sorted(kernel.type_constraints.items())]
        rest = [f"${name}={','.join(types)}" for name, types in allowed[1:]]
        rest += host_arguments(kernel) if provider == "CUDA" else []

        variable, types = allowed[0] if allowed else ("", [])
        merged[(kernel.op_name, kernel.domain), head, variable, " ".join(rest)].update(types)

    lines = defaultdict(list)
    for (name, head, variable, tail), taken in sorted(merged.items(), key=lambda item: item[0]):
        lines[name].append(" ".join(filter(None, [head, variable and f"${variable}={','.join(sorted(taken))}", tail])))
    return lines


def default_of(attribute: Any) -> str:
    """ONNX Runtime's own schemas give it as bytes."""
    value = getattr(attribute, "default_value", None) or onnx.AttributeProto.FromString(attribute._default_value)
    if value.HasField("i"):
        return f"=i{value.i}"
    if value.HasField("f"):
        return f"=f{value.f:.9g}"
    return f"=s{value.s.decode()}" if re.fullmatch(rb"\w+", value.s) else ""


def schema_line(schema: Any) -> str:
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    words = [f"since {schema.since_version}"]
    for side, parameters in [("<", schema.inputs), (">", schema.outputs)]:
        for parameter in parameters:
            given = getattr(parameter, "type_str", None) or parameter.typeStr
            kind = f"${given}" if given in allowed else plain(given)

            # An output that can have only one type says which, since no input may.
            if side == ">" and len(allowed.get(given, [])) == 1:
                kind += f"={plain(allowed[given][0])}"
            words.append(f"{side}{parameter.name.replace(' ', '_')}:{kind}{'*' if parameter.option.value == 2 else ''}")

    words += [name + default_of(attribute) for name, attribute in sorted(schema.attributes.items())]
    defined = [*getattr(schema, "function_opset_versions", [])]
    defined += getattr(schema, "context_dependent_function_opset_versions", [])
    return " ".join(words + ([f"+{min(defined)}"] if defined else []))


def main() -> None:
    kernels = registry.get_all_opkernel_def()
    check_layout(kernels)
    lines = kernel_lines(kernels)

    # Where both have a schema, ONNX's own wins. The layouts that only the optimiser makes for CUDA are left out.
    schemas: dict[Name, dict[int, str]] = defaultdict(dict)
    for schema in [*registry.get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history()]:
        if schema.domain != "com.ms.internal.nhwc":
            schemas[schema.name, schema.domain][schema.since_version] = schema_line(schema)

    print("onnxruntime", onnxruntime.__version__)
    print("# The ops are those of ONNX", onnx.__version__)
    for name, versions in sorted(schemas.items()):
        print("op", *filter(None, name))
        print(*[versions[version] for version in sorted(versions)], *lines[name], sep="\n")


if __name__ == "__main__":
    main()
