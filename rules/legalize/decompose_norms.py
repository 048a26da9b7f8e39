"""Normalizations. They centre before squaring, as E[x²] - E[x]² cancels when the mean is large."""

import onnx_ir as ir

from surgery.rulekit import Builder, is_used, require

from ..common.nodes import operand, optional
from .decompose_parts import Outputs, Way, cast, merge_axes, split_axis, unsqueezed, widened


def _layer_norm(node: ir.Node, op: Builder) -> Outputs:
    x = _precise_input(node, op)
    mean, centred, variance = _moments(op, x, _trailing_axes(node, op))
    deviation = _deviation(node, op, variance)
    y = _affine(node, op, op.Div(centred, deviation), operand(node, 1), optional(node, 2))
    if not any(map(is_used, node.outputs[1:])):
        return y
    stash = ir.DataType(op.attr(node, "stash_type", 1))
    return [y, cast(op, mean, stash), cast(op, op.Div(1, deviation), stash)]


def _rms_norm(node: ir.Node, op: Builder) -> Outputs:
    x, scale = _precise_input(node, op), operand(node, 1)
    deviation = _deviation(node, op, op.ReduceMean(op.Mul(x, x), axes=_trailing_axes(node, op)))
    return op.Mul(cast(op, op.Div(x, deviation), op.dtype(scale)), scale)


def _instance_norm(node: ir.Node, op: Builder) -> Outputs:
    x = _precise_input(node, op)
    require(op.rank(x) > 2, "its input has no spatial axis")
    _, centred, variance = _moments(op, x, list(range(2, op.rank(x))))
    scale, bias = (_by_channel(op, operand(node, index), x) for index in (1, 2))
    return _affine(node, op, op.Div(centred, _deviation(node, op, variance)), scale, bias)


def _group_norm(node: ir.Node, op: Builder) -> Outputs:
    groups = op.attr(node, "num_groups")
    x = split_axis(op, _precise_input(node, op), 1, groups)
    _, centred, variance = _moments(op, x, list(range(2, op.rank(x))))
    # The -1 serves both revisions: opset 18 has one scale for each group, and opset 21 one for each channel.
    scale, bias = (op.Reshape(operand(node, index), [groups, -1, *[1] * (op.rank(x) - 3)]) for index in (1, 2))
    return merge_axes(op, _affine(node, op, op.Div(centred, _deviation(node, op, variance)), scale, bias), 1)


def _batch_norm(node: ir.Node, op: Builder) -> Outputs:
    is_training = op.attr(node, "training_mode")
    require(is_training or (len(node.outputs) == 1 and op.attr(node, "is_test", 1)), "it is in an old training mode")
    require(op.attr(node, "spatial", 1), "it has statistics for each position")
    x = _precise_input(node, op)
    scale, bias, mean, variance = (_by_channel(op, operand(node, index), x) for index in (1, 2, 3, 4))
    running = []
    if is_training:
        mean, centred, variance = _moments(op, x, [axis for axis in range(op.rank(x)) if axis != 1])
        running = [_running(node, op, operand(node, 3), mean), _running(node, op, operand(node, 4), variance)]
    else:
        centred = op.Sub(x, mean)
    return [_affine(node, op, centred, op.Div(scale, _deviation(node, op, variance)), bias), *running]


def _running(node: ir.Node, op: Builder, old: ir.Value, new: ir.Value) -> ir.Value:
    momentum = op.attr(node, "momentum")
    kept = op.Mul(cast(op, old, op.dtype(new)), momentum)
    return cast(op, op.Add(kept, op.Mul(op.Reshape(new, [-1]), 1 - momentum)), op.dtype(old))


def _precise_input(node: ir.Node, op: Builder) -> ir.Value:
    """`stash_type` can raise the precision. As in onnxruntime, it never lowers it."""
    x = operand(node)
    return cast(op, x, ir.DataType.DOUBLE) if op.attr(node, "stash_type") == ir.DataType.DOUBLE else widened(op, x)


def _trailing_axes(node: ir.Node, op: Builder) -> list[int]:
    axis, x = op.attr(node, "axis", -1), operand(node)
    if axis < 0 and op.fact(x).shape is None:
        return list(range(axis, 0))
    # onnxruntime reduces an empty tensor wrongly along a negative axis.
    return require(list(range(op.rank(x)))[axis:], "its axis is out of range")


def _moments(op: Builder, x: ir.Value, axes: list[int]) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The mean, the input less the mean, and the variance."""
    mean = op.ReduceMean(x, axes=axes)
    centred = op.Sub(x, mean)
    return mean, centred, op.ReduceMean(op.Mul(centred, centred), axes=axes)


def _deviation(node: ir.Node, op: Builder, variance: ir.Value) -> ir.Value:
    return op.Sqrt(op.Add(variance, op.attr(node, "epsilon", 1e-5)))


def _by_channel(op: Builder, values: ir.Value, x: ir.Value) -> ir.Value:
    return unsqueezed(op, cast(op, values, op.dtype(x)), range(1, op.rank(x) - 1))


def _affine(node: ir.Node, op: Builder, x: ir.Value, scale: ir.Value, bias: ir.Value | None) -> ir.Value:
    y = op.Mul(x, cast(op, scale, op.dtype(x)))
    return cast(op, op.Add(y, cast(op, bias, op.dtype(x))) if bias else y, op.dtype(operand(node)))


NORMS: dict[str, Way] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,  # onnxruntime's own, in the standard domain
}
