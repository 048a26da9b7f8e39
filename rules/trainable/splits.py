"""onnxruntime-training joins the gradients of a Split's parts, and skips those that have none."""

import itertools

import onnx_ir as ir

from surgery.rulekit import EXACT, WARNING, Builder, require, rule

from .faults import claim


@rule("split-to-slices", root="Split", effect=EXACT, severity=WARNING)
def split_to_slices(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The loss does not depend on some part of this Split, so onnxruntime-training's gradient is too short.

    Each part that is used becomes a Slice.
    """
    claim(node, op, "unused-part")
    require(op.opset >= 10, "Slice takes no computed bounds before opset 10")
    x, count, axis = node.inputs[0], len(node.outputs), op.attr(node, "axis")
    sizes = op.input(node, "split") or (op.constant(given) if (given := op.attr(node, "split")) else None)
    # Without sizes, the last part is the one that may be shorter.
    even = (op.dim(x, axis) + (count - 1)) // count
    ends = itertools.accumulate(op.entry(sizes, index) if sizes else even for index in range(count))
    return [op.Slice(x, op.dims(start), op.dims(end), [axis]) for start, end in itertools.pairwise([0, *ends])]
