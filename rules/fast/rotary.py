"""Rotary position embeddings, as transformers spells them."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Term, Terms, operator_of, pattern, require, traits

from ..common.nodes import adds_products, operand, permutation, slice_ranges
from .attention.products import HEADS_AFTER_POSITIONS, transposed_once
from .declaration import fast_rule, number_in, source_of, taken


@pattern
def _rotation(p: Terms, x: Term, cos: Term, sin: Term, low: Term, high: Term) -> Term:
    return p.shared(x) * p.shared(cos) + p.Concat(-high, low, axis=-1) * p.shared(sin)


@fast_rule("rotary-embedding", root="Add", screen=adds_products)
def rotary_embedding(node: ir.Node, op: Builder) -> ir.Value:
    """This is `x * cos + rotate_half(x) * sin`, which takes seven passes over the queries or the keys.

    It becomes onnxruntime's RotaryEmbedding. The angles stay as the model computes them.
    """
    x, cos, sin, _, _ = op.match(node, _rotation, lambda found, op: _require_halves(found.x, found.low, found.high, op))
    shape, angles = op.declared_shape(x), op.declared_shape(cos)
    require(len(shape) == 4 and op.declared_shape(node.outputs[0]) == shape, "it is not on the heads of one tensor")
    require(angles == op.declared_shape(sin) and angles[-1:] == shape[-1:], "its angles are not one for each feature")
    require(all(_repeats_its_half(each, op) for each in (cos, sin)), "the two halves may turn by different angles")
    rows = (1,) * (4 - len(angles)) + angles
    axes = [axis for axis in (1, 2) if rows[axis] == 1 and rows[3 - axis] == shape[3 - axis]]
    heads = require(axes, "its heads turn by different angles")[0]
    count, width = shape[heads], shape[3]
    if not (isinstance(count, int) and isinstance(width, int)):
        raise Refusal("its number of heads is not fixed")
    cos, sin = (op.Reshape(op.Slice(each, [0], [width // 2], [-1]), [-1, width // 2]) for each in (cos, sin))
    batch, length = op.dim_of(shape[0]), op.dim_of(shape[3 - heads])
    places = op.Expand(op.Reshape(op.arange(op.dim(cos, 0)), op.dims(-1, length)), op.dims(batch, 1))
    earlier = source_of(x, "Transpose")
    if heads == 1 and not (earlier and permutation(earlier, op) == HEADS_AFTER_POSITIONS):
        return taken(op.node("com.microsoft::RotaryEmbedding", x, places, cos, sin), op).outputs[0]
    # Before the Transpose, so that this can cancel against one after it.
    flat = op.Reshape(transposed_once(x, HEADS_AFTER_POSITIONS, op) if heads == 1 else x, [0, 0, count * width])
    fused = taken(op.node("com.microsoft::RotaryEmbedding", flat, places, cos, sin, num_heads=count), op)
    y = op.Reshape(fused.outputs[0], [0, 0, count, width])
    return op.Transpose(y, perm=HEADS_AFTER_POSITIONS) if heads == 1 else y


def _require_halves(x: ir.Value, low: ir.Value, high: ir.Value, op: Builder) -> None:
    last, width = op.rank(x) - 1, op.declared_shape(x)[-1]
    require(all(2 * op.declared_shape(each)[-1] == width for each in (low, high)), "it does not swap two halves")
    for index, half in enumerate((low, high)):
        cut = op.producer(half, "Slice", "Split")
        if cut.op_type == "Split":
            is_half = op.attr(cut, "axis") % (last + 1) == last and list(cut.outputs) == [low, high]
        else:
            ranges, starts = slice_ranges(cut, op), (width // 2, -(width // 2)) if index else (0,)
            is_half = list(ranges) == [last] and ranges[last][0] in starts and ranges[last][2] == 1
        require(is_half and cut.inputs[0] is x, "it does not swap the halves of what it turns")


def _repeats_its_half(value: ir.Value, op: Builder) -> bool:
    """Whether the second half of the last axis is proved to be the first again."""
    if op.fact(value).constant is not None:
        first, second = np.array_split(op.array(value), 2, axis=-1)
        return np.array_equal(first, second)
    node, last = value.producer(), op.rank(value) - 1
    if node is None:
        return False
    operator, source = operator_of(node), operand(node)
    if operator == "Concat":
        return list(node.inputs) == [source, source] and op.attr(node, "axis") % (last + 1) == last
    if operator == "Mul":
        return all(number_in(each, op) is not None or _repeats_its_half(each, op) for each in filter(None, node.inputs))
    if operator == "Gather":
        keeps_last = op.attr(node, "axis") % op.rank(source) < op.rank(source) - 1
    elif operator == "Slice":
        keeps_last = last not in [axis % (last + 1) for axis in op.attr(node, "axes") or [last]]
    else:
        keeps_last = operator in {*traits.UNARY, *traits.CASTS, *traits.RESHAPES, "Expand"}
    is_as_wide = op.declared_shape(source)[-1:] == op.declared_shape(value)[-1:]
    return keeps_last and is_as_wide and _repeats_its_half(source, op)
