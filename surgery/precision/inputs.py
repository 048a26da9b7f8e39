"""The inputs that a conversion calibrates on, and those that it is judged on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ..errors import SampleError
from ..files import Sample
from ..runtime import Backend, Failure, Outputs
from ..verify import SampleSet, Snapshot, Tolerance
from ..verify.difference import is_finite, is_telling
from ..verify.inputs.generation import Sampler, digest_of
from ..verify.inputs.plans import Floats, Plan
from ..verify.inputs.roles import Role
from ..verify.lossy.errors import Gauge

_MOST_SAMPLES, _MOST_ROWS, _SHORTEST_TO_HALVE = 32, 4, 16
_USUAL, _LONG = Plan(2, 64, step=0), Plan(4, 128, step=0)
_DRAWS = 4


class Inputs:
    def __init__(self, snapshot: Snapshot, given: Sequence[Sample]) -> None:
        self._snapshot = snapshot
        self._model = model = snapshot.model
        self._outputs: dict[int, Outputs] = {}
        sample_set, self._sampler = SampleSet(model, given, Tolerance()), None
        with contextlib.suppress(SampleError):
            self._sampler = Sampler(model, given)
        self.roles = self._sampler.roles if self._sampler else set()
        baseline = sample_set.baseline(snapshot)
        pairs = zip(baseline.samples, baseline.outputs, strict=True) if baseline.backend is Backend.PLAIN else ()
        self.awkward = [s for s, outputs in pairs if is_finite(outputs) and not any(s is own for own in given)]
        """Generated ones, with other sizes, heavy padding and other branches."""
        self.are_real = bool(given)
        if given:  # real inputs show the scale, and these would only be guesses at it
            self.awkward = [sample for sample in self.awkward if Floats.WIDE.value not in sample.label]
        self.unused = max(len(given) - _MOST_SAMPLES, 0)
        chosen = (
            self._parts(given, model) if given else self._telling(self._drawn(_USUAL)) or self._telling(self.awkward)
        )
        chosen = list({digest_of(sample): sample for sample in chosen}.values())  # a copy is not held out
        shows_something = any(any(map(is_telling, self._outputs[id(sample)].values())) for sample in chosen)
        self.calibrating, self.held_out = (chosen[::2], chosen[1::2]) if shows_something else ([], [])
        self._add_other_branches()
        # A layer's own data hides what calibration overfits, so every other held-out sample helps to rank the layers.
        ranking = [*self.held_out[1::2], *self.calibrating]
        self.ranking_count, judged = len(ranking), [*ranking, *self.held_out[::2]]
        self.gauge = Gauge(judged, [self._outputs[id(sample)] for sample in judged], sample_set.padding)

    def further_tokens(self) -> list[Sample]:
        """Random tokens show which channels of a text model are large, and move together, nearly as text does."""
        return self._drawn(_LONG) if Role.INDEX in self.roles and Role.DATA not in self.roles else []

    def shortened(self, sample: Sample) -> Sample | None:
        """Its first rows, or else its first positions."""
        return next((parts[0] for parts in _divisions(sample, self._model)), None)

    def _drawn(self, plan: Plan) -> list[Sample]:
        sampler = self._sampler
        return [sample for turn in range(_DRAWS) if sampler and (sample := sampler.sample(plan, plan.length + turn))]

    def _running(self, samples: Sequence[Sample]) -> list[Sample]:
        kept = []
        for sample, outcome in zip(samples, self._snapshot.run(samples), strict=True):
            if not isinstance(outcome, Failure):
                self._outputs[id(sample)] = outcome
                kept.append(sample)
        return kept

    def _telling(self, samples: Sequence[Sample]) -> list[Sample]:
        return [each for each in self._running(samples) if any(map(is_telling, self._outputs[id(each)].values()))]

    def _parts(self, given: Sequence[Sample], model: ir.Model) -> list[Sample]:
        """At least two, if the model takes a lone sample's rows or positions apart."""
        if len(given) == 1:
            for parts in _divisions(given[0], model):
                if len(running := self._running(parts[:_MOST_SAMPLES])) == len(parts[:_MOST_SAMPLES]):
                    self.unused = len(parts) - len(running)
                    return running
        return self._running(given[:_MOST_SAMPLES])

    def _add_other_branches(self) -> None:
        """A generated input stands in where no other takes a branch."""
        watch = self._snapshot.watch
        taken = watch.taken([*self.calibrating, *self.held_out], Backend.PLAIN)
        for sample in sorted(self.awkward, key=lambda each: -sum(map(np.size, each.inputs.values()))):
            if not (own := watch.taken([sample], Backend.PLAIN)) <= taken and self._running([sample]):
                self.calibrating.append(sample)
                taken |= own


def _divisions(sample: Sample, model: ir.Model) -> Iterator[list[Sample]]:
    """Along the batch, and then along each other dynamic axis."""
    sizes: dict[tuple[bool, int], list[tuple[str, int]]] = {}
    for value in model.graph.inputs:
        name = value.name or ""
        for axis, size in enumerate(getattr(sample.inputs.get(name), "shape", ())):
            if (value.shape is None or value.shape.is_dynamic(axis)) and size >= (_SHORTEST_TO_HALVE if axis else 2):
                sizes.setdefault((axis > 0, size), []).append((name, axis))
    for (is_inner, size), axes in sorted(sizes.items()):
        count = -(-size // 2) if is_inner else min(max(size // 4, 1), _MOST_ROWS)
        first_axes = dict(reversed(axes))
        yield [_cut(sample, first_axes, start, min(start + count, size), is_inner) for start in range(0, size, count)]


def _cut(sample: Sample, axes: dict[str, int], start: int, stop: int, is_inner: bool) -> Sample:
    cut = {name: sample.inputs[name].take(range(start, stop), axis) for name, axis in axes.items()}
    span = f"{start} to {stop - 1}" if stop - start > 1 else start
    return Sample(
        f"{sample.label}, {'position' if is_inner else 'row'}{'s' * (stop - start > 1)} {span}", sample.inputs | cut
    )
