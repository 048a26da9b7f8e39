"""Changes of layout that cancel, where the inputs' axes are as equal as their names say."""

import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, require, traits

from ..common.nodes import operand, permutation
from .attention.products import swapped
from .declaration import fast_rule


@fast_rule("batched-transpose", root="Reshape", effect=EXACT)
def batched_transpose(node: ir.Node, op: Builder) -> ir.Value:
    """The batch axes are merged only to transpose the last two, and then parted again.

    One Transpose does that, which can then cancel against another or go into a product.
    """
    transpose = op.producer(node.inputs[0], "Transpose")
    require(permutation(transpose, op) == [0, 2, 1], "it moves other axes than the last two")
    x = operand(op.producer(transpose.inputs[0], *traits.RESHAPES))
    shape = op.declared_shape(x)
    require(op.declared_shape(transpose.inputs[0])[1:] == shape[-2:], "the first Reshape changes the last two axes")
    require(op.declared_shape(node.outputs[0]) == (*shape[:-2], *shape[:-3:-1]), "the batch axes do not come back")
    return swapped(x, op)


@fast_rule("reshape-back", root="Reshape", effect=EXACT)
def reshape_back(node: ir.Node, op: Builder) -> ir.Value:
    """This Reshape undoes the one before it, given that input axes with one name are equal.

    Both are skipped.
    """
    x = operand(op.producer(node.inputs[0], *traits.RESHAPES))
    require(op.declared_shape(x) == op.declared_shape(node.outputs[0]), "the shape does not come back")
    return x
