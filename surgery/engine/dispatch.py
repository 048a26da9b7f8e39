"""Which rules a node is offered to: by its operator, and then by the rules' screens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from ..errors import Refusal
from ..graph import operator_of
from .rule import ANY, Rule, Screen


class _Answers:
    """Of one node. Each screen has a bit, so that a single test tells whether all have been asked."""

    __slots__ = ("asked", "operator", "passed")

    def __init__(self, node: ir.Node) -> None:
        self.operator, self.asked, self.passed = operator_of(node), 0, 0


class Screening(dict[ir.Node, _Answers]):
    """The answers that screens have given."""

    def __init__(self, op: Any) -> None:
        self._op = op
        self.bits: defaultdict[Screen, int] = defaultdict(lambda: 1 << len(self.bits))

    def __missing__(self, node: ir.Node) -> _Answers:
        answers = self[node] = _Answers(node)
        return answers

    def passes(self, screen: Screen, node: ir.Node) -> bool:
        answers, bit = self[node], self.bits[screen]
        if not answers.asked & bit:
            self.ask(node, answers, {bit: screen})
        return bool(answers.passed & bit)

    def ask(self, node: ir.Node, answers: _Answers, screens: Mapping[int, Screen]) -> None:
        op = self._op
        outer, op.graph = op.graph, node.graph
        for bit, screen in screens.items():
            if not answers.asked & bit:
                try:
                    if screen(node, op):
                        answers.passed |= bit
                except Refusal:
                    pass
                except Exception:  # the rule must hear of it, so that it is reported
                    answers.passed |= bit
                answers.asked |= bit
        op.graph = outer

    def forget(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self.pop(node, None)


class Dispatch:
    def __init__(self, rules: Sequence[Rule], screening: Screening, asks_screens: bool) -> None:
        self._rules, self._screening, self._asks_screens = rules, screening, asks_screens
        self._by_operator: dict[str, tuple[list[Rule], dict[int, Screen], int, dict[int, list[Rule]]]] = {}

    def rules_for(self, node: ir.Node) -> list[Rule]:
        answers = self._screening[node]
        if answers.operator not in self._by_operator:
            self._meet(answers.operator)
        rules, screens, bits, by_answers = self._by_operator[answers.operator]
        if bits & ~answers.asked:
            self._screening.ask(node, answers, screens)
        if (passed := answers.passed & bits) not in by_answers:
            by_answers[passed] = [
                each for each in rules if not each.screen or passed & self._screening.bits[each.screen]
            ]
        return by_answers[passed]

    def _meet(self, operator: str) -> None:
        rules = [rule for rule in self._rules if operator in rule._root_set or ANY in rule._root_set]
        bits = self._screening.bits
        screens = {bits[rule.screen]: rule.screen for rule in rules if rule.screen and self._asks_screens}
        self._by_operator[operator] = rules, screens, sum(screens), {sum(screens): rules}
