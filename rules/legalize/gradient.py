"""ONNX's Gradient operator, which no runtime executes."""

import onnx_ir as ir

from surgery.rulekit import ERROR, ROUNDING, Builder, ancestors, backward, defined_in, require, rule, sources_of


@rule("gradient-operator", root="ai.onnx.preview.training::Gradient", effect=ROUNDING, severity=ERROR)
def gradient_operator(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This Gradient node belongs to ONNX's training preview, which no runtime executes.

    The gradients are written out in standard operators.
    """
    op.found("No runtime executes the Gradient operator.")
    values = {value.name: value for value in defined_in(op.graph)}
    xs, zs, (y,) = (
        [require(values.get(name), f"its graph has no tensor named {name}") for name in names]
        for names in (op.attr(node, "xs"), op.attr(node, "zs", []), [op.attr(node, "y")])
    )
    require(len(node.inputs) == len(xs) + len(zs) and all(node.inputs), "it needs one input for each of xs and zs")
    if list(node.inputs) != xs + zs:
        xs, zs, y = _at_its_inputs(node, op, xs, zs, y)
    found = backward(op, {y: _filled(op, y, 1)}, xs, zs)
    return [found.get(x) or _filled(op, x, 0) for x in xs]


def _at_its_inputs(
    node: ir.Node, op: Builder, xs: list[ir.Value], zs: list[ir.Value], y: ir.Value
) -> tuple[list[ir.Value], list[ir.Value], ir.Value]:
    """The function again, at the point that the node's inputs give. One input may stand for two of its arguments."""
    twins = {old: op.Identity(new) for old, new in zip(xs + zs, node.inputs, strict=True)}
    for each in ancestors([y], xs + zs):
        if any(value in twins for value in sources_of(each)):
            twins = dict(zip(each.outputs, op.clone(each, twins).outputs, strict=True)) | twins
    return [twins[x] for x in xs], [twins[z] for z in zs], twins.get(y, y)


def _filled(op: Builder, like: ir.Value, number: int) -> ir.Value:
    return op.Expand(op.constant(number, like=like), op.Shape(like))
