"""Constants that change nothing."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, Refusal, require, rule, tensor_chunks, tensor_head

from ..common.nodes import operand_orders


def _reads_zeros(node: ir.Node, op: Builder) -> bool:
    return any(_is_all(value, op, 0) for value in (node.inputs if node.op_type in ("Add", "Sub") else node.inputs[2:]))


def _reads_ones(node: ir.Node, op: Builder) -> bool:
    return any(_is_all(value, op, 1) for value in node.inputs)


@rule("zero-bias", root=("Add", "Sub", "Conv", "ConvTranspose", "Gemm"), effect=EXACT, screen=_reads_zeros)
def zero_bias(node: ir.Node, op: Builder) -> ir.Value | ir.Node | None:
    """This bias is exactly zero.

    It is removed, unless it broadcasts the other operand to a larger shape. A guard as small as 1e-30 is not zero.
    Only the sign of a zero can change.
    """
    if node.op_type in ("Add", "Sub"):
        return _other_operand(node, op, 0)
    require(len(node.inputs) == 3 and _is_all(node.inputs[2], op, 0), "it has no bias that is all zeros")
    require(node.op_type != "Gemm" or op.opset >= 11, "Gemm needs a bias before opset 11")
    return op.copy(node, *node.inputs[:2])


@rule("unit-scale", root=("Mul", "Div", "Pow"), effect=EXACT, screen=_reads_ones)
def unit_scale(node: ir.Node, op: Builder) -> ir.Value | None:
    """This factor, divisor or exponent is exactly one.

    It is removed, unless it broadcasts the other operand to a larger shape.
    """
    return _other_operand(node, op, 1)


def _other_operand(node: ir.Node, op: Builder, neutral: int) -> ir.Value | None:
    for x, constant in operand_orders(node):
        if _is_all(constant, op, neutral):
            require(node.op_type == "Pow" or op.dtype(x) == op.dtype(constant), "the operands differ in type")
            require(not op.shape(constant) or op.shape(x) == op.shape(node.outputs[0]), "it may broadcast")
            return x
    raise Refusal(f"no operand is a constant {neutral}")


def _is_all(value: ir.Value | None, op: Builder, number: int) -> bool:
    tensor = op.fact(value).constant if value else None
    if tensor is None or not tensor.size or tensor.dtype == ir.DataType.STRING or tensor.dtype.bitwidth < 8:
        return False
    # The first element settles nearly every case without reading a weight.
    first = np.frombuffer(tensor_head(tensor, int(tensor.dtype.itemsize)), tensor.dtype.numpy())
    pieces = (np.frombuffer(chunk, first.dtype) for chunk in tensor_chunks(tensor))
    return bool(first[0] == number) and all((piece == number).all() for piece in pieces)
