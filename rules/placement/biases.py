"""Biases that onnxruntime's optimizer would quantize."""

import onnx_ir as ir

from surgery.rulekit import EXACT, WARNING, Builder, downstream, operator_of, require, rule, traits, upstream

from ..common.nodes import operand, optional

# The optimizer carries QuantizeLinear and DequantizeLinear across these.
_KEEPING_LEVELS = traits.RESHAPES | {"Identity", "MaxPool", "Slice", "Transpose"}
_BEFORE_QUANTIZING = _KEEPING_LEVELS | {"Clip", "Relu"}


@rule("cuda-bias", root=("Add", "Conv", "ConvTranspose", "Gemm"), effect=EXACT, severity=WARNING)
def cuda_bias(node: ir.Node, op: Builder) -> ir.Node:
    """onnxruntime will quantize this layer's bias to int32 when it loads the model, and dequantize it on the CPU.

    It does so to every stored bias between DequantizeLinear and QuantizeLinear. The bias is multiplied by a dequantized
    1, which the optimizer does not fold, so that it stays a float on the GPU.
    """
    require(op.target.device, "the target has no device")
    layer, bias = _layer_and_bias(node, op)
    require(op.fact(bias).constant is not None and op.rank(bias) == 1, "its bias is no stored vector")
    before = upstream([operand(layer)], through=lambda each: each.op_type in _KEEPING_LEVELS)
    require(any(each.op_type == "DequantizeLinear" for each in before), "its input is not dequantized")
    after = downstream(node.outputs, through=lambda each: each.op_type in _BEFORE_QUANTIZING)
    require(any(each.op_type == "QuantizeLinear" for each in after), "its output is not quantized")
    require(not op.off_device(layer), "it runs on the CPU")
    one = op.node("DequantizeLinear", op.constant(1, dtype=ir.DataType.INT8), op.constant(1, dtype=ir.DataType.FLOAT))
    require(not op.off_device(one), "DequantizeLinear has no GPU kernel at this opset")
    computed = op.Mul(bias, op.cast(one.outputs[0], op.dtype(bias)))
    return op.copy(node, *(computed if value is bias else value for value in node.inputs))


def _layer_and_bias(node: ir.Node, op: Builder) -> tuple[ir.Node, ir.Value]:
    """The optimizer first makes a Gemm of MatMul and Add."""
    if operator_of(node) != "Add":
        return node, require(optional(node, 2), "it has no bias")
    product, bias = sorted((operand(node), operand(node, 1)), key=lambda value: op.fact(value).constant is not None)
    return op.producer(product, "MatMul", alone=True), bias
