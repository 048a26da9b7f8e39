"""Why a rule did not fire, from the refusals in the trace."""

from __future__ import annotations

import linecache
from collections import defaultdict
from dataclasses import dataclass, field

import onnx_ir as ir

from ..engine import Engine, Refused, Rule, label_of, nested, operator_of
from ..engine.rule import ANY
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


def reason_at(rule: Rule, name: str, engine: Engine) -> Reason:
    trace, nodes = engine.trace, bearers(name, every_node(engine))
    if not nodes:
        raise absent(name, engine)
    labels = set(map(label_of, nodes))
    if fired := [step.number for step in trace.steps if step.rule == rule.id and step.node in labels]:
        return Reason(name, f"It fires at step {fired[0]}.", fired=True)
    refusals = trace.refusals[rule.id]
    # A pass refuses a whole graph, or a value that it has picked.
    wholes = [engine.model, *(node.graph for node in nodes)]
    for subjects in ([*nodes, *(value for node in nodes for value in node.outputs)], wholes):
        if found := [refusals[subject] for subject in subjects if subject in refusals]:
            return _refusal(name, max(found, key=lambda refused: refused.after_step), [])
    return Reason(name, _why_untried(rule, nodes, engine))


def _why_untried(rule: Rule, nodes: list[ir.Node], engine: Engine) -> str:
    operators = list(dict.fromkeys(map(operator_of, nodes)))
    if not rule.is_pass and ANY not in rule.roots and set(operators).isdisjoint(rule.roots):
        return f"It looks only at {rule.looks_at}, and the node is {' and then '.join(operators)}."
    seen = {node for node in nodes if rule.is_pass or {ANY, operator_of(node)} & set(rule.roots)}
    for step in engine.trace.steps:
        if not seen.isdisjoint(nested(step._edit.removed)):
            return f"Step {step.number} ({step.rule}) removed the node before the rule came to it."
    return f"It is a pass over {rule.looks_at}, and went by the node without giving a reason."


def nearest_misses(rule: Rule, engine: Engine) -> list[Reason]:
    """One for each line that refused. A later line means that more conditions held, so it comes first."""
    groups: defaultdict[object, list[tuple[str, Refused]]] = defaultdict(list)
    fired = {step.node for step in engine.trace.steps if step.rule == rule.id}
    for subject, refused in engine.trace.refusals[rule.id].items():
        if label_of(subject) not in fired:
            # A pattern refuses at one line for any cause, and the engine at none of the rule's.
            key = refused.lines if len(refused.lines) > 1 else (refused.lines, _without_names(refused.reason))
            groups[key].append((label_of(subject), refused))
    ranked = sorted(groups.values(), key=lambda group: (_progress(group[0][1]), -len(group)), reverse=True)
    return [_refusal(*first, [label for label, _ in others]) for first, *others in ranked]


def _without_names(reason: str) -> str:
    """Reasons that differ only in names or numbers are one."""
    return " ".join(word for word in reason.split() if word.isalpha() and len(word) > 1)


def _progress(refused: Refused) -> tuple[bool, list[int]]:
    """With no line of the rule's, it ran to its end, and the engine turned down what it returned."""
    return not refused.lines, [number for _, number in refused.lines]


def _refusal(name: str, refused: Refused, alike: list[str]) -> Reason:
    source = [SourceLine(file, number, _statement(file, number)) for file, number in refused.lines]
    when = f"after step {refused.after_step}" if refused.after_step else "in the original"
    return Reason(name, f"Refused {when}: {refused.reason.rstrip('.')}.", source=source, alike=alike)


def _statement(file: str, number: int) -> str:
    """With the lines that it runs on to, and for a `raise` with the test that guards it."""
    lines = [linecache.getline(file, number).strip()]
    while len(lines) < 6 and (code := "".join(lines)).count("(") > code.count(")"):
        lines.append(linecache.getline(file, number + len(lines)).strip())
    if lines[0].startswith("raise ") and (guard := linecache.getline(file, number - 1).strip()).endswith(":"):
        lines.insert(0, guard)
    return " ".join(lines)
