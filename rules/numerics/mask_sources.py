"""Which huge constants reach a value additively or by selection, and what happens to them on the way."""

import math
import weakref
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import Builder, bodies_of, operator_of, require, traits

_FIRST, _EVERY = slice(1), slice(None)
# The inputs whose elements may end up in the output unchanged.
CARRYING = {
    **dict.fromkeys(traits.CARRIES_ALL | traits.SELECTIONS | {"Neg", "Trilu"}, _FIRST),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    **dict.fromkeys(("Concat", "Min"), _EVERY),
    "Where": slice(1, 3),
}
ADDING = ("Add", "Sub", "Sum")
FOLLOWED = CARRYING | dict.fromkeys((*ADDING, "Mul"), _EVERY) | {"Div": _FIRST}

SMALLEST_MASK = 1e3
_DEEPEST = 64
_SIZES: weakref.WeakKeyDictionary[ir.TensorProtocol, tuple[float, float]] = weakref.WeakKeyDictionary()
_LEVELS: weakref.WeakKeyDictionary[ir.TensorProtocol, NDArray[np.float64]] = weakref.WeakKeyDictionary()


class Mask(NamedTuple):
    """One use of a huge constant. With no consumer, a branch returns it."""

    value: ir.Value
    consumer: ir.Node | None


@dataclass(frozen=True)
class Route:
    size: float
    """The constant's largest magnitude."""
    room: float
    """The largest magnitude that it could have, and stay finite in every type on the way."""
    scale: float = 1.0
    times: int = 1
    """How often it is added to itself."""
    in_half: bool = False
    added_in_half: bool = False
    on_scores: bool = False
    unknown_scale: bool = False
    gate: ir.Node | None = None
    """The Mul that switches it on and off."""

    @property
    def is_infinite(self) -> bool:
        return self.size > self.room

    @property
    def weight(self) -> float:
        return self.times * max(self.scale, 1.0)


Routes = dict[Mask, Route]


def tensor_of(value: ir.Value, op: Builder) -> ir.TensorProtocol | None:
    """What a constant holds, or what a ConstantOfShape is filled with."""
    producer = value.producer()
    if producer and operator_of(producer) == "ConstantOfShape" and (fill := producer.attributes.get("value")):
        return None if fill.is_ref() else fill.value
    return op.fact(value).constant


def before_moves(value: ir.Value, but: Collection[str] = ()) -> ir.Value:
    """The value whose elements these are, before casts and rearrangements."""
    while (node := value.producer()) and CARRYING.get(operator_of(node)) == _FIRST and node.op_type not in but:
        if node.inputs[0] is None:
            break
        value = node.inputs[0]
    return value


def sizes_of(tensor: ir.TensorProtocol) -> tuple[float, float]:
    """The least and the largest magnitude. Many layers share a table, so it is read once."""
    if tensor not in _SIZES:
        sizes = np.abs(tensor.numpy())
        _SIZES[tensor] = (float(sizes.min()), float(sizes.max())) if sizes.size else (0.0, 0.0)
    return _SIZES[tensor]


def levels_of(mask: Mask, op: Builder) -> NDArray[np.float64]:
    """The distinct entries that are large enough to mask. A table may hold biases beside its mask."""
    tensor = require(tensor_of(mask.value, op), "it is not a constant")
    if tensor not in _LEVELS:
        array = tensor.numpy()
        _LEVELS[tensor] = np.unique(array[np.abs(array) >= SMALLEST_MASK]).astype(np.float64)
    return _LEVELS[tensor]


