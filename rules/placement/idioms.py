"""What PyTorch's `expand()` and `repeat()` leave where even the number of sizes is unknown."""

import onnx_ir as ir

from surgery.rulekit import EXACT, WARNING, Builder, require, rule

from .sides import Sides


@rule("ones-like-sizes", root="ConstantOfShape", effect=EXACT, severity=WARNING)
def ones_like_sizes(node: ir.Node, op: Builder) -> ir.Value:
    """This ConstantOfShape makes a number for each entry of a shape, and takes the shape arithmetic to the GPU.

    `expand()` and `repeat()` export it. It becomes `sizes * 0 + number`, which stays on the host. Where the number of
    sizes is known, `known-size` has made a constant of it already.
    """
    require(op.target.device, "the target has no device")
    measure = op.producer(node.inputs[0], "Shape")
    sizes = require(measure.inputs[0], "an input is left out")
    require(not measure.attributes, "Shape takes only some of the axes")
    require(op.dtype(sizes) == op.dtype(node.outputs[0]) == ir.DataType.INT64, "it is not about sizes")
    sides = Sides(op)
    require(sizes in sides.sizes, f"{sizes.name} is not on the host")
    require(_leads_to_host(node.outputs[0], sides), "its result is not used as a shape")
    return op.Add(op.Mul(sizes, 0), op.attr(node, "value").numpy().item())


def _leads_to_host(start: ir.Value, sides: Sides) -> bool:
    """Whether arithmetic on the value ends only where the host reads it."""
    seen, pending = {start}, [start]
    while pending:
        for node, _ in sides.device_reads(pending.pop()):
            if node.op_type not in ("Equal", "Mul", "Where"):
                return False
            pending += (value for value in node.outputs if value not in seen)
            seen.update(node.outputs)
    return not seen.isdisjoint(sides.copied)
