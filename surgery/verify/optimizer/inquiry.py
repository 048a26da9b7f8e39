"""From a symptom to its cause, and to a cure or the session option that avoids it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from ...engine import BARRIER, Engine, Finding, Severity
from ...files import Sample
from ...graph import protos
from ...runtime import Optimizing
from ...words import some
from ..diagnosis.failures import first_node_that
from ..difference import Tolerance
from ..snapshot import Snapshot
from ..verdict import Verdict, Verification
from .barriers import BARRIERS, Barrier, Cure, find_cure, put_up
from .passes import advice, blame, harmless_setting
from .symptoms import Examination, Symptom

OPTIMIZER = "optimizer"
_MOST_FAULTS = 4  # one may hide behind another


class Inquiry:
    """Into one state of a model. Without samples, it asks only whether the model loads."""

    def __init__(
        self,
        snapshot: Snapshot,
        samples: Sequence[Sample] = (),
        tolerance: Tolerance | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._snapshot, self._progress, self._tolerance = snapshot, progress, tolerance or Tolerance()
        self._examination = Examination(snapshot, samples, self._tolerance)
        symptom = self._examination.symptom()
        self.symptom = symptom if symptom and not snapshot.load_failure else None
        self._is_incurable = False

    @functools.cached_property
    def _setting(self) -> Optimizing:
        self._progress("Looking for the optimizer pass at fault")
        return harmless_setting(self._snapshot.runner, lambda each: self._is_cured(self._snapshot.proto, each))

    def _is_cured(self, proto: onnx.ModelProto, setting: Optimizing) -> bool:
        return self.symptom is None or self._examination.is_rid_of(self.symptom, proto, setting)

    def _find_cure(self, barriers: Sequence[Barrier], kept: set[str | None]) -> Cure:
        if self._is_incurable:
            return {}
        self._progress("Looking for the nodes that trip the optimizer")
        cure = find_cure(self._snapshot, barriers, kept, lambda proto: self._is_cured(proto, Optimizing()))
        self._is_incurable = not cure and not kept and len(barriers) == len(BARRIERS)
        return cure

    def _fault(self, symptom: Symptom, where: str) -> str:
        cause = f"The cause is {blame(self._setting)}{where and ', on '}{where}."
        return f"{symptom} {cause}"

    def shield(self, engine: Engine) -> bool:
        """Put up barriers in the engine's model, of which this is the last state. Returns whether it took a step."""
        faults = {step.fault for step in engine.trace.steps if step.rule == BARRIER}
        may_repair = len(faults) < _MOST_FAULTS and any(rule.group == "legalize" for rule in engine.rules)
        if not self.symptom or self.symptom.is_ours or not may_repair:
            return False
        allowed = [each for each in BARRIERS if all(map(engine.target.allows, each.operators))]
        cure = self._find_cure(allowed, {value.name for value in engine.kept})
        engine.trace.go_to(len(engine.trace.steps))
        return bool(cure) and put_up(engine, cure, self._fault(self.symptom, _places(cure)))

    def finding(self) -> Finding | None:
        """Of the state as it is, with what the user can do."""
        if not (symptom := self.symptom):
            return None
        if symptom.is_ours:  # each trial would cost the whole time limit, or all the memory
            return Finding(OPTIMIZER, Severity.WARNING, "", f"{symptom} {advice(Optimizing(level='ORT_DISABLE_ALL'))}")
        if cure := self._find_cure(BARRIERS, set()):
            node, where = next(iter(cure)).node, _places(cure)
        else:
            node, where = self._first_node_that_shows(symptom)
        severity = Severity.WARNING if symptom.is_slight else Severity.ERROR
        return Finding(OPTIMIZER, severity, node, f"{self._fault(symptom, where)} {advice(self._setting)}")

    def _first_node_that_shows(self, symptom: Symptom) -> tuple[str, str]:
        def shows(part: Snapshot) -> bool:
            return bool(Examination(part, symptom.samples, self._tolerance).symptom())

        node = first_node_that(shows, self._snapshot)
        return (protos.label_of(node), f"the nodes that end in this {node.op_type}") if node else ("", "")

    def account(self, verification: Verification, is_fatal: bool = True) -> None:
        if finding := self.finding():
            is_error = is_fatal and finding.severity is Severity.ERROR
            verification.findings.append(finding if is_error else replace(finding, severity=Severity.WARNING))
            if is_error:
                verification.verdict = Verdict.FAILED
        elif rounding := self._examination.rounding:
            verification.checked.append(f"With optimizations on, rounding explains that {rounding}.")


def _places(cure: Cure) -> str:
    return some([*dict.fromkeys(map(str, cure))])
