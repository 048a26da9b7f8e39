"""Revisions of the operators that only move data."""

import onnx_ir as ir

from surgery.rulekit import Builder, bounds, require

from ..parts import END
from .form import Adapters, Form, never, without


def reshape_to(op: Builder, x: ir.Value | None, shape: ir.Value) -> ir.Value:
    """A Reshape in which 0 means 0, in any opset."""
    if not _zero_matters(op, x, shape):
        return op.Reshape(x, shape)
    if op.opset >= 14:
        return op.Reshape(x, shape, allowzero=1)
    # The first 0 is left for Reshape to infer. The others become 1, and are repeated 0 times: onnxruntime's
    # optimizer would drop an Expand from 1 to 0.
    is_zero = op.Cast(op.Equal(shape, 0), to=ir.DataType.INT64)
    is_first = op.Mul(is_zero, op.Cast(op.Equal(op.CumSum(is_zero, op.constant(0)), 1), to=ir.DataType.INT64))
    return op.Tile(op.Reshape(x, op.Sub(op.Add(shape, is_zero), op.Mul(is_first, 2))), op.Sub(1, is_zero))


def _zero_matters(op: Builder, x: ir.Value | None, shape: ir.Value | None) -> bool:
    sizes, wanted = op.fact(x).shape, op.fact(shape).items
    if sizes is not None and all(bounds(size)[0] > 0 for size in sizes):
        return False
    if wanted is None:
        return True
    doubtful = (index for index, size in enumerate(wanted) if bounds(size)[0] <= 0 <= bounds(size)[1])
    # A literal 0 beside a -1 is invalid.
    return -1 not in wanted and any((sizes or ())[index : index + 1] != (wanted[index],) for index in doubtful)


def spread(op: Builder, given: ir.Value, others: ir.Value, places: list[int], count: int) -> ir.Value:
    """A vector with the entries of `given` at these places, and those of `others` at the rest."""
    picks = [count + places.index(place) if place in places else place for place in range(count)]
    return op.Gather(op.Concat(others, given, axis=0), picks)


def _reshape_copies_zero(form: Form) -> None:
    x, shape = form.inputs
    if form.pop("allowzero") and shape is not None and _zero_matters(form.op, x, shape):
        form.results = [reshape_to(form.op, x, shape)]


def _whole_shape(form: Form) -> None:
    start, end = form.pop("start"), form.pop("end")
    if start or end is not None:
        limits = {"starts": [start], "ends": [END if end is None else end]}
        form.afterwards.append(lambda shape: form.op.Slice(shape, **limits))


def _count_parts(form: Form) -> None:
    if form.input(1) is None:
        form.set("num_outputs", form.outputs)


def _size_parts(form: Form) -> None:
    """Without sizes, the older revisions split evenly or fail. The newer one makes the last part smaller."""
    op, x, count, axis = form.op, form.inputs[0], form.pop("num_outputs"), form.get("axis")
    if form.input(1) is not None:
        return
    require(count == form.outputs, "`num_outputs` is not the number of its outputs")
    shape = op.fact(x).shape
    size = None if shape is None else shape[axis]
    if size is not None and size // count * count == size:
        return
    if isinstance(size, int):
        part = -(-size // count)
        form.set_input(1, op.constant([min(part, max(size - index * part, 0)) for index in range(count)]))
        return
    require(op.opset >= 11, "the size that it splits must be known")
    step = (op.dim(x, axis) + (count - 1)) // count
    edges = [op.dims(0), *(op.dims(step * index) for index in range(1, count + 1))]
    form.results = [op.Slice(x, edges[index], edges[index + 1], op.constant([axis])) for index in range(count)]


def _pad_every_axis(form: Form) -> None:
    op, pads = form.op, form.input(1)
    if form.input(3) is None or pads is None:
        return
    rank = op.rank(form.inputs[0])
    if op.fact(form.inputs[3]).constant is None and op.opset >= 11:
        places = op.Mod(op.Cast(form.inputs[3], to=ir.DataType.INT64), rank)
        form.inputs[1] = op.ScatterElements([0] * 2 * rank, op.Concat(places, op.Add(places, rank), axis=0), pads)
    else:
        axes = [axis % rank for axis in op.array(form.inputs[3]).tolist()]
        form.inputs[1] = spread(op, pads, op.constant([0] * 2 * rank), [*axes, *(rank + a for a in axes)], 2 * rank)
    form.set_input(3, None)


def _slice_without_steps(form: Form) -> None:
    if form.input(4) is not None:
        require(all(step == 1 for step in form.op.items(form.inputs[4])), "it has no steps")
        form.set_input(4, None)


def _wide_indices(form: Form) -> None:
    require(form.get("reduction") != "mean", "it has no reduction 'mean'")
    form.inputs[1] = form.op.cast(require(form.inputs[1], "an input is left out"), ir.DataType.INT64)


UP: Adapters = {("Split", 18): _count_parts}
DOWN: Adapters = {
    ("GatherND", 29): _wide_indices,
    ("Pad", 18): _pad_every_axis,
    ("Pad", 19): never("mode", "wrap"),
    ("Reshape", 14): _reshape_copies_zero,
    ("ScatterElements", 18): never("reduction", "max", "min"),
    ("ScatterElements", 29): never("reduction", "mean"),
    ("ScatterND", 18): never("reduction", "max", "min"),
    ("ScatterND", 29): _wide_indices,
    ("Shape", 15): _whole_shape,
    ("Slice", 10): _slice_without_steps,
    ("Split", 18): _size_parts,
    ("TopK", 11): without("sorted"),  # unsorted allows any order
}
