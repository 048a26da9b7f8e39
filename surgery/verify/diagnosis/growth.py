"""How the difference between two models grows along the graph. It informs, and has no part in any verdict."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ...graph import protos, traits
from ...runtime import Backend, Failure, Outputs
from ..baseline import Baseline
from ..difference import Tolerance, differences
from ..regions import cast_like, chunks_of
from ..sample_set import SampleSet
from ..snapshot import Snapshot
from .rounding import has_float16, in_true_float16

_EXACT = Tolerance(rtol=0.0, atol=0.0)


@dataclass(frozen=True)
class Point:
    tensor: str
    node: str
    operator: str
    distance: float
    """As in `Difference`, and zero for equal values."""
    description: str
    added: float = 0.0
    """What it has beyond the largest distance among the nearest points before it. Errors add in their squares."""


@dataclass(frozen=True)
class Growth:
    sample: str = ""
    points: list[Point] = field(default_factory=list)
    """In the order of the second model's nodes."""
    obstacle: str = ""
    """Why there are no points, or no more."""


def error_growth(first: Snapshot, second: Snapshot, sample_set: SampleSet, progress: Callable[[str], None]) -> Growth:
    """At each tensor that a node of both main graphs makes, on the first sample that both models run on."""
    nodes = {name: node for node in second.proto.graph.node for name in node.output}
    shared = [name for name in second.types if name in first.types]
    if not shared:
        return Growth(obstacle="No computed tensor has the same name in both models.")
    progress("Measuring the error along the graph")
    samples = Baseline(first, sample_set.rounds(), Backend.PLAIN, sample_set.tolerance).samples
    outcomes = zip(samples, second.run(samples), strict=True)
    sample = next((sample for sample, outcome in outcomes if not isinstance(outcome, Failure)), None)
    if sample is None:
        failure = first.load_failure or second.load_failure
        return Growth(obstacle=f"onnxruntime runs both models on no input{f': {failure.reason}' if failure else '.'}")

    true = second if has_float16(first) else in_true_float16(second) or second

    def measure(names: list[str]) -> list[Point] | Failure:  # a function, so that its tensors are freed on return
        (wanted,), (got,) = first.probe(names, [sample], Backend.PLAIN), true.probe(names, [sample], Backend.PACKED)
        if isinstance(wanted, Failure):
            return wanted
        if isinstance(got, Failure):
            return got
        return [Point(n, protos.label_of(nodes[n]), nodes[n].op_type, *_difference(n, got, wanted)) for n in names]

    points: list[Point] = []
    for names in chunks_of(shared, first, [sample], Backend.PLAIN):
        progress(f"Measuring the error along the graph: {len(points)} of {len(shared)} tensors")
        if isinstance(measured := measure(names), Failure):
            return Growth(
                sample.label, _with_added(points, second), f"Inner values could not be examined: {measured.reason}"
            )
        points += measured
    return Growth(sample.label, _with_added(points, second))


def _with_added(points: list[Point], model: Snapshot) -> list[Point]:
    own, carried, added = {point.tensor: point.distance for point in points}, dict[str, float](), {}
    for node in model.proto.graph.node:
        given = max((carried.get(name, 0.0) for name in protos.sources_of(node)), default=0.0)
        for name in node.output:
            distance = own.get(name, given)
            added[name] = math.sqrt(distance**2 - given**2) if distance > given else 0.0
            # A shape that differs, or a NaN, must not hide all that follows.
            carried[name] = 0.0 if node.op_type in traits.MEASURES else distance if distance < math.inf else given
    return [replace(point, added=added[point.tensor]) for point in points]


def _difference(name: str, got: Outputs, wanted: Outputs) -> tuple[float, str]:
    own, reference = got[name], wanted[name]
    if isinstance(own, np.ndarray) and isinstance(reference, np.ndarray):
        own = cast_like(own, reference)
    misses = differences({name: own}, {name: reference}, _EXACT)
    return (misses[0].distance, misses[0].description) if misses else (0.0, "")
