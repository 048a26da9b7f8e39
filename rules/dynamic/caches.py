"""A decoder with a key-value cache that was traced with one new token, which hides the axis of the new tokens."""

import itertools

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Size, axes_in, exact_quotient, require, traits, upstream

from .analysis.contents import traced_contents
from .analysis.traced_dims import TracedDims, is_from_the_trace
from .constants.regrowing import along
from .declaration import dynamic_rule, has_traced_sizes

_NEAR = 60
_KEEP_AXES = traits.ELEMENTWISE | {"Expand", "Slice", "Unsqueeze"}


def _past_and_new(dims: TracedDims) -> tuple[Size, Size]:
    """The length of an input that one position is joined to, and the size that may have been that 1."""
    op = dims.op
    require(op.traced, "no axis was freed")
    uses = (use for value in op.model.graph.inputs for use in value.uses())
    for node in (node for node, index in uses if node.op_type == "Concat" and len(node.inputs) == 2 and not index):
        past, new = (dims.shape(value)[op.attr(node, "axis")] for value in node.inputs)
        if op.rank(node.inputs[0]) > 2 and dims.is_traced(past) and dims.number(new) == 1:
            ones = (size for size in dims.freed() if dims.was(size, 1) and size != past and min(axes_in(size))[1])
            return past, next(ones, 1)
    raise Refusal("no cache was traced with one new token")


@dynamic_rule("baked-step", root=("Gather", *sorted(traits.COMPARISONS)))
def baked_step(node: ir.Node, op: Builder) -> ir.Node:
    """This number is the position of the one new token with which a decoder was traced.

    It becomes the positions of all new tokens, which start at the length of the cache. That is a guess.
    """
    require(op.traced and is_from_the_trace(node), "no axis was freed")
    other, position = node.inputs
    require(op.fact(position).fixed and op.dtype(position).is_integer(), "it reads no stored position")
    dims, rank = TracedDims(op), op.rank(position)
    require(set(op.shape(position)) == {1}, "it reads no single position")
    past, new = _past_and_new(dims)
    offset = int(traced_contents(position, dims).item()) - dims.number(past)
    if node.op_type == "Gather":
        is_position, axis = op.fact(other).fixed and op.rank(other) == 2 and not offset, rank - 1
    else:
        keys = traced_contents(other, dims).ravel()
        is_position, axis = rank > 1 and np.array_equal(keys, np.arange(dims.number(past) + 1)), rank - 2
    require(is_position, "it is no position after the cache")
    question = f"What is the position {dims.number(past) + offset} after a cache of {dims.words(past)}?"
    options = {"that of each new token": (past + offset, new), "that number": (dims.number(past) + offset, 1)}
    start, count = dims.guess(question, options)
    require(not isinstance(start, int), "its position is taken as it is")
    positions = along(op.Add(dims.arange(count), dims.scalar(start)), axis, rank, op)
    return op.copy(node, other, op.cast(positions, op.dtype(position)))


@dynamic_rule("grouped-queries", root=("Add", "Where"), screen=has_traced_sizes)
def grouped_queries(node: ir.Node, op: Builder) -> ir.Node:
    """With one new token, the query heads that share a key were laid along the tokens' axis, and the mask broadcast.

    The mask is repeated for each of those heads.
    """
    require(op.traced and op.rank(node.outputs[0]) == 4, "it masks no scores")
    dims = TracedDims(op)
    rows = [(1, 1, *dims.shape(value))[-2] for value in node.inputs]
    new = require(next((size for size in rows if size in dims.freed() and dims.was(size, 1)), None), "no axis was 1")
    groups = [count for size in rows if isinstance(count := exact_quotient(size, new), int) and count > 1]
    require(groups and _past_and_new(dims)[1] == new, "its inputs have the same tokens")
    masks = (
        op.Tile(value, op.constant([1, 1, groups[0], 1][-op.rank(value) :])) if size == new else value
        for value, size in zip(node.inputs, rows, strict=True)
    )
    return op.copy(node, *masks)


@dynamic_rule("missing-causal-mask", root="Softmax", last=True)
def missing_causal_mask(node: ir.Node, op: Builder) -> ir.Node:
    """This attention was traced with one new token, which may see the whole cache, so its causal mask folded away.

    Each new token is kept from seeing the later ones. That is a guess.
    """
    dims, scores = TracedDims(op), node.inputs[0]
    past, new = _past_and_new(dims)
    require(not isinstance(new, int), "it takes one token at a time")
    before = list(itertools.islice(upstream([scores], lambda each: each.op_type in _KEEP_AXES), _NEAR))
    spans = [each for each in before if (op.fact(each.outputs[0]).shape or ())[1:]]
    last_two = {each: dims.shape(each.outputs[0])[-2:] for each in spans}
    require((new, past + new) in last_two.values() and dims.shape(scores)[-2] == new, "it weighs no cache")
    is_masked = any(each.op_type in (*traits.COMPARISONS, "Trilu") and last_two[each][0] == new for each in spans)
    require(not is_masked, "it has a causal mask")
    question = f"May a new token see the later ones? {dims.words(new)} was traced as 1."
    require(dims.guess(question, {"no": new, "yes": 1}) != 1, "it is taken to have no causal mask")
    positions = op.Unsqueeze(op.Add(dims.arange(new), dims.scalar(past)), axes=[1])
    is_later = op.Greater(dims.arange(past + new), positions)
    return op.copy(node, op.Where(is_later, op.constant(-np.inf, like=scores), scores))
