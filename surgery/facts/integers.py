"""Which tensors have items, and which sizes an integer type holds without wrapping."""

from __future__ import annotations

import math

from onnx_ir import DataType

from .fact import Shape
from .symbolic.sizes import Size, atoms_in, bounds, terms_of

MAX_ITEMS = 64
MAX_SIZE = 2**31 - 1
"""No axis is assumed to be longer."""
_MAX_ENTRY_SYMBOLS = 8

RANGES: dict[DataType, tuple[int, int]] = {
    DataType.BOOL: (0, 1),
    **{DataType[f"INT{bits}"]: (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{DataType[f"UINT{bits}"]: (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
_MODEST_CONSTANTS = {DataType.INT32: 2**12, DataType.INT64: 2**31}


def item_count(shape: Shape) -> int | None:
    """The number of elements, if the tensor is small enough to have items."""
    count = 1
    for size in shape:
        if not isinstance(size, int) or size > MAX_ITEMS:
            return None
        count *= size
    return count if count <= MAX_ITEMS else None


def entry_symbol_count(dtype: DataType, shape: Shape) -> int:
    """How many symbols stand for the unknown entries of what may be a list of sizes; 0 for other tensors."""
    count = item_count(shape) if dtype in _MODEST_CONSTANTS and len(shape) <= 1 else None
    return count if count and count <= _MAX_ENTRY_SYMBOLS else 0


def fits(size: Size, dtype: DataType) -> bool:
    """Whether the type holds the size: by its bounds, or as arithmetic on sizes and modest constants alone."""
    (low, high), (lowest, highest) = bounds(size), RANGES[dtype]
    if lowest <= low and high <= highest:
        return True
    limit = _MODEST_CONSTANTS.get(dtype)
    if limit is None:
        return False
    atoms = list(atoms_in(size))
    if any(atom.kind == "symbol" and (atom.low < 0 or limit < atom.high < math.inf) for atom in atoms):
        return False  # Unknown data, which may be anything.
    parts = [size, *(operand for atom in atoms for operand in atom.operands)]
    return all(abs(coefficient) <= limit for part in parts for _, coefficient in terms_of(part))
