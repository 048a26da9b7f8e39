"""Runs a lossy model wherever its error may differ: on integer kernels, in true float16, and on the target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...files import Sample
from ...runtime import ON_WEBGPU, WEBGPU, Backend, Failure, OwnRuntime, has_webgpu
from ...words import counted
from ..diagnosis.rounding import has_float16, in_true_float16
from ..difference import is_finite
from ..snapshot import Snapshot, feeds_of
from .errors import Gauge, OutputError, objection_to

Runtime = Backend | OwnRuntime
_NOTICEABLE = 0.01
_WEBGPU_INPUTS = 2  # inputs: its driver may be software


@dataclass
class Judgement:
    places: dict[str, list[OutputError]] = field(default_factory=dict)
    sentences: list[str] = field(default_factory=list)
    fault: str | None = None

    @property
    def errors(self) -> list[OutputError]:
        """Of each output, where it is largest."""
        worst: dict[str, OutputError] = {}
        for error in (error for errors in self.places.values() for error in errors):
            worst[error.output] = max(worst.get(error.output, error), error, key=lambda each: each.error)
        return list(worst.values())

    def objection(self, budget: float) -> str | None:
        objections = ((where, objection_to(errors, budget)) for where, errors in self.places.items())
        return next((f"on {where}, {objection}" for where, objection in objections if objection), self.fault)


@dataclass(frozen=True)
class Place:
    name: str
    model: Snapshot
    backend: Runtime
    is_optional: bool = False
    """Nobody asked for this runtime, so a fault that it has without any conversion does not count."""


def places_for(result: Snapshot, others: Sequence[Runtime] = (), sums_too: bool = False) -> Iterator[Place]:
    """The likeliest worst first. `others` are the target's runtimes, and `sums_too` is as in `in_true_float16`."""
    if emulation := in_true_float16(result, sums_too):
        yield Place(f"an emulation of true float16{', in sums too' * sums_too}", emulation, Backend.PACKED)
    yield Place(Backend.SERVED.value, result, Backend.SERVED)
    if not emulation:
        yield Place(Backend.PACKED.value, result, Backend.PACKED)
    if (
        has_float16(result)
        and all(getattr(each, "provider", "") != WEBGPU for each in others)
        and has_webgpu(result.runner)
    ):
        yield Place(ON_WEBGPU.value, result, ON_WEBGPU, is_optional=True)
    yield from (Place(each.value, result, each) for each in others)


def judge(
    reference: Snapshot | None,
    places: Iterable[Place],
    gauge: Gauge,
    progress: Callable[[str], None],
    awkward: Sequence[Sample] = (),
) -> Judgement:
    """On the `awkward` inputs the result must only run and stay finite."""
    judgement = Judgement()
    for place in places:
        progress(f"Measuring the error on {place.name}")
        own = gauge.last(_WEBGPU_INPUTS) if place.is_optional else gauge
        run = place.model.runner.session(place.model.proto, place.backend)
        errors = own.errors([run(sample.inputs) for sample in own.samples])
        for sample in () if judgement.places else awkward:
            if isinstance(outcome := run(sample.inputs), Failure) or not is_finite(outcome):
                what = f"fails: {outcome.reason}" if isinstance(outcome, Failure) else "is not finite"
                judgement.fault = f"on {place.name} and the input [{sample.label}], the result {what}"
        if place.is_optional and (why := _why_void(reference, own, errors)):
            judgement.sentences.append(f"The run on {place.name} says nothing: {why}.")
        else:
            judgement.places[place.name] = errors
            judgement.sentences.append(own.describe(errors, place.name))
    if awkward and not judgement.fault:
        judgement.sentences.append(f"It runs and stays finite on {counted(len(awkward), 'further generated input')}.")
    return judgement


def _why_void(reference: Snapshot | None, gauge: Gauge, errors: Sequence[OutputError]) -> str | None:
    worst = max(errors, key=lambda each: each.error)
    if worst._has_not_run:
        return worst.fault
    if reference and worst.error > _NOTICEABLE:
        outcomes = reference.runner.run(reference.proto, feeds_of(gauge.samples), ON_WEBGPU)
        if max(each.error for each in gauge.errors(outcomes)) > _NOTICEABLE:
            return "that provider miscomputes the model without any conversion too"
    return None
