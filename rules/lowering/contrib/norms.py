"""Normalizations that are fused with a sum, with embeddings or with an activation."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ...common.nodes import operand, optional
from ..operators.norms import by_channel, moments, trailing_axes
from ..parts import axis_positions, filled, merge_axes, plus, split_axis, widened
from ..registry import Outputs
from .signatures import contrib

_EPSILON = 1e-12


def _standardized(op: Builder, x: ir.Value, axes: list[int], epsilon: float) -> ir.Value:
    _, centred, variance = moments(op, x, axes)
    return op.Div(centred, op.Sqrt(op.Add(variance, epsilon)))


def _layer_norm(node: ir.Node, op: Builder, x: ir.Value, scale: ir.Value, bias: ir.Value | None) -> ir.Value:
    epsilon, scale = op.attr(node, "epsilon", _EPSILON), op.cast(scale, op.dtype(x))
    if op.opset >= 17:
        biases = [op.cast(bias, op.dtype(x))] if bias else []
        return op.LayerNormalization(x, scale, *biases, axis=-1, epsilon=epsilon)
    return plus(op, op.Mul(_standardized(op, x, trailing_axes(op, x, -1), epsilon), scale), bias)


@contrib("SkipLayerNormalization", 5, "epsilon")
def _skip_layer_norm(node: ir.Node, op: Builder) -> Outputs:
    dtype = op.dtype(operand(node))
    total = plus(op, plus(op, widened(op, operand(node)), operand(node, 1)), optional(node, 4))
    y = _layer_norm(node, op, total, operand(node, 2), optional(node, 3))
    return [op.cast(y, dtype), None, None, op.cast(total, dtype)]


@contrib("SkipSimplifiedLayerNormalization", 4, "epsilon")
def _skip_rms_norm(node: ir.Node, op: Builder) -> Outputs:
    dtype = op.dtype(operand(node))
    total = plus(op, plus(op, widened(op, operand(node)), operand(node, 1)), optional(node, 3))
    square = op.ReduceMean(op.Mul(total, total), axes=trailing_axes(op, total, -1))
    y = op.Div(total, op.Sqrt(op.Add(square, op.attr(node, "epsilon", _EPSILON))))
    return [op.cast(op.Mul(y, op.cast(operand(node, 2), op.dtype(y))), dtype), None, None, op.cast(total, dtype)]


@contrib("EmbedLayerNormalization", 9, "epsilon mask_index_type")
def _embed_layer_norm(node: ir.Node, op: Builder) -> Outputs:
    ids, segments, mask, dtype = operand(node), optional(node, 1), optional(node, 7), op.dtype(operand(node, 2))
    total = widened(op, op.Gather(operand(node, 2), ids))
    total = plus(op, total, op.Gather(operand(node, 3), optional(node, 8) or axis_positions(op, ids, 1)))
    if segments:
        total = plus(op, total, op.Gather(operand(node, 4), segments))
    if mask:
        lengths = op.ReduceSum(op.cast(op.Equal(mask, 1), ir.DataType.INT32), axes=[1], keepdims=0)
    else:
        lengths = filled(op, op.dims(op.dim(ids, 0)), 0, ids)
    y = _layer_norm(node, op, total, operand(node, 5), operand(node, 6))
    return [op.cast(y, dtype), lengths, op.cast(total, dtype)]


@contrib("GroupNorm", 3, "activation channels_last epsilon groups")
def _group_norm(node: ir.Node, op: Builder) -> Outputs:
    x, is_last, activation = widened(op, operand(node)), op.attr(node, "channels_last", 1), op.attr(node, "activation")
    require(activation in (0, 1), "its activation is neither none nor SiLU")
    axis = op.rank(x) - 1 if is_last else 1
    groups = split_axis(op, x, axis, require(op.attr(node, "groups"), "it lacks groups"))
    others = [each for each in range(1, op.rank(groups)) if each != axis]
    y = merge_axes(op, _standardized(op, groups, others, op.attr(node, "epsilon", 1e-5)), axis)
    scale, bias = (
        op.cast(each, op.dtype(x)) if is_last else by_channel(op, each, x)
        for each in (operand(node, 1), operand(node, 2))
    )
    y = op.Add(op.Mul(y, scale), bias)
    return op.cast(op.Mul(y, op.Sigmoid(y)) if activation else y, op.dtype(operand(node)))
