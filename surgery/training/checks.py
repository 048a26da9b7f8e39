"""Whether the gradient is that of the loss, and where a step stops being finite."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..files import Sample
from ..runtime import Runner
from ..verify import Verification, where_not_finite
from .losses.form import TARGET

# Of the loss. Too large a step meets curvature, and too small a one rounding; where that is depends on the model.
_CHANGES = (1e-2, 1e-3, 1e-1, 1e-4)
_AGREES, _STEADY, _DISAGREES = 0.01, 0.02, 0.05


def check_gradient(slopes: Callable[[float], Sequence[float]]) -> Verification:
    """Hold the gradient against differences of the loss along a random direction."""
    verification, ratios = Verification(), []
    for change in _CHANGES:
        here, behind, ahead, predicted = slopes(change)
        if not (predicted > 0 and math.isfinite(ahead - behind)):
            continue
        ratio = (ahead - behind) / predicted
        if abs(ratio - 1) <= _AGREES:
            verification.checked.append(
                f"Along a random direction, the gradient predicts the loss's change to {abs(ratio - 1):.1e} of it."
            )
            return verification
        # At a kink, such as a Relu's at zero, any slope between those of the two sides is right.
        sides = sorted((2 * (ahead - here) / predicted, 2 * (here - behind) / predicted))
        if not sides[0] - _DISAGREES <= 1 <= sides[1] + _DISAGREES:
            ratios.append(ratio)
    for one, other in itertools.combinations(ratios, 2):
        if one and abs(one - other) <= _STEADY * abs(one):
            verification.fail(
                f"The gradient is wrong: along a random direction the loss changes {one:.3g} times as much as it says. "
                "Please report this. --no-verify trains anyway."
            )
            return verification
    verification.cannot_check("the loss is too flat, too rough or too coarsely rounded for a check of its gradient.")
    return verification


def explain_not_finite(model: ir.Model, feed: Mapping[str, Any], runner: Runner, step: int, loss: float) -> str:
    what = "The gradients are not finite" if math.isfinite(loss) else f"The loss is {loss}"
    floats = {name: array for name, array in feed.items() if array.dtype.kind == "f"}
    bad = [f"'{name}' holds NaN." for name, array in floats.items() if np.isnan(array).any()]
    if np.isinf(floats.get(TARGET, 0)).any():  # in another input, such as a mask, that may be meant
        bad.append(f"'{TARGET}' holds infinity.")
    cause = bad[0] if bad else where_not_finite(model, Sample(f"step {step}", dict(feed)), runner)
    return f"{what} at step {step}. {cause}".strip()
