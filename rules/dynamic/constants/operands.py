"""Tensors that have the traced size where they meet a dynamic one."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size, made_by, reachable, require, traits

from ..analysis.conditions import Clash, clashes, expand_conditions, may_be_meant, require_unguarded, unequal_ties
from ..analysis.contents import traced_contents
from ..analysis.ties import MEETINGS, ties_at
from ..analysis.traced_dims import TracedDims, Wanted, is_from_the_trace, with_sizes
from ..declaration import dynamic_rule
from ..stored.masks import scaled_filling
from .regrowing import narrowed
from .stretching import Stretcher

_FEW_COPIES = 4
_PRODUCTS = traits.PRODUCTS | {"MatMulInteger"}


@dynamic_rule("baked-operand", root=MEETINGS, screen=unequal_ties)
def baked_operand(node: ir.Node, op: Builder) -> ir.Node:
    """This node combines a dynamic axis with a tensor that has the traced size there.

    The tensor is made again at the real size: by the Expand, Tile, Range or Slice that made it, or from its contents.
    Those may be uniform, a mask, a ramp, a decay, a window, sines and cosines, a function of the distance from the
    diagonal, or flattened grids of these. Otherwise its first rows are taken, and the limit is stated. All but a plain
    filling, a count in ones and a causal or diagonal mask are guesses.
    """
    require_unguarded(node, op)
    dims = TracedDims(op)
    found = [clash for clash in clashes(node, dims) if _is_a_fault(node, clash, dims)]
    require(found, "the sizes of its inputs follow each other")
    for clash in found:
        operand = require(node.inputs[clash.operand], "an input is left out")
        shape = dims.listed(dims.shape(operand))
        op.found(f"This {node.op_type} reads {operand.name} of shape {shape}, {clash.condition.in_words(dims)}.")
        clash.condition.require_traced(dims)
        is_weight = node.op_type in _PRODUCTS and clash.tie.result is None and _is_learned(operand, dims)
        require(not is_weight, "those are weights for the traced size, so keep that axis fixed")
    stretcher, inputs = Stretcher(dims), list(node.inputs)
    for index in sorted({clash.operand for clash in found}):
        own = [clash for clash in found if clash.operand == index]
        wanted = {clash.axis: clash.condition.size for clash in own}
        value = _narrow(inputs[index], {clash.axis: wanted[clash.axis] for clash in own if clash.tie.broadcasts}, dims)
        wanted = {axis: size for axis, size in wanted.items() if op.shape(value)[axis] == op.shape(inputs[index])[axis]}
        inputs[index] = stretcher.stretch(value, wanted)
    return stretcher.reduce_anew(op.copy(node, *inputs))


def _is_a_fault(node: ir.Node, clash: Clash, dims: TracedDims) -> bool:
    size, number = clash.condition
    if may_be_meant(node, clash, dims.op):
        return dims.was(size, number)
    # Until its cause is repaired, a computed operand only repeats the fault of an earlier node.
    return dims.is_traced(size) or dims.op.fact(node.inputs[clash.operand]).fixed


def _is_learned(value: ir.Value, dims: TracedDims) -> bool:
    return dims.op.fact(value).fixed and not np.isin(traced_contents(value, dims), (0, 1)).all()


def _narrow(value: ir.Value | None, wanted: Wanted, dims: TracedDims) -> ir.Value | None:
    """A stored tensor that is uniform along an axis can leave that axis to broadcasting."""
    op = dims.op
    if op.fact(value).constant is None or (array := narrowed(op.array(value), wanted)).shape == op.shape(value):
        return value
    return scaled_filling(array, wanted, dims) or op.constant(array, named_after=value)


@dynamic_rule("baked-extent", root=("ConstantOfShape", "Expand", "Range", "Tile"))
def baked_extent(node: ir.Node, op: Builder) -> ir.Value:
    """This node makes a tensor whose shape holds the traced size of a dynamic axis.

    An Expand leaves its input's dynamic axes as they are. A new axis of a traced size follows that size, as a guess,
    if no other tensor ever meets it. One that does meet another is left to `baked-operand`.
    """
    require_unguarded(node, op)
    dims = TracedDims(op)
    if node.op_type == "Expand" and (target := _expand_target(node, dims)):
        return op.Expand(node.inputs[0], dims.vector(target))
    may_be_baked = is_from_the_trace(node) or made_by(node) == "baked-extent"  # one step may have freed only the batch
    require((op.traced or op.wants_dynamic) and may_be_baked, "its shape follows the dynamic sizes")
    value, wanted = node.outputs[0], {}
    for axis, number in _new_axes(node, dims):
        fitting = {dims.words(size): size for size in dims.freed() if dims.was(size, number) and dims.was_fixed(size)}
        # Where the traced size is unknown, any number but a small one may have been that.
        lengths = (size for size in dims.dynamic() if number > _FEW_COPIES and not dims.was_fixed(size))
        possible = {dims.words(size): size for size in lengths if dims.was(size, number) or not dims.is_traced(size)}
        if (fitting or (possible and not op.fact(value).fixed)) and _meets_nothing(value, axis, op):
            question = f"What is the {number} in axis {axis} of {node.op_type}'s {dims.listed(dims.shape(value))}?"
            wanted[axis] = dims.guess(question, {**fitting, "that number": number, **possible})
    stretched = Stretcher(dims).stretch(value, wanted)
    require(stretched is not value, "its shape follows the dynamic sizes")
    return stretched


def _expand_target(node: ir.Node, dims: TracedDims) -> tuple[Size, ...] | None:
    conditions = expand_conditions(node, dims)
    target = dims.items(node.inputs[1])
    for condition in conditions.values():
        dims.op.found(f"This Expand's target is {dims.listed(target)}, {condition.in_words(dims)}.")
        condition.require_traced(dims)
    return with_sizes(target, dict.fromkeys(conditions, 1)) if conditions else None


def _new_axes(node: ir.Node, dims: TracedDims) -> Iterator[tuple[int, int]]:
    shape = dims.shape(node.outputs[0])
    source = dims.shape(node.inputs[0]) if node.op_type in ("Expand", "Tile") else ()
    for axis, (before, after) in enumerate(zip((1,) * (len(shape) - len(source)) + source, shape, strict=True)):
        if before == 1 and isinstance(after, int) and after > 1:
            yield axis, after


def _meets_nothing(value: ir.Value, axis: int, op: Builder) -> bool:
    """Whether the axis reaches the outputs, or is reduced, without another tensor that would tell its size."""

    def onward(place: tuple[ir.Value, int]) -> list[tuple[ir.Value, int]]:
        return [(node.outputs[0], tie.result) for node, _, tie in ties_at(*place, op) if tie and tie.result is not None]

    return not any(_may_meet_another(*place, op) for place in reachable([(value, axis)], onward))


def _may_meet_another(value: ir.Value, axis: int, op: Builder) -> bool:
    is_stored_integers = op.fact(value).fixed and op.dtype(value) == ir.DataType.INT64
    if is_stored_integers and op.producer(value).op_type == "ConstantOfShape":
        return True  # a list of sizes
    return any(
        any(op.shape(node.inputs[at])[along] != 1 for at, along in tie.members if at != index)
        if tie
        else node.op_type not in traits.REDUCTIONS | {"CumSum"}
        for node, index, tie in ties_at(value, axis, op)
    )
