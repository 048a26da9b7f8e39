"""Stored tensors at other sizes: what their contents show of how they were made."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, require

from ..analysis.contents import Array
from ..analysis.traced_dims import TracedDims, Wanted, with_sizes


def narrowed(array: Array, axes: Iterable[int]) -> Array:
    """With size 1 along those of the axes where nothing changes."""
    for axis in axes:
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array


def regrown(array: Array, wanted: Wanted, name: str, dims: TracedDims) -> ir.Value:
    """Draft the tensor with the wanted sizes."""
    core = narrowed(array, wanted)
    varying = {axis: size for axis, size in wanted.items() if core.shape[axis] > 1}
    if varying:
        value = _band(core, varying, dims) or _ramp(core, varying, dims) or _rows(core, varying, name, dims)
    else:
        value = dims.op.constant(core)
    return expanded(value, {axis: size for axis, size in wanted.items() if axis not in varying}, dims)


def expanded(value: ir.Value, wanted: Wanted, dims: TracedDims) -> ir.Value:
    return dims.op.Expand(value, dims.vector(with_sizes([1] * dims.op.rank(value), wanted))) if wanted else value


def along(positions: ir.Value, axis: int, rank: int, op: Builder) -> ir.Value:
    others = [other for other in range(rank) if other != axis]
    return op.Unsqueeze(positions, axes=others) if others else positions


def _band(array: Array, wanted: Wanted, dims: TracedDims) -> ir.Value | None:
    """A causal or sliding mask: two values, of which the distance from the diagonal picks one."""
    op, rank = dims.op, array.ndim
    if min(wanted) < rank - 2 or not _is_toeplitz(array) or len(np.unique(array)) != 2:
        return None
    rows, columns = array.shape[-2:]
    diagonals = np.concatenate([array[..., :0:-1, 0], array[..., 0, :]], axis=-1)
    edges = diagonals[..., 1:] != diagonals[..., :-1]
    if edges.sum(-1).max() > 2:
        return None
    height, width = (wanted.get(axis) or _size_like(array.shape[axis], wanted, dims) for axis in (rank - 2, rank - 1))
    # With a cache, the diagonal ends in the last column instead of starting in the first.
    starts_in_corner = edges[..., max(rows - 2, 0) : rows].any()
    shift: Size = rows - 1 if starts_in_corner else columns - 1 + height - width
    distance = op.Sub(dims.arange(width), op.Unsqueeze(dims.arange(height), axes=[1]))
    index = op.Clip(op.Add(distance, dims.scalar(shift)), min=0, max=rows + columns - 2)
    return op.Gather(op.constant(diagonals), index, axis=rank - 2)


def _size_like(number: int, wanted: Wanted, dims: TracedDims) -> Size:
    return next((size for size in wanted.values() if dims.was(size, number)), number)


def _ramp(array: Array, wanted: Wanted, dims: TracedDims) -> ir.Value | None:
    """Positions, indices and linear biases: equal steps along each axis."""
    is_integer = array.dtype.kind == "i"
    if not is_integer and (array.dtype.kind != "f" or min(array.shape[axis] for axis in wanted) < 3):
        return None
    if _is_shifted_distance(array):
        return None
    corner = tuple(slice(0, 1) if axis in wanted else slice(None) for axis in range(array.ndim))
    with np.errstate(all="ignore"):
        steps = {axis: np.diff(array, axis=axis)[corner] for axis in wanted}
        grids = np.indices(array.shape, sparse=True)
        fitted = array[corner] + sum(steps[axis] * grids[axis] for axis in wanted)
        if not (np.abs(fitted - array) <= (0 if is_integer else 1e-6 * np.abs(array).max())).all():
            return None
    require(is_integer or not _is_normalized(array, steps), "it holds coordinates that were scaled to the traced size")
    op, total = dims.op, _start(array[corner], array, wanted, dims)
    for axis, size in wanted.items():
        term = along(op.cast(dims.arange(size), ir.DataType.from_numpy(array.dtype)), axis, array.ndim, op)
        if (steps[axis] != 1).any() or steps[axis].size > 1:
            term = op.Mul(term, _step(steps[axis], size, dims))
        total = term if total is None else op.Add(total, term)
    return total


def _is_toeplitz(array: Array) -> bool:
    return array.ndim > 1 and min(array.shape[-2:]) > 1 and bool((array[..., 1:, 1:] == array[..., :-1, :-1]).all())


def _is_shifted_distance(array: Array) -> bool:
    """Such distances index a table, and the longer ones may have been clipped or put into buckets."""
    return _is_toeplitz(array) and bool(array[..., 0, 0].any())


def _is_normalized(array: Array, steps: Mapping[int, Array]) -> bool:
    """Whether the steps add up to 1 or 2 over the axis, as those of `linspace(-1, 1, n)` do."""
    spans = (np.abs(step).max() * (array.shape[axis] - end) for axis, step in steps.items() for end in (0, 1))
    is_whole = all((step == np.round(step)).all() for step in steps.values())
    is_one_ramp = all(np.unique(step[step != 0]).size == 1 for step in steps.values())
    return is_one_ramp and not is_whole and any(np.isclose(span, (1, 2), rtol=1e-3).any() for span in spans)


def _start(corner: Array, array: Array, wanted: Wanted, dims: TracedDims) -> ir.Value | None:
    """Positions after a cache start at its length, and those that count down at their own."""
    if corner.size == 1 and corner.item() == 0:
        return None
    (axis, size), *more = wanted.items()
    if not more and array.dtype.kind == "f" and array.shape[axis] > 2 and not array.take(-1, axis).any():
        # Distances from the last position, as in ALiBi.
        question = f"Where is a ramp along {dims.words(size)} that ends at 0 anchored?"
        if dims.op.guess(question, {"at its end": True, "at its first entry": False}):
            last = dims.scalar(size - 1, ir.DataType.from_numpy(array.dtype))
            return dims.op.Mul(last, corner / (array.shape[axis] - 1))
    counts_down = corner.size == 1 and corner.item() > array.min() and array.min() in (0, 1)
    others = [size for size in dims.freed() if size not in wanted.values() and min(axes_in(size))[1] > 0]
    lengths = [size - 1 + int(array.min()) for size in wanted.values()] if counts_down else others
    return _number_or_size(corner, "first entry", lengths, dims)


def _step(step: Array, size: Size, dims: TracedDims) -> ir.Value:
    """Indices into a flattened tensor step by the length of its rows."""
    shapes = (dims.op.fact(value).shape or () for node in dims.op.model.graph for value in node.outputs)
    lengths = itertools.chain(dims.freed(), (dims.plain(each) for shape in shapes for each in shape))
    return _number_or_size(step, "step", (each for each in lengths if not axes_in(each) & axes_in(size)), dims)


def _number_or_size(array: Array, role: str, candidates: Iterable[Size], dims: TracedDims) -> ir.Value:
    options: dict[str, Size | None] = {}
    if array.size == 1 and array.item() > 1 and float(array.item()).is_integer():
        options = {dims.words(size): size for size in dict.fromkeys(candidates) if dims.was(size, int(array.item()))}
    question = f"What is the {role}, {array.flat[0]}, of a stored list of indices?"
    size = dims.op.guess(question, {**options, "that number": None})
    return dims.op.constant(array) if size is None else dims.scalar(size, ir.DataType.from_numpy(array.dtype))


def _rows(array: Array, wanted: Wanted, name: str, dims: TracedDims) -> ir.Value:
    """The first rows of a table, of which the exporter kept no more."""
    value = dims.op.constant(array)
    for axis, size in wanted.items():
        rows, axes = array.shape[axis], axes_in(size)
        # Rows that stand for a grid, or for distances in both directions, do not start alike at every size.
        is_a_length = len(axes) == 1 and dims.number(size, dict.fromkeys(axes, 2**20)) < 1.5 * 2**20
        require(is_a_length, f"{name} has one entry for each of {dims.words(size)}, and they follow no known pattern")
        dims.state_limit(size, rows, f"the file holds only the {rows} traced rows of {name}")
        dims.doubt(
            f"Which of the {rows} stored rows of {name} does a smaller {dims.words(size)} take?", "the first", [size]
        )
        value = dims.op.Gather(value, dims.arange(size), axis=axis)
    return value
