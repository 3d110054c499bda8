"""Tuples, lists and dicts of values, taken apart and put together again."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

LEAF = "leaf"


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves, and a structure that can be compared and hashed."""
    leaves: list[Any] = []

    def structure(part: Any) -> Any:
        if isinstance(part, OrderedDict):
            return OrderedDict, tuple(part), tuple(structure(item) for item in part.values())
        if isinstance(part, dict):
            return dict, tuple(sorted(part)), tuple(structure(part[key]) for key in sorted(part))
        if isinstance(part, tuple | list):
            return type(part), None, tuple(structure(item) for item in part)
        if part is not None:
            leaves.append(part)
        return None if part is None else LEAF

    return leaves, structure(tree)


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    def built(part: Any, rest: Iterator[Any]) -> Any:
        if part is None or part == LEAF:
            return part and next(rest)

        kind, keys, parts = part
        items = [built(item, rest) for item in parts]
        if keys is not None:
            return kind(zip(keys, items, strict=True))
        return kind(*items) if hasattr(kind, "_fields") else kind(items)

    return built(structure, iter(leaves))


def leaf_names(structure: Any, name: str) -> list[str]:
    """Such as `params.w` and `layers.0`."""
    if structure is None or structure == LEAF:
        return [name] if structure else []

    _, keys, parts = structure
    return [
        leaf
        for key, part in zip(keys or range(len(parts)), parts, strict=True)
        for leaf in leaf_names(part, f"{name}.{key}")
    ]
