"""What goes on the page of each command."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ..engine import Engine, Finding, Severity, Step
from ..errors import UsageError, WriteError
from ..files import Places, write_whole
from ..graph import label_of, nodes_of, operator_of
from ..pipeline.job import Job, operators_of
from ..pipeline.options import Progress
from ..pipeline.results import Comparison, Product, Report, Result, Training
from ..runtime import Runner
from ..verify import SampleSet
from ..verify.diagnosis.growth import error_growth
from ..verify.snapshot import Seeds, Snapshot
from .drawings import steps_of
from .markup import html_of
from .outcome import Flags, Run, outcome_of
from .placement import placement_of

PathLike = str | os.PathLike[str]
Data = dict[str, Any]


class Page:
    """Make it before the work, and give it the result while the runner is still open."""

    def __init__(self, path: PathLike, models: Iterable[object], progress: Progress, places: Places) -> None:
        given = [model for model in models if model is not None]
        places.require_file(path, "--report")
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"--report {path} must end in .html")
        self._path, self._progress = Path(path), progress
        self._paths = [os.fspath(model) if isinstance(model, str | os.PathLike) else None for model in given]
        self._operators: dict[str, str] = {}
        """Of each node that a finding may name."""
        self._drawn: dict[int, tuple[Step, Data]] = {}
        """By the identity of its edit, which a step keeps when it gets another number."""
        self._last: Data = {}

    def of_check(self, report: Report, job: Job) -> None:
        self._write(self._run("check", job, report), report, self._rewrites(job, ("now", "after fix")))

    def of_debug(self, report: Report, job: Job) -> None:
        self._write(self._run("debug", job, report), report, self._rewrites(job, ("before", "after")))

    def of_fix(self, result: Result, job: Job) -> None:
        self._write(self._run("fix", job, result), result, self._fixing(job))

    def take_in(self, job: Job) -> None:
        """One of the runs of `merge`. The last one gives all but the steps."""
        self._last = self._fixing(job)
        pairs = zip(job.engine.trace.steps, self._last["steps"], strict=True)
        self._drawn |= {id(step._edit): (step, drawn) for step, drawn in pairs}

    def of_merge(self, result: Result, flags: Flags) -> None:
        steps = [self._drawn[id(step._edit)][1] | {"number": step.number} for step in result.steps]
        counts = _operators([result.operators_before, result.operators_after], ("before", "after"))
        self._write(
            replace(self._run("merge"), flags=flags), result, (self._last if steps else {}) | counts | {"steps": steps}
        )

    def of_compare(self, comparison: Comparison, models: list[ir.Model], sample_set: SampleSet, runner: Runner) -> None:
        data = _operators([operators_of(model) for model in models], ("first", "second")[: len(models)])
        self._operators, run = _operators_by_node(models[-1]), self._run("compare")
        if len(models) == 2:
            first, second = (Snapshot(model, runner, Seeds()) for model in models)
            growth = error_growth(first, second, sample_set, self._progress)
            worst = max(growth.points, key=lambda point: point.added, default=None)
            data["growth"], run = asdict(growth), replace(run, suspect=worst.tensor if worst and worst.added else "")
        self._write(run, comparison, data)

    def of_train(self, training: Training) -> None:
        course = {
            "steps": training.steps,
            "device": training.device,
            "losses": [float(f"{loss:.6g}") for loss in training.losses],
            "validation": training.validation_losses,
            "trained": [(each.label, each.shape) for each in training.trained],
            "frozen": Counter(training.frozen.values()).most_common(),
        }
        self._write(self._run("train"), training, {"training": course})

    def _run(self, command: str, job: Job | None = None, report: Report | None = None) -> Run:
        run = Run(command, [path or "model.onnx" for path in self._paths])
        if not (job and report):
            return run
        idle = {rule.id: rule.switch for rule in job.engine.rules if not rule.default}
        faults = (finding for finding in report.findings if finding.severity is not Severity.INFO)
        switches = dict.fromkeys(idle[finding.rule] for finding in faults if finding.rule in idle)
        return replace(
            run,
            flags=[*job.options.flags(), *job.options.checking_flags()],
            switches=[each.split() for each in switches],
        )

    def _fixing(self, job: Job) -> Data:
        engine, data = job.engine, self._rewrites(job, ("before", "after"))
        if job.options.verify and (last := len(engine.trace.steps)):
            seeds = Seeds()
            first, second = (_state(engine, position, job.runner, seeds) for position in (0, last))
            sample_set = SampleSet(engine.model, job.given, job.options.tolerance, lambda: engine.trace.go_to(0))
            data["growth"] = asdict(error_growth(first, second, sample_set, self._progress))
            engine.trace.go_to(last)
        return data

    def _rewrites(self, job: Job, sides: tuple[str, str]) -> Data:
        """It leaves the model after the last step."""
        self._progress("Drawing the steps")
        engine, counts, placements, self._operators = job.engine, [], [], {}
        for position in (0, len(engine.trace.steps)):
            engine.trace.go_to(position)
            counts.append(operators_of(engine.model))
            self._operators |= _operators_by_node(engine.model)
            if job.target.device:
                placements.append(placement_of(engine.model, job.target))
        drawn = {"steps": steps_of(engine.trace), "placements": placements}
        return _operators(counts, sides) | drawn

    def _write(self, run: Run, report: Report, data: Data) -> None:
        """A result writes it again once it is saved."""
        self._progress("Writing the report")
        head = {
            "command": run.command,
            "models": [Path(path).name if path else "a model in memory" for path in self._paths],
            "version": metadata.version("onnx-surgery"),
            "ok": report.ok,
            "findings": [asdict(each) | {"operator": self._operators.get(each.node, "")} for each in report.findings],
        }
        data = head | _figures(report) | data

        def write(written: PathLike | None = None) -> None:
            outcome = outcome_of(report, run, None if written is None else os.fspath(written))
            try:
                write_whole(self._path, html_of(data | {"outcome": outcome}).encode())
            except WriteError as error:  # raising would lose the result, which may be hours of training
                if (failure := Finding("report", Severity.WARNING, "", f"{error}.")) not in report.findings:
                    report.findings.append(failure)

        write()
        if isinstance(report, Product):
            report._on_written = write


def _figures(report: Report) -> Data:
    """What the terminal says beside the findings."""
    shown = ("verdict", "checked", "errors", "sources", "precision", "timing", "dropped")
    data = {name: value for name, value in report.to_json().items() if name in shown}
    remarks = []
    if memcpy := report.memcpy:
        before = report.memcpy_before if isinstance(report, Result) else None
        data["memcpy"] = [each.counts for each in (before, memcpy) if each]
        data["provider"] = f"the {memcpy.provider} provider of onnxruntime {memcpy.release}"
        remarks.append(memcpy.estimate and f"The default count of Memcpy nodes is an estimate: {memcpy.estimate}.")
    if isinstance(report, Result):
        remarks += [str(report.timing or ""), report._hint_on_training]
    return data | {"remarks": list(filter(None, remarks))}


def _operators_by_node(model: ir.Model) -> dict[str, str]:
    return {label_of(node): operator_of(node) for node in nodes_of(model)}


def _state(engine: Engine, position: int, runner: Runner, seeds: Seeds) -> Snapshot:
    engine.trace.go_to(position)
    return Snapshot(engine.model, runner, seeds, lambda: engine.trace.go_to(position))


def _operators(counts: list[Counter[str]], sides: tuple[str, ...]) -> Data:
    names = sum(counts, Counter()).most_common()
    return {"sides": sides, "operators": [(name, [each[name] for each in counts]) for name, _ in names]}
