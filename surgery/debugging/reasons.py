"""Why a rule did not fire, from the refusals in the trace."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from ..engine import Engine, Refused, Rule, Step
from ..engine.rule import ANY
from ..graph import label_of, nested, operator_of, origin_of
from .lookup import absent, bearers, every_node


@dataclass(frozen=True)
class SourceLine:
    file: str
    number: int
    code: str


@dataclass(frozen=True)
class Reason:
    """What became of a rule at a node."""

    node: str
    words: str
    fired: bool = False
    source: list[SourceLine] = field(default_factory=list)
    """The calls in the rule's code that led to the refusal. The last is the condition."""
    alike: list[str] = field(default_factory=list)
    """The other nodes that it refused at the same line."""


@dataclass(frozen=True)
class Inquiry:
    rule: Rule
    engine: Engine
    code: Mapping[str, list[str]]
    """The lines of the rule files, as they were run."""

    def at(self, name: str) -> list[Reason]:
        """One reason for each node of the original that has this name, or whose replacement has."""
        lineages: defaultdict[ir.Node, list[ir.Node]] = defaultdict(list)
        for node in bearers(name, every_node(self.engine)):
            lineages[origin_of(node)].append(node)
        if not lineages:
            raise absent(name, self.engine)
        return list({each.words: each for nodes in lineages.values() for each in [self._at(name, nodes)]}.values())

    def _at(self, name: str, nodes: list[ir.Node]) -> Reason:
        own = [*nodes, *(value for node in nodes for value in node.outputs)]
        if fired := [step.number for step in self._steps if step._subject in own]:
            return Reason(name, f"It fires at step {fired[0]}.", fired=True)
        refusals = self.engine.trace.refusals[self.rule.id]
        # A pass refuses a whole graph, or a value that it has picked.
        for subjects in (own, [self.engine.model, *(node.graph for node in nodes)]):
            if found := [refusals[subject] for subject in subjects if subject in refusals]:
                return self._refusal(name, max(found, key=lambda refused: refused.after_step), [])
        return Reason(name, _why_untried(self.rule, nodes, self.engine))

    @property
    def _steps(self) -> list[Step]:
        return [step for step in self.engine.trace.steps if step.rule == self.rule.id]

    def nearest_misses(self) -> list[Reason]:
        """One for each line that refused. A later line means that more conditions held, so it comes first."""
        groups: defaultdict[object, list[tuple[str, Refused]]] = defaultdict(list)
        fired = {step._subject for step in self._steps}
        for subject, refused in self.engine.trace.refusals[self.rule.id].items():
            if subject not in fired:
                # A pattern refuses at one line for any cause, and the engine at none of the rule's.
                key = refused.lines if len(refused.lines) > 1 else (refused.lines, _without_names(refused.reason))
                groups[key].append((label_of(subject), refused))
        ranked = sorted(groups.values(), key=lambda group: (_progress(group[0][1]), -len(group)), reverse=True)
        return [self._refusal(*first, [label for label, _ in others]) for first, *others in ranked]

    def _refusal(self, name: str, refused: Refused, alike: list[str]) -> Reason:
        source = [
            SourceLine(file, number, _statement(self.code.get(file) or linecache.getlines(file), number))
            for file, number in refused.lines
        ]
        when = f"after step {refused.after_step}" if refused.after_step else "in the original"
        return Reason(name, f"Refused {when}: {refused.reason.rstrip('.')}.", source=source, alike=alike)


def _why_untried(rule: Rule, nodes: list[ir.Node], engine: Engine) -> str:
    operators = list(dict.fromkeys(map(operator_of, nodes)))
    if not rule.is_pass and ANY not in rule.roots and set(operators).isdisjoint(rule.roots):
        return f"It looks only at {rule.looks_at}, and the node is {' and then '.join(operators)}."
    seen = {node for node in nodes if rule.is_pass or {ANY, operator_of(node)} & set(rule.roots)}
    for step in engine.trace.steps:
        if not seen.isdisjoint(nested(step._edit.removed)):
            return f"Step {step.number} ({step.rule}) removed the node before the rule came to it."
    return f"It is a pass over {rule.looks_at}, and went by the node without giving a reason."


def _without_names(reason: str) -> str:
    """Reasons that differ only in names or numbers are one."""
    return " ".join(word for word in reason.split() if word.isalpha() and len(word) > 1)


def _progress(refused: Refused) -> tuple[bool, list[int]]:
    """With no line of the rule's, it ran to its end, and the engine turned down what it returned."""
    return not refused.lines, [number for _, number in refused.lines]


def _statement(code: list[str], number: int) -> str:
    """With the lines that it runs on to, and for a `raise` with the test that guards it."""
    words = ""
    for line in code[number - 1 : number + 5]:
        words = f"{words} {line.strip()}".lstrip()
        if words.count("(") <= words.count(")"):
            break
    guard = "".join(code[number - 2 : number - 1]).strip()
    return f"{guard} {words}" if words.startswith("raise ") and guard.endswith(":") else words
