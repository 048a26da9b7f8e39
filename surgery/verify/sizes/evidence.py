"""With expected outputs: find the answers to the rules' guesses that give them."""

from __future__ import annotations

import heapq
import itertools
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...engine import Engine, InputSizes, Reading, Sizing
from ...files import Sample
from ...graph import nodes_of
from ...runtime import Failure, Outcome, Outputs, Runner
from ..difference import Tolerance, differences
from ..padding import Padding
from ..reference import Reference
from ..snapshot import Seeds, Snapshot
from .doubts import Doubts
from .points import DynamicAxes, samples_at
from .readings import is_stuck

_EFFORT = 60_000  # nodes, summed over the readings that are tried
_FEWEST_READINGS, _MOST_READINGS = 32, 250
_FEWEST_POINTS, _MOST_POINTS = 4, 10
_ROUNDS = 3
_UNLIKELY = 3
_RIGHT = 4.0
_CLEARLY = 0.25  # where no reading fits, as in a model that amplifies rounding, a small gain may be chance
_FAILING_NODE = re.compile(r"Name:'([^']*)'")


class _Fit(NamedTuple):
    score: float
    """Higher for a run that gets further, has more of the right sizes, or comes nearer to the right values."""
    missed: list[InputSizes]
    met: list[InputSizes]
    loads: bool = True


class _Frontier:
    """The readings to try. A nearer one may be a dead end, so those that are likelier take turns with those."""

    def __init__(self) -> None:
        self._queues: deque[list[tuple[tuple[float, ...], int, Reading]]] = deque([[], []])
        self._nearest, self._likeliest = self._queues
        self._ranks: dict[frozenset[tuple[str, str]], int] = {}
        self._tried: set[frozenset[tuple[str, str]]] = set()
        self._rank = 0

    def add(self, reading: Reading, score: float, rank: int) -> None:
        """`score` is that of the reading last taken, and `rank` how far down its list the one new answer is."""
        if (key := frozenset(reading.items())) not in self._ranks:
            self._ranks[key] = total = self._rank + rank
            heapq.heappush(self._nearest, ((-score,), len(self._ranks), reading))
            heapq.heappush(self._likeliest, ((total, -score), len(self._ranks), reading))

    def pop(self) -> Reading | None:
        self._queues.rotate()
        while self._queues[0]:
            reading = heapq.heappop(self._queues[0])[-1]
            if (key := frozenset(reading.items())) not in self._tried:
                self._tried.add(key)
                self._rank = self._ranks[key]
                return reading
        return None


def answers_at_several_sizes(reference: Reference, model: ir.Model, given: Sequence[Sample]) -> list[Sample]:
    """For a model that no rule has looked at, and so has no doubts to choose the sizes by."""
    points = DynamicAxes(model, Sizing()).points()
    answers = filter(None, (reference.answers(model, samples_at(model, point, given)) for point in points))
    return [sample for each in itertools.islice(answers, _FEWEST_POINTS) for sample in each]


