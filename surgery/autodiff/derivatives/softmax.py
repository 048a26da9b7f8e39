"""Softmax and its logarithm."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...graph import operator_of
from ..table import Gradients, Site, derivative

_ONE_AXIS_SINCE = 13


def _total(op: Builder, s: Site, value: ir.Value) -> ir.Value:
    axis = op.attr(s.node, "axis")
    axes = [axis] if op.opset >= _ONE_AXIS_SINCE or axis == -1 else list(range(op.rank(s.x)))[axis:]
    return op.ReduceSum(value, axes=axes, keepdims=1)


@derivative("Softmax", since=11)
def softmax(op: Builder, s: Site) -> Gradients:
    y = _without_nan(op, s.y)
    return op.Mul(y, op.Sub(s.g, _total(op, s, op.Mul(s.g, y))))


def _without_nan(op: Builder, y: ir.Value) -> ir.Value:
    """A row that is masked throughout is NaN. Attention puts zeros in its place, and the gradient must do the same."""
    for consumer in y.consumers():
        if operator_of(consumer) == "Where" and consumer.inputs[2] is y and _is_zero(op, consumer.inputs[1]):
            test = mask.producer() if (mask := consumer.inputs[0]) else None
            if test and operator_of(test) == "IsNaN" and test.inputs[0] is y and consumer.graph is y.graph:
                return consumer.outputs[0]
            return op.Where(op.IsNaN(y), 0, y)
    return y


def _is_zero(op: Builder, value: ir.Value | None) -> bool:
    fact = op.fact(value)
    return fact.constant is not None and fact.shape in ((), (1,)) and not op.array(value).any()


@derivative("LogSoftmax", since=11)
def log_softmax(op: Builder, s: Site) -> Gradients:
    return op.Sub(s.g, op.Mul(op.Exp(s.y), _total(op, s, s.g)))
