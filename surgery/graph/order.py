"""The topological sort. It does not recurse, since graphs may be very long."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import TypeVar

import onnx_ir as ir

from ..errors import Refusal
from .names import label_of
from .traverse import sources_of

T = TypeVar("T", bound=Hashable)


def dependency_order(
    items: Iterable[T], needs: Callable[[T], Iterable[T]], on_cycle: Callable[[T], None] | None = None
) -> Iterator[T]:
    """The items and all that they need, each once, and after what it needs unless that forms a cycle."""
    is_done: dict[T, bool] = {}
    for root in items:
        if root in is_done:
            continue
        is_done[root] = False
        stack = [(root, iter(needs(root)))]
        while stack:
            for needed in stack[-1][1]:
                if needed not in is_done:
                    is_done[needed] = False
                    stack.append((needed, iter(needs(needed))))
                    break
                if on_cycle and not is_done[needed]:
                    on_cycle(needed)
            else:
                is_done[item := stack.pop()[0]] = True
                yield item


def in_order(graph: ir.Graph, *, allows_cycles: bool = False) -> list[ir.Node]:
    """The graph's nodes, each after its producers. A sorted graph keeps its order."""

    def producers(node: ir.Node) -> list[ir.Node]:
        return [each for value in sources_of(node) if (each := value.producer()) is not None and each.graph is graph]

    nodes = list(graph)
    later = set(nodes)
    for node in nodes:
        for value in sources_of(node):
            if value.producer() in later:
                return list(dependency_order(nodes, producers, None if allows_cycles else _refuse_cycle))
        later.remove(node)
    return nodes


def ancestors(values: Iterable[ir.Value], known: Collection[ir.Value] = ()) -> list[ir.Node]:
    """The nodes that compute these values from those that are `known`, each after its producers."""

    def producers(read: Iterable[ir.Value]) -> Iterator[ir.Node]:
        return (node for value in read if value not in known and (node := value.producer()) is not None)

    return list(dependency_order(producers(values), lambda node: producers(sources_of(node)), _refuse_cycle))


def _refuse_cycle(node: ir.Node) -> None:
    raise Refusal(f"the graph would have a cycle through {label_of(node)}")
