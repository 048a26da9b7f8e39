"""The function behind `surgery artifacts`: to onnxruntime's on-device training, and back."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..engine import Finding, Severity, running_statistics
from ..errors import TrainingError, UsageError
from ..facts import Facts
from ..files import Document, ModelLike, Places, Sample, load, read_samples
from ..lora import Lora, apply_adapters
from ..lora.files import HEADER, adapters_in, header_of
from ..parameters import recover
from ..pipeline.job import Job, for_report
from ..pipeline.options import Options, Progress, listed
from ..pipeline.results import Artifacts, Restored
from ..processes import RunError, Worker
from ..runtime import Failure, Runner, Unavailable, training_worker
from ..targets import ORT_TRAINING, GradientPath
from ..verify import SampleSet, Tolerance, Verification, compare_models
from ..words import some
from ..workers import NEXT
from .data import Batch, Data
from .losses.catalogue import LossChoice
from .matching import RECORD, match, record_of
from .objective import LOSS, TRAINING, Objective, build_objective
from .optimizers import Optimizer
from .program import trained_of
from .weights import store

logger = logging.getLogger(__name__)

ARTIFACTS = ("training_model.onnx", "eval_model.onnx", "optimizer_model.onnx", "checkpoint")
_SECONDS = 3600
Settings = tuple[str, dict[str, float]]


def artifacts(
    model: ModelLike,
    *,
    loss: Any = None,
    prediction: str | None = None,
    ignore_label: int = -100,
    class_axis: int | None = None,
    train: Iterable[str] = (),
    freeze: Iterable[str] = (),
    lora: int | None = None,
    lora_alpha: float | None = None,
    optimizer: str = "adamw",
    betas: tuple[float, float] = Optimizer.betas,
    eps: float = Optimizer.eps,
    weight_decay: float | None = None,
    from_checkpoint: str | os.PathLike[str] | None = None,
    samples: Data | None = None,
    verify: bool = True,
    training_python: str | os.PathLike[str] | None = None,
    strict: bool = False,
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    progress: Progress = logger.debug,
) -> Artifacts | Restored:
    """The files for onnxruntime's on-device training; with `from_checkpoint`, the model with the weights from there."""
    settings = _settings(Optimizer(optimizer, betas=betas, eps=eps, weight_decay=weight_decay))
    if from_checkpoint is not None and (loss is not None or lora or listed(train) or listed(freeze)):
        raise UsageError("--from-checkpoint takes all of the checkpoint, and needs no loss, no rank and no globs")
    progress("Reading the model")
    document = load(model, Places(locals()))
    with Runner(libraries=listed(ops_libraries)) as runner:
        if from_checkpoint is not None:
            with _session(training_python) as worker:
                tensors, properties = _read_checkpoint(Path(from_checkpoint), worker)
            return _restore(document, Path(from_checkpoint), tensors, properties, samples, runner, strict)
        choice, globs = LossChoice(loss, prediction, ignore_label, class_axis), (listed(train), listed(freeze))
        objective = build_objective(document.model, runner, choice, *globs, True, Lora.asked(lora, lora_alpha))
        batch, evaluated = _working_batch(objective, samples, runner)
        graph = _for_device(document, objective)
        given = [Sample("the batch", batch)] if batch and verify else []
        options = Options(
            target=ORT_TRAINING, samples=given, verify=verify, training_python=training_python, progress=progress
        )
        fixed = Job(graph, options, runner).fix()
        verification = Verification(fixed.checked, [*objective.findings, *fixed.findings], fixed.verdict)
        files: dict[str, bytes] = {}
        inputs = [value.name or "" for value in objective.builder.data]
        if not any(finding.severity is Severity.ERROR for finding in fixed.findings):
            progress("Writing the artifacts, and taking a step")
            with tempfile.TemporaryDirectory(prefix="surgery-") as folder, _session(training_python) as worker:
                _generate(folder, graph, objective, settings, runner, worker)
                inputs = _take_step(folder, batch, evaluated, worker, verification) or inputs
                files = {name: Path(folder, name).read_bytes() for name in ARTIFACTS}
    return Artifacts(
        findings=for_report(dict.fromkeys(verification.findings)),
        verdict=verification.verdict,
        checked=verification.checked,
        trained=trained_of(objective.parameters),
        frozen=objective.frozen,
        inputs=inputs,
        files=files,
        _document=graph,
        _strict=strict,
    )


def _settings(method: Optimizer) -> Settings:
    """The attributes that make the runtime's AdamW move as PyTorch's does. Its own defaults differ."""
    if method.optimizer == "adam":
        raise UsageError("onnxruntime-training has adamw and sgd; for adam, give adamw with --weight-decay 0")
    if method.optimizer == "sgd" and method.weight_decay:
        raise UsageError("onnxruntime-training's sgd has no weight decay")
    alpha, beta = method.betas
    numbers = {"alpha": alpha, "beta": beta, "epsilon": method.eps, "weight_decay": method.decay_of_weights}
    return method.optimizer, {name: float(number) for name, number in numbers.items()} | {"adam_mode": 0}


