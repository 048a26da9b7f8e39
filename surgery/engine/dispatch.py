"""Which rules a node is offered to: by its operator, and then by the rules' screens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from .builder import Builder
from .rule import ANY, Refusal, Rule, Screen
from .walk import operator_of


class Screens:
    """A screen sees only a node and the facts of its values, so its answer stands until one of those changes."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self._answers: defaultdict[ir.Node, dict[Screen, bool]] = defaultdict(dict)

    def passes(self, screen: Screen, node: ir.Node) -> bool:
        answers = self._answers[node]
        if screen not in answers:
            assert node.graph is not None
            self._op.graph = node.graph
            try:
                answers[screen] = bool(screen(node, self._op))
            except Refusal:
                answers[screen] = False
            except Exception:  # the rule will meet it too, and be reported
                answers[screen] = True
        return answers[screen]

    def forget(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self._answers.pop(node, None)


class Dispatch:
    def __init__(self, rules: Sequence[Rule], screens: Screens | None) -> None:
        self._rules, self._screens = rules, screens
        self._by_operator: dict[str, tuple[list[Rule], list[Screen], dict[tuple[bool, ...], list[Rule]]]] = {}

    def rules_for(self, node: ir.Node) -> list[Rule]:
        operator = operator_of(node)
        if operator not in self._by_operator:
            rules = [rule for rule in self._rules if operator in rule.roots or ANY in rule.roots]
            self._by_operator[operator] = rules, list(dict.fromkeys(rule.screen for rule in rules if rule.screen)), {}
        rules, screens, by_answers = self._by_operator[operator]
        if not screens or self._screens is None:
            return rules
        answers = tuple([self._screens.passes(screen, node) for screen in screens])
        if answers not in by_answers:
            by_answers[answers] = [rule for rule in rules if not rule.screen or answers[screens.index(rule.screen)]]
        return by_answers[answers]
