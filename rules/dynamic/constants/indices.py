"""Constant indices that stand for a whole dynamic axis, or for its end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Size, exact_quotient, require

from ..analysis.contents import Array, traced_contents
from ..analysis.formulas import shares
from ..analysis.layouts import layout
from ..analysis.readings import choose, read_target
from ..analysis.traced_dims import InputSizes, TracedDims, is_from_the_trace, with_sizes
from ..analysis.walks import nearest, reads_elements
from ..declaration import dynamic_rule
from .assignments import assigned
from .regrowing import along, narrowed
from .stretching import Stretcher

_NEAR = 16


@dynamic_rule("baked-index", root=("Gather", "GatherElements", "GatherND", "ScatterElements"))
def baked_index(node: ir.Node, op: Builder) -> ir.Node:
    """This node's constant indices were computed from the traced size of a dynamic axis.

    Indices that count through the whole axis, as advanced indexing makes them, count through its real size. As a guess,
    evenly spaced indices and the windows of `unfold` go on to its end, and a single index of the last or the middle
    position stays there.
    """
    require((op.traced or op.wants_dynamic) and is_from_the_trace(node), "no axis was freed")
    dims, (data, indices, *updates) = TracedDims(op), node.inputs
    shape = dims.shape(data)
    if indices is None or all(isinstance(size, int) for size in shape):
        raise Refusal("its data has no dynamic axis")
    if node.op_type.endswith("Elements"):
        size = shape[op.attr(node, "axis")]
        require(op.fact(indices).fixed and not isinstance(size, int), "its indices are computed, or its axis is fixed")
        require(len(np.unique(array := traced_contents(indices, dims))) == 1, "its indices differ")
        return op.copy(node, data, _one_position(node, array, size, dims), *updates)
    if not op.fact(indices).fixed:
        return op.copy(node, data, _for_each_row(node, indices, shape[0], dims))
    if node.op_type != "Gather":
        tuples = _index_tuples(traced_contents(indices, dims), shape[op.attr(node, "batch_dims", 0) :], dims)
        return op.copy(node, data, tuples)
    size = shape[op.attr(node, "axis")]
    require(not isinstance(size, int), "it indexes a fixed axis")
    array = traced_contents(indices, dims)
    slides = _slides(array, size, dims)
    if array.ndim and dims.was(size, array.size) and not (slides and np.any(np.diff(array.ravel()) != 1)):
        return op.copy(node, data, _whole_axis(array, size, data, dims))
    if array.size > 1:
        return op.copy(node, data, _some_positions(array, size, slides, dims))
    return op.copy(node, data, _one_position(node, array, size, dims))


@dynamic_rule("baked-assignment", root="ScatterND")
def baked_assignment(node: ir.Node, op: Builder) -> ir.Value:
    """This assignment to a slice lists the positions that it wrote at the traced size.

    The positions are computed from the real size. Along an axis that is written only in part, it is a guess whether
    the slice grows, or what lies before or after it.
    """
    require(op.traced, "no axis was freed")
    dims = TracedDims(op)
    is_dynamic = any(dims.was_fixed(size) for value in node.inputs for size in dims.shape(value))
    require(is_dynamic, "it has no axis that `--shape` freed")
    return assigned(node, {}, Stretcher(dims).stretch, dims)


def _for_each_row(node: ir.Node, indices: ir.Value, rows: Size, dims: TracedDims) -> ir.Value:
    """In `x[arange(batch), picks]` at batch 1, the row numbers are a lone 0 that leaves no trace."""
    op, shape = dims.op, dims.shape(indices)
    batch = shape[0] if shape else 0
    step = exact_quotient(rows, batch) if dims.was(batch, 1) and dims.was_fixed(batch) else None
    is_on_rows = not op.attr(node, "axis") and not op.attr(node, "batch_dims")
    if step is None or not is_on_rows or (node.op_type != "Gather" and (step != 1 or len(shape) < 2)):
        raise Refusal("its indices are computed")
    counts = (each.outputs[0] for each in nearest(indices, _NEAR) if each.op_type == "Range")
    require(all(dims.shape(each) != (batch,) for each in counts), "its indices count the rows already")
    question = f"Which row do indices of shape {dims.listed(shape)} read, where {dims.words(batch)} was 1?"
    require(
        dims.guess(question, {"each its own": True, "the first": False}, along=[batch], outcome=_count_if(batch, dims)),
        "its indices are taken as they are",
    )
    steps = [step] if node.op_type == "Gather" else [1, *[0] * (dims.number(shape[-1]) - 1)]
    offsets = op.Mul(along(dims.arange(batch), 0, len(shape), op), dims.vector(steps))
    return op.Add(indices, op.cast(offsets, op.dtype(indices)))


def _count_if(size: Size, dims: TracedDims) -> Callable[[bool, InputSizes], int]:
    return lambda takes_all, at: dims.number(size, at) if takes_all else 1


def _whole_axis(array: Array, size: Size, data: ir.Value | None, dims: TracedDims) -> ir.Value:
    op, counted = dims.op, np.arange(array.size)
    if array.ndim == 1 and array.size > 1 and (array == counted[::-1]).all():
        return op.Sub(dims.scalar(size - 1), dims.arange(size))
    if not (array.ravel() == counted).all() and np.unique(array).size == array.size > 2:
        op.found(f"This Gather lists every traced position of {dims.words(size)}, in an order of its own.")
    require((array.ravel() == counted).all(), "its indices do not count through the axis")
    if array.size == 1:
        question = f"What does the index {array.tolist()} take of {dims.words(size)}, traced as 1?"
        require(
            dims.guess(question, {"the first": False, "all": True}, along=[size], outcome=_count_if(size, dims)),
            "its index is taken as it is",
        )
    readings = read_target(layout([size], data, dims), array.shape, dims)
    return op.Reshape(dims.arange(size), shape=dims.vector(choose((size,), array.shape, readings, dims)))


class _Slide(NamedTuple):
    """Indices that move along the data in equal steps, on one axis of their own."""

    axis: int
    step: int
    steps: Size


def _slides(array: Array, size: Size, dims: TracedDims) -> list[_Slide]:
    """The ways in which they go on for as long as they fit, the likeliest first."""
    found, highest = [], int(array.max(initial=0))
    for axis, count in enumerate(array.shape):
        moves = np.diff(array, axis=axis)
        if moves.size and (moves == moves.flat[0]).all() and (step := int(moves.flat[0])) > 0 and array.min() >= 0:
            unused = highest - step * (count - 1) + 1
            spare = dims.number(size) - 1 - highest if dims.is_traced(size) else 0
            if spare < step or (step == 1 == spare):
                found.append(_Slide(axis, step, (size - unused - spare * (spare >= step)) // step + 1))
    # Windows that lie side by side are counted by the larger step, even if there are few of them.
    return sorted(found, key=lambda each: (each.step * array.shape[each.axis] != array.size, -array.shape[each.axis]))


def _some_positions(array: Array, size: Size, slides: list[_Slide], dims: TracedDims) -> ir.Value:
    """They may follow the size in ways that no rule knows, so leaving them is a guess too."""
    op, length, is_traced = dims.op, dims.number(size), dims.is_traced(size)
    require(array.max() >= length / 2 if is_traced else slides, "its indices do not reach far into the axis")
    going_on = {f"{dims.words(each.steps)} steps of {each.step}": each for each in slides}
    likely = going_on if is_traced and array.size > 2 else {}
    anchored = {"counted from the nearer end": True} if is_traced and array.min() >= 0 else {}
    options: dict[str, _Slide | bool] = {**likely, "those numbers at every size": False, **anchored, **going_on}
    question = (
        f"What are the {array.size} constant indices along {dims.words(size)}{f', traced as {length}' * is_traced}?"
    )

    def outcome(option: _Slide | bool, at: InputSizes) -> tuple[Size, ...]:
        if isinstance(option, bool):
            return *array.shape, (dims.number(size, at) - length) * option
        return *with_sizes(array.shape, {option.axis: dims.number(option.steps, at)}), 0

    chosen = require(dims.guess(question, options, along=[size], outcome=outcome), "its indices are taken as they are")
    if isinstance(chosen, bool):
        return op.constant(np.where(array >= length / 2, array - length, array).astype(array.dtype))
    starts = along(op.Mul(dims.arange(chosen.steps), chosen.step), chosen.axis, array.ndim, op)
    return op.Add(starts, array.take([0], chosen.axis).astype(np.int64))


def _one_position(node: ir.Node, array: Array, size: Size, dims: TracedDims) -> ir.Value:
    op, index, length = dims.op, int(array.flat[0]), dims.number(size)
    require(index not in (-1, 0), "it takes the first or the last position")
    require(node.op_type != "Gather" or not is_a_step(node, op), "it is one step of an unrolled loop")
    meanings: dict[str, Size] = {"the last": -1, "the middle": size // 2, "the one before the middle": (size - 1) // 2}
    if dims.is_traced(size):
        meanings |= {f"{length - index} from the end": index - length, "the first": 0} | shares(index, size, dims)
        meanings = {words: each for words, each in meanings.items() if (dims.number(each) - index) % length == 0}
        is_likely = index > 1 and (length - index <= 2 or (index == length // 2 > 2 and dims.was_fixed(size)))
    else:
        meanings, is_likely = meanings | {"the one before the last": -2}, index > 2
    options = {**dict(list(meanings.items())[:is_likely]), "that number": index, **meanings}
    question = f"What is the index {index} along {dims.words(size)}{f', traced as {length}' * dims.is_traced(size)}?"
    is_read = node.outputs[0].is_graph_output() or any(map(reads_elements, node.outputs[0].consumers()))
    meaning = dims.guess(
        question,
        options,
        along=[size],
        outcome=lambda each, at: dims.number(each, at) + dims.number(size, at) * (dims.number(each, at) < 0),
        is_doubt=is_read and (abs(index) > 2 or (dims.is_traced(size) and length <= 2 * abs(index) + 1)),
    )
    require(meaning != index, "its index is taken as it is")
    if isinstance(meaning, int):
        return op.constant(np.full_like(array, meaning))
    return op.Expand(dims.scalar(meaning, op.dtype(node.inputs[1])), np.array(array.shape, np.int64))


def is_a_step(node: ir.Node, op: Builder) -> bool:
    """Whether Gathers of the same input take the neighbouring positions too."""
    siblings = require(node.inputs[0], "it has no data").consumers()
    taken = {op.fact(each.inputs[1]).items for each in siblings if each.op_type == "Gather"}
    index = op.items(node.inputs[1])[0]
    return (index - 1,) in taken or (index + 1,) in taken


def _index_tuples(array: Array, data: tuple[Size, ...], dims: TracedDims) -> ir.Value:
    op, grid = dims.op, array.shape[:-1]
    components = [array[..., index : index + 1] for index in range(array.shape[-1])]
    counted: dict[int, int] = {}
    for index, (component, size) in enumerate(zip(components, data, strict=False)):
        free = [axis for axis in range(len(grid)) if axis not in counted.values() and dims.was(size, grid[axis])]
        grids = np.indices(component.shape, sparse=True)
        if (axis := next((axis for axis in free if (component == grids[axis]).all()), None)) is not None:
            counted[index] = axis
    require(counted, "its indices do not count through a dynamic axis")
    wanted = {axis: data[index] for index, axis in counted.items()}
    target, parts = dims.vector((*with_sizes(grid, wanted), 1)), []
    for index, component in enumerate(components):
        if index in counted:
            part = along(dims.arange(data[index]), counted[index], array.ndim, op)
        else:
            core = narrowed(component, wanted)
            require(all(core.shape[axis] == 1 for axis in wanted), "its other indices differ along that axis")
            part = op.constant(core)
        parts.append(op.Expand(part, target))
    return op.Concat(*parts, axis=-1)
