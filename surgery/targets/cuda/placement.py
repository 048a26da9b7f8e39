"""Which nodes onnxruntime leaves on the CPU when it has the CUDA provider, and what it then copies."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from ...facts import Facts
from ..onnxruntime.kernels import Kernel, Kernels
from .casts import settle_casts
from .copies import Copy, Sides, copies_between
from .device import Device, Why
from .inlining import Expand, Frame, Unit, inlined

_SMALL = 100  # elements of an initializer that does not hold a node on the device


@dataclass(frozen=True)
class Placement:
    on_cpu: Mapping[ir.Node, Why]
    """A function's call is listed if a node of its body is on the CPU."""
    copies: list[Copy]
    """One for each Memcpy node."""


def place(model: ir.Model, facts: Facts, device: Device, host: Kernels, expand: Expand) -> Placement:
    """With the runtime's optimizations off. Each subgraph is placed by itself."""
    on_cpu: dict[ir.Node, Why] = {}
    copies: list[Copy] = []
    pending = [(Frame(model, facts, ChainMap()), model.graph)]
    while pending:
        frame, graph = pending.pop()
        fed = {value for value in graph.inputs if not value.is_initializer()}
        sides = _Partition(device, host, expand, fed, bool(model.functions)).sides_of(frame.units(graph))
        for unit, side in sides.items():
            if isinstance(side, Why):
                on_cpu.setdefault(unit.origin, side)
            pending += [(unit.frame.for_subgraph(), body) for body in unit.bodies]
        widened = settle_casts(sides, graph.outputs, lambda unit: not host.find(*unit.use))
        copies += [
            replace(each, value=widened.get(each.value, each.value))
            for each in copies_between(sides, frame.constants.maps[0])
        ]
    return Placement(on_cpu, copies)


@dataclass(frozen=True)
class _Partition:
    """The placement of one graph."""

    device: Device
    host: Kernels
    expand: Expand
    fed: set[ir.Value]
    has_functions: bool

    def sides_of(self, units: list[Unit]) -> Sides:
        """An operator gives way to its body after a round has found it no kernel.

        What was placed by then stays, unless the model has local functions: their inlining takes such operators along.
        """
        units = list(inlined(units, lambda unit: unit.calls_local_function, self.expand))
        sides = self._round(units, {})
        while calls := {unit for unit in units if isinstance(sides[unit], Why) and self.host.expands(*unit.use)}:
            expanded = list(inlined(units, calls.__contains__, self.expand))
            if expanded == units:
                break
            units, sides = expanded, self._round(expanded, {} if self.has_functions else sides)
        return sides

    def _round(self, units: list[Unit], settled: Sides) -> Sides:
        sides: Sides = {}
        from_sizes: set[ir.Value] = set()
        is_cuda = self.device.name == "CUDA"
        for unit in units:
            side = settled.get(unit) or self.device.kernel_for(*unit.use)
            reads_sizes = unit not in settled and not from_sizes.isdisjoint(unit.inputs + unit.captured)
            # Only CUDA follows sizes through the nodes that it has no kernel for.
            if reads_sizes and (is_cuda if isinstance(side, Why) else self._prefers_cpu(unit, side, from_sizes)):
                from_sizes.update(unit.outputs)
                side = side if isinstance(side, Why) else Why.SHAPE_ARITHMETIC
            if isinstance(side, Kernel) and side.host_outputs:
                from_sizes.update(value for index, value in enumerate(unit.outputs) if index in side.host_outputs)
            sides[unit] = side
        return sides

    def _prefers_cpu(self, unit: Unit, kernel: Kernel, from_sizes: set[ir.Value]) -> bool:
        """Whether each input is at hand on the host, and would have to be on the device for this kernel."""
        for index, (value, own) in enumerate(zip(unit.inputs, unit.node.inputs, strict=True)):
            if value is None or own is None or _is_small_float(unit.frame.facts[own].dtype):
                return False
            is_at_hand = value in self.fed or unit.frame.constants.get(value, _SMALL + 1) <= _SMALL
            if not is_at_hand and (value not in from_sizes or index in kernel.host_inputs):
                return False
        return True


def _is_small_float(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_floating_point() and dtype.bitwidth <= 16
