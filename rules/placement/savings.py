"""Whether taking a node to the GPU saves a copy.

It is judged from the node's surroundings, since asking for a whole placement at each of many nodes would be slow.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator

import onnx_ir as ir

from surgery.rulekit import Builder, Why, reachable

from .sides import is_expanded

_MOST_TOGETHER = 32


def saves_copies(node: ir.Node, op: Builder, can_move: Callable[[ir.Node], bool]) -> bool:
    """Alone, or with those nodes on the CPU around it that can move too. A function's body is not looked into."""
    if is_expanded(node, op) or _saved_by({node}, op) > 0:
        return True
    follows = functools.cache(lambda each: _is_on_cpu(each, op) and can_move(each))
    around = reachable([node], lambda each: filter(follows, _neighbours(each, op)))
    together = set(itertools.islice(around, _MOST_TOGETHER))
    return len(together) == _MOST_TOGETHER or _saved_by(together, op) > 0


def _is_on_cpu(node: ir.Node, op: Builder) -> bool:
    """One that only lacks a kernel at this opset is left to `cuda-opset`."""
    return op.off_device(node) not in (None, Why.NO_KERNEL_FOR_REVISION) and not is_expanded(node, op)


def _tensors(node: ir.Node, op: Builder) -> Iterator[ir.Value]:
    """Constants are on both sides."""
    return (value for value in (*node.inputs, *node.outputs) if value and op.fact(value).constant is None)


def _neighbours(node: ir.Node, op: Builder) -> Iterator[ir.Node]:
    for value in _tensors(node, op):
        yield from (each for each in (value.producer(), *value.consumers()) if each and each.graph is node.graph)


def _saved_by(moved: Collection[ir.Node], op: Builder) -> int:
    graph = next(iter(moved)).graph

    def is_copied(value: ir.Value, has_moved: bool) -> bool:
        def on_host(node: ir.Node) -> bool:
            return not has_moved if node in moved else _is_on_cpu(node, op)

        uses = [(node, index) for node, index in value.uses() if node.graph is graph]
        sides = {on_host(node) or index in op.host_inputs(node) for node, index in uses}
        if (producer := value.producer()) and producer.graph is graph:
            sides.add(on_host(producer))
        return len(sides) > 1

    values = {value for node in moved for value in _tensors(node, op)}
    return sum(is_copied(value, False) - is_copied(value, True) for value in values)
