"""Take a whole model to another opset, in one step, so that it is valid before and after."""

from collections.abc import Callable, Sequence

import onnx
import onnx_ir as ir

from surgery.rulekit import (
    Builder,
    Cause,
    Objection,
    Refusal,
    bodies_of,
    in_order,
    label_of,
    nested,
    require,
    revision_of,
)

from .revisions import respell

Speller = Callable[[ir.Node, Builder, int], Sequence[ir.Value] | None]


def convert(model: ir.Model, op: Builder, opset: int, spell: Speller = respell) -> None:
    """Plan the conversion of all graphs and functions, or refuse at the first node that has no other spelling."""
    changed: set[ir.Node] = set()
    for graph in op.graphs():
        substitutes: dict[ir.Value, ir.Value] = {}
        for node in in_order(graph):
            try:
                require(not lost_kernel(node, op, opset), "the runtime has no kernel for it")
                results = spell(node, op, opset)
                # A copy of an If or a Loop would bring the old nodes back.
                inner = nested(each for body in bodies_of(node) for each in body)
                require(results is None or changed.isdisjoint(inner), "both it and its body would change")
            except Refusal as refusal:
                subject = f"the {node.op_type} at {label_of(node)}"
                raise Refusal(f"{subject} cannot be written in opset {opset}, where {refusal}") from None
            if results is not None:
                changed.add(node)
                substitutes.update(zip(node.outputs, results, strict=False))
        _substitute(substitutes, op)
    op.set_opset("", opset)
    op.set_ir_version(max(model.ir_version, _first_ir_version(opset)))


def lost_kernel(node: ir.Node, op: Builder, goal: int) -> Objection | None:
    """Whether the runtime runs this operator now, but not at the opset that the user asked for."""
    if node.domain or op.target.opset is None or op.target.is_interim:
        return None
    kernels = op.target.kernels
    now, then = revision_of(node.op_type, op.opset_of(node)), revision_of(node.op_type, goal)
    if now and then and not then.has_body and kernels.of(node, now.since) and not kernels.of(node, then.since):
        message = f"onnxruntime {kernels.release} has no kernel for {node.op_type} as of opset {then.since}."
        return Objection(Cause.NO_KERNEL, message)
    return None


def _substitute(substitutes: dict[ir.Value, ir.Value], op: Builder) -> None:
    for old, new in substitutes.items():
        # The editor leaves drafts reading what they were given, which here is about to go.
        for consumer, index in old.uses():
            if consumer.version is not None and consumer.graph is op.graph:
                consumer.replace_input_with(index, new)
        op.replace(old, new)


def _first_ir_version(opset: int) -> int:
    return min(row[1] for row in onnx.helper.VERSION_TABLE if row[2] >= opset)
