"""One view of Conv, ConvTranspose, Gemm and MatMul+Add: weights and a bias for each output channel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import Builder, Refusal, operator_of, require

from ..common.nodes import operand_orders

Floats = NDArray[np.float64]
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOST_SCALED = 1 << 25  # numbers, each of which takes about 20 bytes on the way
_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)


@dataclass(frozen=True)
class Layer:
    node: ir.Node
    bias: ir.Value | None
    output: ir.Value
    channels: int
    trailing_axes: int
    """How many axes of the output follow the channel axis."""


def is_stored(value: ir.Value, op: Builder) -> bool:
    """A constant that takes room in the file, as an Identity of another does not."""
    producer = value.producer()
    return op.fact(value).constant is not None and (producer is None or producer.op_type == "Constant")


def reads_constant(node: ir.Node, op: Builder) -> bool:
    return any(op.fact(value).constant is not None for value in node.inputs)


def split_constant(node: ir.Node, op: Builder) -> tuple[ir.Value, ir.Value]:
    """A binary node's varying operand and its constant one, which is on the right unless the two commute."""
    require(not node.attributes, "it broadcasts in the way of opset 6")
    for x, constant in operand_orders(node):
        if x and constant and op.fact(constant).constant is not None:
            require(op.dtype(x) == op.dtype(constant), "the operands differ in type")
            return x, constant
    raise Refusal("no operand is a constant")


def layer_of(output: ir.Value | None, op: Builder, alone: bool = True) -> Layer:
    node = op.producer(output, *_LAYERS, "Add", alone=alone)
    output, bias = node.outputs[0], node.inputs[2] if len(node.inputs) > 2 else None
    if operator_of(node) == "Add":
        product, bias = split_constant(node, op)
        node = op.producer(product, "MatMul", alone=True)
    require(op.dtype(output) in _FLOATS, "the layer does not compute in floats")
    require(bias is None or op.fact(bias).constant, "the layer's bias is not a constant")
    weights = op.shape(node.inputs[1])
    require(0 not in weights, "the weights are empty")
    if node.op_type.startswith("Conv"):
        groups = op.attr(node, "group")
        require(groups > 0 and weights[0] // groups * groups == weights[0], "the groups do not divide the channels")
        count = weights[0] if node.op_type == "Conv" else weights[1] * groups
    else:
        require(len(weights) == 2, "the weights are not a matrix")
        count = weights[0] if op.attr(node, "transB") else weights[1]
    if not isinstance(count, int):
        raise Refusal("the number of channels is unknown")
    return Layer(node, bias, output, count, len(weights) - 2)


def per_channel(constant: ir.Value, layer: Layer, op: Builder) -> Floats:
    """One number for each channel, from a constant that is broadcast against the layer's output."""
    sizes, axis = list(op.shape(constant)), -1 - layer.trailing_axes
    # Only a MatMul's rank is not that of its weights.
    rank = op.rank(layer.node.outputs[0]) if layer.node.op_type == "MatMul" else layer.trailing_axes + 2
    require(len(sizes) <= rank, "the constant adds axes")
    along = sizes.pop(axis) if len(sizes) >= -axis else 1
    require(along in (1, layer.channels) and set(sizes) <= {1}, "the constant varies along another axis than channels")
    return np.broadcast_to(op.array(constant).astype(np.float64).ravel(), layer.channels)


def rebuild(layer: Layer, op: Builder, scale: Floats | None = None, shift: Floats | None = None) -> ir.Value:
    """Draft the layer so that it gives `output * scale + shift`."""
    node, (x, weights) = layer.node, layer.node.inputs[:2]
    bias = _bias_of(layer, op)
    if scale is not None:
        is_own = weights and is_stored(weights, op) and len(weights.uses()) == 1 and not weights.is_graph_output()
        require(is_own, "the weights are shared, so the file would grow")
        held = op.fact(weights).constant
        require(held is None or held.size <= _MOST_SCALED, "scaling the weights would take too much memory")
        weights = _store(_scale_weights(layer, op, scale), weights, layer, op)
        bias = None if bias is None else bias * scale
    if shift is not None:
        bias = shift if bias is None else bias + shift
    stored = [] if bias is None else [_store(bias, layer.bias, layer, op)]
    if node.op_type != "MatMul":
        return op.copy(node, x, weights, *stored, beta=None).outputs[0]
    product = node.outputs[0] if scale is None else op.copy(node, x, weights).outputs[0]
    return op.Add(product, *stored) if stored else product


def _bias_of(layer: Layer, op: Builder) -> Floats | None:
    if layer.bias is None:
        return None
    if layer.node.op_type.startswith("Conv"):
        return op.array(layer.bias).astype(np.float64)
    return per_channel(layer.bias, layer, op) * float(op.attr(layer.node, "beta", 1.0))


def _scale_weights(layer: Layer, op: Builder, scale: Floats) -> Any:
    node, weights = layer.node, op.array(layer.node.inputs[1])
    kernel = (1,) * layer.trailing_axes
    if node.op_type == "ConvTranspose":  # its weights are [inputs, channels of one group, ...]
        groups = op.attr(node, "group")
        by_group = weights.reshape(groups, -1, *weights.shape[1:]) * scale.reshape(groups, 1, -1, *kernel)
        return np.reshape(by_group, weights.shape)
    channels_first = node.op_type == "Conv" or op.attr(node, "transB")
    return weights * (scale.reshape(-1, 1, *kernel) if channels_first else scale)


def _store(exact: NDArray[Any], original: ir.Value | None, layer: Layer, op: Builder) -> ir.Value:
    dtype = op.dtype(layer.output).numpy()
    limits, largest = np.finfo(dtype), np.maximum(exact.max(initial=0), -exact.min(initial=0))
    require(largest <= limits.max, f"the folded values are not finite in {dtype}")
    require(largest == 0 or largest >= 64 * limits.tiny, f"the folded values are too small for {dtype}")
    return op.constant(exact.astype(dtype), named_after=original)
