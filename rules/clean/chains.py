"""Two nodes of one kind in a row, which one can replace."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, bounds, require, rule, traits

from ..common.nodes import permutation, slice_ranges
from .no_ops import Operand
from .shapes import constant_target

_RESHAPES = sorted(traits.RESHAPES)
_CAST_TYPES = {
    dtype for dtype in ir.DataType if dtype.name.rstrip("123468") in ("BOOL", "DOUBLE", "FLOAT", "INT", "UINT")
    and dtype.bitwidth >= 8
}  # fmt: skip
_LAST = 2**63 - 1


@rule("known-cast-type", root="CastLike", effect=EXACT)
def known_cast_type(node: ir.Node, op: Builder) -> ir.Value:
    """This CastLike reads a tensor only for its type, which is known.

    It becomes a Cast, which folds if its input is constant.
    """
    settings = {name: op.attr(node, name) for name in node.attributes}
    return op.Cast(node.inputs[0], to=op.dtype(node.inputs[1]), **settings)


@rule("cast-chain", root="Cast", effect=EXACT)
def cast_chain(node: ir.Node, op: Builder) -> Operand:
    """This Cast follows one that loses nothing.

    The first is skipped. A trip through a type that rounds, truncates or wraps stays.
    """
    x = op.producer(node.inputs[0], "Cast").inputs[0]
    source, middle, target = op.dtype(x), op.dtype(node.inputs[0]), op.dtype(node.outputs[0])
    require(_holds(middle, source), f"{middle.name} does not hold every {source.name}")
    if source == target:
        return x
    require(target in _CAST_TYPES, f"casts to {target.name} depend on the type that they start from")
    wraps_alike = source.is_floating_point() == middle.is_floating_point() or not target.is_integer()
    require(wraps_alike or source == ir.DataType.BOOL, "integers wrap, but floats that are out of range do not")
    return op.copy(node, x).outputs[0]


def _holds(wide: ir.DataType, narrow: ir.DataType) -> bool:
    if narrow == ir.DataType.BFLOAT16:
        return wide in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    if not {wide, narrow} <= _CAST_TYPES:
        return False
    # numpy calls int64 to float64 safe, though it rounds.
    return bool(np.can_cast(narrow.numpy(), wide.numpy())) and (narrow.bitwidth < 64 or narrow == wide)


@rule("transpose-chain", root="Transpose", effect=EXACT)
def transpose_chain(node: ir.Node, op: Builder) -> Operand:
    """This Transpose follows another.

    They become one, or none.
    """
    inner = op.producer(node.inputs[0], "Transpose")
    first, second = permutation(inner, op), permutation(node, op)
    require(len(first) == len(second), "the two have different ranks")
    order = [first[axis] for axis in second]
    return inner.inputs[0] if order == sorted(order) else op.Transpose(inner.inputs[0], perm=order)


@rule("reshape-chain", root=_RESHAPES, effect=EXACT)
def reshape_chain(node: ir.Node, op: Builder) -> Operand:
    """This change of shape follows another.

    They become one Reshape, or none. A 0 in a target copies a size from the input, so such a target is rewritten
    for its new input.
    """
    x = op.producer(node.inputs[0], *_RESHAPES).inputs[0]
    before, after = op.fact(x).shape, op.fact(node.outputs[0]).shape
    if before is not None and before == after:
        return x
    op.producer(node.inputs[0], alone=True)
    if target := op.input(node, "shape"):
        items = op.fact(target).items
        never_copies = items is not None and all(item == -1 or bounds(item)[0] > 0 for item in items)
        if never_copies or op.attr(node, "allowzero"):
            return op.copy(node, x, target).outputs[0]
    return op.Reshape(x, shape=constant_target(op.fact(x).shape or (), op.shape(node.outputs[0])))


@rule("unsqueeze-chain", root="Unsqueeze", effect=EXACT)
def unsqueeze_chain(node: ir.Node, op: Builder) -> Operand:
    """This Unsqueeze follows another.

    One inserts all the axes.
    """
    inner = op.producer(node.inputs[0], "Unsqueeze", alone=True)
    rank = op.rank(node.outputs[0])
    outer_axes = [axis % rank for axis in np.ravel(op.attr(node, "axes")).tolist()]
    carried = [axis for axis in range(rank) if axis not in outer_axes]
    inner_axes = [carried[axis] for axis in np.ravel(op.attr(inner, "axes"))]
    return op.Unsqueeze(inner.inputs[0], axes=sorted(outer_axes + inner_axes))


@rule("expand-chain", root="Expand", effect=EXACT)
def expand_chain(node: ir.Node, op: Builder) -> Operand:
    """This Expand follows another, and alone reaches the same shape."""
    x = op.producer(node.inputs[0], "Expand").inputs[0]
    whole = op.shape(node.outputs[0])
    if all(isinstance(size, int) for size in whole):
        return op.Expand(x, np.array(whole, np.int64))
    direct = op.Expand(x, node.inputs[1])
    require(op.shape(direct) == whole, "the first Expand adds a size that the second does not")
    return direct


@rule("slice-chain", root="Slice", effect=EXACT)
def slice_chain(node: ir.Node, op: Builder) -> Operand:
    """This Slice follows another.

    They become one if their bounds are constant, and on a shared axis count from its start in steps of 1.
    """
    inner = op.producer(node.inputs[0], "Slice", alone=True)
    ranges = slice_ranges(inner, op)
    for axis, (start, end, step) in slice_ranges(node, op).items():
        if axis in ranges:
            offset, limit, stride = ranges[axis]
            require(min(start, end, offset, limit) >= 0 and step == stride == 1, f"both cut axis {axis}")
            start, end = min(offset + start, _LAST), min(offset + end, limit)
        ranges[axis] = start, end, step
    starts, ends, steps = (list(column) for column in zip(*ranges.values(), strict=True))
    strides = None if set(steps) == {1} else steps
    return op.Slice(inner.inputs[0], starts=starts, ends=ends, axes=list(ranges), steps=strides)


@rule("pad-chain", root="Pad", effect=EXACT)
def pad_chain(node: ir.Node, op: Builder) -> Operand:
    """This Pad follows another with the same constant.

    One adds both margins.
    """
    inner = op.producer(node.inputs[0], "Pad", alone=True)
    margins = [op.attr(each, "pads") for each in (inner, node)]
    for each, pads in zip((inner, node), margins, strict=True):
        require(op.attr(each, "mode") == "constant", "it pads with the input's own values")
        require(pads and min(pads) >= 0 and not op.input(each, "axes"), "it crops, or names its axes")
    fills = [repr(op.attr(each, "constant_value", op.attr(each, "value"))) for each in (inner, node)]
    require(fills[0] == fills[1], "they pad with different values")
    pads = np.add(*margins).tolist()
    fill = op.input(node, "constant_value")
    return op.Pad(inner.inputs[0], pads=pads, constant_value=fill, value=op.attr(node, "value"))


@rule("concat-chain", root="Concat", effect=EXACT)
def concat_chain(node: ir.Node, op: Builder) -> Operand:
    """This Concat joins the result of another along the same axis.

    One joins all the parts.
    """
    parts: list[Operand] = []
    for part in node.inputs:
        inner = part.producer() if part and len(part.uses()) == 1 and not part.is_graph_output() else None
        is_alike = inner and inner.op_identifier() == node.op_identifier() and inner.graph is node.graph
        parts += inner.inputs if inner and is_alike and op.attr(inner, "axis") == op.attr(node, "axis") else [part]
    require(parts != list(node.inputs), "no part is a Concat of its own along this axis")
    return op.copy(node, *parts).outputs[0]
