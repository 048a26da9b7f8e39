"""The traces that are merged, and the input axes along which they may differ."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..engine import Axis, Finding, Severity, Shapes
from ..errors import UsageError
from ..files import Document, ModelLike, load

Column = tuple[int | None, ...]
"""A size in each trace, where it is known."""
_USUAL_NAMES = {(4, 2): "height", (4, 3): "width"}  # by rank and index


class MergeRefusal(Exception):
    """The traces do not hold enough to be merged. The message says what is missing."""


def remark(message: str, severity: Severity = Severity.WARNING) -> Finding:
    return Finding("merge", severity, "", message)


@dataclass(frozen=True, eq=False)
class TraceFile:
    label: str
    source: ModelLike
    document: Document

    @property
    def model(self) -> ir.Model:
        return self.document.model

    @property
    def inputs(self) -> dict[str, ir.Value]:
        return {value.name or "": value for value in self.model.graph.inputs if not value.is_initializer()}

    def claim(self, axis: Axis) -> int | str | None:
        size = (self.inputs[axis[0]].shape or ())[axis[1]]
        return (size if size >= 0 else None) if isinstance(size, int) else size.value

    def fixed_size(self, axis: Axis) -> int | None:
        claim = self.claim(axis)
        return claim if isinstance(claim, int) else None


def read_traces(sources: Sequence[ModelLike]) -> list[TraceFile]:
    if len(sources) < 2:
        raise UsageError("merge needs at least two traces; `surgery fix --shape` frees the axes of one")
    labels = (str(each) if isinstance(each, str | os.PathLike) else f"trace {n}" for n, each in enumerate(sources, 1))
    first, *others = traces = [TraceFile(label, each, load(each)) for label, each in zip(labels, sources, strict=True)]
    for other, (kind, describe) in itertools.product(others, (("inputs", _inputs), ("outputs", _outputs))):
        if describe(first) != describe(other):
            listed = " and ".join(f"({', '.join(describe(trace))})" for trace in (first, other))
            raise UsageError(f"{first.label} and {other.label} have different {kind}: {listed}")
    return traces


def _inputs(trace: TraceFile) -> list[str]:
    return sorted(f"{name}: {value.type} of rank {len(value.shape or ())}" for name, value in trace.inputs.items())


def _outputs(trace: TraceFile) -> list[str]:
    """By place, since an exporter numbers the outputs that were given no name."""
    return [str(value.type) for value in trace.model.graph.outputs]


@dataclass(frozen=True)
class Dimension:
    """Input axes that are one size."""

    name: str
    axes: tuple[Axis, ...]
    sizes: Column


def dimensions_of(traces: Sequence[TraceFile], asked: Shapes) -> list[Dimension]:
    """The axes that differ between the traces, are dynamic in one, or are named by `--shape`."""
    groups: dict[str, list[Axis]] = {}
    invented: dict[Column, str] = {}
    axes = [(name, index) for name, value in traces[0].inputs.items() for index in range(len(value.shape or ()))]
    names = {axis: _given_name(axis, traces, asked) for axis in axes}
    for axis in axes:
        sizes, name = tuple(trace.fixed_size(axis) for trace in traces), names[axis]
        if name is None and None in sizes:
            name = _new_name(axis, traces[0], [*names.values(), *groups])
        elif name is None and len(set(sizes)) > 1:
            name = invented.setdefault(sizes, _new_name(axis, traces[0], [*names.values(), *groups]))
        if name is not None:
            groups.setdefault(name, []).append(axis)
    return [
        Dimension(name, tuple(group), tuple(trace.fixed_size(group[0]) for trace in traces))
        for name, group in groups.items()
    ]


def _given_name(axis: Axis, traces: Sequence[TraceFile], asked: Shapes) -> str | None:
    if axis[0] not in asked:
        return next((claim for trace in traces if isinstance(claim := trace.claim(axis), str) and claim), None)
    wanted = asked[axis[0]][axis[1]]
    if isinstance(wanted, int) and any(trace.fixed_size(axis) != wanted for trace in traces):
        raise UsageError(f"--shape {axis[0]}: merge cannot pin axis {axis[1]}; run `surgery fix --shape` on its result")
    return wanted if isinstance(wanted, str) else None


def _new_name(axis: Axis, trace: TraceFile, taken: Iterable[str | None]) -> str:
    rank, used = len(trace.inputs[axis[0]].shape or ()), set(taken)
    stem = _USUAL_NAMES.get((rank, axis[1]), "seq" if axis[1] or rank == 1 else "batch")
    return next(name for name in (stem, *(f"{stem}{n}" for n in range(2, len(used) + 3))) if name not in used)


def freed_shapes(trace: TraceFile, dimensions: Sequence[Dimension]) -> Shapes:
    """As `--shape` would ask for them."""
    names = {axis: dimension.name for dimension in dimensions for axis in dimension.axes}
    return {
        name: tuple(names.get((name, i)) or trace.fixed_size((name, i)) or 0 for i in range(len(value.shape or ())))
        for name, value in trace.inputs.items()
        if any(axis[0] == name for axis in names)
    }


def sizes_in(dimensions: Sequence[Dimension], index: int) -> dict[Axis, int]:
    """The known sizes of one trace."""
    return {axis: size for each in dimensions if (size := each.sizes[index]) is not None for axis in each.axes}


def tied_axes(dimensions: Sequence[Dimension]) -> list[Finding]:
    """Two axes of one input that were equal in every trace may be so by chance."""
    return [
        remark(
            f"Axes {a[1]} and {b[1]} of {a[0]} are equal in every trace, so the result holds only where they are. "
            "A trace in which they differ would free them."
        )
        for each in dimensions
        for a, b in itertools.pairwise(each.axes)
        if a[0] == b[0] and None not in each.sizes
    ]
