"""Whether a GPU's shorter floats explain a difference, found by rounding as they do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...files import Sample
from ...runtime import Failure, Outcome, Outputs
from ..difference import is_float
from ..padding import Padding, is_alike
from ..sensitivity import MARGIN
from ..snapshot import Snapshot
from .rounding import has_float16, in_true_float16, with_short_products

_TF32 = "On a GPU, onnxruntime's provider option use_tf32=0 removes it, and so does allow_tf32=False in PyTorch."
_HALF_MODEL = "The CPU provider computes this model in float32. Only a float32 model removes the difference on a GPU."
_HALF_REFERENCE = "If the expected outputs were made in float16, making them in float32 removes it."


def largest_difference(got: Sequence[Outcome], wanted: Sequence[Outputs]) -> float:
    """Over all floats. It is infinite where shapes or NaNs differ."""
    largest = 0.0
    for own, want in zip(got, wanted, strict=True):
        for name, value in want.items():
            if isinstance(own, Failure) or (isinstance(value, np.ndarray) and not is_alike(own.get(name), value)):
                return np.inf
            if isinstance(value, np.ndarray) and is_float(value):
                unequal = (own[name] != value) & ~(np.isnan(own[name]) & np.isnan(value))
                error = np.abs(own[name][unequal].astype(np.float64) - value[unequal]).max(initial=0.0)
                largest = max(largest, np.inf if np.isnan(error) else float(error))
    return largest


def _emulations(snapshot: Snapshot) -> Iterator[tuple[str, Snapshot | None, str]]:
    yield "TF32", with_short_products(snapshot), _TF32
    if has_float16(snapshot):
        yield "float16", in_true_float16(snapshot), _HALF_MODEL
    else:
        yield "float16", with_short_products(snapshot, results_too=True), _HALF_REFERENCE


def explain_by_rounding(snapshot: Snapshot, samples: Sequence[Sample], padding: Padding) -> str:
    """A sentence or two on the distance from the expected outputs; none if it is no matter of size."""
    plain = snapshot.run(samples)
    off = largest_difference(plain, padding.excused(samples, plain, [sample.outputs for sample in samples]))
    if not 0 < off < np.inf:
        return ""
    own = [
        {name: run[name] for name in s.outputs} for s, run in zip(samples, plain, strict=True) if isinstance(run, dict)
    ]
    tried = []
    for name, emulation, setting in _emulations(snapshot):
        rounded = emulation.run(samples) if emulation else None
        moved = largest_difference(rounded, padding.excused(samples, rounded, own)) if rounded else np.inf
        if MARGIN * off < moved < np.inf:
            return f"The largest difference, {off:.2g}, is far less than {name} rounding would cause ({moved:.2g})."
        if off <= MARGIN * moved < np.inf:
            return (
                f"The largest difference, {off:.2g}, is of the size that {name} rounding explains: emulating it moves "
                f"the outputs by {moved:.2g}. So the graph may well be sound. {setting}"
            )
        if moved < np.inf:
            tried.append(f"{name} moves the outputs by {moved:.2g}")
    if not tried:
        return ""
    return f"The largest difference, {off:.2g}, is too large for rounding to explain: emulating {', and '.join(tried)}."
