"""Several projections of one input."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, operator_of, require

from ..common.nodes import operand
from .declaration import fast_rule

_MOST_BYTES = 1 << 28


@fast_rule("joined-projections", root="MatMul", screen=lambda node, op: op.target.device, last=True)
def joined_projections(node: ir.Node, op: Builder) -> None:
    """Several products with stored weights read this input, as the queries, keys and values of a layer do.

    On a GPU they become one product and a Split, which saves launches. On a CPU the Split would cost more than that.
    """
    require(op.target.device, "it gains nothing on the CPU")
    x = operand(node)
    require(op.rank(x) > 2, "onnxruntime makes a Gemm of it and its bias")
    siblings = [each for each, index in x.uses() if not index and each.graph is node.graph and _is_projection(each, op)]
    require(len(siblings) > 1 and node in siblings, "no other product with weights of its own reads its input")
    weights = [op.fact(each.inputs[1]).constant for each in siblings]
    require(sum(each.nbytes for each in weights if each) <= _MOST_BYTES, "joining them would take too much memory")
    arrays = [op.array(each.inputs[1]) for each in siblings]
    joined = op.MatMul(x, op.constant(np.concatenate(arrays, axis=1), named_after=node.inputs[1]))
    parts = op.node("Split", joined, split=[each.shape[1] for each in arrays], axis=-1, outputs=len(siblings))
    for each, part in zip(siblings, parts.outputs, strict=True):
        op.replace(each.outputs[0], part)


def _is_projection(node: ir.Node, op: Builder) -> bool:
    if operator_of(node) != "MatMul" or op.fact(weight := operand(node, 1)).constant is None:
        return False
    return op.rank(weight) == 2 and len(weight.uses()) == 1 and weight.producer() is None
