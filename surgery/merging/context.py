"""What both kinds of merge work with, and their way into the pipeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .. import commands
from ..engine import Finding, Rule, Severity
from ..files import Sample
from ..graph import nodes_of, operator_of
from ..pipeline.options import Options
from ..pipeline.results import Result
from ..runtime import Runner
from ..verify import Verdict
from .traces import Dimension, TraceFile, remark

if TYPE_CHECKING:
    from ..reporting import Page

_FOR_RUNNING = ("ops_libraries", "verify", "rtol", "atol", "time_limit", "progress")


@dataclass(frozen=True)
class Job:
    traces: Sequence[TraceFile]
    dimensions: Sequence[Dimension]
    given: Sequence[Sample]
    runner: Runner
    options: Options
    """Without `shapes` and `samples`."""
    page: Page | None = None

    @property
    def verifies(self) -> bool:
        return self.options.verify

    def finish(self, base: TraceFile, references: Sequence[Sample], own: Iterable[Rule] = (), **more: Any) -> Result:
        """Run the whole pipeline on the trace that becomes the result."""
        for trace in self.traces:
            base.document.adopt(trace.document)
        rules, samples = [*own, *self.options.rules], [*references, *self.given]
        return commands.run_fix(base.document, replace(self.options, rules=rules, samples=samples, **more), self.page)

    def prepare(self, trace: TraceFile, rules: Sequence[str | Rule], **more: Any) -> Result:
        """Apply only these rules to a trace, in place."""
        kept = {name: getattr(self.options, name) for name in _FOR_RUNNING}
        options = Options(**kept | more, rules=rules, skip=["all", *self.options.skip])
        return commands.run_fix(trace.document, options, self.page)

    def refused(self, why: str, findings: Sequence[Finding] = ()) -> Result:
        operators = Counter(map(operator_of, nodes_of(self.traces[0].model)))
        return Result(
            findings=[remark(why, Severity.ERROR), *findings],
            verdict=Verdict.FAILED,
            checked=[],
            steps=[],
            dropped=[],
            folded_parameters=[],
            operators_before=operators,
            operators_after=operators,
            _document=self.traces[0].document,
            _strict=False,
        )


def reported(result: Result, findings: Iterable[Finding], compared: Mapping[str, int]) -> Result:
    """With merge's own findings, and with how many inputs of each trace the result was held to."""
    unseen = [remark(f"Not verified against {label}: {_NO_INPUT}") for label, count in compared.items() if not count]
    seen = ", ".join(f"{label} on {count} inputs" for label, count in compared.items() if count)
    merged = dict.fromkeys([*findings, *unseen, *result.findings])
    return replace(
        result,
        findings=sorted(merged, key=lambda finding: list(Severity).index(finding.severity)),
        verdict=Verdict.UNCHECKED if unseen and result.verdict is Verdict.PASSED else result.verdict,
        checked=[f"Expected outputs come from {seen}."] * bool(seen) + result.checked,
    )


_NO_INPUT = "no input was found on which it is a reference. Give --samples with expected outputs."
