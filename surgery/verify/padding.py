"""The positions of an output that belong to padding, going by the attention mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..errors import SampleError
from ..files import Sample
from ..runtime import Failure, Outcome, Outputs
from .baseline import misses_of
from .difference import Tolerance
from .inputs.roles import Role, describe


class Padding:
    def __init__(self, model: ir.Model) -> None:
        self._masks = [value for value in model.graph.inputs if _is_attention_mask(model, value)]
        self._declared = {value.name: value.shape for value in model.graph.outputs}

    def excused(self, samples: Sequence[Sample], got: Sequence[Outcome], wanted: Sequence[Outputs]) -> list[Outputs]:
        """`wanted`, with what `got` has at padded positions."""
        return [
            want if isinstance(own, Failure) else {name: self._merged(sample, name, own, want) for name in want}
            for sample, own, want in zip(samples, got, wanted, strict=True)
        ]

    def account(
        self, samples: Sequence[Sample], got: Sequence[Outcome], wanted: Sequence[Outputs], tolerance: Tolerance
    ) -> str:
        """A sentence on the differences at padded positions, if there are any."""
        objection, _ = misses_of(samples, self.excused(samples, got, wanted), wanted, tolerance)
        return f"At padded positions, which callers usually ignore, {objection}." if objection else ""

    def _merged(self, sample: Sample, name: str, got: Outputs, wanted: Outputs) -> Any:
        own, want = got.get(name), wanted[name]
        padded = self.of(sample, name, want.shape) if is_alike(own, want) else None
        return want if padded is None else np.where(padded, own, want)

    def of(self, sample: Sample, name: str, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
        """The padded positions of an output, in a shape that broadcasts to its own."""
        found = [each for mask in self._masks if (each := self._padded(mask, sample, name, shape)) is not None]
        return functools.reduce(np.logical_or, found) if found else None

    def _padded(self, mask: ir.Value, sample: Sample, name: str, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
        padded = np.asarray(sample.inputs.get(mask.name or "", ())) == 0
        if padded.ndim != 2 or not shape or shape[0] != len(padded):
            return None
        declared, is_dynamic = self._declared.get(name), mask.shape is None or mask.shape.is_dynamic(1)
        for axis in range(1, min(len(shape), 3)):
            # As many classes as tokens is chance.
            is_chance = is_dynamic and declared is not None and len(declared) > axis and declared.is_static(axis)
            if shape[axis] == padded.shape[1] and not is_chance:
                return np.expand_dims(padded, [each for each in range(1, len(shape)) if each != axis])
        return np.expand_dims(padded.all(1), list(range(1, len(shape))))  # a pooled row with nothing in it


def is_alike(one: Any, other: Any) -> bool:
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return are_arrays and (one.shape, one.dtype) == (other.shape, other.dtype)


def _is_attention_mask(model: ir.Model, value: ir.Value) -> bool:
    try:
        # torch's key_padding_mask is set where the others are not.
        return describe(model, value).role is Role.MASK and "pad" not in (value.name or "").lower()
    except SampleError:
        return False
