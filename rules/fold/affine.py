"""Constant biases, scales and normalizations that the layer before them can take over."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require, rule

from ..common.nodes import is_in_training_mode
from .layers import layer_of, per_channel, reads_constant, rebuild, split_constant

_STEPS = ("Ceil", "Equal", "Floor", "Mod")


@rule("bias-into-layer", root=("Add", "Sub"), effect=ROUNDING, screen=reads_constant)
def bias_into_layer(node: ir.Node, op: Builder) -> ir.Value:
    """This constant is added to each channel of a Conv, ConvTranspose, Gemm or MatMul+Add.

    It joins the layer's own bias. The layer's output must have no other consumer.
    """
    x, constant = split_constant(node, op)
    layer = layer_of(x, op)
    _require_no_steps_after(node, op)
    require(layer.bias or layer.node.op_type != "MatMul", "this is the MatMul's bias already")
    shift = per_channel(constant, layer, op)
    return rebuild(layer, op, shift=shift if node.op_type == "Add" else -shift)


@rule("scale-into-layer", root=("Mul", "Div"), effect=ROUNDING, screen=reads_constant)
def scale_into_layer(node: ir.Node, op: Builder) -> ir.Value:
    """This constant scales each channel of a Conv, ConvTranspose, Gemm or MatMul+Add.

    It goes into the layer's weights and bias. Weights that another node shares, or that are quantized, stay.
    """
    x, constant = split_constant(node, op)
    layer = layer_of(x, op)
    _require_no_steps_after(node, op)
    scale = per_channel(constant, layer, op)
    require(scale.all() and np.isfinite(scale).all(), "the scale is zero or not finite")
    return rebuild(layer, op, scale=scale if node.op_type == "Mul" else 1 / scale)


@rule("batchnorm-into-layer", root="BatchNormalization", effect=ROUNDING)
def batchnorm_into_layer(node: ir.Node, op: Builder) -> ir.Value:
    """This BatchNormalization has constant statistics, and follows a Conv, ConvTranspose or Gemm.

    It goes into the layer's weights and bias. Its parameters can then no longer be trained; `--train` keeps them.
    """
    is_training = is_in_training_mode(node, op) or any(value.name for value in node.outputs[1:])
    require(not is_training, "it is in training mode")
    layer = layer_of(node.inputs[0], op)
    require(op.rank(layer.output) == layer.trailing_axes + 2, "it normalizes another axis than the layer's channels")
    for statistic in node.inputs[1:]:
        require(op.shape(statistic) == (layer.channels,), "it does not have one statistic for each channel")
    gain, bias, mean, variance = (op.array(value).astype(np.float64) for value in node.inputs[1:])
    variance = variance + op.attr(node, "epsilon")
    require((variance > 0).all(), "a variance is not positive")
    scale = gain / np.sqrt(variance)
    return rebuild(layer, op, scale, bias - mean * scale)


@rule("matmul-add-to-gemm", root="Add", effect=ROUNDING, screen=reads_constant)
def matmul_add_to_gemm(node: ir.Node, op: Builder) -> ir.Value:
    """This constant bias follows the product of a matrix and constant weights.

    One Gemm does both.
    """
    layer = layer_of(node.outputs[0], op, alone=False)
    x, weights = layer.node.inputs
    require(op.rank(x) == 2 and op.fact(weights).constant, "it is not a matrix times constant weights")
    require(op.shape(layer.bias) in ((layer.channels,), (1, layer.channels)), "the bias is not one row")
    require(op.opset >= 7, "Gemm does not broadcast before opset 7")
    return op.Gemm(x, weights, layer.bias)


def _require_no_steps_after(node: ir.Node, op: Builder) -> None:
    """41 / 41 is 1, but 41 * (1 / 41) is just under it, which a step function turns into 0."""
    for consumer in node.outputs[0].consumers():
        truncates = consumer.op_type == "Cast" and not op.dtype(consumer.outputs[0]).is_floating_point()
        require(not truncates and consumer.op_type not in _STEPS, f"a {consumer.op_type} reads it")
