"""What PyTorch's `expand()` and `repeat()` leave where even the number of sizes is unknown."""

import onnx_ir as ir

from surgery.rulekit import EXACT, WARNING, Builder, Term, Terms, pattern, reachable, require, rule

from .sides import Sides

_ARITHMETIC = {"Equal", "Mul", "Where"}


@pattern
def filled_like(p: Terms, sizes: Term) -> Term:
    return p.ConstantOfShape(p.shared(p.Shape(sizes)), ...)


@rule("ones-like-sizes", root="ConstantOfShape", effect=EXACT, severity=WARNING)
def ones_like_sizes(node: ir.Node, op: Builder) -> ir.Value:
    """This ConstantOfShape makes a number for each entry of a shape, and takes the shape arithmetic to the GPU.

    `expand()` and `repeat()` export it. It becomes `sizes * 0 + number`, which stays on the host. Where the number of
    sizes is known, `known-size` has made a constant of it already.
    """
    require(op.target.device, "the target has no device")
    (sizes,) = op.match(node, filled_like)
    require(op.dtype(sizes) == op.dtype(node.outputs[0]) == ir.DataType.INT64, "it is not about sizes")
    sides = Sides(op)
    require(sizes in sides.sizes, f"{sizes.name} is not on the host")
    require(_leads_to_host(node.outputs[0], sides), "its result is not used as a shape")
    return op.Add(op.Mul(sizes, 0), op.attr(node, "value").numpy().item())


def _leads_to_host(start: ir.Value, sides: Sides) -> bool:
    """Whether arithmetic on the value ends only where the host reads it."""

    def results(value: ir.Value) -> list[ir.Value]:
        return [node.outputs[0] for node, _ in sides.device_reads(value) if node.op_type in _ARITHMETIC]

    values = set(reachable([start], results))
    consumers = {node.op_type for value in values for node, _ in sides.device_reads(value)}
    return consumers <= _ARITHMETIC and not values.isdisjoint(sides.copied)
