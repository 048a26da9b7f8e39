"""The numbered record of what the rules did and why they refused. Undo and blame read only this."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from ..facts import Facts
from ..graph import nested
from .drafting.plan import Edit
from .journal import Journal
from .rule import Effect, Keeps, Rule, Severity

Subject = ir.Node | ir.Value | ir.Graph | ir.Model
_OURS = f"{Path(__file__).parents[1]}{os.sep}"


@dataclass(frozen=True)
class Finding:
    """A fault or a remark. `message` gives the cause and what to do."""

    rule: str
    severity: Severity
    node: str
    message: str
    traceback: tuple[str, ...] = ()
    """For a rule that raised: the lines that show its own frames."""


@dataclass(frozen=True)
class Step:
    """One rewrite. Steps count from 1, so that step N leads to state N, and state 0 is the original."""

    number: int
    rule: str
    effect: Effect
    node: str
    fault: str
    severity: Severity
    _rule: Rule = field(repr=False, compare=False)
    _edit: Edit = field(repr=False, compare=False)
    _subject: Subject = field(repr=False, compare=False)
    narrows_to: ir.DataType | None = field(default=None, repr=False)
    """For a narrowing step, the coarsest float type that its nodes take or give."""
    _rounds_to: ir.DataType | None = field(default=None, repr=False)
    """The same, and for a later step that works on values of such a type, such as the fold of a weight's Cast."""

    @property
    def changes_inputs(self) -> bool:
        return self._edit.changes_inputs

    @property
    def makes_dynamic(self) -> bool:
        return self._rule.group == "dynamic" and self.effect is Effect.CORRECTIVE

    @property
    def promise(self) -> Keeps | None:
        """What holds across a corrective step; `None` for a step that promises equal outputs."""
        return self._rule.keeps if self.effect is Effect.CORRECTIVE else None


@dataclass(frozen=True, slots=True)
class Refused:
    after_step: int
    reason: str
    lines: tuple[tuple[str, int], ...]
    """The files and line numbers in the rule's code that led to it, the outermost first."""


@dataclass(slots=True)
class Tally:
    tries: int = 0
    hits: int = 0
    seconds: float = 0.0


class Trace:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.unsorted, self.owner = journal.unsorted, journal.owners.get
        self.steps: list[Step] = []
        self.position = 0
        self._narrow_types: set[ir.DataType] = set()
        self.refusals: defaultdict[str, dict[Subject, Refused]] = defaultdict(dict)
        """By rule id, its latest refusal at each place."""
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)

    def record(
        self, rule: Rule, subject: Subject, node: str, fault: str, severity: Severity, edit: Edit, facts: Facts
    ) -> Step:
        assert self.position == len(self.steps)
        self.position += 1
        types = self._narrow_types_of(rule, edit, facts)
        self.steps.append(Step(self.position, rule.id, rule.effect, node, fault, severity, rule, edit, subject, *types))
        self.tallies[rule.id].hits += 1
        return self.steps[-1]

    def _narrow_types_of(self, rule: Rule, edit: Edit, facts: Facts) -> tuple[ir.DataType | None, ir.DataType | None]:
        """The step's `narrows_to` and `_rounds_to`."""
        if rule.effect is not Effect.NARROWING and not self._narrow_types:
            return None, None
        own = (value for node in nested(edit.added) for value in (*node.inputs, *node.outputs))
        if rule.effect is Effect.NARROWING and (dtype := _coarsest_float(own, facts)):
            self._narrow_types.add(dtype)
            return dtype, dtype
        given = (value for node in edit.rewired for value in node.inputs)
        dtype = _coarsest_float([*own, *given], facts)
        return None, dtype if dtype in self._narrow_types else None

    def record_refusal(self, rule: Rule, subject: Subject, reason: str, error: BaseException) -> None:
        frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__))
        lines = [error.source] if hasattr(error, "source") else [f for f in frames if not f[0].startswith(_OURS)]
        self.refusals[rule.id][subject] = Refused(self.position, reason, tuple(lines))

    @contextlib.contextmanager
    def up_to(self, position: int) -> Iterator[None]:
        """For a while, seem to end there."""
        self.go_to(position)
        steps, self.steps = self.steps, self.steps[:position]
        try:
            yield
        finally:
            self.steps = steps

    def go_to(self, position: int) -> None:
        """Put the model in the state after that many steps."""
        low, high = sorted((position, self.position))
        changes = [change for step in self.steps[low:high] for change in step._edit.changes]
        (self._journal.undo if position < self.position else self._journal.redo)(changes)
        self.position = position

    def in_order(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        """Those that the model has now, each once, in the order of their graph."""
        return sorted(self._journal.live.intersection(nodes), key=self._journal.ranks.__getitem__)

    def cut(self, position: int) -> None:
        """Take back and forget every later step."""
        self.go_to(position)
        for step in self.steps[position:]:
            self.tallies[step.rule].hits -= 1
        del self.steps[position:]
        for refusals in self.refusals.values():
            for subject in [each for each, refused in refusals.items() if refused.after_step > position]:
                del refusals[subject]


def _coarsest_float(values: Iterable[ir.Value | None], facts: Facts) -> ir.DataType | None:
    floats = (dtype for value in filter(None, values) if (dtype := facts[value].dtype) and dtype.is_floating_point())
    return min(floats, key=lambda dtype: dtype.mantissa_bitwidth, default=None)
