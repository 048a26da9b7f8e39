"""What the commands return."""

from __future__ import annotations

import functools
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from .engine import Finding, Severity, Step
from .errors import RejectedError
from .files import Document
from .memcpy import Memcpy
from .verify import Verdict


@dataclass(kw_only=True)
class Report:
    """The findings of `check`."""

    findings: list[Finding]
    memcpy: Memcpy | None = None
    """With a `cuda` target: the copies of the model that was checked, or of the result of `fix`."""
    _strict: bool = field(repr=False)

    @property
    def _objections(self) -> list[Finding]:
        failing = (Severity.ERROR, Severity.WARNING) if self._strict else (Severity.ERROR,)
        return [finding for finding in self.findings if finding.severity in failing]

    @property
    def ok(self) -> bool:
        """Whether the command exits with status 0."""
        return not self._objections

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        document: dict[str, Any] = {"ok": self.ok, "findings": [asdict(finding) for finding in self.findings]}
        if self.memcpy:
            document["memcpy"] = self.memcpy.counts
            document["memcpy_estimate"] = self.memcpy.estimate or None
            document["copies"] = [asdict(copy) for copy in self.memcpy.copies]
        return document


@dataclass(kw_only=True)
class Comparison(Report):
    """The verdict of `compare`."""

    verdict: Verdict
    checked: list[str]
    """What was run, in sentences."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"verdict": self.verdict, "checked": self.checked}


@dataclass(kw_only=True)
class Result(Comparison):
    """The outcome of `fix`. Its findings are those that remain."""

    steps: list[Step]
    dropped: list[str]
    """The rules whose steps verification took back."""
    folded_parameters: list[str]
    """Named weights of the original that the result no longer has."""
    operators_before: Counter[str]
    operators_after: Counter[str]
    memcpy_before: Memcpy | None = None
    _document: Document = field(repr=False)

    @functools.cached_property
    def model(self) -> Any:
        """The fixed model, of the kind that was given. For a path it is a `ModelProto`, with its weights in memory."""
        return self._document.export()

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model in the layout that it came in. A result that is not `ok` needs `force`."""
        if not self.ok and not force:
            raise RejectedError(f"{path} was not written. {self._objections[0].message}")
        self._document.save(path)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "dropped": self.dropped,
            "steps": dict(Counter(step.rule for step in self.steps)),
            "folded_parameters": self.folded_parameters,
            "operators": {"before": dict(self.operators_before), "after": dict(self.operators_after)},
            **({"memcpy_before": self.memcpy_before.counts} if self.memcpy_before else {}),
        }
