"""What a tensor's numbers give away. Most questions are answered from its first few."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ..files import tensor_chunks, tensor_head

Array = npt.NDArray[Any]
_HEAD = 8192  # numbers
START = 64  # numbers that take no further read of the file
_ROWS = 8
_TILE = 512


def head_of(tensor: ir.TensorProtocol, count: int = _HEAD) -> Array:
    if tensor.dtype.bitwidth < 16:
        return np.zeros(0)
    data = tensor_head(tensor, count * tensor.dtype.bitwidth // 8)
    return np.frombuffer(data, tensor.dtype.numpy()).astype(np.float64)


def _remembered(test: Callable[[ir.TensorProtocol], bool]) -> Callable[[ir.TensorProtocol], bool]:
    """`fix` asks before and after its steps, and most tensors stay."""
    answers: weakref.WeakKeyDictionary[ir.TensorProtocol, bool] = weakref.WeakKeyDictionary()

    def answer(tensor: ir.TensorProtocol) -> bool:
        if (known := answers.get(tensor)) is None:
            known = answers[tensor] = test(tensor)
        return known

    return answer


@_remembered
def is_uniform(tensor: ir.TensorProtocol) -> bool:
    start = head_of(tensor, START)
    if not start.size or (start != start[0]).any():
        return False
    chunks = tensor_chunks(tensor) if start.size < tensor.size else ()
    return all((np.frombuffer(chunk, tensor.dtype.numpy()) == start[0]).all() for chunk in chunks)


@_remembered
def is_mask(tensor: ir.TensorProtocol) -> bool:
    """Two different numbers and no more, or one that stands for infinity."""
    head = head_of(tensor)
    return bool((np.abs(head) > 1e30).any()) or (len({*head[:8].tolist()}) < 3 < head.size and _levels(head) == 2)


def _levels(head: Array) -> int:
    """How many different numbers. `np.unique` would take 20 ms to import what it needs."""
    return int(np.count_nonzero(np.diff(np.sort(head)))) + bool(head.size)


def is_frequencies(head: Array) -> bool:
    """Falling from 1, as rotary frequencies do, or by a steady ratio, as ALiBi's slopes do."""
    if head.size < 2 or not (head > 0).all() or not (np.diff(head) < 0).all():
        return False
    ratios = head[1:5] / head[:-1][:4]
    return bool(head[0] == 1 or (head.size > 3 and ratios[0] < 0.99 and np.ptp(ratios) < 1e-4))


def is_counted(head: Array) -> bool:
    """Whole numbers, or even steps: a grid, a range or a list of sizes."""
    return bool((head == head.round()).all() or (head.size > 3 and np.ptp(np.diff(head)) < 1e-5 * np.ptp(head)))


@_remembered
def is_sinusoidal(tensor: ir.TensorProtocol) -> bool:
    """A table with a row for each position, of sines and cosines."""
    sizes = [size for size in tensor.shape.numpy() if size != 1]
    if len(sizes) != 2 or sizes[0] < 5 or not (head := head_of(tensor, max(_HEAD, _ROWS * sizes[1]))).size:
        return False
    # The first rows may be blank for padding or a class token.
    rows = head[: _ROWS * sizes[1]].reshape(-1, sizes[1])[2:]
    if not np.abs(head[:_HEAD]).max() <= 1 or np.abs(rows).max() < 0.25:
        return False
    if np.allclose((rows**2).sum(1), sizes[1] / 2, rtol=2e-3) and np.ptp(np.abs(rows)) > 0.5:
        return True  # each sine has its cosine
    # In any one wave, a point is a fixed multiple of the sum of its neighbours.
    middle, around = rows[1:-1], rows[:-2] + rows[2:]
    misfit = around[1:] * middle[:-1] - around[:-1] * middle[1:]
    return bool(len(rows) > 4 and np.ptp(rows, axis=0).max() > 0.5 and np.abs(misfit).max() < 5e-3)


def is_repetitive(head: Array) -> bool:
    """Most numbers occur several times, as in a small table that was looked up."""
    return 2 < _levels(head) < head.size / 3


def are_transposes(first: ir.TensorProtocol, second: ir.TensorProtocol) -> bool:
    """Bit for bit. Holds one matrix and a band of the other, and compares tiles that fit in the cache."""
    height, width = second.shape.numpy()
    bits = np.dtype(f"u{first.dtype.bitwidth // 8}")
    whole = np.frombuffer(first.tobytes(), bits).reshape(width, height)
    row_bytes, top, band = width * bits.itemsize, 0, bytearray()
    for chunk in tensor_chunks(second):
        band += chunk
        count = len(band) // row_bytes
        if count >= _TILE // 4 or top + count == height:
            rows = np.frombuffer(band, bits, count * width).reshape(count, width)
            for left in range(0, width, _TILE):
                if not np.array_equal(rows[:, left : left + _TILE], whole[left : left + _TILE, top : top + count].T):
                    return False
            top, band = top + count, band[count * row_bytes :]
    return True
