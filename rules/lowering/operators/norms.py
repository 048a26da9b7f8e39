"""Normalizations. They centre before squaring, as E[x²] - E[x]² cancels when the mean is large."""

import functools

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, is_used, require

from ...common.nodes import operand, optional
from ..parts import END, merge_axes, padded, split_axis, unsqueezed, widened
from ..registry import GRADIENT, Outputs, decomposition, formula
from .reductions import reduced_axes

_MOST_NEIGHBOURS = 1024


@decomposition("LayerNormalization", effect=ROUNDING)
def _layer_norm(node: ir.Node, op: Builder) -> Outputs:
    x = _precise_input(node, op)
    mean, centred, variance = moments(op, x, trailing_axes(op, x, op.attr(node, "axis", -1)))
    deviation = _deviation(node, op, variance)
    y = _affine(node, op, op.Div(centred, deviation), operand(node, 1), optional(node, 2))
    if not any(map(is_used, node.outputs[1:])):
        return y
    stash = ir.DataType(op.attr(node, "stash_type", 1))
    return [y, op.cast(mean, stash), op.cast(op.Div(1, deviation), stash)]


@decomposition("RMSNormalization", "SimplifiedLayerNormalization", effect=ROUNDING)  # the second is onnxruntime's own
def _rms_norm(node: ir.Node, op: Builder) -> Outputs:
    x, scale = _precise_input(node, op), operand(node, 1)
    axes = trailing_axes(op, x, op.attr(node, "axis", -1))
    deviation = _deviation(node, op, op.ReduceMean(op.Mul(x, x), axes=axes))
    return op.Mul(op.cast(op.Div(x, deviation), op.dtype(scale)), scale)


@decomposition("InstanceNormalization", effect=ROUNDING)
def _instance_norm(node: ir.Node, op: Builder) -> Outputs:
    x = _precise_input(node, op)
    require(op.rank(x) > 2, "its input has no spatial axis")
    _, centred, variance = moments(op, x, list(range(2, op.rank(x))))
    scale, bias = (by_channel(op, operand(node, index), x) for index in (1, 2))
    return _affine(node, op, op.Div(centred, _deviation(node, op, variance)), scale, bias)


@decomposition("GroupNormalization", effect=ROUNDING)
def _group_norm(node: ir.Node, op: Builder) -> Outputs:
    groups = op.attr(node, "num_groups")
    x = split_axis(op, _precise_input(node, op), 1, groups)
    _, centred, variance = moments(op, x, list(range(2, op.rank(x))))
    # The -1 serves both revisions: opset 18 has one scale for each group, and opset 21 one for each channel.
    scale, bias = (op.Reshape(operand(node, index), [groups, -1, *[1] * (op.rank(x) - 3)]) for index in (1, 2))
    return merge_axes(op, _affine(node, op, op.Div(centred, _deviation(node, op, variance)), scale, bias), 1)


@decomposition("BatchNormalization", effect=ROUNDING)
def _batch_norm(node: ir.Node, op: Builder) -> Outputs:
    is_training = op.attr(node, "training_mode")
    require(is_training or (len(node.outputs) == 1 and op.attr(node, "is_test", 1)), "it is in an old training mode")
    require(op.attr(node, "spatial", 1), "it has statistics for each position")
    x = _precise_input(node, op)
    scale, bias, mean, variance = (by_channel(op, operand(node, index), x) for index in (1, 2, 3, 4))
    running = []
    if is_training:
        mean, centred, variance = moments(op, x, [axis for axis in range(op.rank(x)) if axis != 1])
        running = [_running(node, op, operand(node, 3), mean), _running(node, op, operand(node, 4), variance)]
    else:
        centred = op.Sub(x, mean)
    return [_affine(node, op, centred, op.Div(scale, _deviation(node, op, variance)), bias), *running]


def _running(node: ir.Node, op: Builder, old: ir.Value, new: ir.Value) -> ir.Value:
    momentum = op.attr(node, "momentum")
    kept = op.Mul(op.cast(old, op.dtype(new)), momentum)
    return op.cast(op.Add(kept, op.Mul(op.Reshape(new, [-1]), 1 - momentum)), op.dtype(old))


@formula("LpNormalization", serves=GRADIENT)
def _lp_normalized(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    axes = [op.attr(node, "axis") % op.rank(x)]
    norm = op.ReduceSum(op.Abs(x), axes=axes) if op.attr(node, "p") == 1 else op.ReduceL2(x, axes=axes)
    return op.Div(x, op.Where(op.Equal(norm, 0), 1, norm))


@formula("MeanVarianceNormalization", serves=GRADIENT)
def _standardized(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """Like onnxruntime's kernel, and unlike ONNX's function body, it has no epsilon."""
    require(not op.attr(node, "epsilon"), "it has an epsilon")
    _, centred, variance = moments(op, x, reduced_axes(node, op))
    return op.Div(centred, op.Sqrt(variance))


@formula("LRN", serves=GRADIENT)
def _local_response(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    size, others = op.attr(node, "size"), [0] * (op.rank(x) - 2)
    require(size <= _MOST_NEIGHBOURS, f"it sums more than {_MOST_NEIGHBOURS} channels")
    squares = padded(op, op.Mul(x, x), [0, (size - 1) // 2, *others, 0, size // 2, *others], 0.0)
    shifted = (op.Slice(squares, starts=[at], ends=[at + 1 - size or END], axes=[1]) for at in range(size))
    level = op.Add(op.Mul(functools.reduce(op.Add, shifted), op.attr(node, "alpha") / size), op.attr(node, "bias"))
    return op.Mul(x, op.Pow(level, op.constant(-op.attr(node, "beta"), like=x)))


def _precise_input(node: ir.Node, op: Builder) -> ir.Value:
    """`stash_type` can raise the precision. As in onnxruntime, it never lowers it."""
    x = operand(node)
    return op.cast(x, ir.DataType.DOUBLE) if op.attr(node, "stash_type") == ir.DataType.DOUBLE else widened(op, x)


def trailing_axes(op: Builder, x: ir.Value, axis: int) -> list[int]:
    if axis < 0 and op.fact(x).shape is None:
        return list(range(axis, 0))
    # onnxruntime reduces an empty tensor wrongly along a negative axis.
    return require(list(range(op.rank(x)))[axis:], "its axis is out of range")


def moments(op: Builder, x: ir.Value, axes: list[int]) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The mean, the input less the mean, and the variance."""
    mean = op.ReduceMean(x, axes=axes)
    centred = op.Sub(x, mean)
    return mean, centred, op.ReduceMean(op.Mul(centred, centred), axes=axes)


def _deviation(node: ir.Node, op: Builder, variance: ir.Value) -> ir.Value:
    return op.Sqrt(op.Add(variance, op.attr(node, "epsilon", 1e-5)))


def by_channel(op: Builder, values: ir.Value, x: ir.Value) -> ir.Value:
    return unsqueezed(op, op.cast(values, op.dtype(x)), range(1, op.rank(x) - 1))


def _affine(node: ir.Node, op: Builder, x: ir.Value, scale: ir.Value, bias: ir.Value | None) -> ir.Value:
    y = op.Mul(x, op.cast(scale, op.dtype(x)))
    return op.cast(op.Add(y, op.cast(bias, op.dtype(x))) if bias else y, op.dtype(operand(node)))
