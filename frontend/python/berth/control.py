"""Maps, loops, branches and placement requests. A body is traced once, and takes and gives tuples, lists or dicts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .api import c
from .trees import flatten, unflatten
from .values import Graph, as_value, current, op


@contextmanager
def in_body(graph: Graph) -> Iterator[None]:
    graph.depth += 1
    yield
    graph.depth -= 1


def replaced(graph: Graph, function: str, leaves: list[Any]) -> list[Any]:
    """For the functions that take some values, and give as many in their place."""
    count, handles = graph.handles(leaves)
    graph.build(function, count, handles, handles)
    return graph.values(handles)


def leaves_like(structure: Any, tree: Any, complaint: str) -> list[Any]:
    leaves, own = flatten(tree)
    if own != structure:
        raise TypeError(complaint)
    return leaves


def map(function: Callable[..., Any], *xs: Any) -> Any:
    """The function of each element along the first axis, stacked. With several arrays it takes one of each."""
    graph = current()
    leaves, structure = flatten(xs)
    elements = replaced(graph, "map_begin_n", leaves)
    with in_body(graph):
        results, shape = flatten(function(*unflatten(structure, elements)))
        return unflatten(shape, replaced(graph, "map_end_n", results))


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    graph = current()
    firsts, structure = flatten(init_val)
    carries = replaced(graph, "while_begin", firsts)
    with in_body(graph):
        graph.build("while_do", graph.handle(cond_fun(unflatten(structure, carries))))
        nexts = body_fun(unflatten(structure, carries))
        nexts = leaves_like(structure, nexts, "the body of a loop must give a carry like the one that it takes")
        return unflatten(structure, replaced(graph, "while_end", nexts))


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    return while_loop(lambda s: s[0] < upper, lambda s: (s[0] + 1, body_fun(*s)), (lower, init_val))[1]


def backwards(tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [as_value(leaf)[::-1] for leaf in leaves])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`f(carry, x)` gives the next carry and a value to stack, or None. This gives the last carry and the stack."""
    if reverse:
        last, stack = scan(f, init, backwards(xs), length)
        return last, backwards(stack)
    if length is not None:
        return scan(lambda carry, pair: f(carry, pair[0]), init, (xs, op("range", length)))

    graph = current()
    (firsts, carried), (tensors, scanned) = flatten(init), flatten(xs)
    (carry_count, carries), (count, elements) = graph.handles(firsts), graph.handles(tensors)
    graph.build("scan_begin", carry_count, carries, carries, count, elements, elements)

    with in_body(graph):
        carry, y = f(unflatten(carried, graph.values(carries)), unflatten(scanned, graph.values(elements)))
        nexts = leaves_like(carried, carry, "the body of a scan must give a carry like the one that it takes")
        ys, stacked = flatten(y)
        results = replaced(graph, "scan_end", nexts + ys)
    return unflatten(carried, results[:carry_count]), unflatten(stacked, results[carry_count:])


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """Only the arm that is chosen runs, in a map too."""
    graph = current()
    graph.build("if_begin", graph.handle(pred))
    with in_body(graph):
        firsts, structure = flatten(true_fun(*operands))
        graph.build("if_else", *graph.handles(firsts))
        seconds = leaves_like(structure, false_fun(*operands), "the arms of a cond must give values of one structure")
        return unflatten(structure, replaced(graph, "if_end", seconds))


def block(kind: str, argument: Any) -> AbstractContextManager[Any]:
    graph = current()
    graph.build(f"{kind}_begin", argument)

    # After an exception the graph is thrown away, and a body inside may still be open.
    stack = ExitStack()
    stack.push(lambda error, *_: None if error else end(graph, kind))
    return stack


def end(graph: Graph, kind: str) -> None:
    getattr(c, f"{kind}_end")(graph.address)
    graph.check()


def device(name: str) -> AbstractContextManager[Any]:
    """`with berth.device("/gpu:0"):` asks for that device for the nodes built inside."""
    return block("device", name.encode())


def colocate(value: Any) -> AbstractContextManager[Any]:
    """The nodes built inside must share a device with the value or variable."""
    return block("colocate", current().handle(value))
