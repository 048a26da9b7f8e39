"""Mask constants that are infinite, or become so."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Refusal, in_order, require, rule

from .mask_consumers import SOFTMAXES, fate_of, is_guarded, scores_of
from .mask_sources import Mask, Route, Routes, Sources, tensor_of

# For float16 and for wider types: the size of a mask, and the most that all the masks of one row may add up to.
_SIZE = {True: 1e4, False: 1e30}
_TOTAL = {True: 5e4, False: 1e37}
_LEAST_EFFECT = 200.0  # exp(-104) is already 0 in float32

Fault = Callable[[Route, Routes], bool]
"""Whether a constant is at fault, among those that reach one Softmax."""


@rule("infinite-mask", root=SOFTMAXES, effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING)
def infinite_mask(node: ir.Node, op: Builder) -> None:
    """This Softmax's mask constant is infinite, or overflows in a cast, so a fully masked row or `0 * inf` gives NaN.

    It becomes -1e4 in float16 and -1e30 in wider types, which mask as well and leave room for sums. A `-inf` stays
    if it also reaches an output, a maximum or a comparison, or if the model tests the result for NaN.
    """
    _shrink(node, op, lambda route, _: route.is_infinite, infinite_mask.summary)


@rule("mask-at-limit", root=SOFTMAXES, effect=CORRECTIVE, keeps=Keeps.UNPADDED, severity=WARNING)
def mask_at_limit(node: ir.Node, op: Builder) -> None:
    """This Softmax's float16 mask is so near -65504 that adding a score or a second mask overflows, which risks NaN.

    It becomes -1e4. Only fully masked rows change, and those belong to padding.
    """

    def overflows(route: Route, row: Routes) -> bool:
        total = _total({mask: each for mask, each in row.items() if not each.is_infinite})
        return not route.is_infinite and route.added_in_half and total > _TOTAL[True]

    _shrink(node, op, overflows, mask_at_limit.summary)


def _is_bare_product(route: Route) -> bool:
    """Whether a `0 * inf` arrives, with no Where to drop it."""
    return route.gate is not None and any(consumer.op_type != "Where" for consumer in route.gate.successors())


def _total(routes: Routes) -> float:
    return sum(route.size * route.weight for route in routes.values())


def _shrink(softmax: ir.Node, op: Builder, fault: Fault, summary: str) -> None:
    rows, masks, unknown = _connected(softmax, op, fault)
    if is_guarded(list(rows), op):
        if any(route.is_infinite and _is_bare_product(route) for mask, route in rows[softmax].items() if mask in masks):
            op.found(summary)
        raise Refusal("the model has its own result for rows that are NaN or fully masked")
    if unknown:
        op.found(summary)
        raise Refusal(unknown)
    _replace(masks, _size(list(rows.values()), masks, op, summary), op)


def _connected(softmax: ir.Node, op: Builder, fault: Fault) -> tuple[dict[ir.Node, Routes], list[Mask], str | None]:
    """All that shares a faulty constant with this Softmax, since masks that were equal must stay equal.

    Gives what reaches each Softmax, the constants to change, and why that is not proved harmless.
    """
    sources, queue = Sources(op), [softmax]
    rows: dict[ir.Node, Routes] = {}
    masks: dict[Mask, None] = {}
    unknown, meant = None, None
    for sink in queue:
        if sink not in rows:
            row = rows[sink] = sources.read_by(sink, scores_of(sink))
            for mask in [mask for mask, route in row.items() if mask not in masks and fault(route, row)]:
                fate = fate_of(mask, op)
                meant = meant or fate.meant
                if not fate.meant:
                    masks[mask], unknown = None, unknown or fate.unknown
                    queue += fate.sinks
    require(masks, meant or "no mask that overflows reaches it")
    return rows, list(masks), unknown


def _size(rows: list[Routes], masks: list[Mask], op: Builder, summary: str) -> float:
    """A magnitude that masks as well as before in every row, and whose sums stay in range."""
    own = [route for row in rows for mask, route in row.items() if mask in masks]
    in_half = any(route.in_half for route in own)
    least, most = _LEAST_EFFECT / min(route.scale for route in own), np.inf
    for row in rows:
        changed = [route for mask, route in row.items() if mask in masks]
        others = _total({mask: route for mask, route in row.items() if mask not in masks and not route.is_infinite})
        if changed:
            # Infinity outweighs the finite masks of its row, and so must what replaces it.
            least = max(least, 2 * others / min(route.scale for route in changed))
            most = min(most, (_TOTAL[in_half] - others) / sum(route.weight for route in changed))
    if least <= most or any(_is_bare_product(route) or not route.is_infinite for route in own):
        op.found(summary)  # else the finite mask is the one that covers whole rows
    require(least <= most, "no finite value outweighs the other masks and leaves room for their sum")
    require(not (in_half and any(route.unknown_scale for route in own)), "the masked scores are scaled by an unknown")
    return float(np.clip(_SIZE[in_half], least, most))


def _replace(masks: list[Mask], size: float, op: Builder) -> None:
    """Only these consumers get the new constant; others may mean the old one."""
    for graph in op.graphs():
        drafts: dict[ir.Value | None, ir.Value] = {}
        consumers = {mask.consumer for mask in masks if mask.consumer and mask.consumer.graph is graph}
        values = (mask.value for mask in masks if (mask.consumer or mask.value).graph is graph)
        clipped = {value: _clipped(value, size, op) for value in dict.fromkeys(values)}
        for consumer in filter(consumers.__contains__, in_order(graph) if consumers else ()):
            inputs = [clipped[x] if x and Mask(x, consumer) in masks else drafts.get(x, x) for x in consumer.inputs]
            for old, new in zip(consumer.outputs, op.copy(consumer, *inputs).outputs, strict=True):
                drafts[old] = new
                op.replace(old, new)
        for value in clipped:
            if Mask(value, None) in masks:
                op.replace(value, clipped[value], readers=False)


def _clipped(value: ir.Value, size: float, op: Builder) -> ir.Value:
    array = require(tensor_of(value, op), "it is not a constant").numpy()
    array = np.asarray(np.clip(array, -size, size)).astype(array.dtype)
    producer = value.producer()
    if producer and producer.op_type == "ConstantOfShape":
        return op.copy(producer, *producer.inputs, value=ir.tensor(array)).outputs[0]
    return op.constant(array, named_after=value)
