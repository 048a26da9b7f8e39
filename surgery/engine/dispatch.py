"""Which rules a node is offered to: by its operator, and then by the rules' screens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from ..errors import Refusal
from ..graph import operator_of
from .rule import ANY, Rule, Screen


class Screening:
    """The answers of screens. Each screen has a bit, so that one test tells whether a node has all that are needed."""

    def __init__(self, ask: Callable[[Screen, ir.Node], Any]) -> None:
        self._ask = ask
        self._bits: dict[Screen, int] = {}
        self._answers: dict[ir.Node, tuple[int, int]] = {}
        """The screens that were asked, and those that the node has passed."""

    def bits_of(self, screens: Sequence[Screen]) -> dict[int, Screen]:
        return {self._bits.setdefault(screen, 1 << len(self._bits)): screen for screen in screens}

    def passed(self, node: ir.Node, wanted: int, screens: dict[int, Screen]) -> int:
        """Of the `wanted` bits, which are those of `screens`."""
        asked, passed = self._answers.get(node, _UNASKED)
        if wanted & ~asked:
            for bit, screen in screens.items():
                try:
                    passed |= bit if not asked & bit and self._ask(screen, node) else 0
                except Refusal:
                    pass
                except Exception:  # the rule must hear of it, so that it is reported
                    passed |= bit
            self._answers[node] = asked | wanted, passed
        return passed & wanted

    def passes(self, screen: Screen, node: ir.Node) -> bool:
        bit = self._bits.get(screen) or sum(self.bits_of([screen]))
        return bool(self.passed(node, bit, {bit: screen}))

    def forget(self, nodes: Sequence[ir.Node] | None = None) -> None:
        if nodes is None:
            self._answers.clear()
        for node in nodes or ():
            self._answers.pop(node, None)


_UNASKED = 0, 0


class _Offer:
    """The rules of one operator."""

    def __init__(self, rules: list[Rule], screening: Screening | None) -> None:
        self.rules = rules
        self.screens = screening.bits_of([rule.screen for rule in rules if rule.screen]) if screening else {}
        self.wanted = sum(self.screens)
        self.by_answers: dict[int, list[Rule]] = {}


class Dispatch:
    def __init__(self, rules: Sequence[Rule], screening: Screening | None) -> None:
        """Without `screening`, no screen is asked."""
        self._rules, self._screening = rules, screening
        self._offers: dict[str, _Offer] = {}

    def rules_for(self, node: ir.Node) -> list[Rule]:
        operator = operator_of(node)
        if not (offer := self._offers.get(operator)):
            rules = [rule for rule in self._rules if operator in rule.roots or ANY in rule.roots]
            offer = self._offers[operator] = _Offer(rules, self._screening)
        if not offer.wanted or not self._screening:
            return offer.rules
        passed = self._screening.passed(node, offer.wanted, offer.screens)
        if passed not in offer.by_answers:
            screens = {None, *(screen for bit, screen in offer.screens.items() if passed & bit)}
            offer.by_answers[passed] = [rule for rule in offer.rules if rule.screen in screens]
        return offer.by_answers[passed]
