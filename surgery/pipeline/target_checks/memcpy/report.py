"""A forecast of Memcpy nodes as data and as findings, grouped by cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from ....engine import Finding, Severity
from ....graph import bodies_of, label_of, nodes_of, operator_of
from ....targets import Copy, Device, Why
from ....words import abridged, some
from ...other_ids import MEMCPY
from .forecast import Forecast

_CAUSES = {
    Why.NO_KERNEL: "onnxruntime {release} has no {provider} kernel for it",
    Why.NO_KERNEL_FOR_TYPE: "onnxruntime {release} has no {provider} kernel for its types",
    Why.NO_KERNEL_FOR_REVISION: "onnxruntime {release} has {provider} kernels for it only in other opsets than {opset}",
    Why.ATTRIBUTE: "its {provider} kernel does not take these attributes",
}
_SIZE_AS_DATA = "Shape arithmetic runs on the CPU, and the GPU reads its result as data"
_DATA_AS_SIZE = "A value that is computed on the GPU serves as a size, a setting or a condition, which the CPU reads"


@dataclass(frozen=True)
class CopiedTensor:
    tensor: str
    to_host: bool
    why: str
    """The name of a `Why`, in lower case."""
    cpu_nodes: list[str]
    readers: list[str]


@dataclass(frozen=True)
class Memcpy:
    """The Memcpy nodes that onnxruntime's CUDA or WebGPU provider is predicted to add."""

    unoptimized: int
    default: int
    release: str
    estimate: str
    """Why `default` is only an estimate; empty if it is a prediction like the other."""
    copies: list[CopiedTensor] = field(repr=False)
    """With optimizations off."""
    findings: list[Finding] = field(repr=False)
    provider: str = "CUDA"

    @property
    def counts(self) -> dict[str, int]:
        return {"unoptimized": self.unoptimized, "default": self.default}


def describe(forecast: Forecast, model: ir.Model, device: Device) -> Memcpy:
    """`model` must be in the state that was forecast."""
    findings = [*_by_cause(forecast, model, device), *(_against_capture(model) if device.name == "CUDA" else ())]
    copies = list(map(_as_data, forecast.unoptimized))
    return Memcpy(*forecast.counts, device.kernels.listed_by, forecast.doubt, copies, findings, device.name)


def _as_data(copy: Copy) -> CopiedTensor:
    cpu_nodes, readers = ([*map(label_of, nodes)] for nodes in (copy.cpu_nodes, copy.readers))
    return CopiedTensor(label_of(copy.value), copy.to_host, copy.why.name.lower(), cpu_nodes, readers)


def _by_cause(forecast: Forecast, model: ir.Model, device: Device) -> Iterator[Finding]:
    groups: defaultdict[str, tuple[list[Copy], list[Copy]]] = defaultdict(lambda: ([], []))
    for level, copies in enumerate((forecast.unoptimized, forecast.default)):
        for copy in copies:
            groups[_cause(copy, model, device)][level].append(copy)
    for cause, (plain, default) in sorted(groups.items(), key=lambda group: -len(group[1][0])):
        shown = plain or default
        counts = f"{len(plain)} Memcpy with optimizations off, {len(default)} by default"
        examples = "; ".join(abridged([_example(copy) for copy in shown]))
        node = label_of((shown[0].cpu_nodes or shown[0].readers)[0])
        yield Finding(MEMCPY, Severity.WARNING, node, f"{cause}: {counts}. Copied: {examples}.")


def _cause(copy: Copy, model: ir.Model, device: Device) -> str:
    node = copy.culprit
    if node is None or copy.why is Why.SHAPE_ARITHMETIC:
        return _DATA_AS_SIZE if copy.to_host else _SIZE_AS_DATA
    reason = _CAUSES[copy.why].format(
        release=device.kernels.listed_by, provider=device.name, opset=model.opset_imports.get(node.domain)
    )
    return f"{operator_of(node)} runs on the CPU, because {reason}"


def _example(copy: Copy) -> str:
    readers = _operators(copy.readers)
    if copy.to_host:
        return f"{label_of(copy.value)} to the CPU for {readers}"
    source = f" from {_operators(copy.cpu_nodes)} on the CPU" if copy.cpu_nodes and copy.value.producer() else ""
    return f"{label_of(copy.value)}{source} to the GPU for {readers}"


def _against_capture(model: ir.Model) -> Iterator[Finding]:
    if holders := [node for node in nodes_of(model) if bodies_of(node)]:
        message = (
            f"Like a Memcpy, control flow stops CUDA graph capture (enable_cuda_graph): {_operators(holders)} at "
            f"{some([*map(label_of, holders)])}."
        )
        yield Finding(MEMCPY, Severity.WARNING, label_of(holders[0]), message)


def _operators(nodes: Iterable[ir.Node]) -> str:
    return ", ".join(dict.fromkeys(map(operator_of, nodes)))
