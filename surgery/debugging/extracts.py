"""A step as a small model, samples and a command: a test, or a bug report."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..engine import Effect, Step, installed_rules
from ..errors import UsageError
from ..files import Sample, load, npz_of, write_folder
from ..pipeline.job import Job
from ..pipeline.options import Options
from ..runtime import Failure, Runner
from .pieces import smallest_piece
from .values import probe

_MODEL, _SAMPLES = "model.onnx", "samples"
_MOST_SAMPLES = 3


@dataclass(frozen=True)
class Extract:
    model: Path
    nodes: int
    samples: list[Path]
    """With the outputs from before the step, unless the step is to change them."""
    command: list[str]
    """The arguments of `surgery` that take the step again."""


def extract(step: Step, job: Job, samples: Sequence[Sample], folder: Path) -> Extract:
    """The job's model is in its state before the step."""
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; name another folder")
    piece, chosen = _smallest(step, job)
    files = _samples(piece, job.engine.model, samples, job.runner, expects=step.effect is not Effect.CORRECTIVE)
    write_folder(folder, {})
    job.document.with_model(piece).save(folder / _MODEL)
    command = ["fix", str(folder / _MODEL), "-o", str(folder / "fixed.onnx")]
    command += [word for flag in _fitted(chosen, piece).flags() for word in flag]
    if files:
        write_folder(folder / _SAMPLES, files)
        command += ["--samples", str(folder / _SAMPLES)]
    return Extract(folder / _MODEL, len(piece.graph), [folder / _SAMPLES / name for name in files], command)


def _smallest(step: Step, job: Job) -> tuple[ir.Model, Options]:
    """With the rule alone if that will do; some rules draw on others."""
    options, installed = job.options, {rule.id for rule in installed_rules()}
    others = [rule.id for rule in job.engine.rules if rule.id != step.rule and rule.id not in installed]
    own = [rule for rule in options.rules if not isinstance(rule, str)]
    alone = replace(options, rules=[*own, step.rule], skip=["all", *others], dynamic=False, fast=False)
    for chosen in (alone, options):
        piece = smallest_piece(step, job.engine.model, functools.partial(_happens, step, chosen, job.runner))
        if piece is not None:
            return piece, chosen
    raise UsageError(f"step {step.number} draws on what earlier steps found out, so no model alone repeats it")


def _fitted(options: Options, piece: ir.Model) -> Options:
    """Without the shapes of inputs that the piece lacks, and without the samples of the whole model."""
    inputs = {value.name for value in piece.graph.inputs}
    shapes = [entry for entry in options.shape_texts() if entry.rpartition("=")[0] in inputs]
    return replace(options, shapes=shapes, samples=(), progress=Options.progress)


def _happens(step: Step, options: Options, runner: Runner, piece: ir.Model) -> bool:
    try:
        engine = Job(load(piece), _fitted(options, piece), runner).engine
    except UsageError:  # such as a glob that fits no weight of this piece
        return False
    return any((again.rule, again.node) == (step.rule, step.node) for again in engine.run())


def _samples(
    piece: ir.Model, whole: ir.Model, samples: Sequence[Sample], runner: Runner, expects: bool
) -> dict[str, bytes]:
    """Files with what the whole model feeds to the piece and, with `expects`, what it gets back."""
    ports = [
        value for value in (*piece.graph.inputs, *(piece.graph.outputs if expects else ())) if value.const_value is None
    ]
    names = list(dict.fromkeys(value.name or "" for value in ports))
    inner = [name for name in names if name not in samples[0].inputs]
    outcomes = probe(whole, inner, samples, runner) if inner else [{} for _ in samples]
    files: dict[str, bytes] = {}
    for sample, outcome in zip(samples, outcomes, strict=True):
        if not isinstance(outcome, Failure) and len(files) < _MOST_SAMPLES:
            tensors = {name: (sample.inputs | outcome)[name] for name in names}
            if all(isinstance(each, np.ndarray) for each in tensors.values()):
                files[f"{len(files)}.npz"] = npz_of(tensors)
    return files
