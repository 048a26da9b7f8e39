"""The sentence with which a page opens, and the command that it proposes."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..engine import Severity
from ..pipeline.results import REPAIRED, Comparison, Product, Report, Result, Training
from ..verify import Verdict
from ..words import counted

Flags = Sequence[Sequence[str]]
_VERDICTS = {
    Verdict.PASSED: "The result passed verification",
    Verdict.UNCHECKED: "The result was not fully verified",
    Verdict.FAILED: "The result failed",
}


@dataclass(frozen=True)
class Run:
    command: str
    models: Sequence[str]
    """Their paths."""
    flags: Flags = ()
    switches: Flags = ()
    """The options that would turn on rules which only reported."""
    suspect: str = ""
    """The tensor at which two models part most."""


def outcome_of(report: Report, run: Run, written: str | None) -> dict[str, str]:
    why, words = _next(report, run, written)
    return {"sentence": _sentence(report, run, written), "why": why, "next": shlex.join(["surgery", *words])}


def _sentence(report: Report, run: Run, written: str | None) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    faults = " and ".join(counted(counts[each], each) for each in (Severity.ERROR, Severity.WARNING) if counts[each])
    if not isinstance(report, Comparison):
        if run.command == "debug":
            return f"The rules leave {faults or 'no fault'}. This page shows no verification."
        return f"Found {faults or 'nothing wrong'}."
    if not isinstance(report, Product):
        subject = "The models agree" if run.models[1:] else "The model gives the expected outputs"
        states = {Verdict.PASSED: subject, Verdict.UNCHECKED: "It cannot be told whether the outputs are right"}
        return states.get(report.verdict, "The comparison failed") + f", with {faults}" * bool(faults) + "."
    if isinstance(report, Training):
        start = f"{'Interrupted after' if report.interrupted else 'Trained for'} {counted(report.steps, 'step')}"
        start += f", and the verdict on the gradient is '{report.verdict}'"
    else:
        start = _VERDICTS[report.verdict]
    return start + f", with {faults}" * bool(faults) + (f". Wrote {written}." if written else ". No model was written.")


def _next(report: Report, run: Run, written: str | None) -> tuple[str, list[str]]:
    """Why, and the words after `surgery`."""
    models = [f"./{path}" if path.startswith("-") else path for path in run.models]
    flags, output = ["=".join(flag) for flag in run.flags], written or "fixed.onnx"
    fixing = ["merge" if run.command == "merge" else "fix", *models, "-o", output, *flags]
    if isinstance(report, Training):
        if report.interrupted and report.checkpoint:
            return "To go on, add --resume to your command:", ["train", *models, f"--resume={report.checkpoint}"]
        if not written:
            return "To look for faults in the model:", ["check", *models]
        return "To make it ready for serving:", ["fix", written, "-o", "served.onnx", "--fast"]
    if run.switches:
        return "To repair what was only reported:", [*fixing, *(word for each in run.switches for word in each)]
    if isinstance(report, Result):
        return _after_fixing(report, run, fixing, flags, written)
    if isinstance(report, Comparison):
        if run.suspect and report.verdict is not Verdict.PASSED:
            return "To look at the worst tensor:", ["edit", models[-1], f"--expose={run.suspect}", "-o", "probe.onnx"]
        return "To compare on your own data:", ["compare", *models, "--samples", "samples.npz"]
    if run.command == "debug" or any(finding.message.endswith(REPAIRED) for finding in report.findings):
        return "To apply the rules, and verify them:", fixing
    errors = [finding.rule for finding in report.findings if finding.severity is not Severity.INFO]
    return (
        ("To learn more:", ["rules", errors[0]])
        if errors
        else ("To see where its time goes:", ["info", *models, "--profile"])
    )


def _after_fixing(
    result: Result, run: Run, fixing: list[str], flags: list[str], written: str | None
) -> tuple[str, list[str]]:
    original = fixing[1]
    if result.verdict is Verdict.UNCHECKED:
        if any(finding.rule == "guess" for finding in result.findings):
            return "To settle the guesses, name your module:", [*fixing, "--reference", "model.py:module"]
        return "To verify it on inputs and outputs of your own:", [*fixing, "--samples", "samples.npz"]
    if result.verdict is Verdict.PASSED:
        return ("To see where its time goes:", ["info", written, "--profile"]) if written else ("To write it:", fixing)
    if run.command == "merge":
        return "To see what is wrong with a trace:", ["check", original, "--dynamic"]
    stepwise = [flag for flag in flags if not flag.startswith(("--precision", "--max-error", "--tokenizer"))]
    return "To step through the repair:", ["debug", original, *stepwise]
