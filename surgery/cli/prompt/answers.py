"""The debugger's answers, as lines for a person."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...debugging.nodes import Origin, Port, Surroundings
from ...debugging.reasons import Reason
from ...debugging.values import Reading
from ...engine import NodeView, Step, StepView, Tally
from ...words import counted, some
from ..lines import Indented, Lines, Table, Text, text

_MOST_LINES, _MOST_NEIGHBOURS, _MOST_MISSES, _MOST_NUMBERS = 20, 4, 5, 8
_SHORTEST_PREFIX = 8


def _first(lines: Sequence[Any], most: int = _MOST_LINES) -> Iterator[Any]:
    yield from lines[:most]
    if len(lines) > most:
        yield text(f"and {len(lines) - most} more", "dim")


def _headline(step: Step) -> Text:
    rule = text(f"Step {step.number} ", "bold") + text(step.rule, "bold cyan") + text(f" {step.effect}", "dim")
    return rule + text(f" at {step.node}" if step.node else "")


def of_steps(steps: Sequence[Step]) -> Lines:
    yield from _first([_headline(step) for step in steps])


def of_step(view: StepView) -> Lines:
    """A diff. Exporters' names are long paths, so the step's own folder is written once."""
    yield _headline(view.step)
    yield Indented(text(view.step.fault, "dim"))
    folder = view.step.node[: view.step.node.rfind("/") + 1]
    before, after = ([str(node) for node in side] for side in (view.before, view.after))
    if len(folder) >= _SHORTEST_PREFIX and any(folder in line for line in before + after):
        before, after = ([line.replace(folder, "./") for line in side] for side in (before, after))
        yield Indented(text(f"./ is {folder}", "dim"))
    same = set(before) & set(after)
    yield from _first([text(f"- {line}", "red") for line in before if line not in same])
    yield from _first([text(f"+ {line}", "green") for line in after if line not in same])
    yield from _first([text(f"  {line}", "dim") for line in after if line in same], _MOST_NEIGHBOURS)
    yield from _first([text(f"~ {note}", "yellow") for note in view.notes])


def of_reasons(reasons: Sequence[Reason]) -> Lines:
    for reason in reasons[:_MOST_MISSES]:
        yield text(reason.words, "green" if reason.fired else "bold")
        for line in reason.source:
            style = "yellow" if line is reason.source[-1] else "dim"
            yield Indented(text(f"{_near(line.file)}:{line.number}  ", "dim") + text(line.code, style))
        if reason.node:
            yield Indented(text(f"at {some([reason.node, *reason.alike], 2)}", "dim"))
    if len(reasons) > _MOST_MISSES:
        yield text(f"and {counted(len(reasons) - _MOST_MISSES, 'earlier condition')}", "dim")


def _near(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def _node(node: NodeView) -> Text:
    return text(node.name, "cyan") + text(f"  {node}")


def of_nodes(nodes: Sequence[NodeView]) -> Lines:
    yield from _first([_node(node) for node in nodes]) if nodes else [text("No node fits.")]


def of_surroundings(found: Surroundings) -> Lines:
    yield _node(found.node) + text(f"  inside {found.inside}" if found.inside else "", "dim")
    for side, word, ports in (("in ", "from", found.inputs), ("out", "to", found.outputs)):
        for port in ports:
            yield from _port(side, word, port)


def _port(side: str, word: str, port: Port) -> Lines:
    role = f"  ({port.role})" if port.role else ""
    yield Indented(text(f"{side} {port.name}  ", "bold") + text(port.facts, "green") + text(role, "dim"))
    neighbours = [text(f"{word} {node.operator} ", "dim") + text(node.name, "cyan") for node in port.neighbours]
    yield from (Indented(text("    ") + line) for line in _first(neighbours, _MOST_NEIGHBOURS))


def of_origin(origin: Origin) -> Lines:
    if origin.steps:
        yield from of_steps(origin.steps)
        yield text("Made from ", "bold") + text(some(origin.originals, _MOST_LINES) or "no node of the original")
    else:
        yield text("It is in the original.")
    if origin.rewired_by:
        steps = [f"{step.number} ({step.rule})" for step in origin.rewired_by]
        yield text(f"Its inputs were replaced by step {some(steps, 5)}.")


def of_readings(readings: Sequence[Reading]) -> Lines:
    yield text(f"On the input [{readings[0].sample}]", "dim")
    for reading in readings:
        when = text(f"After step {reading.position}: " if reading.position else "In the original: ", "bold")
        colour = "green" if reading.remark.startswith("equal") else "red"
        if reading.value is None:
            yield when + text(reading.remark)
        else:
            yield when + text(_described(reading.value)) + text(f"  {reading.remark}", colour)
            if reading.remark != "equal" and isinstance(reading.value, np.ndarray):
                numbers = map(str, reading.value.flat[:_MOST_NUMBERS])
                yield Indented(text(" ".join(numbers) + " ..." * (reading.value.size > _MOST_NUMBERS)))


def _described(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return f"a sequence or map of {len(value)}"
    kind = f"{value.dtype}{list(value.shape)}"
    if value.size <= 1 or value.dtype.kind in "OUSc":
        return kind
    finite = value[np.isfinite(value)].astype(np.float64)
    spread = f", {finite.min():.5g} to {finite.max():.5g}, mean {finite.mean():.5g}" if finite.size else ""
    return kind + spread + (f", {value.size - finite.size} not finite" if finite.size < value.size else "")


def of_tallies(tallies: Mapping[str, Tally]) -> Lines:
    """All that fired, and the slowest of the rest."""
    shown = {rule: each for rank, (rule, each) in enumerate(tallies.items()) if each.hits or rank < _MOST_MISSES}
    shown |= {rule: each for rule, each in tallies.items() if each.tries and len(tallies) <= _MOST_LINES}
    rows = [(rule, each.tries, each.hits, f"{1000 * each.seconds:.0f}") for rule, each in shown.items()]
    rest = [each for rule, each in tallies.items() if rule not in shown]
    if rest:
        totals = sum(each.tries for each in rest), 0, f"{1000 * sum(each.seconds for each in rest):.0f}"
        rows.append((counted(len(rest), "other rule"), *totals))
    head = [text(word, "bold") for word in ("rule", f"{'tries':>8}", f"{'hits':>8}", f"{'ms':>8}")]
    yield Table([head, *([text(rule, "cyan"), *(text(f"{cell:>8}") for cell in cells)] for rule, *cells in rows)])
