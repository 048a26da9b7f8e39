"""Hold a batch against its single rows, which needs no reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...engine import Axis
from ...facts import Facts, Size, axes_in
from ...files import Sample
from ...graph import nodes_of, traits
from ...runtime import Failure, Outputs
from ..baseline import Baseline
from ..difference import Difference, Tolerance, differences

_POOLS_ROWS = {
    "DynamicQuantizeLSTM",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "If",
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
}
_LISTS_ROWS = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
_KEEPS_ROWS_APART = traits.RESHAPES | traits.MEASURES | {"Expand", "Identity", "Transpose"}


def rows_of(sample: Sample, batch: Sequence[Axis], rows: Sequence[int]) -> Sample:
    inputs = dict(sample.inputs)
    for name, axis in batch:
        inputs[name] = np.take(inputs[name], rows, axis)
    return Sample(sample.label, inputs)


def row_differences(
    whole: Outputs, singles: Sequence[Outputs], tolerance: Tolerance
) -> tuple[dict[str, int], list[tuple[int, Difference]]]:
    """The batch axis of each output that has one, and the rows that differ from their single runs."""
    places, misses = {}, []
    for name, array in whole.items():
        if (place := _batch_axis(array, [single[name] for single in singles])) is not None:
            places[name], count = place, len(singles)
            positions = np.arange(array.shape[place])
            # Where the batch was merged with another axis, either may have come first.
            layouts = (positions.reshape(count, -1), positions.reshape(-1, count).T)[: 1 + (len(positions) > count)]
            found = [list(_misses(name, np.take(array, each, place), place, singles, tolerance)) for each in layouts]
            misses += found[0] if all(found) else []
    return places, misses


def _misses(
    name: str, by_row: NDArray[Any], place: int, singles: Sequence[Outputs], tolerance: Tolerance
) -> Iterator[tuple[int, Difference]]:
    for row, single in enumerate(singles):
        wanted = {name: np.take(by_row, row, place)}
        yield from ((row, miss) for miss in differences(single, wanted, tolerance.for_other_framework()))


def _batch_axis(whole: object, singles: Sequence[object]) -> int | None:
    shapes = {single.shape if isinstance(single, np.ndarray) else None for single in singles}
    if not isinstance(whole, np.ndarray) or len(shapes) > 1 or (one := shapes.pop()) is None or len(one) != whole.ndim:
        return None
    unequal = [axis for axis in range(whole.ndim) if whole.shape[axis] != one[axis]]
    return unequal[0] if len(unequal) == 1 and whole.shape[unequal[0]] == len(singles) * one[unequal[0]] else None


def mixes_in_a_run(original: Baseline, batch: Sequence[Axis], places: dict[str, int]) -> bool | None:
    """Whether the first row's outputs change with the other rows. None if the original never ran on several."""
    name, axis = batch[0]
    mixes = None
    for sample, outputs in zip(original.samples, original.outputs, strict=True):
        if (count := np.shape(sample.inputs[name])[axis]) > 1:
            (copies,) = original.snapshot.run([rows_of(sample, batch, [0] * count)])
            if not isinstance(copies, Failure):
                first = [{k: np.take(run[k], [0], place) for k, place in places.items()} for run in (copies, outputs)]
                if mixes := bool(differences(first[0], first[1], original.tolerance)):
                    break
    return mixes


class Mixers:
    """The nodes that work along the batch axis, where a Reshape could only mix the rows by mistake."""

    def __init__(self, model: ir.Model, batch: Sequence[Axis]) -> None:
        self._facts, self._batch = Facts(model), set(batch)
        nodes = nodes_of(model)
        self.pooling = next(filter(self._pools, nodes), None)
        self.any = self.pooling or next(filter(self._works_along, nodes), None)
        self.suspect = next(filter(self._buries, nodes), None)
        """The first Reshape after which the batch has no axis of its own."""

    def _places(self, value: ir.Value | None) -> list[int]:
        shape = (self._facts[value].shape or ()) if value else ()
        return [place for place, size in enumerate(shape) if self._is_batch(size)]

    def _is_batch(self, size: Size) -> bool:
        axes = axes_in(size)
        is_plain = any(str(size) == f"{name}[{axis}]" for name, axis in axes) or str(size).startswith("broadcast(")
        return is_plain and bool(axes) and axes <= self._batch

    def _pools(self, node: ir.Node) -> bool:
        if node.op_type in traits.REDUCTIONS:
            return bool(self._places(node.inputs[0])) and not self._places(node.outputs[0])
        is_training = node.op_type == "BatchNormalization" and len(node.outputs) > 1
        return node.op_type in _POOLS_ROWS or is_training

    def _works_along(self, node: ir.Node) -> bool:
        if node.op_type in _LISTS_ROWS or not node.inputs or not node.outputs:
            return node.op_type in _LISTS_ROWS
        source, result = node.inputs[0], node.outputs[0]
        fact = self._facts[source] if source else None
        if node.op_type == "Cast" and fact and self._facts[result].items is None:  # the batch's size as a number
            return any(axes_in(item) & self._batch for item in fact.items or ())
        before, after = self._places(source), self._places(result)
        if node.op_type in _KEEPS_ROWS_APART or not before or not fact:
            return False
        if len(after) != len(before) and self._facts[result].shape is not None:
            return node.op_type not in traits.BROADCASTING or len(after) > 1
        return self._axis_of(node) in {*before, *(place - len(fact.shape or ()) for place in before)}

    def _axis_of(self, node: ir.Node) -> object:
        if node.op_type == "CumSum" and node.inputs[1]:
            return (self._facts[node.inputs[1]].items or [None])[0]
        default = 0 if node.op_type.startswith(("Gather", "Scatter")) else None
        return node.attributes["axis"].value if "axis" in node.attributes else default

    def _buries(self, node: ir.Node) -> bool:
        return node.op_type in traits.RESHAPES and bool(self._places(node.inputs[0])) > bool(
            self._places(node.outputs[0])
        )
