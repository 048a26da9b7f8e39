"""One model on its way through the rules, from the user's options to a result."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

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
    read_shapes,
    running_statistics,
    select,
    values_to_keep,
)
from ..files import Document, Sample, read_samples
from ..graph import nodes_of, operator_of
from ..runtime import Failure, Runner, clashing_builds
from ..targets import find_target, make_target
from ..verify import Evidence, Reference, SampleSet, StepVerifier, Verification, excess_of, settle_unverified
from .options import Options
from .results import REPAIRED, Report, Result
from .target_checks import check_for


class Job:
    def __init__(self, document: Document, options: Options, runner: Runner, explains: bool = False) -> None:
        self.document, self.options, self.runner = document, options, runner
        model, spec = document.model, find_target(options.target)
        shapes = read_shapes(options.shapes, model.graph)
        check_sums(shapes, model.graph)
        is_dynamic = options.dynamic or frees_an_axis(shapes, model.graph)
        rules = select([*options.rules, *["dynamic"] * is_dynamic], options.skip, spec._trains, options.rule_files)
        self._operators_before, self._parameters = operators_of(model), named_parameters(model)
        self._target_check = check_for(spec)(document, options, runner)
        trained = self._target_check.prepare()
        held = running_statistics(model.graph) if trained else list(options.train)
        kept = values_to_keep(model, document.pinned, held).union(trained)
        self.target = make_target(spec, options.opset, options.forbid, runner, trained)
        sizing = Sizing(shapes, is_dynamic or any(rule == "dynamic" for rule in options.rules))
        self.engine = Engine(model, rules, self.target, runner, kept, sizing, explains=explains)
        self._target_check.start(self.engine, self.target)
        with declared_as(model.graph, shapes):
            self.given = read_samples(options.samples, model)
        self._reference = Reference(options.reference) if options.reference is not None and options.verify else None

    @property
    def findings(self) -> list[Finding]:
        return [*self._target_check.remarks, *self.engine.findings]

    def apply_rules(self) -> None:
        self.options.progress("Applying rules")
        computed = (value for node in self.engine.model.graph if node.op_type != "Constant" for value in node.outputs)
        if any(fact.fixed and fact.items is None for fact in map(self.engine.facts.__getitem__, computed)):
            self.runner.warm_up()  # it will fold them
        for step in self.engine.run():
            if step.number % 100 == 0:
                self.options.progress(f"Applying rules: {step.number} steps")

    def check(self) -> Report:
        """The faults of the original: those that the rules repair, and those that they do not."""
        model, target_check = self.document.model, self._target_check
        self.options.progress("Loading on onnxruntime")
        failure = self.runner.load(self.runner.stage.freeze(model))
        failure, faults = failure if failure and target_check.runs_on_cpu() else None, target_check.faults()
        self.apply_rules()
        target_check.guard()
        steps = self.engine.trace.steps
        findings = self.findings + [Finding(s.rule, s.severity, s.node, f"{s.fault} {REPAIRED}") for s in steps]
        if excess := excess_of(model, self.engine.facts):
            findings.append(Finding("excess", Severity.WARNING, "", f"The model is unlikely to run: {excess}."))
        explained = {finding.node for finding in findings if finding.severity is not Severity.INFO}
        findings += [replace(f, message=f"{f.message} {REPAIRED}") for f in faults if f.node not in explained]
        fields = target_check.report_fields()
        findings += [*_unforeseen(failure, findings), *fields.pop("findings", ())]
        return Report(findings=for_report(findings), _strict=self.options.strict, **fields)

    def fix(self) -> Result:
        self.apply_rules()
        if self.options.verify:
            self.weigh_evidence()
            verification, dropped = self._verify()
        else:
            self.settle()
            verification, dropped = self.unverified(), []
        model, steps, fields = self.document.model, self.engine.trace.steps, self._target_check.result_fields()
        losses = [Finding(s.rule, Severity.WARNING, s.node, s.fault) for s in steps if s.effect is Effect.NARROWING]
        own, left = fields.pop("findings", ()), set(named_parameters(model))
        return Result(
            findings=for_report([*self.findings, *losses, *own, *verification.findings]),
            verdict=verification.verdict,
            checked=verification.checked,
            steps=steps,
            dropped=dropped,
            folded_parameters=[name for name in self._parameters if name not in left],
            operators_before=self._operators_before,
            operators_after=operators_of(model),
            _document=self.document,
            _strict=self.options.strict,
            **fields,
        )

    def weigh_evidence(self) -> None:
        """Add the reference's answers to the samples, and fit the rules' guesses to all expected outputs."""
        evidence = Evidence(self.engine, self.runner, self.given, self.options.tolerance, self.options.progress)
        evidence.settle(self._reference)
        self.given = evidence.samples

    def settle(self) -> None:
        """Take back what can be seen to be wrong without a run."""
        settle_unverified(self.engine, self.options.progress)
        self._target_check.guard()

    def unverified(self) -> Verification:
        verification = Verification()
        verification.cannot_check(f"verification was turned off{', so the samples were not run' * bool(self.given)}.")
        return verification

    def examine(self) -> Verification:
        """Verify on the CPU, and take nothing back: the first wrong step raises `WrongStep`."""
        runs_on_cpu = self._target_check.runs_on_cpu()
        with contextlib.ExitStack() as stack:
            verification, final = self._verifier(runs_on_cpu).examine(self._target_check.step_check(stack))
        verification.findings += _unforeseen(final.load_failure if runs_on_cpu else None, self.engine.findings)
        return verification

    def _verify(self) -> tuple[Verification, list[str]]:
        """On the CPU, and then where the target would run it. Also returns the rules that were dropped."""
        engine, target_check = self.engine, self._target_check
        target_check.guard()
        runs_on_cpu = target_check.runs_on_cpu()
        verifier = self._verifier(runs_on_cpu)
        with contextlib.ExitStack() as stack:
            step_check = target_check.step_check(stack)
            verification, final = verifier.verify(step_check)
            while target_check.guard():  # without a dropped rule, the others may do harm
                verification, final = verifier.verify(step_check)
        verification.findings += _unforeseen(final.load_failure if runs_on_cpu else None, engine.findings)
        if self._reference:
            self._reference.account(verification)
        target_check.check(final, lambda: SampleSet(engine.model, self.given, self.options.tolerance), verification)
        return verification, verifier.dropped

    def _verifier(self, runs_on_cpu: bool) -> StepVerifier:
        given = self.given if runs_on_cpu else [Sample(sample.label, sample.inputs) for sample in self.given]
        return StepVerifier(self.engine, self.runner, given, self.options.tolerance, self.options.progress)


def operators_of(model: ir.Model) -> Counter[str]:
    return Counter(map(operator_of, nodes_of(model)))


def _unforeseen(failure: Failure | None, findings: list[Finding]) -> list[Finding]:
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
