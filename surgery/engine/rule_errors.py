"""A rule that raises, and one that changes the model behind the editor's back."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ..errors import UsageError
from ..graph import graphs_of, label_of, nodes_of
from .rule import Rule, Severity
from .trace import Finding, Trace

_DEEPEST_TRACEBACK = 12


class Meddled(UsageError):
    """Undo no longer leads back to the original, so nothing can be verified."""

    def __init__(self, who: str, what: str) -> None:
        super().__init__(f"{who} changed {what} in place. A rule only drafts with `op`, and returns the replacement.")


def crash(rule: Rule, node: str, error: BaseException) -> Finding:
    """The traceback begins in the rule's own code, and has none of our frames."""
    frames: list[Any] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "surgery" and (frames or not frame.f_code.co_filename.endswith("_rewrite_rule.py")):
            frames.append((frame, line))
    lines = []
    for entry in traceback.StackSummary.extract(iter(frames[-_DEEPEST_TRACEBACK:])):
        lines += [
            f'File "{entry.filename}", line {entry.lineno}, in {entry.name}',
            *[f"  {entry.line}"] * bool(entry.line),
        ]
    cause = f"{type(error).__name__}: {error}".rstrip(": .")
    message = f"The rule raised {cause}. Nothing was changed there; the graph is malformed, or the rule has a bug."
    return Finding(rule.id, Severity.WARNING, node, message, (*lines, type(error).__name__))


def once_per_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Of the crashes of a rule with one traceback, the first stands for all."""
    firsts: dict[object, Finding] = {}
    counts: Counter[object] = Counter()
    for index, finding in enumerate(findings):
        cause = (finding.rule, finding.traceback) if finding.traceback else index
        firsts.setdefault(cause, finding)
        counts[cause] += 1
    return [
        replace(first, message=f"{first.message} It did so at {counts[cause]} nodes.") if counts[cause] > 1 else first
        for cause, first in firsts.items()
    ]


@functools.lru_cache(maxsize=1024)
def is_stranger(rule: Rule) -> bool:
    """Whether code that is not ours gets the model's own nodes."""
    return (getattr(rule.function, "__module__", None) or "").partition(".")[0] not in ("surgery", "surgery_rules")


def call_watched(rule: Rule, node: ir.Node, op: object) -> Any:
    """Call a rule, and stop if it changes the node or one beside it."""
    if not is_stranger(rule):
        return rule.function(node, op)
    around = [node, *node.predecessors(), *node.successors()]
    before = [_marks(each) for each in around]
    try:
        return rule.function(node, op)
    finally:
        for each, marks in zip(around, before, strict=True):
            if _marks(each) != marks:
                raise Meddled(f"the rule {rule.id}", f"the node {label_of(each)}")


@contextlib.contextmanager
def original_watched(model: ir.Model, trace: Trace, rules: Sequence[Rule]) -> Iterator[None]:
    """Stop at the end if undo no longer gives the original. This finds the changes that are further off."""
    strangers = [rule.id for rule in rules if is_stranger(rule)]
    before = _original(model, trace) if strangers else None
    yield
    if strangers and _original(model, trace) != before:
        raise Meddled(f"the rule {' or '.join(strangers)}", "the model")


def _original(model: ir.Model, trace: Trace) -> object:
    position = trace.position
    trace.go_to(0)
    graphs = [
        (_values((*graph.inputs, *graph.outputs)), dict(graph.initializers), dict(graph.opset_imports))
        for graph in graphs_of(model)
    ]
    nodes = {node: _marks(node) for node in nodes_of(model)}
    trace.go_to(position)
    return graphs, nodes


def _marks(node: ir.Node) -> object:
    return node.graph, node.op_identifier(), dict(node.attributes), _values((*node.inputs, *node.outputs))


def _values(values: Iterable[ir.Value | None]) -> object:
    return [value and (value, value.name, value.const_value) for value in values]
