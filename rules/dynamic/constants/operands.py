"""Tensors that have the traced size where they meet a dynamic one."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Size, made_by, require, rule

from ..analysis.conditions import MAY_TAKE_A_PART, Clash, clashes, expand_conditions, require_unguarded
from ..analysis.contents import traced_contents
from ..analysis.ties import MEETINGS, ties_of
from ..analysis.traced_dims import Sizes, is_from_the_trace, with_sizes
from .regrowing import narrowed
from .stretching import Stretcher

_PRODUCTS = ("Einsum", "Gemm", "MatMul", "MatMulInteger")


@rule("baked-operand", root=MEETINGS, effect=CORRECTIVE, keeps=Keeps.TRACED, default=False, severity=WARNING)
def baked_operand(node: ir.Node, op: Builder) -> ir.Node:
    """This node combines a dynamic axis with a tensor that has the traced size there.

    The tensor is made again at the real size: by the Expand, Tile, Range or Slice that made it, or from its contents if
    they are uniform, evenly spaced, or a triangular or banded mask. Otherwise its first rows are taken, and the limit
    is stated.
    """
    require_unguarded(node, op)
    sizes = Sizes(op)
    found = [clash for clash in clashes(node, sizes) if _is_a_fault(node, clash, sizes)]
    require(found, "the sizes of its inputs follow each other")
    for clash in found:
        operand = require(node.inputs[clash.operand], "an input is left out")
        shape = sizes.listed(sizes.shape(operand))
        op.found(f"This {node.op_type} reads {operand.name} of shape {shape}, {clash.condition.in_words(sizes)}.")
        clash.condition.require_traced(sizes)
        is_weight = node.op_type in _PRODUCTS and clash.tie.result is None and _is_learned(operand, sizes)
        require(not is_weight, "those are weights for the traced size, so keep that axis fixed")
    stretcher, inputs = Stretcher(sizes), list(node.inputs)
    for index in sorted({clash.operand for clash in found}):
        own = [clash for clash in found if clash.operand == index]
        wanted = {clash.axis: clash.condition.size for clash in own}
        value = _narrow(inputs[index], {c.axis: c.condition.size for c in own if c.tie.broadcasts}, op)
        wanted = {axis: size for axis, size in wanted.items() if op.shape(value)[axis] == op.shape(inputs[index])[axis]}
        inputs[index] = stretcher.stretch(value, wanted)
    return op.copy(node, *inputs)


def _is_a_fault(node: ir.Node, clash: Clash, sizes: Sizes) -> bool:
    size, number = clash.condition
    if node.op_type in MAY_TAKE_A_PART:
        return sizes.was(size, number)
    # Until its cause is repaired, a computed operand only repeats the fault of an earlier node.
    return sizes.is_traced(size) or sizes.op.fact(node.inputs[clash.operand]).fixed


def _is_learned(value: ir.Value, sizes: Sizes) -> bool:
    return sizes.op.fact(value).fixed and not np.isin(traced_contents(value, sizes), (0, 1)).all()


def _narrow(value: ir.Value | None, axes: dict[int, Size], op: Builder) -> ir.Value | None:
    """A stored tensor that is uniform along an axis can leave that axis to broadcasting."""
    if op.fact(value).constant is None:
        return value
    array = narrowed(op.array(value), axes)
    return value if array.shape == op.shape(value) else op.constant(array, named_after=value)


@rule(
    "baked-extent",
    root=("ConstantOfShape", "Expand", "Range", "Tile"),
    effect=CORRECTIVE,
    keeps=Keeps.TRACED,
    default=False,
    severity=WARNING,
)
def baked_extent(node: ir.Node, op: Builder) -> ir.Value:
    """This node makes a tensor whose shape holds the traced size of a dynamic axis.

    An Expand leaves its input's dynamic axes as they are. A new axis of a traced size follows that size, as a guess,
    if no other tensor ever meets it. One that does meet another is left to `baked-operand`.
    """
    require_unguarded(node, op)
    sizes = Sizes(op)
    if node.op_type == "Expand" and (target := _expand_target(node, sizes)):
        return op.Expand(node.inputs[0], sizes.vector(target))
    may_be_baked = is_from_the_trace(node) or made_by(node) == "baked-extent"  # one step may have freed only the batch
    require(op.traced and may_be_baked, "its shape follows the dynamic sizes")
    value, wanted = node.outputs[0], {}
    for axis, number in _new_axes(node, sizes):
        fitting = {
            sizes.words(size): size for size in sizes.freed() if sizes.was(size, number) and sizes.was_fixed(size)
        }
        if fitting and _meets_nothing(value, axis, op, set()):
            question = f"What is the {number} in axis {axis} of {node.op_type}'s {sizes.listed(sizes.shape(value))}?"
            wanted[axis] = op.guess(question, {**fitting, "that number": number})
    stretched = Stretcher(sizes).stretch(value, wanted)
    require(stretched is not value, "its shape follows the dynamic sizes")
    return stretched


def _expand_target(node: ir.Node, sizes: Sizes) -> tuple[Size, ...] | None:
    conditions = expand_conditions(node, sizes)
    target = [sizes.plain(item) for item in sizes.op.items(node.inputs[1])]
    for condition in conditions.values():
        sizes.op.found(f"This Expand's target is {sizes.listed(target)}, {condition.in_words(sizes)}.")
        condition.require_traced(sizes)
    return with_sizes(target, dict.fromkeys(conditions, 1)) if conditions else None


def _new_axes(node: ir.Node, sizes: Sizes) -> Iterator[tuple[int, int]]:
    shape = sizes.shape(node.outputs[0])
    source = sizes.shape(node.inputs[0]) if node.op_type in ("Expand", "Tile") else ()
    for axis, (before, after) in enumerate(zip((1,) * (len(shape) - len(source)) + source, shape, strict=True)):
        if before == 1 and isinstance(after, int) and after > 1:
            yield axis, after


def _meets_nothing(value: ir.Value, axis: int, op: Builder, seen: set[tuple[ir.Value, int]]) -> bool:
    """Whether the axis reaches the outputs, or is reduced, without another tensor that would tell its size."""
    if (value, axis) in seen:
        return True
    seen.add((value, axis))
    if (
        op.fact(value).fixed
        and op.dtype(value) == ir.DataType.INT64
        and op.producer(value).op_type == "ConstantOfShape"
    ):
        return False  # a list of sizes
    for reader, index in value.uses():
        tie = next((tie for tie in ties_of(reader, op) if (index, axis) in tie.members), None)
        if tie is None:
            if not reader.op_type.startswith(("Reduce", "CumSum")):
                return False
            continue
        others = (op.shape(reader.inputs[at])[along] for at, along in tie.members if at != index)
        if any(size != 1 for size in others):
            return False
        if tie.result is not None and not _meets_nothing(reader.outputs[0], tie.result, op, seen):
            return False
    return True
