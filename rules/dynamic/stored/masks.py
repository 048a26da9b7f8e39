"""Tensors of one or two values: fillings, and causal or sliding masks."""

import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Size, axes_in, product

from ..analysis.contents import Array
from ..analysis.formulas import SCALES, Formula, is_ordinary
from ..analysis.traced_dims import TracedDims, Wanted
from .fitting import is_toeplitz


def scaled_filling(core: Array, wanted: Wanted, dims: TracedDims) -> ir.Value | None:
    """Draft the one number that fills these axes, if it follows their sizes, as the weights of a mean do."""
    if not wanted or not core.size or (core != core.flat[0]).any() or (number := float(core.flat[0])) in (-1, 0, 1):
        return None
    dtype, sizes = ir.DataType.from_numpy(core.dtype), list(wanted.values())
    tolerance = 4 * float(dtype.eps) if dtype.is_floating_point() else 0
    counts = [size for size in dict.fromkeys([*sizes, product(sizes)]) if dims.is_traced(size)]
    formulas = (Formula(size - less, form) for less in (0, 1) for size in counts for form in SCALES)
    fitting = [each for each in formulas if math.isclose(each.at({}, dims), number, rel_tol=tolerance)]
    question = f"What is the {number:.6g} that fills a stored tensor along {dims.listed(sizes)}?"
    if not fitting and not is_ordinary(number, set()):
        dims.doubt(question, "that number", sizes)
    likely = [each for each in fitting if not is_ordinary(number, set()) or (number < 1 and each.size in counts)]
    options = {each.in_words(dims) if each else "that number": each for each in (*likely, None, *fitting)}
    chosen = dims.guess(question, options, outcome=lambda each, at: round(each.at(at, dims) if each else number, 6))
    return dims.op.Expand(chosen.drafted(dtype, dims), np.array(core.shape, np.int64)) if chosen else None


def band(array: Array, wanted: Wanted, name: str, dims: TracedDims) -> ir.Value | None:
    """Two values, of which the distance from the diagonal picks one."""
    op, rank = dims.op, array.ndim
    if min(wanted) < rank - 2 or not is_toeplitz(array) or len(values := np.unique(array)) != 2:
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
    is_at_diagonal = np.isin(np.nonzero(edges)[-1] - (rows if starts_in_corner else columns), (-2, -1)).all()
    is_scaled = any(0 < abs(value) < 1e3 and abs(value) != 1 for value in values.astype(np.float64))
    if is_scaled or not is_at_diagonal:
        question = f"How does the band of the stored {name} follow {dims.listed([height, width])}?"
        dims.doubt(question, "it keeps its width and its values", [height, width])
    distance = op.Sub(dims.arange(width), op.Unsqueeze(dims.arange(height), axes=[1]))
    index = op.Clip(op.Add(distance, dims.scalar(shift)), min=0, max=rows + columns - 2)
    return op.Gather(op.constant(diagonals), index, axis=rank - 2)


def _size_like(number: int, wanted: Wanted, dims: TracedDims) -> Size:
    """The other side of a mask may meet its dynamic size only later, and the diagonal depends on both."""
    lengths = (size for size in dims.freed() if min(axes_in(size))[1] > 0)
    return next((size for size in (*wanted.values(), *lengths) if dims.was(size, number)), number)
