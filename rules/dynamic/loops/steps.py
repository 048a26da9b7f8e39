"""Find the step that an unrolled loop repeats: unify the last with the one before, then match all earlier ones."""

from __future__ import annotations

import enum
import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from surgery.rulekit import Refusal, reachable, require

from .reads import FEWEST_STEPS
from .terms import Term

MOST_PEELED = 2
"""Exporters fold what they know, such as a state of zeros or a factor of 1, so the first steps may look different."""
Pair = tuple[Term, Term]
"""What plays one part in the last step and in the step before."""
Series = dict[int, Term]


class Role(enum.Enum):
    INVARIANT = enum.auto()
    READ = enum.auto()
    COUNTER = enum.auto()
    STATE = enum.auto()
    COMPUTED = enum.auto()


@dataclass(eq=False)
class Part:
    """One value of the loop's body."""

    last: Term
    role: Role = Role.COMPUTED
    inputs: list[Part | None] = field(default_factory=list)
    series: Series = field(default_factory=dict)
    """Of a read."""
    update: Part | None = None
    """Of a state: what it is in the next step."""


Step = dict[Part, Term]


def pairs_after(seeds: Iterable[Pair]) -> list[Pair]:
    """What may correspond, going forwards from the reads. The latest come first."""

    def following(pair: Pair) -> Iterable[Pair]:
        candidates = itertools.product(pair[0].consumers, pair[1].consumers)
        return (each for each in candidates if _are_alike(*each) and pair in _input_pairs(*each))

    return sorted(reachable(seeds, following), key=lambda pair: -pair[0].order)


def _are_alike(last: Term, before: Term) -> bool:
    return last is not before and last.operation is not None and last.operation == before.operation


def _input_pairs(last: Term, before: Term) -> list[tuple[Term | None, Term | None]]:
    return list(zip(last.inputs, before.inputs, strict=True))


def unify(roots: Iterable[Pair], reads: dict[Pair, Series]) -> dict[Pair, Part]:
    """The parts of the body, each after its inputs."""
    parts: dict[Pair, Part] = {}
    updates: dict[Term, Part] = {}
    heap: list[tuple[int, int, Pair]] = []

    def part_for(pair: Pair) -> Part:
        if pair not in parts:
            parts[pair] = Part(pair[0])
            heapq.heappush(heap, (-pair[0].order, len(parts), pair))
            if pair[0] is not pair[1]:
                updates.setdefault(pair[1], parts[pair])
        return parts[pair]

    for pair in roots:
        part_for(pair)
    while heap:  # latest first, so that a state's update is known by the time the state is met
        last, before = pair = heapq.heappop(heap)[-1]
        part = parts[pair]
        if last is before:
            part.role = Role.INVARIANT
        elif last.constant is not None:
            part.role = Role.COUNTER
        elif last in updates:
            part.role, part.update = Role.STATE, updates[last]
        elif pair in reads:
            part.role, part.series = Role.READ, reads[pair]
        else:
            require(_are_alike(last, before), f"the last two steps differ, at {last} and {before}")
            part.inputs = [part_for((a, b)) if a and b else None for a, b in _input_pairs(last, before)]
    return dict(sorted(parts.items(), key=lambda item: item[1].last.order))


def match_steps(parts: Sequence[Part], positions: range) -> list[Step]:
    """The steps that are like the last, in the order of `positions`. The first few may be missing."""
    steps = [{part: part.last for part in parts}]
    for position in reversed(positions[:-1]):
        try:
            steps.append(_step_before(steps[-1], parts, position))
        except Refusal:
            if len(steps) < max(len(positions) - MOST_PEELED, FEWEST_STEPS):
                raise
            break
    return steps[::-1]


def _step_before(later: Step, parts: Sequence[Part], position: int) -> Step:
    step: Step = {}
    unlike = f"the step at position {position} differs from the last"
    for part in parts:
        if part.role is Role.READ:
            _bind(step, part, require(part.series.get(position), unlike), unlike)
        elif part.update:
            _bind(step, part.update, later[part], unlike)
    for part in parts:  # those that lead to no state are found among the consumers of their inputs
        varying = (step[each] for each in part.inputs if each in step and each.role in _VARYING)
        if part not in step and (source := next(varying, None)):
            fitting = (term for term in source.consumers if _fits(step, part, term))
            _bind(step, part, require(next(fitting, None), unlike), unlike)
    require(len(step) == len(parts), unlike)
    return step


_VARYING = (Role.READ, Role.STATE, Role.COMPUTED)


def _bind(step: Step, root: Part, term: Term, unlike: str) -> None:
    pending = [(root, term)]
    while pending:
        part, term = pending.pop()
        require(_fits(step, part, term), f"{unlike}, at {term}")
        if part not in step:
            step[part] = term
            pending += [(a, b) for a, b in zip(part.inputs, term.inputs, strict=False) if a and b]


def _fits(step: Step, part: Part, term: Term) -> bool:
    if part in step or part.role is not Role.COMPUTED:
        return _may_be(step, part, term)
    pairs = zip(part.inputs, term.inputs, strict=False)
    return term.operation == part.last.operation and all(_may_be(step, a, b) for a, b in pairs if a and b)


def _may_be(step: Step, part: Part, term: Term) -> bool:
    if part.role is Role.COUNTER and term.constant is None:
        return False
    return term is (part.last if part.role is Role.INVARIANT else step.get(part, term))
