"""Broadcasts over which onnxruntime-training does not sum the gradient."""

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, WARNING, Builder, require, rule

from ..common.annotations import claims_of
from ..common.nodes import operand
from ..lowering.parts import DimLike
from .faults import claim

_SUMMED = ("Add", "Div", "Expand", "Gemm", "MatMul", "Max", "Min", "Mul", "Sub")


@rule("undeclared-broadcast", root=_SUMMED, effect=EXACT, severity=WARNING)
def undeclared_broadcast(node: ir.Node, op: Builder) -> None:
    """An operand is broadcast along an axis that is always 1, but onnxruntime-training cannot see that.

    The file then declares the 1.
    """
    claim(node, op, "undeclared-broadcast")
    path = op.gradient_path()
    for index in path.broadcast_operands(node):
        if (value := node.inputs[index]) and path.broadcasts.undeclared(node, index):
            sizes = op.shape(value)
            claims = claims_of(value) if len(claims_of(value)) == len(sizes) else [None] * len(sizes)
            shape = [size if isinstance(size, int) else claim for size, claim in zip(sizes, claims, strict=True)]
            op.annotate(value, op.dtype(value), shape)


@rule("occasional-broadcast", root=_SUMMED, effect=EXACT, severity=WARNING)
def occasional_broadcast(node: ir.Node, op: Builder) -> ir.Node:
    """An operand is broadcast when one of its dynamic axes is 1, and onnxruntime-training assumes that it never is.

    A Gather, whose gradient is right at every size, stretches that axis first. Giving input axes that are always equal
    one name makes that unnecessary.
    """
    claim(node, op, "occasional-broadcast")
    require(op.opset >= 11, "that takes Range, which came with opset 11")
    path, operands = op.gradient_path(), list(node.inputs)
    for index in path.broadcast_operands(node):
        for axis in path.broadcasts.occasional(node, index):
            position = op.rank(operands[index]) + axis
            places = op.Range(0, op.Gather(op.Shape(operands[index]), position), 1)  # `op.arange` would add a Squeeze
            for size in _rival_sizes(node, op, index, axis):
                places = op.Expand(places, op.dims(size))
            operands[index] = op.Gather(operands[index], places, axis=position)
    return op.copy(node, *operands)


def _rival_sizes(node: ir.Node, op: Builder, index: int, axis: int) -> list[DimLike]:
    """The sizes against which this axis of an operand is broadcast."""
    if node.op_type == "Expand":
        return [op.entry(operand(node, 1), axis)]
    if node.op_type == "Gemm":
        factor, flag = (0, "transA") if axis == -2 else (1, "transB")
        return [op.dim(node.inputs[factor], -3 - axis if op.attr(node, flag) else axis)]
    others = (value for position, value in enumerate(node.inputs) if position != index)
    return [op.dim(value, axis) for value in others if op.rank(value) >= -axis]


@rule("unsummed-broadcast", root=("Pow", "Where"), effect=EXACT, severity=WARNING)
def unsummed_broadcast(node: ir.Node, op: Builder) -> ir.Node:
    """This Where or Pow broadcasts a value, and onnxruntime-training's gradient for it has no sum at all.

    An Expand does the broadcast instead.
    """
    claim(node, op, "unsummed-broadcast")
    return _expanded(node, op)


@rule("output-broadcast", root=("Add", "Div", "Max", "Min", "Mul", "Sub"), effect=EXACT, severity=ERROR, last=True)
def output_broadcast(node: ir.Node, op: Builder) -> ir.Node:
    """This node broadcasts into an output. `generate_artifacts` drops that output's shape, which the gradient needs.

    An Expand does the broadcast instead.
    """
    claim(node, op, "output-broadcast")
    return _expanded(node, op)


def _expanded(node: ir.Node, op: Builder) -> ir.Node:
    path, operands = op.gradient_path(), list(node.inputs)
    for index in path.broadcast_operands(node):
        if path.broadcasts.is_stretched(node, index):
            for other in (*node.inputs[:index], *node.inputs[index + 1 :]):
                operands[index] = op.Expand(operands[index], op.Shape(other))
    return op.copy(node, *operands)
