"""Replacements for PyTorch's norms."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ....lowering.operators.norms import by_channel, moments, trailing_axes
from ....lowering.parts import filled, merge_axes, split_axis
from . import scripts

MaybeValue = ir.Value | None

_NORMS = {1: "ReduceL1", 2: "ReduceL2", np.inf: "ReduceMax", -np.inf: "ReduceMin"}


def layer_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, *, normalized_shape: int, eps: float
) -> ir.Value:
    # LayerNormalization is faster, but needs a weight, and takes its statistics in float32.
    if weight and op.dtype(x) is ir.DataType.FLOAT:
        return scripts.converted("LayerNormalization")(op, x, weight, bias, axis=-normalized_shape, epsilon=eps)
    return native_layer_norm(op, x, weight, bias, normalized_shape=normalized_shape, eps=eps)[0]


def native_layer_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, *, normalized_shape: int, eps: float
) -> list[ir.Value]:
    y, *statistics = _standardize(op, x, _last_axes(op, x, normalized_shape), eps)
    return [_affine(op, y, weight, bias), *statistics]


def rms_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, *, normalized_shape: int, eps: float | None
) -> list[ir.Value]:
    epsilon = float(np.finfo(op.dtype(x).numpy()).eps) if eps is None else eps
    inverse = _inverse_root(op, op.ReduceMean(op.Mul(x, x), axes=_last_axes(op, x, normalized_shape)), epsilon)
    return [_affine(op, op.Mul(x, inverse), weight, None), inverse]


def group_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, *, num_groups: int, eps: float
) -> list[ir.Value]:
    require(num_groups > 0, "it has no groups")
    inner = list(range(2, op.rank(x) + 1))
    y, *statistics = _standardize(op, split_axis(op, x, 1, num_groups), inner, eps)
    y = _affine_by_channel(op, merge_axes(op, y, 1), weight, bias)
    return [y, *(op.Squeeze(each, axes=inner) for each in statistics)]


def native_group_norm(op: Builder, *tensors: ir.Value, group: int, eps: float) -> list[ir.Value]:
    return group_norm(op, *tensors, num_groups=group, eps=eps)


def instance_norm(op: Builder, x: ir.Value, *parameters: MaybeValue, use_input_stats: bool, eps: float) -> ir.Value:
    if use_input_stats:
        return _by_own_statistics(op, x, range(2, op.rank(x)), *parameters, eps=eps)
    return _by_running_statistics(op, x, *parameters, eps=eps)


def batch_norm(op: Builder, x: ir.Value, *parameters: MaybeValue, eps: float, training: bool = False) -> ir.Value:
    if training:
        return _by_own_statistics(op, x, [0, *range(2, op.rank(x))], *parameters, eps=eps)
    return _by_running_statistics(op, x, *parameters, eps=eps)


def vector_norm(
    op: Builder, x: ir.Value, *, ord: float, dim: list[int] | None, keepdim: bool, dtype: int | None
) -> ir.Value:
    require(dtype is None, "there is no formula for a norm in another type")
    over = {"axes": dim or None, "keepdims": int(keepdim)}
    if ord in _NORMS:
        return op.node(_NORMS[ord], op.Abs(x) if np.isinf(ord) else x, outputs=1, **over).outputs[0]
    if ord == 0:
        return op.ReduceSum(op.Sign(op.Abs(x)), **over)
    return op.Pow(op.ReduceSum(op.Pow(op.Abs(x), op.constant(ord, like=x)), **over), op.constant(1 / ord, like=x))


def norm(op: Builder, x: ir.Value, *, p: float, dim: list[int] | None, keepdim: bool, dtype: int | None) -> ir.Value:
    return vector_norm(op, x, ord=p, dim=dim, keepdim=keepdim, dtype=dtype)


def _by_own_statistics(op: Builder, x: ir.Value, axes: Iterable[int], *parameters: MaybeValue, eps: float) -> ir.Value:
    weight, bias, mean, variance = parameters
    # A layer that keeps no running statistics works this way in evaluation too.
    require(mean is None and variance is None, "it is in training mode; call model.eval() and export again")
    return _affine_by_channel(op, _standardize(op, x, axes, eps)[0], weight, bias)


def _by_running_statistics(op: Builder, x: ir.Value, *parameters: MaybeValue, eps: float) -> ir.Value:
    weight, bias, mean, variance = parameters
    require(mean and variance, "its running statistics are missing")
    weight = weight or filled(op, op.Shape(mean), 1, x)
    bias = bias or filled(op, op.Shape(mean), 0, x)
    return op.BatchNormalization(x, weight, bias, mean, variance, epsilon=eps)


def _standardize(op: Builder, x: ir.Value, axes: Iterable[int], eps: float) -> list[ir.Value]:
    """The result, the mean and the inverse of the deviation."""
    mean, centred, variance = moments(op, x, require(list(axes), "it normalizes over no axis"))
    inverse = _inverse_root(op, variance, eps)
    return [op.Mul(centred, inverse), mean, inverse]


def _inverse_root(op: Builder, variance: ir.Value, eps: float) -> ir.Value:
    return op.Reciprocal(op.Sqrt(op.Add(variance, eps)))


def _last_axes(op: Builder, x: ir.Value, count: int) -> list[int]:
    return trailing_axes(op, x, -require(count, "it normalizes over no axis"))


def _affine(op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue) -> ir.Value:
    scaled = op.Mul(x, weight) if weight else x
    return op.Add(scaled, bias) if bias else scaled


def _affine_by_channel(op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue) -> ir.Value:
    return _affine(op, x, weight and by_channel(op, weight, x), bias and by_channel(op, bias, x))
