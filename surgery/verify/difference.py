"""How far apart two results are, and whether rounding covers it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..files import Sample
from ..runtime import Outputs

# Several hundred times each type's spacing, except for the short types, where that would allow anything.
_RELATIVE = {"float64": 1e-9, "complex128": 1e-9, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_ABSOLUTE_SHARE = 1e-3
_PIECE = 1 << 14  # numbers
MASK_SIZE = 1e4  # unchanged values beyond this are mask constants, and say nothing of the data's scale


@dataclass(frozen=True)
class Tolerance:
    """Allows `atol + rtol * (|wanted| + the tensor's typical size)`. `None` means the default for the type."""

    rtol: float | None = None
    atol: float | None = None
    slack: float = 1.0
    """Scales the defaults."""
    floor: float = 0.0
    """The least default for a float, where the model computes in a coarser type than it returns."""
    narrowed: Mapping[str, ir.DataType] = field(default_factory=dict)
    """The values, by name, that get at least the default of this type."""

    @property
    def is_users(self) -> bool:
        """A limit that the user set is final: no measured sensitivity widens it."""
        return self.rtol is not None or self.atol is not None

    def for_other_framework(self) -> Tolerance:
        return replace(self, slack=10.0)

    def computed_in(self, dtypes: Iterable[str]) -> Tolerance:
        return replace(self, floor=max([self.floor, *(_RELATIVE.get(name, 0.0) for name in dtypes)]))

    def allowing(self, narrowed: Mapping[str, ir.DataType]) -> Tolerance:
        return replace(self, narrowed=narrowed)

    def of(self, name: str) -> Tolerance:
        return self.computed_in([self.narrowed[name].numpy().name]) if name in self.narrowed else self

    def limits(self, wanted: NDArray[Any]) -> tuple[float, float]:
        default = min(max(_RELATIVE.get(wanted.dtype.name, 0.0), self.floor) * self.slack, 0.1)
        rtol = default if self.rtol is None else self.rtol
        # A fixed allowance would pass anything in a tensor of tiny values, so it is kept for where there is no scale.
        has_scale = self.slack == 1 and wanted.any()
        return rtol, (0.0 if has_scale else default * _ABSOLUTE_SHARE) if self.atol is None else self.atol


@dataclass(frozen=True)
class Difference:
    output: str
    distance: float
    """The error's norm over the wanted values' norm. Infinite where shapes, types or NaNs differ."""
    description: str

    def __str__(self) -> str:
        return f"{self.output} {self.description}"


def differences(got: Outputs, wanted: Outputs, tolerance: Tolerance, only_finite: bool = False) -> list[Difference]:
    """The outputs of `wanted` that `got` misses. With `only_finite`, its NaNs and infinities accept anything."""
    found = []
    for name, value in wanted.items():
        miss = (
            _miss(got[name], value, tolerance.of(name), only_finite)
            if name in got
            else (math.inf, f"is not among the outputs ({', '.join(got)})")
        )
        if miss:
            found.append(Difference(name, *miss))
    return found


def _miss(got: Any, wanted: Any, tolerance: Tolerance, only_finite: bool) -> tuple[float, str] | None:
    if wanted is None or got is None:
        return None if got is wanted else (math.inf, "is empty on one side only")
    if isinstance(wanted, Mapping):
        if not isinstance(got, Mapping) or got.keys() != wanted.keys():
            return math.inf, "has other keys"
        got, wanted = (np.array([side[key] for key in wanted], np.float32) for side in (got, wanted))
    if isinstance(wanted, list):
        if not isinstance(got, list) or len(got) != len(wanted):
            return math.inf, f"is not a sequence of {len(wanted)}"
        misses = (_miss(one, other, tolerance, only_finite) for one, other in zip(got, wanted, strict=True))
        return max(filter(None, misses), default=None)
    got, wanted = np.asarray(got), np.asarray(wanted)
    is_text = got.dtype.kind in "OUS" and wanted.dtype.kind in "OUS"
    if got.shape != wanted.shape or not (is_text or got.dtype == wanted.dtype):
        return math.inf, f"is {got.dtype}{list(got.shape)} instead of {wanted.dtype}{list(wanted.shape)}"
    unequal = np.asarray(got != wanted)
    if not unequal.any():
        return None
    if not is_float(wanted):
        return math.sqrt(unequal.mean()), _worst(got, wanted, unequal, int(unequal.sum()))
    with np.errstate(all="ignore"):
        return _float_miss(_widen(got), _widen(wanted), *tolerance.limits(wanted), only_finite)


def is_float(array: NDArray[Any]) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _widen(array: NDArray[Any]) -> NDArray[Any]:
    return np.atleast_1d(array).astype(np.float32 if array.itemsize < 4 else array.dtype, copy=False)


def _float_miss(
    got: NDArray[Any], wanted: NDArray[Any], rtol: float, atol: float, only_finite: bool
) -> tuple[float, str] | None:
    if _is_plainly_near(got.reshape(-1), wanted.reshape(-1), rtol, atol):
        return None
    size, error = np.abs(wanted), np.abs(got - wanted)
    finite = np.isfinite(wanted)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted)) | (~finite & only_finite)
    broken = ~same & ~(finite & np.isfinite(got))
    if broken.any():
        return math.inf, _worst(got, wanted, broken, int(broken.sum()))
    telling = finite & (~same | (size < MASK_SIZE))
    typical = float(size.mean(where=telling, dtype=np.float64)) if telling.any() else 0.0
    error = np.where(same, 0.0, error)
    outside = ~same & (error > atol + rtol * (size + typical))
    if not outside.any():
        return None
    norms = (float(np.linalg.norm(array[telling].astype(np.float64))) for array in (error, size))
    distance = next(norms) / max(next(norms), 1e-30)
    return distance, _worst(got, wanted, error * outside, int(outside.sum()))


def _is_plainly_near(got: NDArray[Any], wanted: NDArray[Any], rtol: float, atol: float) -> bool:
    """The usual case, in pieces that fit in the cache. NaN fails both tests."""
    total, errors = 0.0, []
    for start in range(0, wanted.size, _PIECE):
        piece = slice(start, start + _PIECE)
        if not (size := np.abs(wanted[piece])).max() < MASK_SIZE:
            return False
        total += size.sum(dtype=np.float64)
        errors.append(np.abs(got[piece] - wanted[piece]).max())
    return bool(np.max(errors) <= atol + rtol * total / wanted.size)


def _worst(got: NDArray[Any], wanted: NDArray[Any], badness: NDArray[Any], count: int) -> str:
    index = np.unravel_index(int(badness.argmax()), badness.shape)
    where = f"at {list(map(int, index))} ({count} of {wanted.size} values differ)"
    return f"has {got[index]!s} instead of {wanted[index]!s} {where}"


def arrays_in(value: Any) -> list[NDArray[Any]]:
    if isinstance(value, list | Mapping):
        parts = value.values() if isinstance(value, Mapping) else value
        return [array for part in parts for array in arrays_in(part)]
    return [] if value is None else [np.asarray(value)]


def size_of(sample: Sample) -> int:
    return sum(array.size for array in arrays_in(sample.inputs))


def is_finite(outputs: Any) -> bool:
    return all(np.isfinite(array).all() for array in arrays_in(outputs) if is_float(array))


def is_telling(value: Any) -> bool:
    """Whether agreement on this value shows anything: empty equals empty, and NaN equals NaN."""
    arrays = (array for array in arrays_in(value) if array.size)
    return any(not (is_float(array) and np.isnan(array.flat[0]) and np.isnan(array).all()) for array in arrays)
