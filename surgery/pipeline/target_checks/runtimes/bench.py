"""Runs whole models on the target's runtime, beside the CPU provider."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....errors import SampleError
from ....files import Sample
from ....graph import nodes_of, traits
from ....runtime import Failure, Outcome, OwnRuntime, Runner
from ....verify import SampleSet, Snapshot
from ....verify.baseline import Baseline
from ....verify.difference import differences, size_of
from ....verify.inputs.generation import Sampler, digest_of
from ....verify.inputs.plans import Padding, Plan
from ....verify.inputs.roles import Input, Role
from ..outputs import tolerance_for

# Vectorized kernels take another path where a size divides by four.
_FURTHER_SIZES = (Plan(1, 20, step=0), Plan(2, 12, past=4, step=0, padding=Padding.SOME))
_EXTREME = ", extreme values"
_SECONDS, _FEWEST_RUNS = 60, 4


@dataclass(frozen=True)
class Showing:
    """How the runtime did on one state of the model."""

    failing: list[Sample]
    passing: list[Sample]
    loads: bool

    @property
    def is_clean(self) -> bool:
        return self.loads and not self.failing

    @property
    def fails_only_at_extremes(self) -> bool:
        return self.loads and all(sample.label.endswith(_EXTREME) for sample in self.failing)

    @property
    def merit(self) -> tuple[bool, bool, int]:
        return self.loads, self.fails_only_at_extremes, len(self.passing)


class Bench:
    def __init__(self, runtime: OwnRuntime, runner: Runner) -> None:
        self.runtime, self._runner = runtime, runner
        self._model, self._outcomes = b"", dict[bytes, Outcome]()

    def baseline(self, state: Snapshot, sample_set: SampleSet) -> Baseline:
        """With further sizes, and without the generated inputs that a slow runtime has no time for."""
        baseline = sample_set.baseline(state)
        with contextlib.suppress(SampleError):
            sampler, seen = Sampler(state.model, sample_set.given), set(map(digest_of, baseline.samples))
            further = (sampler.sample(plan, 0) for plan in _FURTHER_SIZES) if baseline.samples else ()
            baseline.add([*{key: x for x in further if x and (key := digest_of(x)) not in seen}.values()])
        outcomes = dict(zip(map(id, baseline.samples), self.run(state, baseline.samples), strict=True))

        def why(sample: Sample) -> str | None:
            outcome = outcomes[id(sample)]
            is_slow = isinstance(outcome, Failure) and outcome.out_of_time and sample.is_generated
            return "it takes too long" if is_slow else None

        baseline.leave_out(why)
        return baseline

    def run(self, state: Snapshot, samples: Sequence[Sample]) -> list[Outcome]:
        """The small inputs go first. The outcomes of the latest model are kept."""
        if (model := hashlib.sha256(state.proto.SerializeToString()).digest()) != self._model:
            self._model, self._outcomes = model, {}
        run, start = self._runner.session(state.proto, self.runtime), time.monotonic()
        for count, sample in enumerate(sorted(samples, key=_cost)):
            if (key := digest_of(sample)) not in self._outcomes:
                is_late = count >= _FEWEST_RUNS and time.monotonic() - start > _SECONDS and _cost(sample)[0]
                self._outcomes[key] = Failure("no time was left", out_of_time=True) if is_late else run(sample.inputs)
        return [self._outcomes[digest_of(sample)] for sample in samples]

    def showing(self, state: Snapshot, sample_set: SampleSet, instead: Snapshot | None = None) -> Showing:
        """`instead` is another state to run there, and to hold to this one on the CPU."""
        baseline = self.baseline(state, sample_set)
        with contextlib.suppress(SampleError):
            inputs, by_size = Sampler(state.model, ()).required, sorted(baseline.samples, key=_cost)
            extremes = [_extreme(each, inputs, _wide_levels) for each in by_size[:2]]
            # Behind a product with weights one NaN is everywhere, and says nothing of a kernel.
            if not any(node.op_type in traits.PRODUCTS for node in nodes_of(state.model)):
                extremes += [_extreme(each, inputs, _special_levels, from_end=True) for each in by_size]
            baseline.add([*filter(None, extremes)])
        samples, tolerance = baseline.samples, tolerance_for(self.runtime, state, sample_set)
        if not samples:
            return Showing([], [], not self._runner.load(state.proto, self.runtime))
        outcomes, failing, passing = self.run(instead or state, samples), list[Sample](), list[Sample]()
        wanted = sample_set.padding.excused(samples, outcomes, baseline.outputs)
        for sample, got, want in zip(samples, outcomes, wanted, strict=True):
            misses = [] if isinstance(got, Failure) or state.is_random else differences(got, want, tolerance)
            is_wrong = isinstance(got, Failure) or (misses and not baseline.sensitivity.explains(misses))
            (failing if is_wrong else passing).append(sample)
        loads = not any(isinstance(each, Failure) and each.at_load for each in outcomes)
        return Showing(sorted(failing, key=_cost), passing, loads)


def _cost(sample: Sample) -> tuple[bool, int]:
    """The user's come first."""
    return sample.is_generated, size_of(sample)


def _wide_levels(dtype: np.dtype[Any]) -> list[float]:
    """With ties, signs and wide gaps, at which the shortcuts of a kernel show."""
    return [1, 1, 3, 40, 100] if dtype.kind == "u" else [-100, -3, 1, 1, 40, 100, 100]


def _special_levels(dtype: np.dtype[Any]) -> list[float]:
    if dtype.kind == "f":
        return [-np.inf, -1e4, -1, -0.0, 0, 1e-6, 1, 1e4, 1e4, np.inf]
    return [1, 2, 8 * dtype.itemsize - 1, 8 * dtype.itemsize, min(np.iinfo(dtype).max, 2**32 - 1)]


def _extreme(
    sample: Sample, xs: Sequence[Input], levels: Callable[[np.dtype[Any]], list[float]], from_end: bool = False
) -> Sample | None:
    rng, changed = np.random.default_rng(list(digest_of(sample))), {}
    for x in xs:
        if not isinstance(array := sample.inputs[x.name], np.ndarray):
            continue
        if x.role in (Role.DATA, Role.OPERAND) and array.dtype.kind in "fiu":
            changed[x.name] = np.asarray(rng.choice(np.array(levels(array.dtype), array.dtype), array.shape))
        elif x.role in (Role.INDEX, Role.POSITIONS) and from_end and array.dtype.kind == "i":
            changed[x.name] = np.asarray(~array)  # the same places, counted from the end
    return Sample(sample.label + _EXTREME, sample.inputs | changed, is_generated=True) if changed else None
