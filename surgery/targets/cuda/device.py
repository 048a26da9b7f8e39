"""onnxruntime's CUDA or WebGPU provider: which nodes it has a kernel for."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ...facts import Facts, revision_of
from ...runtime import CUDA, WEBGPU, Runner, has_cuda_build, series
from ..onnxruntime.kernels import Kernel, Kernels, installed_kernels, shipped_kernels
from ..onnxruntime.quirks import Use
from ..onnxruntime.shipped import shipped_releases
from ..spec import types_of


class Why(enum.Enum):
    """Why a node runs on the CPU."""

    SHAPE_ARITHMETIC = enum.auto()
    """It has a CUDA kernel, but computes from sizes, which the runtime prefers to do on the host."""
    NO_KERNEL = enum.auto()
    NO_KERNEL_FOR_TYPE = enum.auto()
    NO_KERNEL_FOR_REVISION = enum.auto()
    """Another revision of the operator has a CUDA kernel."""
    ATTRIBUTE = enum.auto()
    """The CUDA kernel does not take these attributes."""


def _has_own_activations(use: Use, *usual: str) -> bool:
    activations = use.node.attributes.get("activations")
    is_tuned = any(name in use.node.attributes for name in ("activation_alpha", "activation_beta", "clip"))
    return is_tuned or bool(activations and list(activations.value or ()) not in ([*usual], [*usual] * 2))


def _has_peepholes(use: Use) -> bool:
    return len(use.node.inputs) == 8


def _pads_unevenly(use: Use) -> bool:
    pads = use.attr("pads") or ()
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :] or use.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


# What makes the provider leave a node to the CPU although the table has its kernel.
_DECLINES: dict[str, Callable[[Use], Any]] = {
    "ArgMax": lambda use: use.attr("select_last_index"),
    "ArgMin": lambda use: use.attr("select_last_index"),
    "Cast": lambda use: use.attr("to") == ir.DataType.STRING,
    "ConvTranspose": _pads_unevenly,
    "GRU": lambda use: _has_own_activations(use, "Sigmoid", "Tanh") or use.attr("linear_before_reset") != 1,
    "LSTM": lambda use: (
        _has_own_activations(use, "Sigmoid", "Tanh", "Tanh") or use.attr("input_forget") or _has_peepholes(use)
    ),
    "RNN": lambda use: _has_own_activations(use, "Tanh"),
}


@dataclass(frozen=True)
class Device:
    kernels: Kernels
    is_installed: bool
    """Whether the kernels are those of the installed release, whose optimizer can be asked."""
    name: str = "CUDA"
    _answers: dict[Hashable, Kernel | Why] = field(default_factory=dict, repr=False)

    def kernel_for(self, node: ir.Node, opset: int, facts: Facts) -> Kernel | Why:
        """The node's CUDA kernel, or why it has none. An unknown type is taken to fit."""
        key = node.domain, node.op_type, opset, types_of(node, facts)
        if key not in self._answers:
            self._answers[key] = self.kernels.find(node, opset, facts) or self._why_none(node, opset)
        answer, declines = (
            self._answers[key],
            None if node.domain or self.name != "CUDA" else _DECLINES.get(node.op_type),
        )
        if isinstance(answer, Kernel) and declines and declines(Use(node, opset, facts)):
            return Why.ATTRIBUTE
        return answer

    def runs(self, node: ir.Node, opset: int, facts: Facts) -> bool:
        return isinstance(self.kernel_for(node, opset, facts), Kernel)

    def _why_none(self, node: ir.Node, opset: int) -> Why:
        if not self.kernels.of(node):
            return Why.NO_KERNEL
        revision = revision_of(node.op_type, opset, node.domain)
        is_served = revision is None or self.kernels.of(node, revision.since)
        return Why.NO_KERNEL_FOR_TYPE if is_served else Why.NO_KERNEL_FOR_REVISION


def device_of(release: str, runner: Runner) -> Device:
    """The provider of a release with a table. Without `release`: of the installed one, else of the newest table."""
    installed, shipped = installed_kernels(runner).release, shipped_releases()
    if has_cuda_build() and series(release or installed) == series(installed):
        kernels = installed_kernels(runner, CUDA).with_host_slots_of(shipped_kernels(CUDA, installed))
    else:
        own = (each for each in shipped if series(each) == series(installed))
        kernels = shipped_kernels(CUDA, release or next(own, shipped[-1])).with_signatures_of(installed_kernels(runner))
    return Device(kernels, is_installed=series(kernels.listed_by) == series(installed))


def webgpu_of(runner: Runner) -> Device:
    """As the plugin lists itself. Its kernels read sizes and settings on the host where CUDA's do."""
    installed = installed_kernels(runner)
    kernels = installed.with_kernels(runner.kernels(WEBGPU)[1])
    return Device(
        kernels.with_host_slots_of(shipped_kernels(CUDA, installed.release)), is_installed=True, name="WebGPU"
    )
