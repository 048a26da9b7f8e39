"""Constant indices that stand for a whole dynamic axis, or for its end."""

import itertools

import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Refusal, Size, exact_quotient, require, rule

from ..analysis.contents import Array, traced_contents
from ..analysis.layouts import ancestors, layout
from ..analysis.readings import choose, read_target
from ..analysis.traced_dims import Sizes, is_from_the_trace, with_sizes
from .assignments import assigned
from .regrowing import along, narrowed
from .stretching import Stretcher

_NEAR = 16


@rule(
    "baked-index",
    root=("Gather", "GatherND"),
    effect=CORRECTIVE,
    keeps=Keeps.TRACED,
    default=False,
    severity=WARNING,
)
def baked_index(node: ir.Node, op: Builder) -> ir.Node:
    """This node's constant indices were computed from the traced size of a dynamic axis.

    Indices that count through the whole axis, as advanced indexing makes them, count through its real size. A single
    index of the last position is counted from the end, as a guess.
    """
    require(op.traced and is_from_the_trace(node), "no axis was freed")
    sizes, (data, indices) = Sizes(op), node.inputs
    shape = sizes.shape(data)
    if indices is None or not any(map(sizes.is_traced, shape)):
        raise Refusal("its data has no dynamic axis")
    if not op.fact(indices).fixed:
        return op.copy(node, data, _for_each_row(node, indices, shape[0], sizes))
    if node.op_type != "Gather":
        tuples = _index_tuples(traced_contents(indices, sizes), shape[op.attr(node, "batch_dims", 0) :], sizes)
        return op.copy(node, data, tuples)
    size = shape[op.attr(node, "axis")]
    require(sizes.is_traced(size), "it indexes a fixed axis")
    array = traced_contents(indices, sizes)
    if array.ndim and array.size == sizes.number(size):
        return op.copy(node, data, _whole_axis(array, size, data, sizes))
    if array.size > 1:
        return op.copy(node, data, _some_positions(array, size, sizes))
    return op.copy(node, data, _last_position(node, array, size, sizes))


@rule("baked-assignment", root="ScatterND", effect=CORRECTIVE, keeps=Keeps.TRACED, default=False, severity=WARNING)
def baked_assignment(node: ir.Node, op: Builder) -> ir.Value:
    """This assignment to a slice lists the positions that it wrote at the traced size.

    The positions are computed from the real size. Along an axis that is written only in part, the shorter of the
    written part and the rest keeps its length.
    """
    require(op.traced, "no axis was freed")
    sizes = Sizes(op)
    is_dynamic = any(sizes.was_fixed(size) for value in node.inputs for size in sizes.shape(value))
    require(is_dynamic, "it has no axis that `--shape` freed")
    return assigned(node, {}, Stretcher(sizes).stretch, sizes)


def _for_each_row(node: ir.Node, indices: ir.Value, rows: Size, sizes: Sizes) -> ir.Value:
    """In `x[arange(batch), picks]` at batch 1, the row numbers are a lone 0 that leaves no trace."""
    op, shape = sizes.op, sizes.shape(indices)
    batch = shape[0] if shape else 0
    step = exact_quotient(rows, batch) if sizes.was(batch, 1) and sizes.was_fixed(batch) else None
    is_on_rows = not op.attr(node, "axis") and not op.attr(node, "batch_dims")
    if step is None or not is_on_rows or (node.op_type != "Gather" and (step != 1 or len(shape) < 2)):
        raise Refusal("its indices are computed")
    makers = (value.producer() for value in itertools.islice(ancestors(indices), _NEAR))
    counts = (maker for maker in makers if maker and maker.op_type == "Range")
    require(all(sizes.shape(maker.outputs[0]) != (batch,) for maker in counts), "its indices count the rows already")
    question = f"Which row do indices of shape {sizes.listed(shape)} read, where {sizes.words(batch)} was 1?"
    require(op.guess(question, {"each its own": True, "the first": False}), "its indices are taken as they are")
    steps = [step] if node.op_type == "Gather" else [1, *[0] * (sizes.number(shape[-1]) - 1)]
    offsets = op.Mul(along(sizes.positions(batch), 0, len(shape), sizes), sizes.vector(steps))
    return op.Add(indices, sizes.cast(offsets, op.dtype(indices)))