class Evidence:
    """Make it after the last step. `samples` are the user's, and then those that the reference answered."""

    def __init__(
        self,
        engine: Engine,
        runner: Runner,
        given: Sequence[Sample],
        tolerance: Tolerance,
        progress: Callable[[str], None],
    ) -> None:
        self.samples = list(given)
        self._engine, self._runner, self._progress = engine, runner, progress
        self._given, self._tolerance = given, tolerance.for_other_framework()
        self._asked: list[InputSizes] = []
        self._answered: list[InputSizes] = []

    def settle(self, reference: Reference | None) -> None:
        """A new reading may raise new doubts, about which the reference is asked in turn."""
        if reference:
            self.samples = [reference.completed(self._engine.model, sample) for sample in self.samples]
        for turn in range(_ROUNDS if reference else 1):
            if (reference and not self._consult(reference) and turn) or not self._search():
                return

    def _consult(self, reference: Reference) -> bool:
        """Returns whether it answered at any new size."""
        self._progress("Running the reference")
        model, before = self._engine.model, len(self._answered)
        axes = DynamicAxes(model, self._engine.sizing)
        doubts = Doubts(self._engine.guesses, axes)
        traced = [axes.traced] if axes.traced.keys() >= axes.names.keys() else []
        for point in (*traced, *doubts.points):
            needs = doubts.unmet(self._answered)
            is_wanted = len(self._answered) < _FEWEST_POINTS or any(need([*self._answered, point]) for need in needs)
            if is_wanted and point not in self._asked and len(self._answered) < _MOST_POINTS:
                self._asked.append(point)
                if answers := reference.answers(model, samples_at(model, point, self._given)):
                    self.samples += answers
                    self._answered.append(point)
        return len(self._answered) > before

    def _search(self) -> bool:
        """Best first: a reading that comes nearer is built on. Returns whether it found another that fits."""
        engine, guesses = self._engine, self._engine.guesses
        if not any(sample.outputs for sample in self.samples) or not any(map(guesses.rivals, guesses.asked)):
            return False
        most = min(max(_EFFORT // max(len(nodes_of(engine.model)), 1), _FEWEST_READINGS), _MOST_READINGS)
        start = best = guesses.reading
        best_score, frontier = -np.inf, _Frontier()
        for tried in range(most):
            fit = self._fit()
            if not fit.missed or (not tried and not fit.loads):
                return guesses.reading is not start
            if fit.score > best_score + _CLEARLY:
                best, best_score = guesses.reading, fit.score
            for text in () if tried else start:  # an earlier answer was chosen on fewer samples
                frontier.add({each: answer for each, answer in start.items() if each != text}, fit.score, 0)
            for question, rival, reading in guesses.neighbours(guesses.asked):
                taken = guesses.taken(question)
                if any(question.tells_apart(taken, rival, sizes) for sizes in fit.missed):
                    # One that also differs where the outputs are right can be right only if that is within tolerance.
                    spoils = bool(question.outcome) and any(question.tells_apart(taken, rival, at) for at in fit.met)
                    rank = guesses.rivals(question).index(rival) + _UNLIKELY * (spoils + (not question.is_doubt))
                    frontier.add(reading, fit.score - _RIGHT * spoils, rank)
            if (following := frontier.pop()) is None:
                break
            self._progress(f"Fitting the guesses to the expected outputs: reading {tried + 2}")
            engine.read_as(following)
        if guesses.reading is not best:
            engine.read_as(best)
        guesses.is_final = True
        return False

    def _fit(self) -> _Fit:
        model, samples = self._engine.model, [sample for sample in self.samples if sample.outputs]
        points = list(map(DynamicAxes(model, self._engine.sizing).sizes_in, samples))
        if is_stuck(self._engine):
            return _Fit(-1, points, [])
        outcomes = Snapshot(model, self._runner, Seeds()).run(samples)
        if isinstance(outcomes[0], Failure) and outcomes[0].at_load:
            return _Fit(-1, points, [], loads=False)
        wanted = Padding(model).excused(samples, outcomes, [sample.outputs for sample in samples])
        scores = list(map(self._score, outcomes, wanted))
        missed = [point for point, score in zip(points, scores, strict=True) if score < _RIGHT]
        return _Fit(sum(scores), missed, [point for point in points if point not in missed])

    def _score(self, got: Outcome, wanted: Outputs) -> float:
        """Below 1 for a run that fails, below 2 for wrong shapes, and below 3 for wrong values."""
        if isinstance(got, Failure):
            names, failing = [node.name for node in self._engine.model.graph], _FAILING_NODE.search(got.reason)
            return names.index(failing[1]) / len(names) if failing and failing[1] in names else 0
        scores = dict.fromkeys(wanted, _RIGHT)
        for miss in differences(got, wanted, self._tolerance):
            shapes = [getattr(side.get(miss.output), "shape", ()) for side in (got, wanted)]
            right = sum(a == b for a, b in zip(*shapes, strict=False)) / (len(shapes[1]) + 1)
            scores[miss.output] = 2 + 1 / (1 + miss.distance) if shapes[0] == shapes[1] else 1 + right
        return sum(scores.values()) / len(scores)
