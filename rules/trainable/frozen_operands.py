"""Some builders write a gradient for every operand. Only the names of the wanted ones are made unique."""

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, Builder, ancestors, product, require, rule

from .faults import claim


@rule(
    "shared-frozen-operand", root=("BatchNormalization", "Concat", "LayerNormalization"), effect=EXACT, severity=ERROR
)
def shared_frozen_operand(node: ir.Node, op: Builder) -> ir.Node:
    """This node shares an operand that is not trained, and onnxruntime-training defines its gradient twice.

    Copies would be merged again, so zero times the smallest trained weight before the node is added to the operand.
    That changes no output and no gradient.
    """
    claim(node, op, "shared-frozen-operand")
    read = {value for each in ancestors(node.outputs) for value in each.inputs}
    weights = require([each for each in op.target.trained or () if each in read], "its weights are read only in bodies")
    weight = min(weights, key=lambda each: (product(op.shape(each)), each.name))
    zero, operands = op.ReduceSum(op.Mul(weight, 0), keepdims=0), list(node.inputs)
    for index in op.gradient_path().shared_frozen_operands(node):
        operands[index] = op.Add(operands[index], op.cast(zero, op.dtype(operands[index])))
    return op.copy(node, *operands)
