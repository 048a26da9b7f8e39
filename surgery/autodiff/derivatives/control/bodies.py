"""What the entries that draft an If, a Loop or a Scan have in common."""

from collections.abc import Iterable

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....engine.rule import require
from ....graph import Names, bodies_of, detach, label_of, nested, operator_of, origin_of, upstream
from ...shapes import reshape_like

_BEFORE_THE_FIRST = -(2**63)


def placeholder(dtype: ir.DataType, rank: int | None = None) -> ir.Value:
    """An input of a body."""
    return ir.Value(type=ir.TensorType(dtype), shape=None if rank is None else ir.Shape([None] * rank))


def result(op: Builder, value: ir.Value, dtype: ir.DataType, rank: int | None = None) -> ir.Value:
    """An output of a body, which must come from a node of that body, and from one of its own."""
    output, declared = op.Identity(value), placeholder(dtype, rank)
    output.type, output.shape = declared.type, declared.shape
    return output


def tidy(body: ir.Graph) -> ir.Graph:
    """Drop the drafts that no output needs, and name the others apart. The engine does so only outside of bodies."""
    needed = set(upstream(body.outputs, through=lambda node: node.graph is body))
    for node in [node for node in body if node not in needed]:
        body.remove(node)
        detach(node)
    names = Names(())
    for node in body:
        node.name = names.fresh(node.name or node.op_type)
    return body


def require_repeatable(op: Builder, nodes: Iterable[ir.Node]) -> None:
    for node in nested(nodes):
        require(
            bodies_of(node) or op.is_deterministic(node),
            f"the gradient must run its body again, where {operator_of(node)} at {label_of(origin_of(node))} may draw"
            " other random numbers",
        )


def fitted(op: Builder, gradient: ir.Value | None, value: ir.Value) -> ir.Value | None:
    """A gradient that enters a body, with as much known of its shape as of its value's there."""
    if gradient is None or op.fact(gradient).shape == op.fact(value).shape:
        return gradient
    return reshape_like(op, gradient, value)


def flipped(op: Builder, sequence: ir.Value) -> ir.Value:
    return op.Slice(sequence, starts=[-1], ends=[_BEFORE_THE_FIRST], axes=[0], steps=[-1])
