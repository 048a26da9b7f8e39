"""Predicts the Memcpy nodes of a model, with the runtime's optimizations off and at their default."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from ....engine.drafting.calls import expansion
from ....facts import Facts
from ....graph import graphs_of, nodes_of
from ....runtime import Runner
from ....targets import Copy, Device, Kernels, place
from ....verify import excess_of
from .optimizer import as_optimized


@dataclass(frozen=True)
class Forecast:
    """The copies of one state of a model."""

    unoptimized: list[Copy]
    default: list[Copy]
    """Their values and nodes belong to the runtime's optimized graph."""
    doubt: str
    """Why the default count is only an estimate, if it is."""

    @property
    def counts(self) -> tuple[int, int]:
        return len(self.unoptimized), len(self.default)


@dataclass(frozen=True)
class Forecaster:
    device: Device
    host: Kernels
    runner: Runner

    def forecast(self, model: ir.Model) -> Forecast:
        facts, release = Facts(model), self.device.kernels.listed_by
        plain = self._copies(model, facts)
        if excess := excess_of(model, facts):  # the optimizer would try to fold it
            return Forecast(plain, plain, excess)
        twin = as_optimized(model, self._offered_whole(model, facts), self.runner)
        if twin is None:
            return Forecast(plain, plain, "the installed onnxruntime cannot optimize this model")
        weights = [value for graph in graphs_of(twin) for value in graph.initializers.values()]
        unread = [value for value in weights if isinstance(value.const_value, ir.ExternalTensor)]
        doubt = "" if self.device.is_installed else f"it combines {release}'s kernels with another release's optimizer"
        return Forecast(plain, self._copies(twin, Facts(twin, unread)), doubt)

    def _offered_whole(self, model: ir.Model, facts: Facts) -> set[str]:
        """The operators that the CPU alone would expand, but that are still whole when the device is asked."""
        return {
            node.op_type
            for node, opset in _with_opsets(model)
            if self.host.expands(node, opset, facts) and (not model.functions or self.device.runs(node, opset, facts))
        }

    def _copies(self, model: ir.Model, facts: Facts) -> list[Copy]:
        return place(model, facts, self.device, self.host, expansion).copies

    def needs_device(self, model: ir.Model) -> bool:
        """Whether the CPU provider refuses the model, and some node has only a CUDA kernel."""
        facts = Facts(model)
        if not any(self.device.runs(*each, facts) and not self.host.find(*each, facts) for each in _with_opsets(model)):
            return False
        failure = self.runner.load(self.runner.stage.freeze(model))
        return failure is not None and failure.lacks_kernel


def _with_opsets(model: ir.Model) -> list[tuple[ir.Node, int]]:
    return [(node, model.opset_imports.get(node.domain, 1)) for node in nodes_of(model)]
