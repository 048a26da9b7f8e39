"""The two products of an attention, and what their operands are made of."""

from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, operator_of, require, traits

from ...common.nodes import operand, permutation
from ...lowering.parts import transposed
from ..declaration import number_in, source_of

PRODUCTS = ("Einsum", "MatMul", "com.microsoft::FusedMatMul")
HEADS_AFTER_POSITIONS = [0, 2, 1, 3]


class Product(NamedTuple):
    """The node's result is `scale * left @ right`, with its axes in this `order`."""

    left: ir.Value
    right: ir.Value
    scale: float = 1.0
    order: list[int] | None = None


def product_of(node: ir.Node, op: Builder, left: ir.Value | None = None) -> Product:
    """`left` is the operand that must come first, with its axes as they are."""
    require(len(node.inputs) == 2, "its Einsum does not have two operands")
    a, b = operand(node), operand(node, 1)
    require(min(op.rank(a), op.rank(b)) > 1, "one of its products is with a vector")
    if node.op_type == "Einsum":
        return _einsum(node, op, left)
    require(left in (None, a) and not (left and op.attr(node, "transA")), "its weights do not sum over the values")
    require(not op.attr(node, "transBatchA") and not op.attr(node, "transBatchB"), "a product moves its batch axis")
    a, b = (swapped(x, op) if op.attr(node, name) else x for x, name in ((a, "transA"), (b, "transB")))
    return Product(a, b, op.attr(node, "alpha", 1.0))


def _einsum(node: ir.Node, op: Builder, left: ir.Value | None) -> Product:
    terms, arrow, result = op.attr(node, "equation").replace(" ", "").partition("->")
    require(arrow and "." not in terms, "its Einsum does not name every axis")
    require(len(result) > 1, "its Einsum is no matrix product")
    operands = list(zip((operand(node), operand(node, 1)), terms.split(","), strict=True))
    is_reversed = operands[0][0] is not left if left else result[-1] not in operands[1][1]
    (a, first), (b, second) = operands[::-1] if is_reversed else operands
    whole = first if left else result
    lead, row, summed, column = whole[:-2], whole[-2], {*first} - {*result}, {*result} - {*first}
    require(len(summed) == len(column) == 1, "its Einsum is no matrix product")
    wanted = lead + row + min(summed), lead + min(summed) + min(column), lead + row + min(column)
    is_product = all(sorted(x) == sorted(y) for x, y in zip(wanted, (first, second, result), strict=True))
    require(is_product and len({*wanted[0]}) == len(first), "its Einsum is no matrix product")
    require(wanted[0] == first if left else wanted[2] == result, "it does not sum over the axis of its Softmax")
    a, b = (transposed(op, x, [*map(has.index, to)]) for x, has, to in ((a, first, wanted[0]), (b, second, wanted[1])))
    return Product(a, b, order=None if wanted[2] == result else [*map(wanted[2].index, result)])


def swapped(x: ir.Value, op: Builder) -> ir.Value:
    """With its last two axes exchanged."""
    return transposed_once(x, [*range(op.rank(x) - 2), op.rank(x) - 1, op.rank(x) - 2], op)


def transposed_once(x: ir.Value, order: list[int], op: Builder) -> ir.Value:
    if earlier := source_of(x, "Transpose"):
        x, order = operand(earlier), [permutation(earlier, op)[axis] for axis in order]
    return transposed(op, x, order)


def factor_of(node: ir.Node, op: Builder) -> tuple[ir.Value, float] | None:
    """If the node multiplies a tensor by a number, those two."""
    if operator_of(node) not in ("Div", "Mul"):
        return None
    for index in (1, 0) if node.op_type == "Mul" else (1,):
        x, number = operand(node, 1 - index), number_in(node.inputs[index], op)
        if number and op.rank(x) == op.rank(node.outputs[0]):
            return x, number if node.op_type == "Mul" else 1 / number
    return None


def unscaled(x: ir.Value, op: Builder) -> tuple[ir.Value, float]:
    """Exporters scale the queries, the keys or both, before or after they transpose them."""
    node = x.producer()
    if node and (factor := factor_of(node, op)):
        inner, scale = unscaled(factor[0], op)
        return inner, scale * factor[1]
    if node and operator_of(node) == "Transpose":
        inner, scale = unscaled(operand(node), op)
        return (x, 1.0) if inner is node.inputs[0] else (transposed_once(inner, permutation(node, op), op), scale)
    return x, 1.0


def unrepeated(x: ir.Value, op: Builder) -> ir.Value | None:
    """The heads of keys or values, before each was repeated for its group of queries."""
    reshape = source_of(x, *traits.RESHAPES)
    repeat = reshape and source_of(reshape.inputs[0], "Expand", "Tile")
    if not repeat or (op.rank(x), op.rank(repeat.inputs[0]), op.rank(repeat.outputs[0])) != (4, 5, 5):
        return None
    single = operand(repeat)
    batch, heads, one, length, width = op.declared_shape(single)
    copies = op.declared_shape(repeat.outputs[0])[2]
    if one != 1 or op.declared_shape(repeat.outputs[0]) != (batch, heads, copies, length, width):
        return None
    if not isinstance(heads * copies, int) or op.declared_shape(x) != (batch, heads * copies, length, width):
        return None
    before = source_of(single, *traits.RESHAPES)
    is_whole = before and op.declared_shape(before.inputs[0]) == (batch, heads, length, width)
    return operand(before) if before and is_whole else op.Squeeze(single, axes=[2])
