"""Layer norms and GELUs that an export spells out, as single operators in the working copy.

Their own derivatives take fewer passes than those of their parts, and keep one tensor alive instead of three or four.
The runtime cannot fuse them later, when the gradient reads the values in between.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from ..rulekit import ROUNDING, Builder, Refusal, operator_of, require, rule


@rule("fuse-layer-norm", root="Add", effect=ROUNDING)
def fuse_layer_norm(node: ir.Node, op: Builder) -> ir.Value:
    """These nodes are `(x - mean) / sqrt(variance + epsilon) * scale + bias`, over the last axis."""
    scaling, bias = _made_by(op, node, "Mul")
    division, scale = _made_by(op, scaling, "Div")
    centred, root = division.inputs
    x, mean = op.producer(centred, "Sub").inputs
    guarded = op.producer(op.producer(root, "Sqrt", alone=True).inputs[0], "Add", alone=True)
    variance, epsilon = _made_by(op, guarded, "ReduceMean")
    require(op.dtype(x) == ir.DataType.FLOAT, "the operator takes its statistics in float32")
    require(_averaged(op, op.producer(mean, "ReduceMean")) is x, "the mean is of another tensor")
    require(_squared(op, _averaged(op, variance)) is centred, "the variance is of another tensor")
    require(op.shape(scale) == op.shape(bias) == op.shape(x)[-1:], "the scale or the bias is not one for each channel")
    return op.LayerNormalization(x, scale, bias, axis=-1, epsilon=_number(op, epsilon))


@rule("fuse-gelu", root="Mul", effect=ROUNDING)
def fuse_gelu(node: ir.Node, op: Builder) -> ir.Value:
    """These nodes are `x * (1 + erf(x / sqrt(2))) * 0.5`, with the three factors in any order."""
    inner, outer = _made_by(op, node, "Mul")
    factors = [outer, *inner.inputs]
    half = require(next((each for each in factors if _is(op, each, 0.5)), None), "no factor is 0.5")
    factors.remove(half)
    for x, gate in (factors, factors[::-1]):
        if _gated(op, gate) is x:
            require(op.dtype(x) == ir.DataType.FLOAT, "runtimes have Gelu for float32")
            return op.Gelu(x)
    raise Refusal("no factor is the gate of the other")


FUSIONS = (fuse_layer_norm, fuse_gelu)


def _made_by(op: Builder, node: ir.Node, operator: str) -> tuple[ir.Node, ir.Value | None]:
    """Of a node that commutes: the producer of one operand, which nothing else reads, and the other operand."""
    for one, other in (node.inputs, node.inputs[::-1]):
        if one and (producer := one.producer()) and operator_of(producer) == operator:
            return op.producer(one, alone=True), other
    raise Refusal(f"no operand comes from {operator}")


def _number(op: Builder, value: ir.Value | None) -> float:
    require(op.shape(value) == (), "it is not a scalar")
    return float(op.array(value))


def _is(op: Builder, value: ir.Value | None, number: float) -> bool:
    """Whether it is a scalar constant that holds the number, as exactly as its type can."""
    fact = op.fact(value)
    if fact.constant is None or fact.shape != ():
        return False
    array = op.array(value)
    return bool(array == array.dtype.type(number))


def _averaged(op: Builder, mean: ir.Node) -> ir.Value | None:
    x = mean.inputs[0]
    require(op.attr(mean, "axes") in ([-1], [op.rank(x) - 1]), "the mean is not over the last axis")
    require(op.attr(mean, "keepdims"), "the mean drops its axis")
    return x


def _squared(op: Builder, square: ir.Value | None) -> ir.Value | None:
    node = op.producer(square, "Mul", "Pow", alone=True)
    base, other = node.inputs
    require(other is base if node.op_type == "Mul" else _is(op, other, 2), "it is not a square")
    return base


def _gated(op: Builder, gate: ir.Value | None) -> ir.Value | None:
    """The `x` of `1 + erf(x / sqrt(2))`, if the gate is that."""
    try:
        erf, one = _made_by(op, op.producer(gate, "Add", alone=True), "Erf")
        scaling = op.producer(erf.inputs[0], "Div", "Mul", alone=True)
    except Refusal:
        return None
    x, factor = scaling.inputs
    is_scaled = _is(op, factor, math.sqrt(2 if scaling.op_type == "Div" else 0.5))
    return x if is_scaled and _is(op, one, 1) else None
