"""Longformer's global attention, where the number of global tokens differs from that in the trace."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, GRAPH, WARNING, Builder, Keeps, rule

from .layers import longformer_in, upstream


@rule("no-global-tokens", root=GRAPH, effect=CORRECTIVE, keeps=Keeps.TRACED, default=False, severity=WARNING)
def no_global_tokens(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This Longformer was traced with global tokens, and crashes the runtime on an input that has none.

    It keeps room for at least one. The model already masks the places that a row does not use.
    """
    mask = longformer_in(graph, op).mask
    for node in [node for node in graph if node.op_type == "ReduceMax"]:
        count = node.outputs[0]
        is_count = op.dtype(count).is_integer() and op.rank(count) == 0 and mask in upstream([count])
        if is_count and any(reader.op_type not in ("Max", "Clip") for reader in count.consumers()):
            op.replace(count, op.Max(count, 1))
            yield node


@rule("baked-global-count", root=GRAPH, effect=CORRECTIVE, keeps=Keeps.TRACED, default=False, severity=WARNING)
def baked_global_count(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This Reshape in a Longformer holds the traced number of global tokens, and fails for some other numbers.

    It is left out, since the Reshape after it has the real number.
    """
    mask = longformer_in(graph, op).mask
    for scatter in [node for node in graph if node.op_type == "ScatterND"]:
        chain = _reshapes_before(scatter.inputs[2])
        if any(_has_fixed_rows(op, node) for node in chain[1:]) and _indexes_by(scatter, mask):
            op.replace(chain[0].outputs[0], op.copy(chain[0], chain[-1].inputs[0], *chain[0].inputs[1:]).outputs[0])
            yield chain[0]


def _reshapes_before(value: ir.Value | None) -> list[ir.Node]:
    node = value.producer() if value else None
    return [node, *_reshapes_before(node.inputs[0])] if node and node.op_type == "Reshape" else []


def _has_fixed_rows(op: Builder, reshape: ir.Node) -> bool:
    """`len(indices)` gives `[2, -1]`. With one token, the exporter also drops the axis that counts them."""
    target = op.fact(op.input(reshape, "shape")).items
    return bool(target and isinstance(target[0], int) and target[0] > 0)


def _indexes_by(scatter: ir.Node, mask: ir.Value) -> bool:
    return mask in upstream(filter(None, scatter.inputs[1:2]))
