"""Mask constants that are infinite, or become so."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Refusal, in_order, require, rule

from .mask_consumers import SOFTMAXES, fate_of, is_guarded, scores_of
from .mask_sources import Mask, Route, Routes, Sources, levels_of, tensor_of

# For float16 and for wider types: the size of a mask, and the most that all the masks of one row may add up to.
_SIZE = {True: 1e4, False: 1e30}
_TOTAL = {True: 5e4, False: 1e37}
_LEAST_EFFECT = 200.0  # exp(-104) is already 0 in float32

Span = tuple[float, float]
"""The least and the largest magnitude of the entries that are at fault. A table's other entries stay as they are."""
Fault = Callable[[Mask, Routes, Builder], Span | None]
"""Whether a constant is at fault, among those that reach one Softmax."""
Faulty = dict[Mask, Span]


@rule("infinite-mask", root=SOFTMAXES, effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING)
def infinite_mask(node: ir.Node, op: Builder) -> None:
    """This Softmax's mask constant is infinite, or overflows in a cast, so a fully masked row or `0 * inf` gives NaN.

    It becomes -1e4 in float16 and -1e30 in wider types, which mask as well and leave room for sums. The finite
    entries of a table stay, and the new value outweighs them. A `-inf` stays if it also reaches an output, a maximum
    or a comparison, or if the model tests the result for NaN.
    """
    _shrink(node, op, _infinite_entries, infinite_mask.summary)


@rule("mask-at-limit", root=SOFTMAXES, effect=CORRECTIVE, keeps=Keeps.UNPADDED, severity=WARNING)
def mask_at_limit(node: ir.Node, op: Builder) -> None:
    """This Softmax's float16 mask is so near -65504 that adding a score or a second mask overflows, which risks NaN.

    It becomes -1e4. Only fully masked rows change, and those belong to padding.
    """
    _shrink(node, op, _entries_at_limit, mask_at_limit.summary)


def _infinite_entries(mask: Mask, row: Routes, op: Builder) -> Span | None:
    return (math.nextafter(row[mask].room, math.inf), math.inf) if row[mask].is_infinite else None


def _entries_at_limit(mask: Mask, row: Routes, op: Builder) -> Span | None:
    if not row[mask].added_in_half or _finite_total(row, op) <= _TOTAL[True]:
        return None
    top = _finite_size(mask, row[mask], op)
    return (top, top) if top > 2 * _largest_below(top, mask, op) else None  # else it is a table of graded biases


def _largest_below(limit: float, mask: Mask, op: Builder, same_side: bool = False) -> float:
    """The largest magnitude under `limit`. With `same_side`, only of entries that have the sign of one beyond it."""
    levels = levels_of(mask, op)
    is_below = np.abs(levels) < limit
    counts = np.isin(np.sign(levels), np.sign(levels[~is_below])) if same_side else True
    return float(np.abs(levels[is_below & counts]).max(initial=0))


def _finite_size(mask: Mask, route: Route, op: Builder) -> float:
    return _largest_below(math.nextafter(route.room, math.inf), mask, op) if route.is_infinite else route.size


def _finite_total(routes: Routes, op: Builder) -> float:
    return sum(_finite_size(mask, route, op) * route.weight for mask, route in routes.items())


def _is_bare_product(route: Route) -> bool:
    """Whether a `0 * inf` arrives, with no Where to drop it."""
    return route.gate is not None and any(consumer.op_type != "Where" for consumer in route.gate.successors())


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


