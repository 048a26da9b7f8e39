"""Products with quantized weights, in the working copy: their inputs stay float, so that the loss is smooth."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ..lora.projections import dynamic_product
from ..rulekit import ROUNDING, Builder, require, rule

_BLOCK = 128


@rule("float-activations", root="com.microsoft::MatMulNBits", effect=ROUNDING)
def float_activations(node: ir.Node, op: Builder) -> ir.Node:
    """This product may round its input to 8 bits."""
    require(op.attr(node, "accuracy_level", 0) > 1, "it does not")
    return op.copy(node, *node.inputs, accuracy_level=1)


@rule("dynamic-int8", root=("MatMulInteger", "com.microsoft::DynamicQuantizeMatMul"), effect=ROUNDING)
def dynamic_int8(node: ir.Node, op: Builder) -> None:
    """This product rounds its input to 8 bits. As MatMulNBits it does not, and its weights stay in 8 bits."""
    it = require(dynamic_product(node, op), "it is no product of a float with constant weights")
    weights = op.array(it.weights).T
    (count, width), shift = weights.shape, 128 * (weights.dtype == np.int8)
    blocks = -(-width // _BLOCK)

    def for_each_block(numbers: Any) -> Any:
        return np.ascontiguousarray(np.broadcast_to(np.reshape(numbers, (-1, 1)), (count, blocks)))

    data = np.pad((weights.astype(np.int16) + shift).astype(np.uint8), [(0, 0), (0, blocks * _BLOCK - width)])
    zeros = for_each_block((op.array(it.zeros).astype(np.int16) if it.zeros else 0) + shift).astype(np.uint8)
    operands = (
        it.x,
        np.ascontiguousarray(data.reshape(count, blocks, _BLOCK)),
        for_each_block(op.array(it.scales)),
        zeros,
    )
    product = op.node("com.microsoft::MatMulNBits", *operands, K=width, N=count, bits=8, block_size=_BLOCK).outputs[0]
    op.replace(it.y, op.Add(product, it.bias) if it.bias else product)


SMOOTHING = (float_activations, dynamic_int8)
