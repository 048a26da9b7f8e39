"""Replacements for PyTorch's losses."""

from collections.abc import Callable

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ....lowering.parts import filled
from . import scripts

_NONE, _MEAN, _SUM = range(3)


def reduced(formula: scripts.Formula) -> Callable[..., ir.Value]:
    """The replacement for a loss that is computed element by element."""
    return lambda op, *tensors, reduction: _reduce(op, formula(op, *tensors), reduction)


def _reduce(op: Builder, losses: ir.Value, reduction: int, total_weight: ir.Value | None = None) -> ir.Value:
    require(reduction in (_NONE, _MEAN, _SUM), f"its reduction {reduction} is unknown")
    if reduction == _NONE:
        return losses
    if reduction == _SUM:
        return op.ReduceSum(losses, keepdims=0)
    return op.Div(op.ReduceSum(losses, keepdims=0), total_weight) if total_weight else scripts.mean(op, losses)


def kl_div(op: Builder, x: ir.Value, target: ir.Value, *, reduction: int, log_target: bool) -> ir.Value:
    formula = scripts.divergence_of_logs if log_target else scripts.divergence
    return _reduce(op, formula(op, x, target), reduction)


def nll_loss(
    op: Builder, x: ir.Value, target: ir.Value, weight: ir.Value | None, ignored: ir.Value, *, reduction: int
) -> ir.Value:
    logs = _classes_last(op, x)
    losses, weights, _ = scripts.label_loss.outputs(op, logs, target, _class_weights(op, logs, weight), ignored)
    return _reduce(op, losses, reduction, op.ReduceSum(weights, keepdims=0))


def cross_entropy(
    op: Builder,
    x: ir.Value,
    target: ir.Value,
    weight: ir.Value | None,
    ignored: ir.Value,
    *,
    reduction: int,
    label_smoothing: float,
) -> ir.Value:
    logs = scripts.converted("LogSoftmax")(op, _classes_last(op, x), axis=-1)
    by_class, share = _class_weights(op, logs, weight), op.constant(label_smoothing, like=x)
    if op.dtype(target).is_floating_point():
        distribution = _classes_last(op, op.cast(target, op.dtype(x)))
        return _reduce(op, scripts.distribution_loss(op, logs, distribution, by_class, share), reduction)
    labels = op.cast(target, ir.DataType.INT64)
    losses, weights, is_ignored = scripts.label_loss.outputs(op, logs, labels, by_class, ignored)
    if label_smoothing:
        losses = scripts.smoothed_label_loss(op, losses, logs, by_class, is_ignored, share)
    return _reduce(op, losses, reduction, op.ReduceSum(weights, keepdims=0))


def _classes_last(op: Builder, x: ir.Value) -> ir.Value:
    return x if op.rank(x) <= 2 else op.Transpose(x, perm=[0, *range(2, op.rank(x)), 1])


def _class_weights(op: Builder, logs: ir.Value, weight: ir.Value | None) -> ir.Value:
    return weight or filled(op, op.dims(op.dim(logs, -1)), 1, logs)