def _connected(softmax: ir.Node, op: Builder, fault: Fault) -> tuple[dict[ir.Node, Routes], Faulty, str | None]:
    """All that shares a faulty constant with this Softmax, since masks that were equal must stay equal.

    Gives what reaches each Softmax, the constants to change, and why that is not proved harmless.
    """
    sources, queue = Sources(op), [softmax]
    rows: dict[ir.Node, Routes] = {}
    masks: Faulty = {}
    unknown, meant = None, None
    for sink in queue:
        if sink not in rows:
            row = rows[sink] = sources.read_by(sink, scores_of(sink))
            for mask in row:
                if (span := fault(mask, row, op)) and mask in masks:
                    masks[mask] = min(masks[mask], span)
                elif span:
                    fate = fate_of(mask, op)
                    meant = meant or fate.meant
                    if not fate.meant:
                        masks[mask], unknown = span, unknown or fate.unknown
                        queue += fate.sinks
    require(masks, meant or "no mask that overflows reaches it")
    return rows, masks, unknown


def _size(rows: list[Routes], masks: Faulty, op: Builder, summary: str) -> float:
    """A magnitude that masks as well as before in every row, and whose sums stay in range."""
    own = [route for row in rows for mask, route in row.items() if mask in masks]
    in_half = any(route.in_half for route in own)
    least, most = _LEAST_EFFECT / min(route.scale for route in own), np.inf
    has_biases = any(_largest_below(start, mask, op) for mask, (start, _) in masks.items())
    for row in rows:
        changed = {mask: route for mask, route in row.items() if mask in masks}
        others = _finite_total({mask: route for mask, route in row.items() if mask not in masks}, op)
        if changed:
            # Infinity outweighs all that is finite in its row, and so must what replaces it. The entries of one table
            # are never added to each other, so there only those of its own sign compete with it.
            is_alone = sum(route.times for route in changed.values()) == 1
            kept = (_largest_below(masks[x][0], x, op, is_alone) * route.weight for x, route in changed.items())
            rivals = others + sum(kept)
            lead = min(rivals, _SIZE[True]) if in_half else rivals
            least = max(least, (rivals + lead) / min(route.scale for route in changed.values()))
            most = min(most, (_TOTAL[in_half] - others) / sum(route.weight for route in changed.values()))
    if least <= most or has_biases or any(_is_bare_product(route) or not route.is_infinite for route in own):
        op.found(summary)  # else the finite mask is the one that covers whole rows
    require(least <= most, "no finite value outweighs the other masks and leaves room for their sum")
    require(not (in_half and any(route.unknown_scale for route in own)), "the masked scores are scaled by an unknown")
    return float(np.clip(_SIZE[in_half], least, most))


def _replace(masks: Faulty, size: float, op: Builder) -> None:
    """Only these consumers get the new constant; others may mean the old one."""
    for graph in op.graphs():
        drafts: dict[ir.Value | None, ir.Value] = {}
        consumers = {mask.consumer for mask in masks if mask.consumer and mask.consumer.graph is graph}
        here = {
            mask: (mask.value, span) for mask, span in masks.items() if (mask.consumer or mask.value).graph is graph
        }
        made = {key: _clipped(*key, size, op) for key in dict.fromkeys(here.values())}
        clipped = {mask: made[key] for mask, key in here.items()}
        for consumer in filter(consumers.__contains__, in_order(graph) if consumers else ()):
            inputs = [(x and clipped.get(Mask(x, consumer))) or drafts.get(x, x) for x in consumer.inputs]
            for old, new in zip(consumer.outputs, op.copy(consumer, *inputs).outputs, strict=True):
                drafts[old] = new
                op.replace(old, new)
        for mask, new in clipped.items():
            if mask.consumer is None:
                op.replace(mask.value, new, readers=False)


def _clipped(value: ir.Value, span: Span, size: float, op: Builder) -> ir.Value:
    array = require(tensor_of(value, op), "it is not a constant").numpy()
    is_faulty = (np.abs(array) >= np.float64(span[0])) & (np.abs(array) <= np.float64(span[1]))
    array = np.where(is_faulty, np.clip(array, -size, size), array).astype(array.dtype)
    producer = value.producer()
    if producer and producer.op_type == "ConstantOfShape":
        return op.copy(producer, *producer.inputs, value=ir.tensor(array)).outputs[0]
    return op.constant(array, named_after=value)