def _whole_axis(array: Array, size: Size, data: ir.Value | None, sizes: Sizes) -> ir.Value:
    op, counted = sizes.op, np.arange(array.size)
    if array.ndim == 1 and array.size > 1 and (array == counted[::-1]).all():
        return op.Sub(sizes.scalar(size - 1), sizes.positions(size))
    if not (array.ravel() == counted).all() and np.unique(array).size == array.size > 2:
        op.found(f"This Gather lists every traced position of {sizes.words(size)}, in an order of its own.")
    require((array.ravel() == counted).all(), "its indices do not count through the axis")
    if array.size == 1:
        question = f"What does the index {array.tolist()} take of {sizes.words(size)}, traced as 1?"
        require(op.guess(question, {"the first": False, "all": True}), "its index is taken as it is")
    readings = read_target(layout([size], data, sizes), array.shape, sizes)
    return op.Reshape(sizes.positions(size), shape=sizes.vector(choose((size,), array.shape, readings, sizes)))


def _some_positions(array: Array, size: Size, sizes: Sizes) -> ir.Value:
    """They may follow the size in ways that no rule knows, so leaving them is a guess too."""
    op, length = sizes.op, sizes.number(size)
    require(sizes.was_fixed(size) and array.max() >= length / 2, "its indices do not reach far into a freed axis")
    question = f"What are the {array.size} constant indices along {sizes.words(size)}, traced as {length}?"
    options = {"those numbers at every size": False, "counted from the nearer end": True}
    require(op.guess(question, options), "its indices are taken as they are")
    return op.constant(np.where(array >= length / 2, array - length, array).astype(array.dtype))


def _last_position(node: ir.Node, array: Array, size: Size, sizes: Sizes) -> ir.Value:
    op, last = sizes.op, sizes.number(size) - 1
    require(array.size == 1 and array.item() == last > 0, "its index is not the last one")
    siblings = (
        reader for reader in require(node.inputs[0], "it has no data").consumers() if reader.op_type == "Gather"
    )
    is_step = any(op.fact(reader.inputs[1]).items == (last - 1,) for reader in siblings)
    require(not is_step, "it is one step of an unrolled loop")
    options = (
        {"the last": True, "that number": False}
        if last > 1 and sizes.was_fixed(size)
        else {"that number": False, "the last": True}
    )
    question = f"What is the index {last} along {sizes.words(size)}, traced as {last + 1}?"
    require(op.guess(question, options), "its index is taken as it is")
    return op.constant(np.full_like(array, -1))


def _index_tuples(array: Array, data: tuple[Size, ...], sizes: Sizes) -> ir.Value:
    op, grid = sizes.op, array.shape[:-1]
    components = [array[..., index : index + 1] for index in range(array.shape[-1])]
    counted: dict[int, int] = {}
    for index, (component, size) in enumerate(zip(components, data, strict=False)):
        free = [axis for axis in range(len(grid)) if axis not in counted.values() and sizes.was(size, grid[axis])]
        grids = np.indices(component.shape, sparse=True)
        if (axis := next((axis for axis in free if (component == grids[axis]).all()), None)) is not None:
            counted[index] = axis
    require(counted, "its indices do not count through a dynamic axis")
    wanted = {axis: data[index] for index, axis in counted.items()}
    target, parts = sizes.vector((*with_sizes(grid, wanted), 1)), []
    for index, component in enumerate(components):
        if index in counted:
            part = along(sizes.positions(data[index]), counted[index], array.ndim, sizes)
        else:
            core = narrowed(component, wanted)
            require(all(core.shape[axis] == 1 for axis in wanted), "its other indices differ along that axis")
            part = op.constant(core)
        parts.append(op.Expand(part, target))
    return op.Concat(*parts, axis=-1)
