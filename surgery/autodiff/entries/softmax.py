"""Softmax, and the losses that classify."""

import onnx_ir as ir

from ...engine.builder import Builder
from ..site import Site
from ..table import Gradients, derivative

_ONE_AXIS_SINCE = 13


def _total(op: Builder, s: Site, value: ir.Value) -> ir.Value:
    axis = op.attr(s.node, "axis")
    axes = [axis] if op.opset >= _ONE_AXIS_SINCE or axis == -1 else list(range(op.rank(s.x)))[axis:]
    return op.ReduceSum(value, axes=axes, keepdims=1)


@derivative("Softmax", since=11)
def softmax(op: Builder, s: Site) -> Gradients:
    return op.Mul(s.y, op.Sub(s.g, _total(op, s, op.Mul(s.g, s.y))))


@derivative("LogSoftmax", since=11)
def log_softmax(op: Builder, s: Site) -> Gradients:
    return op.Sub(s.g, op.Mul(op.Exp(s.y), _total(op, s, s.g)))
