"""Operators that frameworks define in several ways, where an exporter may have written the wrong one.

Such a model is valid, and nothing in the file shows the fault.
"""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from surgery.rulekit import (
    CORRECTIVE,
    MODEL,
    WARNING,
    Builder,
    Term,
    Terms,
    nodes_of,
    operator_of,
    pattern,
    require,
    rule,
)

from ..common.nodes import operand
from ..lowering.opsets.conversion import convert

Settings = dict[str, Any]
_COORDINATES = "coordinate_transformation_mode"
_RESIZES: list[Settings] = [
    *({_COORDINATES: mode} for mode in ("half_pixel", "align_corners", "pytorch_half_pixel")),
    *({_COORDINATES: mode, "nearest_mode": "floor"} for mode in ("asymmetric", "half_pixel")),
    *({_COORDINATES: mode, "nearest_mode": "round_prefer_ceil"} for mode in ("half_pixel", "align_corners")),
]
_CONVENTIONS: dict[str, list[Settings]] = {
    "AveragePool": [{"count_include_pad": 0}, {"count_include_pad": 1}],
    "DepthToSpace": [{"mode": "CRD"}, {"mode": "DCR"}],
    "Gelu": [{"approximate": "none"}, {"approximate": "tanh"}],
    "GridSample": [{"align_corners": 0}, {"align_corners": 1}],
    "Resize": _RESIZES,
    "RoiAlign": [{_COORDINATES: "half_pixel"}, {_COORDINATES: "output_half_pixel"}],
}
_AS_WRITTEN = "as the file has it"
_FIRST_WITH_COORDINATES, _FIRST_WITH_REDUCTION = 11, 16


def _meant(operator: str, node: ir.Node, op: Builder) -> Settings:
    """Each mode of Resize is a question of its own, as a model often mixes them."""
    kind = f"{op.attr(node, 'mode')} Resize" if operator == "Resize" else operator
    choices = {", ".join(f"{k}={v}" for k, v in each.items()): each for each in _CONVENTIONS[operator]}
    settings = op.guess(f"How does the framework define {kind}?", {_AS_WRITTEN: {}, **choices}, is_doubt=False)
    return require(settings, "no expected outputs call for another convention")


@rule("other-convention", root=sorted(_CONVENTIONS), effect=CORRECTIVE, severity=WARNING)
def other_convention(node: ir.Node, op: Builder) -> ir.Node:
    """The expected outputs show that the framework defines this operator otherwise, as with Resize's `align_corners`.

    Every such node gets the attributes that give those outputs. Without expected outputs nothing changes.
    """
    require(_CONVENTIONS[node.op_type][0].keys() <= op.revision(node).attributes.keys(), "this opset has no choice")
    settings = _meant(node.op_type, node, op)
    require(op.attr(node, _COORDINATES) != "tf_crop_and_resize", "it crops a region")
    require(any(op.attr(node, name) != value for name, value in settings.items()), "it has that convention")
    op.found(f"The expected outputs need {', '.join(f'{k}={v}' for k, v in settings.items())} in this {node.op_type}.")
    return op.copy(node, *node.inputs, **settings)


@rule("resize-needs-opset", root=MODEL, effect=CORRECTIVE, severity=WARNING)
def resize_needs_opset(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The expected outputs need a way to resize that exists only from opset 11, such as PyTorch's bilinear one.

    Unless --opset is given, the model is raised to opset 11, where `other-convention` applies.
    """
    require(op.opset < _FIRST_WITH_COORDINATES and op.target.opset is None, "the opset stays")
    resizes = [node for node in nodes_of(model) if operator_of(node) in ("Resize", "Upsample")]
    linear = [node for node in resizes if op.attr(node, "mode") != "nearest"]
    _meant("Resize", require(linear or resizes, "nothing is resized")[0], op)
    convert(model, op, _FIRST_WITH_COORDINATES)
    yield model


def _divides_data(node: ir.Node, op: Builder) -> bool:
    fact = op.fact(node.outputs[0])
    return bool(fact.dtype and fact.dtype.is_integer() and fact.dtype.is_signed() and fact.items is None)


@rule("floor-division", root="Div", effect=CORRECTIVE, severity=WARNING, screen=_divides_data)
def floor_division(node: ir.Node, op: Builder) -> ir.Value:
    """The expected outputs show that the framework rounds this integer division down. ONNX rounds toward zero.

    The remainder is subtracted first. Without expected outputs nothing changes.
    """
    a, b = operand(node), operand(node, 1)
    require(_divides_data(node, op), "it does not divide signed integers")
    source = a.producer()
    is_exact = source and source.op_type == "Sub" and any(each.op_type == "Mod" for each in source.predecessors())
    require(not is_exact, "it leaves no remainder")
    ways = {_AS_WRITTEN: False, "rounding down": True}
    rounds_down = op.guess("How does the framework divide integers?", ways, is_doubt=False)
    require(rounds_down, "no expected outputs call for another convention")
    return op.Div(op.Sub(a, op.Mod(a, b)), b)


@pattern
def _scatter_then_add(p: Terms, x: Term, zeros: Term, indices: Term, updates: Term) -> Term:
    return x + p.ScatterND(p.shared(zeros), indices, updates)


def _reads_scatter(node: ir.Node, op: Builder) -> bool:
    return any(source.op_type == "ScatterND" for source in node.predecessors())


@rule("accumulating-scatter", root="Add", effect=CORRECTIVE, severity=WARNING, default=False, screen=_reads_scatter)
def accumulating_scatter(node: ir.Node, op: Builder) -> ir.Value:
    """This is how TorchScript exports `index_put` with `accumulate=True`, and it loses updates whose index repeats.

    The ScatterND then adds them up, which needs opset 16. The rule is off by default, since a module that assigns into
    zeros and adds the result gives the same graph.
    """
    x, zeros, indices, updates = op.match(node, _scatter_then_add)
    require(_is_zero(zeros, op) and op.shape(zeros) == op.shape(x), "it does not scatter into zeros like its input")
    require(_may_repeat(indices, op), "its indices do not repeat")
    op.found(accumulating_scatter.summary)
    require(op.opset >= _FIRST_WITH_REDUCTION, "that needs `--opset 16 --rule accumulating-scatter`")
    return op.ScatterND(x, indices, updates, reduction="add")


def _is_zero(value: ir.Value, op: Builder) -> bool:
    if op.fact(value).constant is not None:
        return not op.array(value).any()
    filling = op.attr(op.producer(value, "ConstantOfShape"), "value")
    return filling is None or not filling.numpy().any()


def _may_repeat(indices: ir.Value, op: Builder) -> bool:
    if op.fact(indices).constant is not None:
        rows = op.array(indices).reshape(-1, op.array(indices).shape[-1]).tolist()
        return len(set(map(tuple, rows))) < len(rows)
    source = indices.producer()
    return not (
        source and source.op_type == "Transpose" and {each.op_type for each in source.predecessors()} == {"NonZero"}
    )
