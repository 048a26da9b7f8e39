"""Run a model at sizes of our choice, many in one session."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ...engine import Axis, Limit
from ...files import Sample
from ...runtime import Failure, Outcome
from ..inputs.axes import MASKS, Kind
from ..inputs.generation import MAX_DECLARED, Sampler
from ..inputs.plans import Floats, Padding, Plan
from ..inputs.roles import Role
from ..snapshot import Snapshot
from .points import DynamicAxes

Point = Mapping[str, int]
"""A size for each of a prober's `axes`."""
_FURTHEST_SNAP = 1024
_FAILING_NODE = re.compile(r"Name:'([^']*)'|Node \(([^)]*)\)")


@dataclass(frozen=True)
class Miss:
    """A point at which the model runs on no input."""

    point: Point
    label: str
    failure: Failure

    @property
    def is_ours(self) -> bool:
        """The machine or the time limit is too small, which says nothing of the model."""
        return self.failure.is_ours


def failing_node(failure: Failure) -> str:
    found = _FAILING_NODE.search(failure.reason)
    return (found[1] or found[2] or "") if found else ""


class Prober:
    """Use it while the model's inputs are as they will be written.

    The axes go by the names of the generator, which knows that a mask spans a cache, and which unnamed ones are one.
    """

    def __init__(
        self,
        model: ir.Model,
        snapshot: Snapshot,
        dynamic: DynamicAxes,
        limits: Iterable[Limit],
        given: Sequence[Sample],
    ) -> None:
        self.snapshot, self.limits = snapshot, list(limits)
        self._sampler = sampler = Sampler(model, given)
        sampler.room = MAX_DECLARED
        self.axes: dict[str, list[Axis]] = {}
        for value, names in sampler.axes.of.items():
            for index, name in enumerate(names):
                if isinstance(name, str) and name in sampler.axes.kinds:
                    self.axes.setdefault(name, []).append((value.name or "", index))
        self.traced = {
            name: dynamic.traced[axis] for name, axes in self.axes.items() for axis in axes if axis in dynamic.traced
        }
        self.batch = next((name for name, axes in self.axes.items() if set(axes) & set(dynamic.batch)), "")
        # Exporters declare the channels dynamic with all the rest, and mean nothing by it.
        self.lengths = [
            name
            for name in self.axes
            if name != self.batch and (name in self.traced or not sampler.axes.is_dictated(name))
        ]
        self.images = {name for name in self.lengths if dynamic.is_image(tuple(self.axes[name]))}
        self.images -= {name for name, kind in sampler.axes.kinds.items() if kind is Kind.PAST}
        has_masks = sampler.roles & {Role.LENGTHS, *MASKS}
        self._plans = [Plan(1, 1, padding=padding) for padding in (Padding.NONE, Padding.HEAVY)[: 1 + bool(has_masks)]]
        self._followers: dict[str, str] = {}

    def tame(self) -> None:
        """For a model to which random values are nonsense."""
        self._plans = [Plan(1, 1, floats=Floats.POSITIVE, integers=integers) for integers in (1, 0)]

    def tie(self, follower: str, leader: str) -> None:
        self._followers[follower] = leader
        self.lengths.remove(follower)

    def limits_on(self, name: str) -> list[Limit]:
        alike = [name, *(follower for follower, leader in self._followers.items() if leader == name)]
        return [limit for limit in self.limits if any(limit.axis in self.axes[each] for each in alike)]

    def admits(self, name: str, size: int) -> bool:
        return size > 0 and all(limit.admits(size) for limit in self.limits_on(name))

    def covers(self, point: Point) -> bool:
        """Whether the model is said to run there."""
        return point == self.tied(point) and all(self.admits(name, size) for name, size in point.items())

    def tied(self, point: Point) -> Point:
        return {**point, **{follower: point[leader] for follower, leader in self._followers.items()}}

    def nearest(self, name: str, size: int) -> int:
        """The next size that the limits admit, or else the one before."""
        limits = self.limits_on(name)
        size = min([max([size, *(limit.least for limit in limits)]), *(limit.most for limit in limits)])
        sizes = itertools.chain(range(size, size + _FURTHEST_SNAP), range(size - 1, size - _FURTHEST_SNAP, -1))
        return next((each for each in sizes if self.admits(name, each)), size)

    def point_of(self, sample: Sample) -> Point | None:
        shapes = {name: np.shape(x) for name, x in sample.inputs.items() if isinstance(x, np.ndarray)}
        firsts = {name: axes[0] for name, axes in self.axes.items()}
        if all(index < len(shapes.get(name, ())) for name, index in firsts.values()):
            return {name: shapes[axis[0]][axis[1]] for name, axis in firsts.items()}
        return None

    def samples(self, point: Point) -> list[Sample]:
        """None, if they would be too large."""
        exact = self.tied(point)
        drawn = (self._sampler.sample(replace(plan, exact=exact), turn) for turn, plan in enumerate(self._plans))
        return list(filter(None, drawn))

    def run(self, groups: Sequence[Sequence[Sample]]) -> list[list[Outcome]]:
        outcomes = iter(self.snapshot.run_unless_known([sample for group in groups for sample in group]))
        return [[next(outcomes) for _ in group] for group in groups]

    def misses(self, points: Sequence[Point]) -> list[Miss | None]:
        groups = list(map(self.samples, points))
        return list(map(miss_of, points, groups, self.run(groups)))


def miss_of(point: Point, samples: Sequence[Sample], outcomes: Sequence[Outcome]) -> Miss | None:
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    return Miss(point, samples[0].label, failures[0]) if failures and len(failures) == len(outcomes) else None
