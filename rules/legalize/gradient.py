"""ONNX's Gradient operator, which no runtime executes."""

import onnx_ir as ir

from surgery.rulekit import (
    ERROR,
    ROUNDING,
    Builder,
    ancestors,
    backward,
    defined_in,
    is_used,
    operator_of,
    require,
    rule,
    sources_of,
)

from ..lowering.parts import filled_like

_GRADIENT = "ai.onnx.preview.training::Gradient"


@rule("gradient-operator", root=_GRADIENT, effect=ROUNDING, severity=ERROR)
def gradient_operator(node: ir.Node, op: Builder) -> list[ir.Value | None]:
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
    require(len(node.outputs) <= len(xs), "it has more outputs than xs")
    asked = [index for index, output in enumerate(node.outputs) if output.name != ""]
    for value in (y, *(xs[index] for index in asked)):
        _require_float(op, value)
    # What another Gradient node depends on shows only once it is written out.
    inner = next((each for each in ancestors([y], xs + zs) if operator_of(each) == _GRADIENT), None)
    require(inner is None, f"{y.name} depends on a Gradient node that is not written out")
    if list(node.inputs) != xs + zs:
        xs, zs, y = _at_its_inputs(node, op, xs, zs, y)
    seeds = {y if y in xs + zs else _stand_in(op, y): filled_like(op, y, 1)}
    found = backward(op, seeds, dict.fromkeys(xs[index] for index in asked), xs + zs)
    return [(found.get(x) or filled_like(op, x, 0)) if index in asked else None for index, x in enumerate(xs)]


def _require_float(op: Builder, value: ir.Value) -> None:
    for node in ancestors([value]) if op.fact(value).dtype is None else ():
        is_typed = all(op.fact(each).dtype for each in node.outputs if each.name != "")
        require(is_typed, f"the type of {value.name} is unknown, since it follows from {operator_of(node)}")
    require(op.dtype(value).is_floating_point(), f"{value.name} is not a float")


def _stand_in(op: Builder, y: ir.Value) -> ir.Value:
    """The node that makes `y` must stay as it is, but a derivative may need its optional outputs."""
    node = y.producer()
    if node is None or not op.is_deterministic(node) or any(is_used(each) for each in node.outputs if each is not y):
        return y
    return op.clone(node, {}).outputs[node.outputs.index(y)]


def _at_its_inputs(
    node: ir.Node, op: Builder, xs: list[ir.Value], zs: list[ir.Value], y: ir.Value
) -> tuple[list[ir.Value], list[ir.Value], ir.Value]:
    """The function again, at the point that the node's inputs give. One input may stand for two of its arguments."""
    twins = {old: op.Identity(new) for old, new in zip(xs + zs, node.inputs, strict=True)}
    for each in ancestors([y], xs + zs):
        if any(value in twins for value in sources_of(each)):
            twins = dict(zip(each.outputs, op.clone(each, twins).outputs, strict=True)) | twins
    return [twins[x] for x in xs], [twins[z] for z in zs], twins.get(y, y)
