"""Nodes whose output is their input."""

import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, is_used, require, rule, traits

from ..common.nodes import is_in_training_mode, permutation

Operand = ir.Value | None


def _keeps_shape(node: ir.Node, op: Builder) -> bool:
    return op.shape(node.inputs[0]) == op.shape(node.outputs[0])


@rule("identity", root=("Identity", "Concat", "Max", "Mean", "Min", "Sum"), effect=EXACT)
def identity(node: ir.Node, op: Builder) -> Operand:
    """This node only passes on its one input.

    It is removed. One Identity stays where an output is also an input, a weight or another output. So does one with
    which PyTorch names a parameter that has the same numbers as another, since the two would then learn as one.
    """
    require(len(node.inputs) == 1, "it has several inputs")
    own = op.parameter_of(node.outputs[0])
    require(own in (None, op.parameter_of(node.inputs[0])) or op.objection(node), "it names a parameter of its own")
    return node.inputs[0]


@rule("no-op-cast", root=sorted(traits.CASTS), effect=EXACT)
def no_op_cast(node: ir.Node, op: Builder) -> Operand:
    """This cast is to the type that its input already has."""
    x = node.inputs[0]
    require(op.dtype(x) == op.dtype(node.outputs[0]), "it changes the type")
    return x


@rule("no-op-reshape", root=("Expand", "Flatten", "Reshape", "Squeeze", "Tile"), effect=EXACT, screen=_keeps_shape)
def no_op_reshape(node: ir.Node, op: Builder) -> Operand:
    """This node gives its input the shape that it already has.

    The sizes must be proved equal. Two axes that merely have one name are not.
    """
    x = node.inputs[0]
    require(_keeps_shape(node, op), "the shapes are not proved equal")
    return x


@rule("no-op-slice", root=("Slice", "Split"), effect=EXACT, screen=_keeps_shape)
def no_op_slice(node: ir.Node, op: Builder) -> Operand:
    """This node takes the whole of its input, in order."""
    x = node.inputs[0]
    require(_keeps_shape(node, op), "it is not proved to take everything")
    require(min(op.attr(node, "steps") or [1]) > 0, "it reverses an axis")
    return x


@rule("no-op-pad", root="Pad", effect=EXACT)
def no_op_pad(node: ir.Node, op: Builder) -> Operand:
    """This Pad adds nothing on any side."""
    pads = op.attr(node, "pads")
    require(pads is not None and not any(pads), "it pads or crops")
    return node.inputs[0]


@rule("no-op-transpose", root="Transpose", effect=EXACT)
def no_op_transpose(node: ir.Node, op: Builder) -> Operand:
    """This Transpose leaves every axis where it is."""
    order = permutation(node, op)
    require(order == list(range(len(order))), "it moves axes")
    return node.inputs[0]


@rule("no-op-dropout", root="Dropout", effect=EXACT)
def no_op_dropout(node: ir.Node, op: Builder) -> Operand:
    """This Dropout is not in training mode, or has a ratio of 0, so it copies its input."""
    require(not is_in_training_mode(node, op) or op.attr(node, "ratio") == 0, "it is in training mode")
    require(not any(map(is_used, node.outputs[1:])), "its mask is used")
    return node.inputs[0]
