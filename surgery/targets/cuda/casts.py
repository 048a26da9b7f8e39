"""What onnxruntime does to casts between placing the nodes and adding copies, even with optimizations off.

It computes float16 on the CPU in float32, and then drops casts that undo each other, whichever side they are on.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Collection

import onnx_ir as ir

from ..spec import types_of
from .copies import Sides
from .device import Why
from .inlining import Unit

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
Casts = dict[Unit, tuple[ir.DataType, ir.DataType]]


def settle_casts(
    sides: Sides, outputs: Collection[ir.Value], lacks_kernel: Callable[[Unit], bool]
) -> dict[ir.Value, ir.Value]:
    """Changes `sides` and the values of its units. Returns, for each new float32 value, the one it stands for."""
    casts: Casts = {}
    widened: dict[ir.Value, ir.Value] = {}
    for unit, side in list(sides.items()):
        if unit.node.op_type == "Cast" and not unit.node.domain:
            inputs, results = types_of(unit.node, unit.frame.facts)
            if inputs and results and inputs[0] and results[0]:
                casts[unit] = inputs[0], results[0]
        elif isinstance(side, Why) and lacks_kernel(unit):
            _widen(unit, sides, casts, widened)
    if len(casts) > 1:
        _drop_round_trips(sides, casts, outputs)
    return widened


def _widen(unit: Unit, sides: Sides, casts: Casts, widened: dict[ir.Value, ir.Value]) -> None:
    def add_cast(source: ir.Value, result: ir.Value, *types: ir.DataType) -> None:
        cast = copy.copy(unit)
        cast.inputs, cast.outputs, cast.captured, cast.bodies = [source], [result], [], []
        sides[cast], casts[cast] = sides[unit], (types[0], types[1])

    inputs, outputs = types_of(unit.node, unit.frame.facts)
    for index, value in enumerate(unit.inputs):
        if value is not None and inputs[index] == _HALF:
            unit.inputs[index] = wide = ir.Value(name=value.name)
            widened[wide] = value
            add_cast(value, wide, _HALF, _SINGLE)
    for index, value in enumerate(unit.outputs):
        if outputs[index] == _HALF:
            unit.outputs[index] = wide = ir.Value(name=value.name)
            widened[wide] = value
            add_cast(wide, value, _SINGLE, _HALF)


def _drop_round_trips(sides: Sides, casts: Casts, outputs: Collection[ir.Value]) -> None:
    consumers: defaultdict[ir.Value | None, set[Unit]] = defaultdict(set)
    for unit in sides:
        for value in (*unit.inputs, *unit.captured):
            consumers[value].add(unit)

    def bypass(old: ir.Value, new: ir.Value | None) -> None:
        for consumer in consumers[old]:
            consumer.inputs = [new if value is old else value for value in consumer.inputs]
        consumers[new] |= consumers.pop(old)

    def drop(cast: Unit) -> None:
        consumers[cast.inputs[0]].discard(cast)
        del sides[cast], casts[cast]

    for first in list(casts):
        if first not in casts or not consumers[made := first.outputs[0]]:
            continue
        source = casts[first][0]
        followers = [each for each in consumers[made] if each in casts]
        if not all(_may_skip(first, each, casts) for each in followers):
            continue
        for second in followers:
            if casts[second][1] == source and second.outputs[0] not in outputs:
                bypass(second.outputs[0], first.inputs[0])
                drop(second)
        is_on_cpu = isinstance(sides[first], Why)
        if made not in outputs and all(
            each in casts and isinstance(sides[each], Why) == is_on_cpu for each in consumers[made]
        ):
            casts.update({each: (source, casts[each][1]) for each in consumers[made]})
            bypass(made, first.inputs[0])
            drop(first)


def _may_skip(first: Unit, second: Unit, casts: Casts) -> bool:
    """A cast that narrows stays if the next one widens again, unless the runtime added either of them itself."""
    source, middle, result = (_breadth(each) for each in (*casts[first], casts[second][1]))
    is_added = first.node.op_type != "Cast" or second.node.op_type != "Cast"
    compared = 1 if is_added else 2
    return min(source, middle, result)[0] >= 0 and not source[:compared] > middle[:compared] < result[:compared]


def _breadth(dtype: ir.DataType) -> tuple[int, int]:
    """The kind of number, and its bits. Negative for what is no number."""
    if dtype == ir.DataType.BOOL:
        return 0, 1
    if dtype.is_integer() or dtype.is_floating_point():
        return 1 + dtype.is_floating_point(), dtype.bitwidth
    return -1, 0