class Sources:
    def __init__(self, op: Builder) -> None:
        self._op = op
        self._known: dict[ir.Value, Routes] = {}

    def read_by(self, consumer: ir.Node | None, value: ir.Value | None, depth: int = 0) -> Routes:
        dtype = self._op.fact(value).dtype if value else None
        if value is None or dtype is None or not dtype.is_floating_point() or dtype.bitwidth < 16 or depth > _DEEPEST:
            return {}
        if (tensor := tensor_of(value, self._op)) is not None:
            size = sizes_of(tensor)[1]
            routes = {Mask(value, consumer): Route(size, math.inf)} if size >= SMALLEST_MASK else {}
        elif value in self._known:
            routes = self._known[value]
        else:
            routes = self._known[value] = self._made(value, depth + 1)
        return {mask: _stored_as(route, dtype) for mask, route in routes.items()}

    def _made(self, value: ir.Value, depth: int) -> Routes:
        node = value.producer()
        routes: Routes = {}
        for mask, route in self._incoming(node, value, depth) if node else ():
            is_sum = node is not None and node.op_type in ADDING
            routes[mask] = _joined(routes[mask], route, is_sum) if mask in routes else route
        return routes

    def _incoming(self, node: ir.Node, value: ir.Value, depth: int) -> Iterator[tuple[Mask, Route]]:
        if operator_of(node) == "If":
            for body in bodies_of(node):
                yield from self.read_by(None, body.outputs[node.outputs.index(value)], depth).items()
        if operator_of(node) not in FOLLOWED:
            return
        operands = [each for each in node.inputs[FOLLOWED[node.op_type]] if each]
        found = [self.read_by(node, operand, depth) for operand in operands]
        is_half = self._op.fact(value).dtype == ir.DataType.FLOAT16
        plain = [operand for operand, routes in zip(operands, found, strict=True) if not routes]
        for mask, route in (pair for routes in found for pair in routes.items()):
            if node.op_type == "Div" or (node.op_type == "Mul" and plain):
                yield mask, self._scaled(route, node, plain[0] if plain else node.inputs[1])
            else:
                on_scores = route.on_scores or (node.op_type != "Concat" and any(map(self._varies, plain)))
                added = route.added_in_half or (is_half and node.op_type in ADDING)
                yield mask, replace(route, on_scores=on_scores, added_in_half=added)

    def _varies(self, value: ir.Value) -> bool:
        """Whether it may be more than a rearrangement of constants and truth values."""
        for _ in range(_DEEPEST):
            fact, producer = self._op.fact(value), value.producer()
            if fact.fixed or tensor_of(value, self._op) is not None or fact.dtype == ir.DataType.BOOL:
                return False
            if not (producer and CARRYING.get(operator_of(producer)) == _FIRST and producer.inputs[0]):
                break
            value = producer.inputs[0]
        return True

    def _scaled(self, route: Route, node: ir.Node, factor: ir.Value | None) -> Route:
        tensor = tensor_of(factor, self._op) if factor else None
        least, most = (0.0, 1.0) if tensor is None else sizes_of(tensor)
        if 0 < least == most < math.inf:
            scale = route.scale * (most if node.op_type == "Mul" else 1 / most)
            return replace(route, scale=scale, added_in_half=route.added_in_half or (route.in_half and scale > 1))
        # Before the scores are in it, a mask is multiplied only to switch it on and off.
        is_switch = node.op_type == "Mul" and factor is not None and (not route.on_scores or not self._varies(factor))
        return (
            replace(route, gate=route.gate or node) if is_switch and most <= 1 else replace(route, unknown_scale=True)
        )


def _stored_as(route: Route, dtype: ir.DataType) -> Route:
    room = min(route.room, float(dtype.max) / min(route.scale, 1.0))
    return replace(route, room=room, in_half=route.in_half or dtype == ir.DataType.FLOAT16)


def _joined(one: Route, other: Route, is_sum: bool) -> Route:
    """One constant arrives along two ways."""
    return Route(
        one.size,
        min(one.room, other.room),
        max(one.scale, other.scale),
        one.times + other.times if is_sum else max(one.times, other.times),
        one.in_half or other.in_half,
        one.added_in_half or other.added_in_half,
        one.on_scores or other.on_scores,
        one.unknown_scale or other.unknown_scale or one.scale != other.scale,
        one.gate or other.gate,
    )
