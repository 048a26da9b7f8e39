"""The target `ort-training`: which weights train, and whether onnxruntime-training gets their gradients right."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

import onnx_ir as ir

from ...engine import Finding, Severity
from ...graph import label_of
from ...parameters import recover, tie
from ...runtime import Unavailable, training_worker
from ...targets import GradientPath
from ...verify import SampleSet, Verification
from .base import TargetCheck


class TrainingCheck(TargetCheck):
    is_timed = False

    def prepare(self) -> Collection[ir.Value]:
        """The weights as `train` would find them."""
        document = self.document
        if document.trained is None:
            parameters = recover(document.model, list(self.options.train), list(self.options.freeze))
            tie(document.model, parameters)
            document.trained, self.remarks = [each.name for each in parameters.trained], parameters.findings
        self._names = document.trained
        return {document.model.graph.initializers[name] for name in self._names}

    def faults(self) -> list[Finding]:
        if not any(rule.group == "trainable" for rule in self.engine.rules):
            return []
        model = self.document.model
        path, opsets = GradientPath(model, self.engine.facts, self.target.trained or ()), model.opset_imports
        faults = ((node, path.fault(node, opsets[node.domain])) for node in model.graph if node.domain in opsets)
        return [
            Finding(
                "untrainable", Severity.WARNING if fault.is_silent else Severity.ERROR, label_of(node), fault.message
            )
            for node, fault in faults
            if fault
        ]

    def step_check(self, stack: contextlib.ExitStack) -> Callable[[SampleSet, Verification], None]:
        from .gradients import GradientCheck  # which an unverified run need not import

        try:
            self.options.progress("Starting onnxruntime-training")
            worker = stack.enter_context(training_worker(self.options.training_python))
        except Unavailable as error:
            why = f"the gradients were not run, since {error}. Give --training-python."
            return lambda _, verification: verification.cannot_check(why)
        return GradientCheck(self.engine, self._names, self.runner, worker).check

    def result_fields(self) -> dict[str, Any]:
        """onnxruntime-training refuses a weight on which no output depends."""
        model = self.document.model
        path, stored = GradientPath(model, self.engine.facts, ()), model.graph.initializers
        return {"requires_grad": [name for name in self._names if name in stored and path.reaches_output(stored[name])]}
