"""Gradient builders that need another element type or a later opset."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import ERROR, MODEL, NARROWING, ROUNDING, Builder, require, rule

from ..common.nodes import operand
from ..lowering.opsets.conversion import convert
from ..lowering.retyping import results, retyped
from .faults import claim
from .operators import WORKAROUNDS

_OPSET = 13
_OLDEST_FOR_FORMULAS = 12
_WITHOUT_DOUBLE_GRADIENT = "Concat LeakyRelu LogSoftmax MaxPool ReduceL2 Relu ScatterElements ScatterND Sin Softmax"


@rule("gradient-opset", root=MODEL, effect=ROUNDING, severity=ERROR)
def gradient_opset(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model's opset is too old for one of onnxruntime-training's gradients, or for the repair of one.

    The model is converted to opset 13.
    """
    path = op.gradient_path()
    require(op.opset < _OLDEST_FOR_FORMULAS, "its opset is new enough")
    names = ("old-revision", "old-clip", "no-builder", "occasional-broadcast", "unused-part", *WORKAROUNDS)
    node = next((node for node in model.graph if path.fault(node, op.opset_of(node), *names)), None)
    claim(require(node, "no gradient needs a later opset"), op, *names)
    require(op.target.opset is None, f"--opset holds the model at opset {op.opset}")
    convert(model, op, _OPSET)
    yield model


def _in_float32(node: ir.Node, op: Builder) -> list[ir.Value]:
    variable = op.revision(node).input(0).variable
    return results(retyped(node, {variable: ir.DataType.FLOAT}, op), {variable: op.dtype(operand(node))}, op)


@rule("widen-for-gradient", root=("AveragePool", "Concat", "MaxPool"), effect=ROUNDING, severity=ERROR)
def widen_for_gradient(node: ir.Node, op: Builder) -> list[ir.Value]:
    """onnxruntime-training has no float16 gradient for this operator.

    It computes in float32, between casts.
    """
    claim(node, op, "half-gradient")
    return _in_float32(node, op)


@rule("narrow-for-gradient", root=_WITHOUT_DOUBLE_GRADIENT.split(), effect=NARROWING, severity=ERROR)
def narrow_for_gradient(node: ir.Node, op: Builder) -> list[ir.Value]:
    """onnxruntime-training has no float64 gradient for this operator.

    It computes in float32, between casts, and so loses precision.
    """
    claim(node, op, "double-gradient")
    return _in_float32(node, op)
