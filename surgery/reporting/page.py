"""What goes on the page of each command."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ..engine import Engine, Finding, Severity
from ..errors import UsageError, WriteError
from ..files import Places, write_whole
from ..pipeline.job import Job, operators_of
from ..pipeline.options import Progress
from ..pipeline.results import Comparison, Report, Result, Training
from ..runtime import Runner
from ..verify import SampleSet
from ..verify.diagnosis.growth import error_growth
from ..verify.snapshot import Seeds, Snapshot
from .drawings import steps_of
from .markup import html_of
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
        self._names = [
            Path(model).name if isinstance(model, str | os.PathLike) else "a model in memory" for model in given
        ]

    def of_check(self, report: Report, job: Job) -> None:
        self._write("check", report, self._rewrites(job, ("now", "after fix")))

    def of_fix(self, result: Result, job: Job) -> None:
        engine, data = job.engine, self._rewrites(job, ("before", "after"))
        if job.options.verify and (last := len(engine.trace.steps)):
            seeds = Seeds()
            first, second = (_state(engine, position, job.runner, seeds) for position in (0, last))
            sample_set = SampleSet(engine.model, job.given, job.options.tolerance, lambda: engine.trace.go_to(0))
            data["growth"] = asdict(error_growth(first, second, sample_set, self._progress))
            engine.trace.go_to(last)
        self._write("fix", result, data | {"dropped": result.dropped})

    def of_compare(self, comparison: Comparison, models: list[ir.Model], sample_set: SampleSet, runner: Runner) -> None:
        data = _operators([operators_of(model) for model in models], ("first", "second")[: len(models)])
        if len(models) == 2:
            first, second = (Snapshot(model, runner, Seeds()) for model in models)
            data["growth"] = asdict(error_growth(first, second, sample_set, self._progress))
        self._write("compare", comparison, data)

    def of_train(self, training: Training) -> None:
        course = {
            "steps": training.steps,
            "device": training.device,
            "losses": [float(f"{loss:.6g}") for loss in training.losses],
            "validation": training.validation_losses,
            "trained": [(each.label, each.shape) for each in training.trained],
        }
        self._write("train", training, {"training": course})

    def _rewrites(self, job: Job, sides: tuple[str, str]) -> Data:
        """It leaves the model after the last step."""
        self._progress("Drawing the steps")
        engine, counts, placements = job.engine, [], []
        for position in (0, len(engine.trace.steps)):
            engine.trace.go_to(position)
            counts.append(operators_of(engine.model))
            if job.target.device:
                placements.append(placement_of(engine.model, job.target))
        return _operators(counts, sides) | {"steps": steps_of(engine.trace), "placements": placements}

    def _write(self, command: str, report: Report, data: Data) -> None:
        self._progress("Writing the report")
        head = {
            "command": command,
            "models": self._names,
            "version": metadata.version("onnx-surgery"),
            "ok": report.ok,
            "findings": [asdict(finding) for finding in report.findings],
        }
        verdict: Data = {"verdict": report.verdict, "checked": report.checked} if isinstance(report, Comparison) else {}
        shown = ("errors", "sources", "precision", "timing")
        verdict |= {name: value for name, value in report.to_json().items() if name in shown}
        release = {"release": report.memcpy.release} if report.memcpy else {}
        try:
            write_whole(self._path, html_of(head | verdict | release | data).encode())
        except WriteError as error:  # raising would lose the result, which may be hours of training
            report.findings.append(Finding("report", Severity.WARNING, "", f"{error}."))


def _state(engine: Engine, position: int, runner: Runner, seeds: Seeds) -> Snapshot:
    engine.trace.go_to(position)
    return Snapshot(engine.model, runner, seeds, lambda: engine.trace.go_to(position))


def _operators(counts: list[Counter[str]], sides: tuple[str, ...]) -> Data:
    names = sum(counts, Counter()).most_common()
    return {"sides": sides, "operators": [(name, [each[name] for each in counts]) for name, _ in names]}
