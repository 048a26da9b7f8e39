"""The relative error of each output, on the input where it is largest."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...files import Sample
from ...runtime import Failure, Outcome, Outputs
from ...words import counted
from ..difference import MASK_SIZE, Tolerance, arrays_in, differences, is_float
from ..padding import Padding, is_alike
from .parts import part_limit, parts_of

_LOGITS = re.compile(r"logit|score|prob|class", re.IGNORECASE)
_VOCABULARY, _LEAST_MASK = 1000, 500
_OTHER_RIVALS = 1.5  # not only the runner-up can overtake
_LEAST_SIZE = 0.25  # of an output's usual size: next to nothing, as on a blank page, any error would look large


@dataclass(frozen=True)
class OutputError:
    output: str
    error: float
    """The norm of the difference over that of the wanted values. For integers and text, the share that differs."""
    sample: str
    cosine: float | None = None
    top1: float | None = None
    """For logits, the share of all rows whose largest entry stays."""
    part: str | None = None
    """Of the slices that are far smaller than the others, those with the largest error."""
    part_error: float | None = None
    fault: str | None = None
    """Why the error is infinite."""
    _has_not_run: bool = field(default=False, repr=False)
    _risk: float = field(default=0.0, repr=False)
    """For a vocabulary, the share of rows in which such errors would change the likeliest token. Unlike `top1`, it
    does not hang on chance."""

    def _shares_of(self, budget: float) -> tuple[float, float]:
        """How much of what the whole and a part may have is used."""
        return self.error / budget, (self.part_error or 0.0) / part_limit(budget)

    def _objection(self, budget: float) -> str | None:
        if self.fault:
            return f"on the input [{self.sample}], {self.fault}"
        if self.error > budget:
            return f"{self.output} has an error of {self.error:.3g} on the input [{self.sample}], over {budget:g}"
        if (self.part_error or 0.0) > part_limit(budget):
            whole = f"{self.output} has an error of only {self.error:.2g} as a whole"
            return f"{whole}, but its small values at {self.part} have one of {self.part_error:.2g}"
        return None

    def __str__(self) -> str:
        cosine = "" if self.cosine is None else f", cosine {self.cosine:.4f}"
        top1 = "" if self.top1 is None else f", top-1 agreement {self.top1:.1%}"
        return f"{self.output}: error {self.error:.2g}{cosine}{top1}"


def objection_to(errors: Sequence[OutputError], budget: float) -> str | None:
    return max(errors, key=lambda each: max(each._shares_of(budget)))._objection(budget) if errors else None


class Gauge:
    """Measures outcomes against the wanted outputs of some samples."""

    def __init__(self, samples: Sequence[Sample], wanted: Sequence[Outputs], padding: Padding) -> None:
        self.samples, self.wanted, self.padding = list(samples), list(wanted), padding
        self._references: dict[str, list[_Reference]] = {}
        for index, (sample, outputs) in enumerate(zip(samples, wanted, strict=True)):
            for name, value in outputs.items():
                padded = padding.of(sample, name, value.shape) if isinstance(value, np.ndarray) else None
                self._references.setdefault(name, []).append(_Reference(index, sample.label, name, value, padded))
        self.outputs = list(self._references)

    def first(self, count: int) -> Gauge:
        return Gauge(self.samples[:count], self.wanted[:count], self.padding)

    def last(self, count: int) -> Gauge:
        return Gauge(self.samples[-count:], self.wanted[-count:], self.padding)

    def errors(self, outcomes: Sequence[Outcome]) -> list[OutputError]:
        return [_worst(references, outcomes) for references in self._references.values()]

    def describe(self, errors: Sequence[OutputError], where: str) -> str:
        worst = max(errors, key=lambda each: each.error)
        inputs = counted(len(self.samples), "input")
        return f"On {where}, the largest error is {worst.error:.2g} ({worst.output}), on {inputs}."


def _worst(references: list[_Reference], outcomes: Sequence[Outcome]) -> OutputError:
    least = _LEAST_SIZE * float(np.median([each.size for each in references]))
    found = [each.error_of(outcomes[each.index], least) for each in references]
    worst, by_part = max(found, key=lambda each: each.error), max(found, key=lambda each: each.part_error or 0.0)
    rows = [
        (each.top1, reference.rows) for each, reference in zip(found, references, strict=True) if each.top1 is not None
    ]
    top1 = sum(share * count for share, count in rows) / sum(count for _, count in rows) if rows else None
    risk = float(np.mean([each._risk for each in found]))
    return replace(worst, top1=top1, part=by_part.part, part_error=by_part.part_error, _risk=risk)


class _Reference:
    """One output on one sample."""

    def __init__(self, index: int, label: str, name: str, value: Any, padded: NDArray[np.bool_] | None) -> None:
        self.index, self._label, self._name, self._value = index, label, name, value
        wanted = _as_one(value)
        self._padded = np.broadcast_to(False if padded is None else padded, wanted.shape)
        self._is_float = is_float(wanted) and wanted.dtype.kind != "c"
        self.size, self.rows = 0.0, 0
        if self._is_float:
            wanted = wanted.astype(np.promote_types(np.float32, wanted.dtype) if wanted.itemsize > 2 else np.float32)
            self._masked = _masked_in(wanted)
            self._odd = (self._masked | ~(np.abs(wanted) < MASK_SIZE)) & ~self._padded
            self._wanted = np.where(self._padded | ~np.isfinite(wanted), 0, wanted)
            self._count = wanted.size - int(self._padded.sum())
            ordinary = np.where(self._odd, 0, self._wanted)
            self.size, self._parts = _norm(ordinary) / math.sqrt(self._count or 1), list(parts_of(ordinary))
            is_logits = (
                wanted.ndim == 2 or _LOGITS.search(name) or (wanted.ndim == 3 and wanted.shape[2] >= _VOCABULARY)
            )
            if is_logits and wanted.ndim in (2, 3) and wanted.shape[-1] > 1:
                self._top, self._live_rows = wanted.argmax(-1), ~self._padded.all(-1)
                self.rows = int(self._live_rows.sum())

    def error_of(self, outcome: Outcome, least_size: float) -> OutputError:
        if isinstance(outcome, Failure):
            broken = self._broken(f"it does not {'load' if outcome.at_load else 'run'}: {outcome.reason}")
            return replace(broken, _has_not_run=True)
        got, wanted = _as_one(outcome.get(self._name)), _as_one(self._value)
        if _structure(outcome.get(self._name)) != _structure(self._value) or not (
            got.dtype.kind in "OUS" or is_alike(got, wanted)
        ):
            misses = differences(outcome, {self._name: self._value}, Tolerance())
            return self._broken(str(misses[0]) if misses else f"{self._name} has another structure")
        with np.errstate(all="ignore"):
            if self._is_float:
                return self._float_error(got, wanted, least_size)
            if is_float(wanted):
                return OutputError(self._name, _norm(got - wanted) / max(_norm(wanted), 1e-30), self._label)
        unequal = (got != wanted)[~self._padded]
        return OutputError(self._name, float(unequal.mean()) if unequal.size else 0.0, self._label)

    def _float_error(self, raw: NDArray[Any], original: NDArray[Any], least_size: float) -> OutputError:
        got, wanted = raw.astype(self._wanted.dtype, copy=False), self._wanted
        got = np.where(self._padded, 0, got) if self._count < got.size else got
        if self._odd.any():  # mask constants say nothing of the data's scale, and infinities must stay
            is_still_masked = self._masked & (np.abs(got - wanted) < 0.01 * np.abs(wanted))
            masks = self._odd & (is_still_masked | (raw == original) | (np.isnan(raw) & np.isnan(original)))
            if (self._odd & ~masks & ~np.isfinite(original)).any():
                return self._broken(f"{self._name} has numbers where it had none")
            got, wanted = np.where(masks, 0, got), np.where(masks, 0, wanted)
        difference = got - wanted
        distance, size = _norm(difference), _norm(wanted)
        if not math.isfinite(distance):
            return self._broken(f"{self._name} is not finite")
        error = distance / max(size, least_size * math.sqrt(self._count), 1e-30)
        own = _norm(got)
        cosine = (own**2 + size**2 - distance**2) / (2 * own * size) if own and size else None
        top1 = float((raw.argmax(-1) == self._top)[self._live_rows].mean()) if self.rows else None
        part_error, part = max(self._part_errors(difference), default=(None, None))
        return OutputError(self._name, error, self._label, cosine, top1, part, part_error, _risk=self._risk(difference))

    def _risk(self, difference: NDArray[Any]) -> float:
        """The density of near ties, times the mean by which the runner-up gains."""
        if not self.rows or difference.ndim != 3 or difference.shape[-1] < _VOCABULARY:
            return 0.0
        leads, changes = (
            np.diff(np.take_along_axis(x, self._rivals, -1))[self._live_rows] for x in (self._wanted, difference)
        )
        return _OTHER_RIVALS * float((leads < 1).mean() * np.sqrt(np.square(changes).mean() / (2 * np.pi)))

    @functools.cached_property
    def _rivals(self) -> NDArray[np.intp]:
        return np.argpartition(self._wanted, -2)[..., -2:]

    def _part_errors(self, difference: NDArray[Any]) -> Iterator[tuple[float, str]]:
        for part in self._parts:
            distance, size = (_norm(each.take(part.indices, part.axis)) for each in (difference, self._wanted))
            yield distance / size, str(part)

    def _broken(self, fault: str) -> OutputError:
        return OutputError(self._name, math.inf, self._label, fault=fault)


def _masked_in(values: NDArray[Any]) -> NDArray[np.bool_]:
    """The entries to which a large negative number was added: they lie far below all the others."""
    low = values < -_LEAST_MASK
    others = np.abs(values[~low & np.isfinite(values)]) if low.any() else np.zeros(0)
    masked: NDArray[np.bool_] = low & (values < -20 * others.max()) if others.size else np.zeros(values.shape, bool)
    return masked


def _structure(value: Any) -> object:
    if isinstance(value, Mapping):
        return list(value)
    return [*map(_structure, value)] if isinstance(value, list) else np.shape(value)


def _as_one(value: Any) -> NDArray[Any]:
    """The tensors of a sequence or a map count as one."""
    if isinstance(value, np.ndarray):
        return value
    return np.concatenate([each.reshape(-1) for each in arrays_in(value)] or [np.zeros(0, np.float32)])


def _norm(array: NDArray[Any]) -> float:
    quick = float(np.linalg.norm(array.reshape(-1)))
    return quick if 1e-15 < quick < 1e15 else float(np.linalg.norm(np.abs(array).astype(np.float64).reshape(-1)))
