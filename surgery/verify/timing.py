"""How long models take on this machine's CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import SampleError
from ..files import Sample
from ..runtime import Failure, Runner
from .difference import size_of
from .inputs.generation import Sampler, generate
from .inputs.plans import Plan

_USUAL_SIZES = Plan(1, 128, past=128, step=0)
_MOST_TRIED = 8
_CLEARLY = 0.05
_SHORTEST = 1e-3  # seconds; below that, the cost of a call hides the model's


@dataclass(frozen=True)
class Timing:
    """The result's run time on one thread, over the original's."""

    ratio: float
    """The median of the rounds."""
    low: float
    high: float
    """The quartiles, between which half of the rounds lie."""
    seconds: float
    """Of one run of the original."""
    rounds: int
    sample: str

    @property
    def _is_clearly_slower(self) -> bool:
        return self.low > 1 + _CLEARLY and self.seconds > _SHORTEST

    def __str__(self) -> str:
        return (
            f"Run time: {self.ratio:.2f} of the original's {1000 * self.seconds:.3g} ms ({self.low:.2f} to "
            f"{self.high:.2f} in half of {self.rounds} rounds), on one CPU thread with the input [{self.sample}]."
        )


def samples_to_time(model: ir.Model, given: Sequence[Sample]) -> Iterator[Sample]:
    """The user's, the largest first. Else one of a usual size, and then some that the model is likelier to take."""
    yield from sorted(given, key=lambda sample: -size_of(sample))[:_MOST_TRIED]
    try:
        rounds = [] if given else [samples[0] for samples in generate(model)]
        usual = Sampler(model, ()).sample(_USUAL_SIZES, 0) if rounds else None
    except SampleError:
        return
    yield from filter(None, (usual, *rounds))


def race(before: onnx.ModelProto, after: onnx.ModelProto, sample: Sample, runner: Runner) -> Timing | None:
    """Two frozen models in turns, with onnxruntime's default optimizations."""
    rounds = runner.race([before, after], sample.inputs)
    if isinstance(rounds, Failure):
        return None
    first, second = np.array(rounds).T
    low, ratio, high = map(float, np.quantile(second / first, (0.25, 0.5, 0.75)))
    return Timing(ratio, low, high, float(np.median(first)), len(rounds), sample.label)
