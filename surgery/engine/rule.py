"""How a rule is declared."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from ..errors import Refusal
from .groups import BUILT_IN, Group

T = TypeVar("T")
Screen = Callable[[Any, Any], object]

ANY: Final = "*"
"""As a root: every node."""
GRAPH: Final = "<graph>"
"""As a root: the rule is a pass over each graph."""
MODEL: Final = "<model>"
"""As a root: the rule is a pass over the whole model, whose steps may span graphs."""


class Effect(enum.StrEnum):
    """What a rule promises about the model's outputs."""

    EXACT = "exact"
    ROUNDING = "rounding"
    NARROWING = "narrowing"
    CORRECTIVE = "corrective"


class Keeps(enum.StrEnum):
    """What still holds after a corrective rule. A rule of the group `dynamic` is also checked at other sizes."""

    NOTHING = "nothing"
    FINITE = "outputs are equal wherever they were finite"
    TRACED = "outputs are equal at the traced sizes"
    UNPADDED = "outputs are equal wherever they were finite, but for padded positions"
    IN_RANGE = "outputs are equal wherever float16 did not overflow"
    MEANING = "outputs are equal on onnx's reference evaluator"


class Severity(enum.StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


def require(condition: T | None, reason: str) -> T:
    """Refuse with `reason` unless `condition` is true. Returns the condition."""
    if not condition:
        raise Refusal(reason)
    return condition


@dataclass(frozen=True, eq=False)
class Rule:
    id: str
    roots: tuple[str, ...]
    effect: Effect
    group: str
    severity: Severity
    default: bool
    keeps: Keeps
    last: bool
    doc: str
    function: Callable[..., Any]
    once: bool = False
    """It is tried one time, and so need not settle."""
    screen: Screen | None = None
    """A quick test without which the rule would refuse anyway."""
    for_training: bool | None = None
    """For a model that is to be trained: whether it is applied, where that differs from `default`."""
    _added_group: Group | None = None

    @property
    def _phase(self) -> Group:
        return self._added_group or BUILT_IN[self.group]

    @functools.cached_property
    def _root_set(self) -> frozenset[str]:
        return frozenset(self.roots)

    @functools.cached_property
    def summary(self) -> str:
        """The docstring's first paragraph, which states the fault."""
        return " ".join(self.doc.partition("\n\n")[0].split())

    @property
    def switch(self) -> str:
        """The option that turns it on."""
        return f"--{self.group}" if self.group in ("dynamic", "fast") else f"--rule {self.id}"

    @property
    def looks_at(self) -> str:
        return ", ".join(
            {ANY: "every node", GRAPH: "whole graphs", MODEL: "the whole model"}.get(root, root) for root in self.roots
        )

    @functools.cached_property
    def is_pass(self) -> bool:
        return GRAPH in self.roots or MODEL in self.roots


def rule(
    id: str,
    *,
    root: str | Iterable[str],
    effect: Effect,
    severity: Severity = Severity.INFO,
    default: bool = True,
    keeps: Keeps = Keeps.NOTHING,
    group: str | Group | None = None,
    last: bool = False,
    screen: Screen | None = None,
    for_training: bool | None = None,
) -> Callable[[Callable[..., Any]], Rule]:
    """Declare a rule. `docs/reference/rulekit.md` explains each argument."""

    def declare(function: Callable[..., Any]) -> Rule:
        doc = inspect.getdoc(function)
        if not doc:
            raise ValueError(f"rule {id} needs a docstring, which is what its users read")
        given = group or next((part for part in function.__module__.split(".") if part in BUILT_IN), "user")
        phase = given if isinstance(given, Group) else BUILT_IN.get(given)
        if phase is None:
            raise ValueError(f"rule {id} has the unknown group {given}; give a Group, or one of {', '.join(BUILT_IN)}")
        roots = (root,) if isinstance(root, str) else tuple(root)
        kinds = Effect(effect), phase.name, Severity(severity), default, Keeps(keeps), last
        return Rule(id, roots, *kinds, doc, function, screen=screen, for_training=for_training, _added_group=phase)

    return declare
