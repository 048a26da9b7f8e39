"""Dropout that a model computes by itself, as DeBERTa's StableDropout does, and that the exporter traced."""

from typing import Any, NamedTuple

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Term, Terms, pattern, require, rule, traits

_UNIFORM = ("RandomUniform", "RandomUniformLike")
_BELOW, _ABOVE = ("Less", "LessOrEqual"), ("Greater", "GreaterOrEqual")
_ON_MASKS = (*sorted(traits.CASTS), "Identity", "Not", "Sub")


class _Mask(NamedTuple):
    """Each element is 1 with some chance, independently of the others, and else 0."""

    draw: ir.Node
    chance: float
    error: float
    """How far rounding the threshold may have moved the chance."""

    def inverse(self) -> "_Mask":
        return self._replace(chance=1 - self.chance)


@pattern
def masked_and_scaled(p: Terms, x: Term, keeps: Term, drops: Term, factor: Term) -> Term:
    masked = p.Where(drops, 0, x) | p.Where(keeps, x, 0) | x * keeps
    return p.node(("Mul", "Div"), masked, p.scalar(factor))


@pattern
def empty_like(p: Terms, x: Term) -> Term:
    return p.shared(p.ConstantOfShape(p.Shape(x), ...))


def _may_scale_a_mask(node: ir.Node, op: Builder) -> bool:
    has_factor = any(op.fact(value).fixed for value in node.inputs)
    return has_factor and any(each.op_type in ("Mul", "Where") for each in node.predecessors())


@rule(
    "traced-dropout",
    root=("Mul", "Div"),
    effect=CORRECTIVE,
    severity=WARNING,
    default=False,
    for_training=True,
    screen=_may_scale_a_mask,
)
def traced_dropout(node: ir.Node, op: Builder) -> ir.Value:
    """This is dropout in training mode, traced as a random mask, so identical inputs give different outputs.

    It becomes a Dropout with the same ratio, which `dropout-off` can then remove. The distribution stays, but the
    draws change. `surgery train` and `--target ort-training` apply it unasked. Otherwise it is opt-in, because
    onnxruntime's optimizations may remove a Dropout.
    """
    found = op.match(node, masked_and_scaled, _kept)
    x, kept = found.x, _kept(found, op)
    number, error = _number(found.factor, op)
    require(number > 0 and 0 < kept.chance < 1, "it keeps everything or nothing")
    undone = number if node.op_type == "Div" else 1 / number
    is_unbiased = abs(undone - kept.chance) <= kept.error + error * undone
    require(is_unbiased, f"it keeps {kept.chance:g} of the values, but scales them as if it kept {undone:g}")
    require(_has_shape_of(kept.draw, x, op), "the mask is not proved to have the input's shape")
    require(op.dtype(x).is_floating_point(), "the input is not a float")
    op.found(traced_dropout.summary)
    require(op.opset >= 12, "Dropout has no training mode before opset 12; pass --opset 12")
    seed = op.attr(kept.draw, "seed")
    return op.Dropout(x, op.constant(1 - kept.chance), op.constant(True), seed=None if seed is None else int(seed))


def _kept(found: Any, op: Builder) -> _Mask:
    return _mask(found.keeps, op) if found.keeps else _mask(found.drops, op).inverse()


def _mask(value: ir.Value | None, op: Builder) -> _Mask:
    """Follow a mask back to its draw. Nothing else may read it on the way."""
    is_inverted = False
    while (node := op.producer(value, *_ON_MASKS, *_BELOW, *_ABOVE, alone=True)).op_type in _ON_MASKS:
        if node.op_type == "Sub":
            require(_number(node.inputs[0], op)[0] == 1, "the mask is subtracted from another number than 1")
        is_inverted ^= node.op_type in ("Not", "Sub")
        value = node.inputs[node.op_type == "Sub"]
    numbers, threshold = node.inputs
    draw = op.producer(numbers, *_UNIFORM, alone=True)
    require((op.attr(draw, "low"), op.attr(draw, "high")) == (0, 1), "the random numbers are not from 0 to 1")
    below = _Mask(draw, *_number(threshold, op))
    return below.inverse() if is_inverted ^ (node.op_type in _ABOVE) else below


def _number(value: ir.Value | None, op: Builder) -> tuple[float, float]:
    """A scalar as the decimal that was probably written, and the precision of its type."""
    require(op.rank(value) == 0, "a constant of the mask or the scale is not a scalar")
    dtype = op.dtype(value)
    require(dtype.is_floating_point() or dtype.is_integer(), "a constant of the mask or the scale is not a number")
    return float(str(op.array(value))), float(dtype.eps) if dtype.is_floating_point() else 0


def _has_shape_of(draw: ir.Node, x: ir.Value | None, op: Builder) -> bool:
    """Without facts about `x`, the draw must be made from `x` itself, or from `empty_like(x)`."""
    if (shape := op.fact(x).shape) is not None:
        return op.shape(draw.outputs[0]) == shape
    like = draw.inputs[0] if draw.inputs else None
    return like is x or op.match(like, empty_like).x is x
