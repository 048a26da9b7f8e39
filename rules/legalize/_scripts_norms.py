"""Recipes for PyTorch's norms."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from . import _scripts as scripts

MaybeValue = ir.Value | None

_NORMS = {1: "ReduceL1", 2: "ReduceL2", np.inf: "ReduceMax", -np.inf: "ReduceMin"}


def layer_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, *, normalized_shape: int, eps: float
) -> ir.Value:
    # LayerNormalization is faster, but needs a weight, and takes its statistics in float32.
    if weight and op.dtype(x) is ir.DataType.FLOAT:
        return scripts.layer_norm(op, x, weight, bias, axis=-normalized_shape, epsilon=eps)
    return native_layer_norm(op, x, weight, bias, normalized_shape=normalized_shape, eps=eps)[0]


def native_layer_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, *, normalized_shape: int, eps: float
) -> list[ir.Value]:
    y, *statistics = _standardize(op, x, range(-normalized_shape, 0), eps)
    return [_affine(op, y, weight, bias), *statistics]


def rms_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, *, normalized_shape: int, eps: float | None
) -> list[ir.Value]:
    epsilon = op.constant(np.finfo(op.dtype(x).numpy()).eps if eps is None else eps, like=x)
    y, inverse_root = scripts.rms_norm.outputs(op, x, _axes(op, range(-normalized_shape, 0)), epsilon)
    return [_affine(op, y, weight, None), inverse_root]


def group_norm(
    op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, *, num_groups: int, eps: float
) -> list[ir.Value]:
    require(num_groups > 0, "it has no groups")
    # With an axis made ready for the groups, Reshape copies the other sizes by position, which works when one is 0.
    spaced, rank = op.Unsqueeze(x, axes=[1]), op.rank(x)
    width = op.Div(op.Gather(op.Shape(x), [1]), num_groups)
    copied = [op.constant([0] * (rank - 2))] if rank > 2 else []
    grouped = op.Reshape(spaced, op.Concat(op.constant([0, num_groups]), width, *copied, axis=0))
    inner = list(range(2, rank + 1))
    y, *statistics = _standardize(op, grouped, inner, eps)
    y = op.Squeeze(op.Reshape(y, op.Shape(spaced)), axes=[1])
    return [_affine_by_channel(op, y, weight, bias, rank), *(op.Squeeze(each, axes=inner) for each in statistics)]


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
    return _affine_by_channel(op, _standardize(op, x, axes, eps)[0], weight, bias, op.rank(x))


def _by_running_statistics(op: Builder, x: ir.Value, *parameters: MaybeValue, eps: float) -> ir.Value:
    weight, bias, mean, variance = parameters
    require(mean and variance, "its running statistics are missing")
    weight = weight or op.Expand(op.constant(1, like=x), op.Shape(mean))
    bias = bias or op.Expand(op.constant(0, like=x), op.Shape(mean))
    return op.BatchNormalization(x, weight, bias, mean, variance, epsilon=eps)


def _standardize(op: Builder, x: ir.Value, axes: Iterable[int], eps: float) -> list[ir.Value]:
    return scripts.standardize.outputs(op, x, _axes(op, axes), op.constant(eps, like=x))


def _axes(op: Builder, axes: Iterable[int]) -> ir.Value:
    return op.constant(require(list(axes), "it normalizes over no axis"))


def _affine(op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue) -> ir.Value:
    scaled = op.Mul(x, weight) if weight else x
    return op.Add(scaled, bias) if bias else scaled


def _affine_by_channel(op: Builder, x: ir.Value, weight: MaybeValue, bias: MaybeValue, rank: int) -> ir.Value:
    spatial = list(range(1, rank - 1))
    weight, bias = (op.Unsqueeze(each, axes=spatial) if each and spatial else each for each in (weight, bias))
    return _affine(op, x, weight, bias)
