"""What a target accepts: what its declaration and onnxruntime's kernels allow, within the user's limits."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ..facts import Facts, Revision, revision_of
from ..graph import operator_of
from ..runtime import Failure
from .cuda.device import Device
from .declaration import TargetSpec
from .objections import Cause, Objection
from .observations import Observations
from .onnxruntime.kernels import Kernels
from .onnxruntime.quirks import QUIRKS, Use
from .spec import Types, signature_objection, type_objection, types_of

OLDEST_OPSET = 7
"""onnxruntime has no kernels for most operators before this."""
# Domains that no user's library serves: ONNX's own, onnxruntime's, and those in which exporters leave their operators.
_OWNED_DOMAIN = re.compile(
    r"ai\.onnx\.(ml|training|preview.*|converters.*)|com\.microsoft(\.nchwc)?"
    r"|aten|prims?|org\.pytorch.*|pkg\.(torch|onnxscript).*"
)
_NEEDS_KERNEL = (Cause.UNKNOWN, Cause.NO_KERNEL, Cause.NO_KERNEL_FOR_TYPE)
_OVERHANG_SETTLED = 19
_QUIRKY = {operator for quirk in QUIRKS.values() for operator in quirk.operators}

Probe = Callable[[ir.Node, int], Failure | None]
"""Loads one node alone on the runtime, at an opset."""


@dataclass(frozen=True)
class Target:
    spec: TargetSpec
    kernels: Kernels
    opset: int | None = None
    """The opset that the user asked for."""
    forbidden: frozenset[str] = frozenset()
    has_libraries: bool = False
    device: Device | None = None
    """The CUDA or the WebGPU provider, if the target has one."""
    trained: Collection[ir.Value] | None = None
    """For the target `ort-training`, the weights whose gradients must be right. `None` for the others."""
    is_interim: bool = False
    """Whether `opset` is only that of a graph into which a function's body goes, and which may move on."""
    observed: Observations = field(default_factory=Observations, repr=False)
    _answers: dict[Hashable, Objection | None] = field(default_factory=dict, repr=False)

    @property
    def is_cuda(self) -> bool:
        return self.spec._cuda_release is not None

    def opset_for(self, current: int) -> int:
        """The opset that a model must be taken to: the user's, else the nearest that the runtime loads."""
        return self.opset or self.nearest_loadable(current)

    def without(self, operators: Collection[str]) -> Target:
        return replace(self, forbidden=self.forbidden.union(operators), _answers={}) if operators else self

    def allows(self, operator: str) -> bool:
        return operator not in self.forbidden and (self.spec.operators is None or operator in self.spec.operators)

    def nearest_loadable(self, opset: int) -> int:
        return min(max(opset, OLDEST_OPSET), self.kernels.newest_opsets[""])

    def objection(self, node: ir.Node, opset: int, facts: Facts, probe: Probe) -> Objection | None:
        """Why this node cannot stand in a graph of this opset. What is unknown is no objection."""
        if self.spec.objection and node.op_type != "Constant" and (why := self.spec.objection(node, facts.__getitem__)):
            return Objection(Cause.FORBIDDEN, why)
        if self.observed and (fault := self.observed.fault_of(node, facts)):
            return Objection(Cause.OBSERVED, fault)
        if self.opset and self.opset < _OVERHANG_SETTLED and _counts_overhang(node):
            return Objection(Cause.FORBIDDEN, f"The runtimes of opset {self.opset} average ceil_mode's overhang too.")
        inputs, outputs = types_of(node, facts)
        key = node.domain, node.op_type, opset, self.opset, inputs, outputs, *node.attributes.data
        if key not in self._answers:
            self._answers[key] = self._judge(node, opset, inputs, outputs, probe)
        if node.op_type in _QUIRKY and not node.domain and not self._answers[key]:
            return self._quirk(Use(node, opset, facts))
        answer = self._answers[key]
        if answer and answer.cause in _NEEDS_KERNEL and self._runs_on_device(node, opset, facts):
            return None
        return answer

    def _runs_on_device(self, node: ir.Node, opset: int, facts: Facts) -> bool:
        is_defined = node.domain or revision_of(node.op_type, opset)
        return bool(self.device and is_defined and self.device.runs(node, opset, facts))

    def _judge(self, node: ir.Node, opset: int, inputs: Types, outputs: Types, probe: Probe) -> Objection | None:
        name, table = operator_of(node), self.spec.operators
        if table is not None and name not in table and name != "Constant":
            return Objection(Cause.FORBIDDEN, f"The target {self.spec.name} has no operator {name}.")
        if name in self.forbidden:
            return Objection(Cause.FORBIDDEN, f"--forbid rules out {name}.")
        revision = revision_of(node.op_type, opset, node.domain)
        if revision is None:
            return self._foreign(node, name, opset, probe)
        broken = signature_objection(node, revision, opset) or type_objection(name, revision, opset, inputs)
        if broken or name == "Constant" or (not node.domain and self.opset_for(opset) != opset):
            return broken  # kernels are judged once the model is at the opset where it will stay
        return self._missing_kernel(node, name, revision, opset, inputs, outputs, probe)

    def _foreign(self, node: ir.Node, name: str, opset: int, probe: Probe) -> Objection | None:
        if node.domain and not _OWNED_DOMAIN.fullmatch(node.domain):
            if self.has_libraries:
                return None
            return Objection(
                Cause.CUSTOM, f"{name} is a custom operator, which onnxruntime runs only with its library."
            )
        if node.domain:
            is_known = self.kernels.of(node) or (node.domain.startswith("com.microsoft") and not probe(node, opset))
            return None if is_known else Objection(Cause.UNKNOWN, f"onnxruntime has no operator {name}.")
        # onnxruntime keeps some operators of its own in the standard domain, which no other opset or back end has.
        # onnxruntime-training has them too, but first hands the model to onnx's checker.
        is_free = self.opset is None and self.trained is None
        if is_free and self.kernels.of(node) and self.opset_for(opset) == opset and not probe(node, opset):
            return None
        return Objection(Cause.UNKNOWN, f"Opset {opset} has no operator {name}.")

    def _missing_kernel(
        self, node: ir.Node, name: str, revision: Revision, opset: int, inputs: Types, outputs: Types, probe: Probe
    ) -> Objection | None:
        kernels = self.kernels.of(node, revision.since)
        if any(kernel.takes(revision, inputs, outputs) for kernel in kernels):
            return None
        # The runtime expands function bodies and computes float16 in float32, by rules that only it knows.
        if revision.has_body or (kernels and ir.DataType.FLOAT16 in (*inputs, *outputs)):
            is_typed = all(dtype or not value for value, dtype in zip(node.inputs, inputs, strict=True))
            if not is_typed or not probe(node, opset):
                return None
        runtime = f"onnxruntime {self.kernels.release}"
        if not kernels:
            return Objection(Cause.NO_KERNEL, f"{runtime} has no kernel for {name} as of opset {revision.since}.")
        types = ", ".join(dict.fromkeys(dtype.name for dtype in (*inputs, *outputs) if dtype))
        return Objection(Cause.NO_KERNEL_FOR_TYPE, f"{runtime} has no {name} kernel for {types}.")

    def _quirk(self, use: Use) -> Objection | None:
        for name, quirk in QUIRKS.items():
            if use.node.op_type in quirk.operators and quirk.is_in(self.kernels.release) and quirk.applies(use):
                verb = "rejects" if quirk.cause is Cause.REJECTED else "miscomputes"
                return Objection(quirk.cause, f"onnxruntime {verb} {quirk.what} in {use.node.op_type}.", name)
        return None


def _counts_overhang(node: ir.Node) -> bool:
    settings = (node.attributes.get(name) for name in ("ceil_mode", "count_include_pad"))
    return node.op_type == "AveragePool" and all(each and each.value for each in settings)
