"""The Memcpy nodes of a placed graph: one for each tensor that crosses between host and device."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from ...graph import reachable
from ..onnxruntime.kernels import Kernel
from .device import Why
from .inlining import Unit

Sides = dict[Unit, Kernel | Why]
"""For each node of a graph, its CUDA kernel or why it is on the CPU."""

_MOST_BEHIND = 32  # keeps a long chain on the CPU from costing its length for each copy


@dataclass(frozen=True)
class Copy:
    """Where the runtime expands a function, its call stands for the body's nodes, and `value` may be the body's."""

    value: ir.Value
    to_host: bool
    cpu_nodes: tuple[ir.Node, ...]
    """Those that read it, or those that it comes from, nearest first. None if CUDA kernels hold it on the host."""
    why: Why
    readers: tuple[ir.Node, ...]
    """The nodes that read the copy."""
    culprit: ir.Node | None
    """The node of which `why` holds: the first of `cpu_nodes`, or the node in its function's body."""


def copies_between(sides: Sides, constants: Container[ir.Value]) -> Iterator[Copy]:
    producers = {value: unit for unit in sides for value in unit.outputs}
    for value, (on_device, on_host) in _consumers(sides).items():
        producer = producers.get(value)
        if producer is None:  # an input arrives on the side that reads it, and the graph's own constants are on both
            if on_device and on_host and value not in constants:
                yield _copy(value, False, _on_cpu(on_host, sides), on_device, sides)
        elif _writes_to_host(producer, value, sides[producer]):
            if on_device:
                yield _copy(value, False, _cpu_ancestors(producer, producers, sides), on_device, sides)
        elif on_host:
            yield _copy(value, True, _on_cpu(on_host, sides), on_host, sides)


def _consumers(sides: Sides) -> Mapping[ir.Value, tuple[list[Unit], list[Unit]]]:
    """Those that want each value on the device, and those that want it on the host."""
    consumers: defaultdict[ir.Value, tuple[list[Unit], list[Unit]]] = defaultdict(lambda: ([], []))
    for unit, side in sides.items():
        for index, value in enumerate(unit.inputs):
            if value is not None:
                consumers[value][isinstance(side, Why) or index in side.host_inputs].append(unit)
    return consumers


def _writes_to_host(unit: Unit, value: ir.Value, side: Kernel | Why) -> bool:
    return isinstance(side, Why) or (bool(side.host_outputs) and unit.outputs.index(value) in side.host_outputs)


def _on_cpu(units: list[Unit], sides: Sides) -> list[Unit]:
    return [unit for unit in units if isinstance(sides[unit], Why)]


def _cpu_ancestors(producer: Unit, producers: Mapping[ir.Value, Unit], sides: Sides) -> list[Unit]:
    def parents(unit: Unit) -> list[Unit]:
        return _on_cpu([producers[value] for value in unit.inputs if value and value in producers], sides)

    return list(itertools.islice(reachable(_on_cpu([producer], sides), parents), _MOST_BEHIND))


def _copy(value: ir.Value, to_host: bool, behind: list[Unit], consumers: list[Unit], sides: Sides) -> Copy:
    reasons = (why for unit in behind[:1] if isinstance(why := sides[unit], Why))
    culprit = behind[0].node if behind else None
    return Copy(value, to_host, _origins(behind), next(reasons, Why.SHAPE_ARITHMETIC), _origins(consumers), culprit)


def _origins(units: list[Unit]) -> tuple[ir.Node, ...]:
    return tuple(dict.fromkeys(unit.origin for unit in units))
