"""One model on its way through the rules, from the user's choices to a result."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..engine import (
    Effect,
    Engine,
    Finding,
    RuleLike,
    Severity,
    declared_as,
    frees_an_axis,
    named_parameters,
    read_shapes,
    running_statistics,
    select,
    values_to_keep,
)
from ..errors import UsageError
from ..files import Document, Sample, SampleSource, read_samples
from ..graph import label_of, nodes_of, operator_of
from ..runtime import Failure, Runner, Unavailable, clashing_builds, training_worker
from ..targets import ORT_TRAINING, GradientPath, make_target
from ..verify import SampleSet, StepVerifier, Tolerance, Verification, settle_unverified
from .results import Result
from .target_checks.gpu import check_on_gpu
from .target_checks.memcpy import Guard

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Choices:
    """Which rules run, and toward what. These are keywords of `check` and `fix`."""

    target: str = "cpu"
    opset: int | None = None
    forbid: Iterable[str] = ()
    dynamic: bool = False
    shapes: Mapping[str, Sequence[int | str]] | Iterable[str] = ()
    rules: Iterable[str | RuleLike] = ()
    skip: Iterable[str] = ()
    train: Iterable[str] = ()
    freeze: Iterable[str] = ()
    rule_files: Iterable[str | os.PathLike[str]] = ()


@dataclass(frozen=True)
class Trial:
    """How the result is verified."""

    given: list[Sample]
    tolerance: Tolerance
    verify: bool
    training_python: str | os.PathLike[str] | None


class Job:
    def __init__(
        self, document: Document, choices: Choices, runner: Runner, progress: Progress, explains: bool = False
    ) -> None:
        self.document, self._runner, self._progress = document, runner, progress
        model = document.model
        self._sizes = read_shapes(listed(choices.shapes), model.graph)
        is_dynamic = choices.dynamic or frees_an_axis(self._sizes, model.graph)
        wanted = [*listed(choices.rules), *["dynamic"] * is_dynamic]
        rules = select(wanted, listed(choices.skip), choices.target == ORT_TRAINING, listed(choices.rule_files))
        self._operators_before, self._parameters = operators_of(model), named_parameters(model)
        self._remarks: list[Finding] = []
        trained = self._recover(choices)
        held = running_statistics(model.graph) if trained else listed(choices.train)
        kept = values_to_keep(model, document.pinned, held) | trained
        self.target = target = make_target(choices.target, choices.opset, listed(choices.forbid), runner, trained)
        self.guard = Guard(model, target, runner, progress) if target.device else None
        self.engine = Engine(model, rules, target, runner, kept, self._sizes, explains=explains)

    def _recover(self, choices: Choices) -> set[ir.Value]:
        """For `ort-training`, the weights as `train` would find them."""
        document = self.document
        if choices.target != ORT_TRAINING:
            if listed(choices.freeze):
                raise UsageError("--freeze needs --target ort-training; for other targets every weight is frozen")
            return set()
        if document.trained is None:
            from ..parameters import recover, tie  # the other targets need not pay for the import

            parameters = recover(document.model, listed(choices.train), listed(choices.freeze))
            tie(document.model, parameters)
            document.trained, self._remarks = [each.name for each in parameters.trained], parameters.findings
        return {document.model.graph.initializers[name] for name in document.trained}

    @property
    def findings(self) -> list[Finding]:
        return [*self._remarks, *self.engine.findings]

    def gradient_faults(self) -> list[Finding]:
        """Those of the model as it is now, whichever rule will do away with them."""
        if self.target.trained is None:
            return []
        model = self.document.model
        path, opsets = GradientPath(model, self.engine.facts, self.target.trained), model.opset_imports
        faults = ((node, path.fault(node, opsets[node.domain])) for node in model.graph if node.domain in opsets)
        return [
            Finding(
                "untrainable", Severity.WARNING if fault.is_silent else Severity.ERROR, label_of(node), fault.message
            )
            for node, fault in faults
            if fault
        ]

    def read_samples(self, samples: SampleSource | Iterable[SampleSource]) -> list[Sample]:
        with declared_as(self.document.model.graph, self._sizes):
            return read_samples(listed(samples), self.document.model)

    def apply_rules(self) -> None:
        self._progress("Applying rules")
        computed = (value for node in self.engine.model.graph if node.op_type != "Constant" for value in node.outputs)
        if any(fact.fixed and fact.items is None for fact in map(self.engine.facts.__getitem__, computed)):
            self._runner.warm_up()  # it will fold them
        for step in self.engine.run():
            if step.number % 100 == 0:
                self._progress(f"Applying rules: {step.number} steps")

    def finish(self, trial: Trial, strict: bool) -> Result:
        engine, guard, model = self.engine, self.guard, self.document.model
        verification, dropped = self._verify(trial) if trial.verify else (self._leave_unverified(trial), [])
        memcpy = guard.result(engine) if guard else None
        narrowed = [step for step in engine.trace.steps if step.effect is Effect.NARROWING]
        losses = [Finding(step.rule, Severity.WARNING, step.node, step.fault) for step in narrowed]
        left = set(named_parameters(model))
        return Result(
            findings=for_report(
                [*self.findings, *losses, *(memcpy.findings if memcpy else ()), *verification.findings]
            ),
            memcpy=memcpy,
            memcpy_before=guard.original if guard else None,
            verdict=verification.verdict,
            checked=verification.checked,
            steps=engine.trace.steps,
            dropped=dropped,
            folded_parameters=[name for name in self._parameters if name not in left],
            requires_grad=self._with_gradients(),
            operators_before=self._operators_before,
            operators_after=operators_of(model),
            _document=self.document,
            _strict=strict,
        )

    def _with_gradients(self) -> list[str] | None:
        """onnxruntime-training refuses a weight on which no output depends."""
        if self.document.trained is None:
            return None
        model = self.document.model
        path, stored = GradientPath(model, self.engine.facts, ()), model.graph.initializers
        return [name for name in self.document.trained if name in stored and path.reaches_output(stored[name])]

    def settle(self) -> None:
        """Take back what can be seen to be wrong without a run."""
        settle_unverified(self.engine, self._progress)
        if self.guard:
            self.guard.hold(self.engine)

    def examine(self, trial: Trial) -> Verification:
        """Verify on the CPU, and take nothing back: the first wrong step raises `WrongStep`."""
        if not trial.verify:
            return _unverified(trial)
        needs_device = self.guard is not None and self.guard.needs_device()
        with contextlib.ExitStack() as stack:
            verification, final = self._verifier(trial, needs_device).examine(self._gradient_check(trial, stack))
        verification.findings += unforeseen(None if needs_device else final.load_failure, self.engine.findings)
        return verification

    def _verifier(self, trial: Trial, needs_device: bool = False) -> StepVerifier:
        given = [Sample(sample.label, sample.inputs) for sample in trial.given] if needs_device else trial.given
        return StepVerifier(self.engine, self._runner, given, trial.tolerance, self._progress)

    def _leave_unverified(self, trial: Trial) -> Verification:
        self.settle()
        return _unverified(trial)

    def _verify(self, trial: Trial) -> tuple[Verification, list[str]]:
        """Also returns the rules that were dropped."""
        if self.guard:
            return self._verify_for_device(self.guard, trial)
        verifier = self._verifier(trial)
        with contextlib.ExitStack() as stack:
            verification, final = verifier.verify(self._gradient_check(trial, stack))
        verification.findings += unforeseen(final.load_failure, self.engine.findings)
        return verification, verifier.dropped

    def _gradient_check(
        self, trial: Trial, stack: contextlib.ExitStack
    ) -> Callable[[SampleSet, Verification], None] | None:
        if self.document.trained is None:
            return None
        from .target_checks.gradients import GradientCheck

        try:
            self._progress("Starting onnxruntime-training")
            worker = stack.enter_context(training_worker(trial.training_python))
        except Unavailable as error:
            why = f"the gradients were not run, since {error}. Give --training-python."
            return lambda _, verification: verification.cannot_check(why)
        return GradientCheck(self.engine, self.document.trained, self._runner, worker).check

    def _verify_for_device(self, guard: Guard, trial: Trial) -> tuple[Verification, list[str]]:
        """Verify on the CPU, and then on the GPU if there is one."""
        engine, given, tolerance = self.engine, trial.given, trial.tolerance
        guard.hold(engine)
        needs_device = guard.needs_device()
        verifier = self._verifier(trial, needs_device)
        verification, final = verifier.verify()
        while guard.hold(engine):  # without a dropped rule, the others may add copies
            verification, final = verifier.verify()
        verification.findings += unforeseen(None if needs_device else final.load_failure, engine.findings)
        memcpy = guard.result(engine)
        predicted = None if memcpy.estimate else (memcpy.unoptimized, memcpy.default)
        check_on_gpu(
            final, guard.frozen_original, lambda: SampleSet(engine.model, given, tolerance), predicted, verification
        )
        return verification, verifier.dropped


def _unverified(trial: Trial) -> Verification:
    verification = Verification()
    verification.cannot_check(f"verification was turned off{', so the samples were not run' * bool(trial.given)}.")
    return verification


def listed(items: object) -> list[Any]:
    """One path, feed or id stands for a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]


def operators_of(model: ir.Model) -> Counter[str]:
    return Counter(map(operator_of, nodes_of(model)))


def unforeseen(failure: Failure | None, findings: list[Finding]) -> list[Finding]:
    """The runtime's own refusal, where no rule has explained it."""
    if failure is None or any(each.severity is Severity.ERROR or each.rule == "custom-operator" for each in findings):
        return []
    return [Finding("load", Severity.ERROR, "", f"onnxruntime does not load the model: {failure.reason}")]


def for_report(findings: Iterable[Finding]) -> list[Finding]:
    if builds := clashing_builds():
        message = (
            f"{' and '.join(builds)} are installed together, and overwrite each other. "
            f"Run `pip uninstall -y {' '.join(builds)}`, then `pip install {builds[-1]}`."
        )
        findings = [Finding("install", Severity.WARNING, "", message), *findings]
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))
