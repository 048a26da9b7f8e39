"""Weights as matrices with one row for each output channel, read in pieces."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..files import array_chunks, matrix_part

Floats = NDArray[np.float32]
_AT_ONCE = 1 << 22  # numbers


@dataclass(frozen=True, eq=False)
class Matrix:
    name: str
    tensor: ir.TensorProtocol
    is_transposed: bool = False
    """The tensor has one column for each output channel, as MatMul's has."""

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        height = self.tensor.shape.numpy()[0]
        width = self.tensor.size // height
        return (width, height) if self.is_transposed else (height, width)

    def rows(self, start: int, stop: int) -> Floats:
        part = matrix_part(self.tensor, int(self.is_transposed), start, stop).astype(np.float32, copy=False)
        return part.T if self.is_transposed else part

    def pieces(self) -> Iterator[tuple[slice, Floats]]:
        height, width = self.shape
        count = max(_AT_ONCE // width, 1)
        return ((slice(start, start + count), self.rows(start, start + count)) for start in range(0, height, count))

    def equals(self, other: Matrix) -> bool:
        if self.tensor is other.tensor and self.is_transposed == other.is_transposed:
            return True
        if self.shape != other.shape or not np.array_equal(self._corner, other._corner):
            return False
        return all(np.array_equal(a, b) for (_, a), (_, b) in zip(self.pieces(), other.pieces(), strict=True))

    @functools.cached_property
    def _corner(self) -> Floats:
        return self.rows(0, 1).copy()


def peak_of(tensor: ir.TensorProtocol) -> float:
    """Infinite for a tensor with NaN."""
    peak = float(np.max([np.abs(piece).max(initial=0) for piece in array_chunks(tensor)], initial=0))
    return peak if peak == peak else np.inf
