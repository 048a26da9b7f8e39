"""Sequences that only part or join tensors. They carry no gradient: it is sent past them, to those tensors."""

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....engine.rule import require
from ....errors import Refusal
from ....graph import operator_of
from ...extents import Extent, entries_of, extent, extents, minus, shaped, times, vector
from ...scattering import padded
from ...site import Site
from ...table import ZERO, Gradients, derivative


@derivative("SequenceAt")
def sequence_at(op: Builder, s: Site) -> Gradients:
    source = op.producer(s.x)
    if operator_of(source) != "SplitToSequence":
        s.send(_elements(op, s.x)[op.array(s.input(1)).item()], s.g)
        return ZERO
    whole, lengths = require(op.input(source, "input"), "nothing is split"), op.input(source, "split")
    sizes = extents(op, whole)
    axis = op.attr(source, "axis") % len(sizes)
    size, sizes[axis] = sizes[axis], extent(op, s.y, axis) if lengths else 1
    before = _start(op, s, lengths)
    s.send(whole, padded(op, shaped(op, s.g, sizes), {axis: (before, minus(op, size, before, sizes[axis]))}))
    return ZERO


@derivative("ConcatFromSequence")
def concat_from_sequence(op: Builder, s: Site) -> Gradients:
    elements, axis, is_stack = _elements(op, s.x), op.attr(s.node, "axis"), op.attr(s.node, "new_axis")
    sizes = vector(op, [1 if is_stack else extent(op, each, axis) for each in elements])
    parts = op.node("Split", s.g, sizes, axis=axis, outputs=len(elements)).outputs
    for element, part in zip(elements, parts, strict=True):
        if s.wants(element):
            s.send(element, op.Squeeze(part, axes=[axis]) if is_stack else part)
    return ZERO


def _start(op: Builder, s: Site, lengths: ir.Value | None) -> Extent:
    """Where the piece that a SequenceAt takes begins in the tensor that was split."""
    (index,) = entries_of(op, op.Reshape(s.input(1), [1]), 1)
    if lengths and op.rank(lengths):
        earlier = op.Slice(op.Cast(lengths, to=ir.DataType.INT64), [0], vector(op, [index]))
        return op.ReduceSum(earlier, keepdims=1)
    if not isinstance(index, int) or index < 0:
        index = op.Mod(vector(op, [index]), op.SequenceLength(s.x))
    return times(op, index, *entries_of(op, op.Reshape(lengths, [1]), 1)) if lengths else index


def _elements(op: Builder, sequence: ir.Value | None) -> list[ir.Value]:
    """Of a sequence that is built from single tensors."""
    source = op.producer(sequence)
    match operator_of(source):
        case "SequenceEmpty" | "SequenceConstruct":
            return [each for each in source.inputs if each]
        case "SequenceInsert":
            elements, position = _elements(op, source.inputs[0]), op.input(source, "position")
            tensor = require(source.inputs[1], "nothing is inserted")
            elements.insert(op.array(position).item() if position else len(elements), tensor)
            return elements
    raise Refusal(f"its sequence comes from {operator_of(source)}")
