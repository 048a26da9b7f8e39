"""`as_strided`, which the exporter spells as a Gather from the flat tensor: its sizes are dynamic, its strides not."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.rulekit import Builder, Keeps, axes_in, product, require

from ..analysis.probes import note_traced, probed
from ..declaration import dynamic_rule
from .grids import Run, grid_of
from .series import Windows


@dataclass(frozen=True)
class _View:
    """Windows along one axis of a tensor, which has the sizes of `outer`, then that axis, then those of `inner`."""

    outer: Sequence[Run]
    windows: Windows
    inner: Sequence[Run]
    strides: Sequence[int]
    """Of the tensor's own axes."""

    def traced_length(self, op: Builder) -> int | None:
        """The length at which these are the strides of a row-major tensor, as all of ONNX's are."""
        axis = len(self.outer)
        nearest = next((run.stride for run in reversed(self.outer) if run.count != 1), self.strides[axis])
        length = nearest // self.strides[axis]
        sizes = [*(run.count for run in self.outer), length, *(run.count for run in self.inner)]
        wanted = [product(sizes[place + 1 :]) for place in range(len(sizes))]
        # A dynamic stride is met at one size of the other axes, which the traced size does not cover.
        fits = all(size == 1 or a == b for size, a, b in zip(sizes, self.strides, wanted, strict=True))
        return length if fits else None


@dynamic_rule("baked-strides", root="Gather")
def baked_strides(node: ir.Node, op: Builder) -> ir.Value:
    """This `as_strided` has the strides of the traced length, so at other lengths it reads the wrong elements.

    It becomes a Gather of windows along the dynamic axis.
    """
    view = _view(op, node)
    length = require(view.traced_length(op), "its strides are not row-major")
    require(any(run.count != 1 for run in view.outer), "its strides do not depend on the length")
    op.found(f"This `as_strided` has the strides of an axis of {length}, and reads the wrong elements at other sizes.")
    others = product(run.count for run in (*view.outer, *view.inner))
    note_traced(op, op.shape(view.windows.source)[0] // others, length)
    return _draft(op, view)


@dynamic_rule("foreign-strides", root="Gather", keeps=Keeps.NOTHING)
def foreign_strides(node: ir.Node, op: Builder) -> ir.Value:
    """This `as_strided` has the strides of PyTorch's transposed memory, and may be wrong even at the traced size.

    It becomes a Gather of windows along the dynamic axis. The original is then no reference, so give `--samples`.
    """
    view = _view(op, node)
    require(view.traced_length(op) is None, "its strides are row-major")
    return _draft(op, view)


def _view(op: Builder, node: ir.Node) -> _View:
    flat, indices = node.inputs
    rank = op.rank(indices)
    require(rank > 1 and op.rank(flat) == 1, "it does not index a flat tensor with a grid")
    source, grid = op.producer(flat, "Reshape", "Flatten").inputs[0], grid_of(op, indices)
    require(grid.offset == 0 and all(run.stride > 0 for run in grid.runs.values()), "it does not start at the front")
    runs = [grid.runs.get(axis, Run(1, 1)) for axis in range(-rank, 0)]
    require(all(axis in grid.runs or op.shape(indices)[axis] == 1 for axis in range(-rank, 0)), "it repeats elements")
    views = (_view_along(op, require(flat, "no input"), source, runs, axis) for axis in range(rank - 1))
    return require(next(filter(None, views), None), "it is not a sliding window along a dynamic axis")


def _view_along(op: Builder, flat: ir.Value, source: ir.Value | None, runs: Sequence[Run], axis: int) -> _View | None:
    outer, (across, within), inner = runs[:axis], runs[axis : axis + 2], runs[axis + 2 :]
    if not isinstance(within.count, int) or not axes_in(across.count) or across.stride % within.stride:
        return None
    windows = Windows(flat, axis, 0, within.count, across.stride // within.stride)
    for scale in (4, 5):
        unit = windows.width * windows.step * scale
        shape, counts = probed(op, op.shape(source), unit), probed(op, [run.count for run in runs], unit)
        before, after = math.prod(counts[:axis]), math.prod(counts[axis + 2 :])
        splits = _is_prefix(before, shape) and _is_prefix(after, shape[::-1])
        if not splits or windows.fitting(math.prod(shape) // (before * after)) != counts[axis]:
            return None
    return _View(outer, windows, inner, [run.stride for run in (*outer, within, *inner)])


def _is_prefix(size: int, shape: Sequence[int]) -> bool:
    return size in itertools.accumulate(shape, operator.mul, initial=1)


def _draft(op: Builder, view: _View) -> ir.Value:
    outer, inner = ([_draft_size(op, run) for run in runs] for runs in (view.outer, view.inner))
    source = op.Reshape(view.windows.source, op.dims(*outer, -1, *inner))
    windows = replace(view.windows, source=source)
    return windows.draft_all(op, windows.draft_count(op))


def _draft_size(op: Builder, run: Run) -> int | ir.Value:
    return run.count if isinstance(run.count, int) else op.Shape(run.vector)
