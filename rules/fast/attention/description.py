"""What an attention computes, whatever its spelling."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size, label_of, operator_of, require, traits, upstream

from ...common.nodes import operand, optional
from ..declaration import number_in, source_of
from .products import product_of, swapped, unrepeated, unscaled
from .scores import Hop, is_shift, keeps_matrices, scale_of, way_from, way_to

_HIDES = -1e4  # beside a score, this leaves a weight of exactly 0
_SWALLOWS = -1e20  # a score that is added to this leaves no trace
_LAYERS = traits.PRODUCTS | traits.NORMALIZATIONS


@dataclass
class Attention:
    """`softmax(cap(scale * q @ k.T) + bias) @ v`. Each head of `k` and `v` may serve a run of heads of `q`."""

    q: ir.Value
    k: ir.Value
    v: ir.Value
    scale: float
    scores: tuple[Size, ...]
    """Their declared shape."""
    softcap: float = 0.0
    bias: ir.Value | None = None
    lowest: float = 0.0
    """How low a mask in the bias may go."""
    kept_rows: ir.Value | None = None
    """A factor of the result, which is 0 in the rows that see nothing."""


@dataclass
class Found:
    attention: Attention
    result: ir.Value
    order: list[int] | None
    """The axes of the attention, as `result` has them."""


def describe(softmax: ir.Node, op: Builder) -> Found:
    rank = op.rank(softmax.inputs[0])
    require(rank > 1 and op.attr(softmax, "axis") % rank == rank - 1, "it is not over the last axis")
    first, hops = way_to(softmax, op)
    last, weights, is_guarded = way_from(softmax, op)
    scores, summed = product_of(first, op), product_of(last, op, left=weights)
    shape = op.declared_shape(first.outputs[0])
    require(op.dtype(scores.left).is_floating_point(), "its queries are not floats")
    require(summed.scale == 1, "its second product is scaled")
    require(op.rank(weights) == len(shape) >= op.rank(summed.right), "its two products have different batch axes")
    is_viewed = any(operator_of(hop.node) in traits.RESHAPES for hop in hops)
    batch = (shape if is_viewed else op.declared_shape(softmax.outputs[0]))[:-2]
    require(op.declared_shape(weights)[:-2] == batch, "its two products have different batch axes")
    (q, q_scale), (k, k_scale) = unscaled(scores.left, op), unscaled(scores.right, op)
    attention = Attention(q, swapped(k, op), summed.right, scores.scale * q_scale * k_scale, shape)
    _Reader(attention, op).read(hops)
    attention.scores = (*op.declared_shape(op.MatMul(weights, summed.right))[:-1], op.declared_shape(weights)[-1])
    require(0 < attention.scale < math.inf, "its scale is not positive")
    if is_guarded:
        _zero_empty_rows(attention, op)
    _share_heads(attention, op)
    return Found(attention, last.outputs[0], summed.order)


class _Reader:
    """Takes each node before the Softmax into the description."""

    def __init__(self, attention: Attention, op: Builder) -> None:
        self._it, self._op = attention, op
        self._has_weak_fill = False

    def read(self, hops: list[Hop]) -> None:
        op = self._op
        for hop in hops:
            node, scores = hop.node, operand(hop.node, hop.at)
            if is_shift(hop, op):
                require(all(each.node.op_type == "Cast" for each in hops[hops.index(hop) + 1 :]), _unknown(node))
            elif (scale := scale_of(hop, op)) is not None:
                self._scale(scale)
            elif method := _READERS.get(node.op_type):
                method(self, hop)
            else:
                require(keeps_matrices(scores, node.outputs[0], op), "its scores are rearranged before the Softmax")

    def _scale(self, scale: float) -> None:
        it = self._it
        require(scale > 0 and not self._has_weak_fill, "its mask is scaled")
        it.scale, it.softcap, it.lowest = it.scale * scale, it.softcap * scale, it.lowest * scale
        it.bias = it.bias and self._op.Mul(it.bias, scale)

    def _cap(self, hop: Hop) -> None:
        require(not self._it.bias and not self._it.softcap, "it caps its scores after the mask")
        self._it.softcap = 1.0

    def _multiply(self, hop: Hop) -> None:
        """A temperature for each head goes into the queries."""
        it, op, factor = self._it, self._op, operand(hop.node, 1 - hop.at)
        is_by_row = op.shape(factor)[-1:] in ((), (1,)) and op.rank(hop.node.outputs[0]) == len(it.scores)
        require(is_by_row and not it.bias and not it.softcap, _unknown(hop.node))
        it.q = op.copy(hop.node, op.cast(it.q, op.dtype(factor)), factor).outputs[0]

    def _add(self, hop: Hop) -> None:
        it, op = self._it, self._op
        require(not self._has_weak_fill, "a mask is added to scores that another has replaced")
        term = self._term(operand(hop.node, 1 - hop.at), hop)
        it.lowest += _lowest(operand(hop.node, 1 - hop.at), op)
        term = op.Neg(term) if hop.node.op_type == "Sub" else term
        it.bias = op.Add(op.cast(it.bias, op.dtype(term)), term) if it.bias else term

    def _fill(self, hop: Hop) -> None:
        it, op, node = self._it, self._op, hop.node
        fill = _filling(operand(node, 3 - hop.at), op) or 0.0
        require(fill <= _HIDES, f"Where at {label_of(node)} puts in scores that may still count")
        has_other_mask = self._has_weak_fill or (fill > _SWALLOWS and it.lowest <= _HIDES)
        require(not has_other_mask, "one of two masks replaces scores with a number that they would show through")
        condition, dtype = self._term(operand(node), hop), op.dtype(node.outputs[0])
        sides = [op.cast(it.bias, dtype) if it.bias else op.constant(0, dtype=dtype), op.constant(fill, dtype=dtype)]
        it.bias, it.lowest = op.Where(condition, *sides[:: 3 - 2 * hop.at]), min(it.lowest, fill)
        if fill > _SWALLOWS:  # In a row that is filled whole, the scores would show through.
            sides = [op.constant(number, like=it.q) for number in (1, 0)]
            seen = op.Where(condition, *sides[:: 3 - 2 * hop.at])
            it.q, self._has_weak_fill = op.Mul(it.q, op.ReduceMax(seen, axes=[op.rank(seen) - 1])), True

    def _floor(self, hop: Hop) -> None:
        """It only keeps the sum of two masks finite."""
        it, op, node = self._it, self._op, hop.node
        is_floor = len(node.inputs) == 2 or (node.op_type == "Clip" and not optional(node, 2))
        floor = require(number_in(optional(node, 1 - hop.at), op) if is_floor else None, _unknown(node))
        require(floor <= op.dtype(node.outputs[0]).min / 2, _unknown(node))
        it.bias = it.bias and op.Max(it.bias, op.constant(floor, like=it.bias))

    def _term(self, value: ir.Value, hop: Hop) -> ir.Value:
        """A mask or a bias, in the rank of the first product."""
        op, shape = self._op, self._it.scores
        own, joined = (op.declared_shape(each) for each in (hop.node.inputs[hop.at], hop.node.outputs[0]))
        grows = any(before == 1 != after for before, after in zip(own[::-1], joined[::-1], strict=False))
        require(len(own) == len(joined) and not grows, "its mask is larger than its scores")
        while (wide := source_of(value, "Expand")) and op.declared_shape(value) == joined:
            value = operand(wide)
        if own[:-2] == shape[:-2] or op.rank(value) <= 2:
            return value if op.rank(value) else op.Unsqueeze(value, axes=[0])
        # It meets a view of the scores, such as one with the heads apart from the batch.
        value = op.Expand(value, op.dims(*map(op.dim_of, own[:-2]), 1, 1))
        return op.Reshape(value, op.dims(*map(op.dim_of, shape[:-2]), op.dim(value, -2), op.dim(value, -1)))


_READERS = {
    **dict.fromkeys(("Add", "Sub"), _Reader._add),
    **dict.fromkeys(("Div", "Mul"), _Reader._multiply),
    **dict.fromkeys(("Clip", "Max"), _Reader._floor),
    **{"Tanh": _Reader._cap, "Where": _Reader._fill},
}


def _unknown(node: ir.Node) -> str:
    return f"no fused attention does what {node.op_type} at {label_of(node)} does to its scores"


def _filling(value: ir.Value, op: Builder) -> float | None:
    if filler := source_of(value, "ConstantOfShape"):
        return float(op.attr(filler, "value").numpy().item()) if "value" in filler.attributes else 0.0
    return number_in(operand(wide) if (wide := source_of(value, "Expand")) else value, op)


def _lowest(bias: ir.Value, op: Builder) -> float:
    """The lowest constant that it is made from. A bias from outside may hold anything."""

    def is_part(node: ir.Node) -> bool:
        return operator_of(node) not in _LAYERS and any(_is_float(each, op) for each in node.outputs)

    nodes = [node for node in upstream([bias], is_part) if is_part(node)]
    lows = [_filling(node.outputs[0], op) or 0.0 for node in nodes if node.op_type == "ConstantOfShape"]
    for value in (bias, *(each for node in nodes for each in node.inputs if each and _is_float(each, op))):
        if op.fact(value).constant is not None:
            lows.append(float(np.min(op.array(value), initial=0)))
        elif value.producer() is None:
            return -math.inf
    return min(lows, default=0.0)


def _is_float(value: ir.Value, op: Builder) -> bool:
    return bool((dtype := op.fact(value).dtype) and dtype.is_floating_point())


def _zero_empty_rows(it: Attention, op: Builder) -> None:
    """The guard is there for rows in which all is -inf. The mask shows them, so the weights need not be searched."""
    if it.bias:
        is_empty = op.Less(op.ReduceMax(it.bias, axes=[op.rank(it.bias) - 1]), op.dtype(it.bias).min)
        it.kept_rows = op.Cast(op.Not(is_empty), to=op.dtype(it.v))
        it.bias = op.Where(is_empty, 0, it.bias)


def _share_heads(it: Attention, op: Builder) -> None:
    k, v = unrepeated(it.k, op), unrepeated(it.v, op)
    has_all_heads = len(it.scores) == op.rank(it.q) == 4 and op.declared_shape(it.q)[1] == it.scores[1]
    if k and v and has_all_heads and op.declared_shape(k)[1] == op.declared_shape(v)[1]:
        it.k, it.v = k, v
