"""Nodes that have a plainer form, and that onnxruntime's optimizer gets wrong as they stand."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, require, rule


@rule("empty-expand", root="Expand", effect=EXACT)
def empty_expand(node: ir.Node, op: Builder) -> ir.Value:
    """This Expand always gives an empty tensor. onnxruntime's optimizer takes it for a no-op.

    It becomes a constant.
    """
    sizes = [size for size in op.shape(node.outputs[0]) if isinstance(size, int)]
    require(0 in sizes and len(sizes) == op.rank(node.outputs[0]), "its shape is not fixed and empty")
    return op.constant(np.zeros(sizes), like=node.outputs[0])


@rule("pad-axes", root="Pad", effect=EXACT)
def pad_axes(node: ir.Node, op: Builder) -> ir.Node:
    """This Pad names its axes. onnxruntime's optimizer overlooks that when it moves a Transpose past it.

    It gets margins for every axis instead.
    """
    axes = require(op.attr(node, "axes"), "it names no axes")
    pads = np.zeros((2, op.rank(node.inputs[0])), np.int64)
    pads[:, axes] = np.reshape(op.attr(node, "pads"), (2, -1))
    fill = [node.inputs[2]] if node.inputs[2] else []
    return op.copy(node, node.inputs[0], op.constant(pads.ravel()), *fill)
