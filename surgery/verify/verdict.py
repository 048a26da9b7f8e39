"""What a verification has to say."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from ..engine import Finding, Severity

VERIFY = "verify"


class Verdict(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


@dataclass
class Verification:
    checked: list[str] = field(default_factory=list)
    """What was run, in sentences."""
    findings: list[Finding] = field(default_factory=list)
    verdict: Verdict = Verdict.PASSED
    is_doubtful: bool = False
    """Nothing is wrong, but another answer to the rules' guesses may do better."""

    def warn(self, message: str, node: str = "") -> None:
        self.findings.append(Finding(VERIFY, Severity.WARNING, node, message))

    def cannot_check(self, why: str) -> None:
        self.warn(f"Not verified: {why}")
        if self.verdict is Verdict.PASSED:
            self.verdict = Verdict.UNCHECKED

    def fail(self, message: str, node: str = "") -> None:
        self.findings.append(Finding(VERIFY, Severity.ERROR, node, message))
        self.verdict = Verdict.FAILED
