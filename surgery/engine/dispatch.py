"""Which rules a node is offered to: by its operator, and then by the rules' screens."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ..graph import operator_of
from .drafting.reader import Reader
from .rule import ANY, Rule, Screen


class Dispatch:
    def __init__(self, rules: Sequence[Rule], op: Reader | None) -> None:
        """Without `op`, no screen is asked."""
        self._rules, self._op = rules, op
        self._by_operator: dict[str, tuple[list[Rule], list[Screen], dict[tuple[bool, ...], list[Rule]]]] = {}

    def rules_for(self, node: ir.Node) -> list[Rule]:
        operator = operator_of(node)
        if operator not in self._by_operator:
            rules = [rule for rule in self._rules if operator in rule.roots or ANY in rule.roots]
            self._by_operator[operator] = rules, list(dict.fromkeys(rule.screen for rule in rules if rule.screen)), {}
        rules, screens, by_answers = self._by_operator[operator]
        if not screens or self._op is None:
            return rules
        known, ask = self._op._screened[node], self._op.passes
        answers = tuple([known[screen] if screen in known else ask(screen, node) for screen in screens])
        if answers not in by_answers:
            by_answers[answers] = [rule for rule in rules if not rule.screen or answers[screens.index(rule.screen)]]
        return by_answers[answers]
