"""Longformer's global attention, where the number of global tokens differs from that in the trace."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import GRAPH, Builder

from ...common.nodes import operand
from ..analysis.walks import chain_to
from ..declaration import dynamic_rule
from .layers import lineage, longformer_in


@dynamic_rule("no-global-tokens", root=GRAPH)
def no_global_tokens(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This Longformer was traced with global tokens, and crashes the runtime on an input that has none.

    It keeps room for at least one. The model already masks the places that a row does not use.
    """
    mask = longformer_in(graph, op).mask
    for node in [node for node in graph if node.op_type == "ReduceMax"]:
        count = node.outputs[0]
        is_count = op.dtype(count).is_integer() and op.rank(count) == 0 and mask in lineage(count)
        if is_count and any(consumer.op_type not in ("Max", "Clip") for consumer in count.consumers()):
            op.replace(count, op.Max(count, 1))
            yield node


@dynamic_rule("baked-global-count", root=GRAPH)
def baked_global_count(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This Reshape in a Longformer holds the traced number of global tokens, and fails for some other numbers.

    It is left out, since the Reshape after it has the real number.
    """
    mask = longformer_in(graph, op).mask
    for scatter in [node for node in graph if node.op_type == "ScatterND"]:
        *reshaped, source = chain_to(operand(scatter, 2), ["Reshape"])
        chain = [op.producer(value) for value in reshaped]
        if any(_has_fixed_rows(op, node) for node in chain[1:]) and mask in lineage(operand(scatter, 1)):
            op.replace(reshaped[0], op.copy(chain[0], source, *chain[0].inputs[1:]).outputs[0])
            yield chain[0]


def _has_fixed_rows(op: Builder, reshape: ir.Node) -> bool:
    """`len(indices)` gives `[2, -1]`. With one token, the exporter also drops the axis that counts them."""
    target = op.fact(op.input(reshape, "shape")).items
    return bool(target and isinstance(target[0], int) and target[0] > 0)
