"""Walks from a value back towards the inputs."""

import itertools
from collections.abc import Collection, Iterator

import onnx_ir as ir

from surgery.rulekit import operator_of, reachable, traits, upstream


def nearest(value: ir.Value | None, count: int = 400) -> Iterator[ir.Node]:
    """The last nodes that lead to the value, its producer first."""
    return itertools.islice(upstream([value]), count)


def chain_to(value: ir.Value, operators: Collection[str]) -> Iterator[ir.Value]:
    """The value, and then the first input of each producer for as long as that is one of the operators."""

    def before(each: ir.Value) -> Iterator[ir.Value]:
        node = each.producer()
        return filter(None, node.inputs[:1] if node and operator_of(node) in operators else ())

    return reachable([value], before)


def reads_elements(node: ir.Node) -> bool:
    """For a walk that leaves out what gives only its shape."""
    return node.op_type not in traits.MEASURES
