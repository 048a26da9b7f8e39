"""One model on its way through the rules, from the user's options to a result."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from .. import verify as verifying
from ..engine import (
    Effect,
    Engine,
    Finding,
    Severity,
    Sizing,
    check_sums,
    declared_as,
    frees_an_axis,
    named_parameters,
    pinned_values,
    read_shapes,
    running_statistics,
    select,
)
from ..engine.groups import BUILT_IN
from ..errors import UsageError
from ..files import Document, Sample
from ..graph import nodes_of, operator_of
from ..parameters import Watch
from ..runtime import Runner, clashing_builds
from ..targets import TargetSpec, find_target, make_target
from ..verify import Verdict, Verification
from .inlining import inline_calls
from .options import MAX_ERRORS, Options
from .results import REPAIRED, Report, Result
from .speed import FAST, HIDDEN_ATTENTION, is_fusable_by_others
from .target_checks import check_for

_FIRST_FOR_PRECISION = 13
_LIKELY_TO_FOLD = 2000  # nodes; tidying so many mostly brings out constants that did not show before


class Job:
    def __init__(self, document: Document, options: Options, runner: Runner, explains: bool = False) -> None:
        self.document, self.options, self.runner = document, options, runner
        model, spec = document.model, find_target(options.target)
        shapes = read_shapes(options.shapes, model.graph)
        check_sums(shapes, model.graph)
        is_dynamic = options.dynamic or frees_an_axis(shapes, model.graph)
        groups = ["dynamic"] * is_dynamic + [FAST] * options.fast
        inlining = [inline_calls] if model.functions and (options.precision or spec._has_runtime) else []
        wanted, target_groups = [*options.rules, *groups, *inlining], BUILT_IN if explains else spec.groups
        rules = select(wanted, options.skip, spec._trains, options.rule_files, target_groups)
        self._operators_before, self._parameters = operators_of(model), named_parameters(model)
        self._was_fusable = is_fusable_by_others(model)
        self._target_check = check_for(spec)(document, options, runner)
        trained = self._target_check.prepare()
        self._watch = watch = Watch(model, () if trained else list(options.train))
        held = running_statistics(model.graph) if trained else ()
        kept = pinned_values(model, {*document.pinned, *held}).union(trained, watch.kept)
        opset = _opset_for(options, model, spec)
        self.target = make_target(spec, opset, options.forbid, runner, trained, self._operators_before)
        sizing = Sizing(shapes, is_dynamic or any(rule == "dynamic" for rule in options.rules))
        known: dict[str, Any] = {"parameters": watch.apart, "peaks": functools.cache(self._peaks)}
        self.engine = Engine(model, rules, self.target, runner, kept, sizing, explains=explains, **known)
        self._target_check.start(self.engine, self.target, self._sample_set)
        with declared_as(model.graph, shapes):
            self.given = options.samples_for(document)
        self._reference = (
            verifying.Reference(options.reference) if options.reference is not None and options.verify else None
        )

    @property
    def findings(self) -> list[Finding]:
        return [*self._target_check.remarks, *self.engine.findings]

    def apply_rules(self) -> None:
        self.options.progress("Applying rules")
        graph = self.engine.model.graph
        computed = (value for node in graph if node.op_type != "Constant" for value in node.outputs)
        facts = map(self.engine.facts.__getitem__, computed)
        if len(graph) > _LIKELY_TO_FOLD or any(fact.fixed and fact.items is None for fact in facts):
            self.runner.warm_up()  # the worker computes the folded constants
        for step in self.engine.run():
            if step.number % 100 == 0:
                self.options.progress(f"Applying rules: {step.number} steps")

    def check(self) -> Report:
        """The faults of the original: those that the rules repair, and those that they do not."""
        model, target_check = self.document.model, self._target_check
        self.options.progress("Loading on onnxruntime")
        original, faults = self._snapshot(), target_check.faults()
        runs_on_cpu = not original.load_failure or target_check.runs_on_cpu()
        self.apply_rules()
        target_check.guard()
        if excess := verifying.excess_of(model, self.engine.facts):
            further = [Finding("excess", Severity.WARNING, "", f"The model is unlikely to run: {excess}.")]
        else:
            further = self._optimizer_faults(original)
        steps = self.engine.trace.steps
        repaired = [Finding(s.rule, s.severity, s.node, f"{s.fault} {REPAIRED}") for s in steps]
        findings = [*self.findings, *repaired, *further]
        explained = {finding.node for finding in findings if finding.severity is not Severity.INFO}
        findings += [replace(f, message=f"{f.message} {REPAIRED}") for f in faults if f.node not in explained]
        fields = target_check.report_fields()
        findings += [*(self._unforeseen(original, findings) if runs_on_cpu else ()), *fields.pop("findings", ())]
        return Report(findings=for_report(findings), _strict=self.options.strict, **fields)

    def _snapshot(self) -> verifying.Snapshot:
        trace = self.engine.trace
        return verifying.Snapshot(
            self.engine.model, self.runner, verifying.Seeds(), functools.partial(trace.go_to, trace.position)
        )

    def _sample_set(self) -> verifying.SampleSet:
        return verifying.SampleSet(self.engine.model, self.given, self.options.tolerance)

    def _peaks(self) -> dict[str, float]:
        """On the user's samples, and on the generated ones that are of a usual scale."""
        if not self.options.verify:
            return {}
        snapshot = verifying.Snapshot(self.engine.model, self.runner, verifying.Seeds())
        for samples in self._sample_set().rounds():
            if peaks := verifying.peaks_of(
                snapshot, [sample for sample in samples if verifying.Floats.WIDE.value not in sample.label]
            ):
                return peaks
        return {}

    def _optimizer_faults(self, original: verifying.Snapshot) -> list[Finding]:
        """Those that show on loading. One that a barrier cures becomes a step instead."""
        engine, progress = self.engine, self.options.progress
        first = None if original.load_failure else verifying.Inquiry(original, progress=progress)
        if first and not first.symptom:
            return []
        count = len(engine.trace.steps)
        last = first if first and not count else verifying.Inquiry(self._snapshot(), progress=progress)
        while last.shield(engine):
            last = verifying.Inquiry(self._snapshot(), progress=progress)
        finding = last.finding()
        if not finding and first and len(engine.trace.steps) == count and (finding := first.finding()):
            finding = replace(finding, message=f"{finding.message} {REPAIRED}")
        engine.trace.go_to(len(engine.trace.steps))
        return [finding] if finding else []

    def _unforeseen(self, state: verifying.Snapshot, findings: list[Finding]) -> list[Finding]:
        """The runtime's own refusal, where no rule has explained it."""
        is_explained = any(each.severity is Severity.ERROR or each.rule == "custom-operator" for each in findings)
        if is_explained or not state.load_failure:
            return []
        node, reason = verifying.explain(state.load_failure, state)
        self.engine.trace.go_to(len(self.engine.trace.steps))
        return [Finding("load", Severity.ERROR, node, f"onnxruntime does not load the model: {reason}")]

    def fix(self) -> Result:
        is_timed = (self._is_fast or self.options.precision) and self._target_check.is_timed
        early = self._early_verifier() if self.options.verify and not is_timed else None
        stopwatch = None
        with early.started_on_the_original() if early else contextlib.nullcontext():
            self.apply_rules()
            if self.options.verify:
                self.weigh_evidence()
                if is_timed:
                    from .stopwatch import Stopwatch

                    stopwatch = Stopwatch(self.engine, self.runner, self.given, self.options.progress)
                    stopwatch.take_back_slow_rules()
                verification, dropped = self._verify(early)
            else:
                self.settle()
                verification, dropped = self.unverified(), []
        model, steps = self.document.model, self.engine.trace.steps
        losses = [Finding(s.rule, Severity.WARNING, s.node, s.fault) for s in steps if s.effect is Effect.NARROWING]
        fields = self._convert(verification) | self._target_check.result_fields()
        missed = self._watch.record(steps, self.options.flags())
        own, left = fields.pop("findings", ()), set(named_parameters(model))
        return Result(
            findings=for_report([*self.findings, *losses, *own, *verification.findings, *self._for_other_tools()]),
            verdict=verification.verdict,
            checked=verification.checked,
            steps=steps,
            dropped=dropped,
            timing=stopwatch.measure() if stopwatch and steps else None,
            folded_parameters=[name for name in self._parameters if name not in left],
            _missed_in_training=[] if self.options.train else missed,
            operators_before=self._operators_before,
            operators_after=operators_of(model),
            _document=self.document,
            _strict=self.options.strict,
            **fields,
        )

    def _convert(self, verification: Verification) -> dict[str, Any]:
        """To the precision that was asked for, unless the model has failed already. Returns keywords for the result."""
        options = self.options
        if not options.precision or verification.verdict is Verdict.FAILED:
            return {}
        from ..precision.conversion import Conversion  # only such a run pays for the import

        budget = options.max_error or MAX_ERRORS[options.precision]
        conversion = Conversion(self.engine, self.runner, options.precision, budget, options.progress)
        if options.verify:
            conversion.verified(self.given, self._target_check.runtimes(), verification)
        else:
            conversion.unverified(verification)
        return {"precision": conversion.summary(), "errors": conversion.errors}

    @property
    def _is_fast(self) -> bool:
        return any(rule.group == FAST for rule in self.engine.rules)

    def _for_other_tools(self) -> list[Finding]:
        is_hidden = self._was_fusable and not self._is_fast and not is_fusable_by_others(self.engine.model)
        return [HIDDEN_ATTENTION] * is_hidden

    def weigh_evidence(self) -> None:
        """Add the reference's answers to the samples, and fit the rules' guesses to all expected outputs."""
        evidence = verifying.Evidence(
            self.engine, self.runner, self.given, self.options.tolerance, self.options.progress
        )
        evidence.settle(self._reference)
        self.given = evidence.samples

    def settle(self) -> None:
        """Take back what can be seen to be wrong without a run."""
        verifying.settle_unverified(self.engine, self.options.progress)
        self._target_check.guard()

    def unverified(self) -> Verification:
        verification = Verification()
        verification.cannot_check(f"verification was turned off{', so the samples were not run' * bool(self.given)}.")
        return verification

    def examine(self) -> Verification:
        """Verify, also on the target's own runtime, and take nothing back: a wrong step raises `WrongStep`."""
        runs_on_cpu = self._target_check.runs_on_cpu()
        with contextlib.ExitStack() as stack:
            verification, final = self._verifier(runs_on_cpu).examine(self._target_check.step_check(stack))
        verification.findings += self._unforeseen(final, self.engine.findings) if runs_on_cpu else []
        if self.target.spec._has_runtime:
            self._target_check.check(final, verification)
        return verification

    def _early_verifier(self) -> verifying.StepVerifier | None:
        """One that runs the original beside the rules, unless the runs that it needs depend on what they find."""
        sizing = self.engine.sizing
        is_foreseeable = not (sizing.wants_dynamic or sizing.shapes) or (self._frees_only_a_batch and not self.given)
        return self._verifier(runs_on_cpu=True) if is_foreseeable and not self._reference else None

    @property
    def _frees_only_a_batch(self) -> bool:
        asked, inputs = self.engine.sizing.shapes.values(), self.engine.model.graph.inputs
        is_fixed = all(value.shape is not None and value.shape.is_static() for value in inputs)
        return is_fixed and bool(asked) and all(isinstance(size, int) for shape in asked for size in shape[1:])

    def _verify(self, early: verifying.StepVerifier | None) -> tuple[Verification, list[str]]:
        """On the CPU, and then where the target would run it. Also returns the rules that were dropped."""
        engine, target_check = self.engine, self._target_check
        target_check.guard()
        runs_on_cpu = target_check.runs_on_cpu()
        verifier = early if early and runs_on_cpu else self._verifier(runs_on_cpu)
        with contextlib.ExitStack() as stack:
            step_check = target_check.step_check(stack)
            verification, final = verifier.verify(step_check)
            while target_check.guard():  # without a dropped rule, the others may do harm
                verification, final = verifier.verify(step_check)
        verification.findings += self._unforeseen(final, engine.findings) if runs_on_cpu else []
        if self._reference:
            self._reference.account(verification)
        target_check.check(final, verification)
        return verification, verifier.dropped

    def _verifier(self, runs_on_cpu: bool) -> verifying.StepVerifier:
        given = self.given if runs_on_cpu else [Sample(sample.label, sample.inputs) for sample in self.given]
        return verifying.StepVerifier(self.engine, self.runner, given, self.options.tolerance, self.options.progress)


def _opset_for(options: Options, model: ir.Model, spec: TargetSpec) -> int | None:
    """The user's, or the first that has what a smaller type is written in."""
    if not options.precision:
        if options.max_error is not None:
            raise UsageError("--max-error needs --precision")
        return options.opset
    if spec._trains:
        raise UsageError("--precision does not go with the target ort-training: train first, and then convert")
    asked = options.opset or spec.opset
    if asked and asked < _FIRST_FOR_PRECISION:
        raise UsageError(f"--precision needs opset {_FIRST_FOR_PRECISION} or later, not {asked}")
    return asked or (_FIRST_FOR_PRECISION if model.opset_imports.get("", 0) < _FIRST_FOR_PRECISION else None)


def operators_of(model: ir.Model) -> Counter[str]:
    return Counter(map(operator_of, nodes_of(model)))


def for_report(findings: Iterable[Finding]) -> list[Finding]:
    if builds := clashing_builds():
        message = (
            f"{' and '.join(builds)} are installed together, and overwrite each other. "
            f"Run `pip uninstall -y {' '.join(builds)}`, then `pip install {builds[-1]}`."
        )
        findings = [Finding("install", Severity.WARNING, "", message), *findings]
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))
