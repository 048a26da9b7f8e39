"""Results as a few lines for a person: grouped by rule, never one line for each node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.filesize import decimal

from ..engine import Finding, Rule, Severity
from ..pipeline.other_ids import MEMCPY
from ..pipeline.results import REPAIRED, Comparison, Port, Report, Result
from ..words import abridged, counted, some
from .lines import Indented, Lines, Table, Text, text

if TYPE_CHECKING:
    from ..pipeline.target_checks.memcpy import Memcpy
    from ..precision.conversion import Precision

_COLOURS = {
    "error": "red",
    "failed": "red",
    "warning": "yellow",
    "unchecked": "yellow",
    "passed": "green",
    "info": "blue",
}
_EXAMPLES, _LAYERS = 3, 5
_CAUSES = 10  # each finding about copies is a whole group already


def of_check(report: Report, lists_all: bool = False) -> Lines:
    yield of_faults(report.findings)
    yield from of_findings([each for each in report.findings if lists_all or not _is_tidying(each)], lists_all)
    yield from _memcpy(report.memcpy)
    rules = Counter(finding.rule for finding in report.findings if _is_tidying(finding))
    if rules and not lists_all:
        names = some([rule for rule, _ in rules.most_common()], 2)
        yield text(f"`surgery fix` would tidy {counted(rules.total(), 'place')} ({names}); --all lists them.", "dim")


def of_faults(findings: Sequence[Finding]) -> Text:
    """Whether anything is wrong, in one line."""
    faults = [finding for finding in findings if finding.severity is not Severity.INFO]
    if not faults:
        return text("Found nothing wrong.", "bold green")
    counts = Counter(fault.severity for fault in faults)
    found = " and ".join(counted(counts[severity], severity) for severity in Severity if counts[severity])
    return text(f"Found {found}.", f"bold {_COLOURS['error' if counts[Severity.ERROR] else 'warning']}")


def _is_tidying(finding: Finding) -> bool:
    return finding.severity is Severity.INFO and finding.message.endswith(REPAIRED)


def of_comparison(comparison: Comparison, is_held_back: bool = False) -> Lines:
    """`is_held_back`: it was not written, since another model of its folder failed."""
    yield from _errors(comparison)
    yield from of_findings(comparison.findings)
    if is_held_back and comparison.verdict == "passed":
        yield text("Verified, but held back with the models that failed.", "bold")
    else:
        yield text("Verdict: ", "bold") + text(comparison.verdict, f"bold {_COLOURS[comparison.verdict]}")
    yield from (Indented(text(sentence)) for sentence in comparison.checked)


def of_fix(result: Result, written: str | None) -> Lines:
    yield from of_steps(result)
    yield from of_product(result, written)


def of_steps(result: Result) -> Lines:
    steps = Counter((step.rule, step.effect) for step in result.steps)
    if steps:
        yield Table(
            (text(str(n), "bold"), text(rule, "cyan"), text(effect, "dim")) for (rule, effect), n in steps.items()
        )
    else:
        yield text("No step was kept." if result.dropped else "No rule applies.")
    before, after = result.operators_before, result.operators_after
    changes = sorted((op for op in before | after if before[op] != after[op]), key=lambda op: after[op] - before[op])
    detail = some([f"{op} {before[op]} -> {after[op]}" for op in changes], 5)
    yield text(f"Nodes: {before.total()} -> {after.total()}", "bold") + text(f"  ({detail})" if changes else "", "dim")
    yield from _memcpy(result.memcpy, result.memcpy_before)
    yield from _precision(result.precision) if result.precision else ()
    if result.timing:
        yield text(str(result.timing))
    if result._hint_on_training:
        yield text(result._hint_on_training)


def _precision(precision: Precision) -> Lines:
    before, after = precision.bytes_before, precision.bytes_after
    forms = ", ".join(f"{count} {form}" for form, count in precision.forms.items())
    sizes = f"Weights: {decimal(before)} -> {decimal(after)}, {after / max(before, 1):.2f} of the size"
    yield text(sizes, "bold") + text(f"  (layers: {forms})" if forms else "", "dim")
    if wide := precision.wide:
        yield text(f"{counted(len(wide), 'layer')} stayed wider{'; --json lists all' * (len(wide) > _LAYERS)}:")
        yield Indented(Table((text(each.node, "cyan"), text(f"{each.form}: {each.why}")) for each in wide[:_LAYERS]))


def _errors(comparison: Comparison) -> Lines:
    """The first output, which is mostly the one that counts, and the worst of the others."""
    first, others = comparison.errors[:1], sorted(comparison.errors[1:], key=lambda each: -each.error)
    yield from map(text, abridged([str(each) for each in (*first, *others)], _EXAMPLES))
    if sources := comparison.sources[:_LAYERS]:
        yield text("These nodes add the most error:")
        yield Indented(Table((text(f"{x.added:.2g}", "bold"), text(x.operator), text(x.node, "cyan")) for x in sources))


def of_product(product: Comparison, written: str | None) -> Lines:
    yield from of_comparison(product)
    yield of_writing(written)


def of_ports(inputs: Sequence[Port], outputs: Sequence[Port], most: int) -> Table:
    rows = []
    for role, ports in (("input", inputs), ("output", outputs)):
        for port in ports[:most]:
            sizes = "" if port.shape is None else f"[{', '.join('?' if n is None else str(n) for n in port.shape)}]"
            rows.append((text(role, "dim"), text(port.name, "cyan"), text(port.type + sizes)))
        if len(ports) > most:
            rows.append((text(role, "dim"), text(f"and {len(ports) - most} more", "dim"), text("")))
    return Table(rows)


def of_writing(written: str | None) -> Text:
    return text(f"Wrote {written}") if written else text("Nothing was written. --force writes it anyway.", "red")


def of_rules(rules: Sequence[Rule]) -> Lines:
    if not rules:
        yield text("No rule of this group is installed.")
    yield Table(
        (text(rule.group, "dim"), text(rule.id, "cyan"), text(rule.summary + ("" if rule.default else " (opt-in)")))
        for rule in rules
    )


def of_rule(rule: Rule) -> Lines:
    yield text(rule.id, "bold cyan")
    use = "on by default" if rule.default else f"off unless {rule.switch}"
    yield text(f"Group {rule.group}, effect {rule.effect}, {use}. Looks at {rule.looks_at}.", "dim")
    for paragraph in rule.doc.split("\n\n"):
        yield text("")
        yield text(" ".join(paragraph.split()))


def of_other_id(name: str, meaning: str) -> Lines:
    yield text(name, "bold cyan")
    yield text("This is no rule, so --rule and --skip do not take it.", "dim")
    yield text("")
    yield text(meaning)


def _memcpy(memcpy: Memcpy | None, before: Memcpy | None = None) -> Lines:
    if memcpy is None:
        return
    states = [before, memcpy] if before else [memcpy]
    plain, default = (" -> ".join(str(each.counts[level]) for each in states) for level in memcpy.counts)
    counts = f"Memcpy nodes: {plain} with optimizations off, {default} by default"
    yield text(counts, "bold") + text(f"  (predicted for onnxruntime {memcpy.release})", "dim")
    if memcpy.estimate:
        yield Indented(text(f"The default count is an estimate: {memcpy.estimate}."))


def of_findings(findings: Sequence[Finding], lists_all: bool = False) -> Lines:
    groups: defaultdict[tuple[str, str], defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings:
        groups[finding.severity, finding.rule][finding.message].append(finding.node)
    tracebacks = {(finding.rule, finding.message): finding.traceback for finding in findings}
    for (severity, rule), messages in groups.items():
        total = sum(map(len, messages.values()))
        count = f" x{total}" if total > 1 else ""
        yield text(severity, f"bold {_COLOURS[severity]}") + text(f" {rule}", "cyan") + text(count)
        most = len(messages) if lists_all else _CAUSES if rule == MEMCPY else _EXAMPLES
        for message, nodes in list(messages.items())[:most]:
            yield Indented(text(message))
            yield from (Indented(Indented(text(line, "dim"))) for line in tracebacks.get((rule, message), ()))
            if places := list(dict.fromkeys(filter(None, nodes))):
                yield Indented(text(f"at {some(places, len(places) if lists_all else _EXAMPLES)}", "dim"))
        if len(messages) > most:
            yield Indented(text(f"and {len(messages) - most} more; --json lists all", "dim"))
