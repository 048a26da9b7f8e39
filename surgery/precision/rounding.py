"""Integers for weights, chosen so that the layer's outputs move as little as they can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from .matrices import Floats, Matrix

_TINY = np.float32(1e-30)
_WIDEST_FEEDBACK = 4096  # its cost grows with the cube
_BATCH = 64
_CLIPS = np.array([1.0, 0.94, 0.88, 0.82], np.float32)
_BALANCES = (0.35, 0.5, 0.65, 0.8)
_ROWS_TO_BALANCE = 256
_PAIR_SUM = 128
_WORTH_CENTRING = 0.15  # of an input's energy; it costs two passes

Encoded = tuple[ir.TensorProtocol, Floats, Floats]
"""The integers, their steps, and what the input's centre adds to the outputs."""


def _tamed(rows: Floats) -> Floats:
    """A few huge rows, such as a decoder's first position, must not decide for all."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True) + _TINY
    limited: Floats = rows * np.minimum(1, 2 * np.median(norms) / norms)
    return limited


@dataclass(frozen=True)
class Feedback:
    """Each input channel's rounding error is made up for by the channels that move with it, as in GPTQ."""

    order: NDArray[np.intp]
    factor: Floats
    importance: Floats
    """Each channel's mean square, beside the others'."""

    @classmethod
    def of(cls, rows: Floats) -> Feedback | None:
        if rows.shape[1] > _WIDEST_FEEDBACK or not rows.any():
            return None
        moments = (rows.T @ rows).astype(np.float64)
        own = np.diag(moments).copy()
        # Few rows show correlations that are chance, so they are trusted less.
        moments[np.diag_indices_from(moments)] += 0.5 * min(len(own) / len(rows), 4) * own + 0.01 * own.mean()
        order = np.argsort(-own)
        lower = np.linalg.cholesky(moments[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
        return cls(order, (lower / np.diag(lower)).astype(np.float32), (own / own.mean()).astype(np.float32))


class Conditioning:
    """An input becomes `(x - centre) / divisors` before it is quantized, and the weights make up for that.

    So a channel with outliers shares its range with its weights, as in SmoothQuant. Without `matrices` the weights
    stay as they are, which a tied table needs.
    """

    def __init__(self, seen: Sequence[Floats], matrices: Sequence[Matrix]) -> None:
        self._seen, usual = seen, _tamed(rows := np.concatenate(seen))
        self.centre: Floats = usual.mean(0)
        self.centre *= np.square(self.centre).sum() > _WORTH_CENTRING * np.square(usual).mean(0).sum()
        self.divisors = _balance(_tamed(rows - self.centre), matrices) if matrices else np.ones_like(self.centre)

    def feedback(self) -> Feedback | None:
        return Feedback.of(_tamed(np.concatenate(self._seen) - self.centre) / self.divisors)


def rounded(weights: Floats, steps: Floats, low: int, high: int, feedback: Feedback | None) -> Floats:
    """`steps` broadcasts to `weights`."""
    if feedback is None:
        whole: Floats = np.clip(np.rint(weights / steps), low, high)
        return whole
    order, factor = feedback.order, feedback.factor
    wanted, steps = weights.T[order], np.broadcast_to(steps, weights.shape).T[order]
    errors, result = np.zeros_like(wanted), np.empty_like(wanted)
    for start in range(0, len(order), _BATCH):
        aims = wanted[start : start + _BATCH] + factor[:start, start : start + _BATCH].T @ errors[:start]
        for at, aim in enumerate(aims, start):
            aim += factor[start:at, at] @ errors[start:at]
            result[order[at]] = row = np.minimum(np.maximum(np.rint(aim / steps[at]), low), high)
            errors[at] = wanted[at] - row * steps[at]
    return result.T


def block_size(width: int) -> int | None:
    return next((size for size in (32, 16) if width % size == 0), None)


def in_blocks(matrix: Matrix, conditioning: Conditioning | None, feedback: Feedback | None, bits: int) -> Encoded:
    """As MatMulNBits has them: [outputs, blocks, bytes] around the middle of the range, and a step for each block."""
    height, width = matrix.shape
    size, middle = block_size(width) or width, 1 << bits - 1
    data, scales = np.empty((height, width // size, size * bits // 8), np.uint8), np.empty((height, width // size), "f")
    importance = feedback.importance if feedback else np.ones(width, np.float32)
    offset = np.zeros(height, np.float32)
    for place, weights in _pieces(matrix, conditioning, offset):
        blocks = weights.reshape(len(weights), -1, size)
        scales[place] = steps = _block_steps(blocks, middle, importance.reshape(-1, size))
        whole = rounded(weights, np.repeat(steps, size, axis=1), -middle, middle - 1, feedback)
        stored = (whole + middle).astype(np.uint8).reshape(blocks.shape)
        data[place] = stored if bits == 8 else stored[..., ::2] | stored[..., 1::2] << 4
    return ir.tensor(data), scales, offset


def _block_steps(blocks: Floats, middle: int, importance: Floats) -> Floats:
    """A step's sign gives the block's extreme the longer side of the range. With 4 bits, clipping may pay."""
    highest, lowest = blocks.max(-1), blocks.min(-1)
    steps: Floats = np.where(highest > -lowest, highest, lowest) / -middle
    steps[np.abs(steps) < _TINY] = 1
    if middle > 8:
        return steps

    def loss(step: Floats) -> Floats:
        difference = rounded(blocks, step[..., None], -middle, middle - 1, None) * step[..., None] - blocks
        total: Floats = np.einsum("nbk,nbk,bk->nb", difference, difference, importance)
        return total

    clipped: Floats = steps * _CLIPS[np.argmin([loss(steps * clip) for clip in _CLIPS], axis=0)]
    return clipped


def channel_steps(weights: Floats, is_paired: bool = True) -> Floats:
    """For int8 weights that multiply uint8 inputs: one step for each row.

    A CPU without VNNI adds neighbouring products in 16 bits, and saturates unless two neighbours sum to 128 at most.
    """
    reach = np.abs(weights).max(1)
    if is_paired and (even := weights.shape[1] // 2 * 2):
        reach = np.maximum(reach, np.abs(weights[:, :even:2] + weights[:, 1:even:2]).max(1))
    return np.where(reach < _TINY, np.float32(1), reach / np.float32(127))


def by_channel(
    weights: Floats, steps: Floats, feedback: Feedback | None = None, is_paired: bool = True
) -> NDArray[np.int8]:
    whole: NDArray[Any] = rounded(weights, steps[:, None], -127, 127, feedback)
    if is_paired:
        second = whole[:, 1::2]
        sums = whole[:, : 2 * second.shape[1] : 2] + second
        second -= sums - sums.clip(-_PAIR_SUM, _PAIR_SUM)
    return whole.astype(np.int8)


def in_channels(matrix: Matrix, conditioning: Conditioning | None, feedback: Feedback | None) -> Encoded:
    """As MatMulInteger has them: [inputs, outputs], with a step for each output."""
    data, (scales, offset) = np.empty(matrix.shape[::-1], np.int8), np.zeros((2, matrix.shape[0]), np.float32)
    for place, weights in _pieces(matrix, conditioning, offset):
        scales[place] = channel_steps(weights)
        data[:, place] = by_channel(weights, scales[place], feedback).T
    return ir.tensor(data), scales, offset


def _pieces(matrix: Matrix, conditioning: Conditioning | None, offset: Floats) -> Iterator[tuple[slice, Floats]]:
    """The weights for the conditioned input. It fills `offset` on the way."""
    for place, weights in matrix.pieces():
        if conditioning:
            offset[place] = weights @ conditioning.centre
        yield place, weights * conditioning.divisors if conditioning else weights


def _balance(rows: Floats, matrices: Sequence[Matrix]) -> Floats:
    weights = np.concatenate([matrix.rows(0, _ROWS_TO_BALANCE) for matrix in matrices])
    sizes = (np.square(rows).max(0) * np.square(rows).mean(0)) ** 0.25, np.sqrt(np.square(weights).mean(0))
    inputs, columns = (np.maximum(each / (each.mean() + _TINY), 0.05) for each in sizes)

    rows = rows[:: len(rows) // _ROWS_TO_BALANCE + 1]

    def noise(divisors: Floats) -> float:
        seen, stored = rows / divisors, weights * divisors
        from_inputs = np.square(np.abs(seen).max(1) / 127).mean() * np.square(stored).sum()
        return float(from_inputs + np.square(channel_steps(stored)).sum() * np.square(seen).mean(0).sum())

    best: Floats = min((inputs**share * columns ** (share - 1) for share in _BALANCES), key=noise)
    return best