@contextlib.contextmanager
def _session(python: str | os.PathLike[str] | None) -> Iterator[Worker]:
    try:
        with training_worker(python) as worker:
            yield worker
    except Unavailable as error:
        raise TrainingError(f"{error}. Give --training-python, or use `surgery train`.") from None
    except RunError as error:
        raise TrainingError(f"onnxruntime-training fails: {error}") from None


def _working_batch(objective: Objective, given: Data | None, runner: Runner) -> tuple[Batch | None, float]:
    """One with a finite loss, and that loss in evaluation mode."""
    builder = objective.for_evaluation()
    builder.store([name for name in builder.fed if name in builder.inputs])
    frozen, reason = runner.stage.freeze(builder.model), ""
    for batch in objective.batches(given):
        (outcome,) = runner.run(frozen, [batch])
        if not isinstance(outcome, Failure) and np.isfinite(outcome[LOSS]):
            return batch, float(outcome[LOSS])
        reason = outcome.reason if isinstance(outcome, Failure) else "the loss is not finite"
        if isinstance(outcome, Failure) and outcome.out_of_time:
            break
    if given is not None:
        raise TrainingError(f"the model fails on --samples: {reason}")
    return None, np.nan


def _for_device(document: Document, objective: Objective) -> Document:
    """The runtime renews running statistics in place, and refuses a weight that has no gradient."""
    builder = objective.builder.fork()
    builder.keep_outputs("loss", lambda name: not name.endswith(NEXT))
    path, inputs = GradientPath(builder.model, Facts(builder.model), ()), builder.inputs
    objective.keep({each.name for each in objective.parameters if path.reaches_output(inputs[each.name])})
    builder.store(builder.fed)
    graph = document.with_model(builder.model)
    graph.trained = [parameter.name for parameter in objective.parameters]
    return graph


def _generate(
    folder: str, graph: Document, objective: Objective, settings: Settings, runner: Runner, worker: Worker
) -> None:
    model, statistics = graph.model, running_statistics(graph.model.graph)
    whole = runner.stage.embed(runner.stage.freeze(model)).SerializeToString()
    worker.ask("generate", folder, whole, graph.trained, statistics, settings, seconds=_SECONDS)
    worker.ask("set_property", folder, RECORD, record_of(model, objective.parameters), seconds=_SECONDS)
    if objective.adapters:
        worker.ask("set_property", folder, HEADER, header_of(objective.adapters), seconds=_SECONDS)


def _take_step(
    folder: str, batch: Batch | None, wanted: float, worker: Worker, verification: Verification
) -> list[str] | None:
    if batch is None:
        verification.cannot_check("no batch could be made up, so no step was taken. Give --samples.")
        return None
    inputs, evaluated, has_moved = worker.ask("step", folder, batch, seconds=_SECONDS)
    if not np.isclose(evaluated, wanted, rtol=1e-3, atol=1e-5):
        verification.fail(f"The eval model gives the loss {evaluated:.6g}, where ours gives {wanted:.6g}.")
    elif not has_moved:
        verification.fail("A step of onnxruntime-training leaves the weights as they were, or not finite.")
    else:
        verification.checked.append(
            "Loaded the artifacts: the eval model's loss is ours, and a step moves the weights."
        )
    return list(inputs)


def _read_checkpoint(path: Path, worker: Worker) -> tuple[dict[str, Any], dict[str, str]]:
    if not path.is_file():
        raise UsageError(f"--from-checkpoint {path} is no file; name the one that save_checkpoint wrote")
    try:
        tensors, properties = worker.ask("read_checkpoint", str(path.absolute()), [RECORD, HEADER], seconds=_SECONDS)
    except RunError as error:
        raise UsageError(f"{path} is no checkpoint of onnxruntime-training: {error}") from None
    if bad := [name for name, array in tensors.items() if not np.isfinite(array).all()]:
        raise TrainingError(f"{path} holds NaN or infinity in {some(bad)}")
    return tensors, properties


def _restore(
    document: Document,
    path: Path,
    tensors: dict[str, Any],
    properties: dict[str, str],
    given: Data | None,
    runner: Runner,
    strict: bool,
) -> Restored:
    model = document.model
    if header := properties.get(HEADER):
        apply_adapters(model, adapters_in(tensors, json.loads(header), path))
        restored, spare = {name: name for name in tensors}, list[str]()
    else:
        parameters = recover(model).trained
        places, spare = match(tensors, properties.get(RECORD), model, parameters)
        store(document, parameters, places, lambda name: places[name].take(tensors))
        restored = {name: place.source for name, place in places.items()}
    verification = compare_models(
        model, None, SampleSet(model, read_samples(listed(given or ()), model), Tolerance()), runner
    )
    findings = []
    if spare:
        findings.append(Finding(TRAINING, Severity.WARNING, "", f"The model has no place for {some(spare)}."))
    return Restored(
        findings=for_report([*findings, *verification.findings]),
        verdict=verification.verdict,
        checked=verification.checked,
        restored=restored,
        _document=document,
        _strict=strict,
    )
