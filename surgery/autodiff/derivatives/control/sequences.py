"""Sequences that only part or join tensors. They carry no gradient: it is sent past them, to those tensors."""

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....engine.drafting.dims import DimLike
from ....engine.rule import require
from ....errors import Refusal
from ....graph import operator_of
from ...scattering import padded
from ...shapes import dims_of, reshape
from ...table import ZERO, Gradients, Site, derivative


@derivative("SequenceAt")
def sequence_at(op: Builder, s: Site) -> Gradients:
    source = op.producer(s.x)
    if operator_of(source) != "SplitToSequence":
        s.send(_elements(op, s.x)[op.array(s.input(1)).item()], s.g)
        return ZERO
    whole, split = require(op.input(source, "input"), "nothing is split"), op.input(source, "split")
    sizes = dims_of(op, whole)
    axis = op.attr(source, "axis") % len(sizes)
    size, sizes[axis] = sizes[axis], op.dim(s.y, axis) if split else 1
    before = _start(op, s, split)
    s.send(whole, padded(op, reshape(op, s.g, *sizes), {axis: (before, size - (before + sizes[axis]))}))
    return ZERO


@derivative("ConcatFromSequence")
def concat_from_sequence(op: Builder, s: Site) -> Gradients:
    elements, axis, is_stack = _elements(op, s.x), op.attr(s.node, "axis"), op.attr(s.node, "new_axis")
    sizes = op.dims(*(1 if is_stack else op.dim(each, axis) for each in elements))
    parts = op.node("Split", s.g, sizes, axis=axis, outputs=len(elements)).outputs
    for element, part in zip(elements, parts, strict=True):
        if s.wants(element):
            s.send(element, op.Squeeze(part, axes=[axis]) if is_stack else part)
    return ZERO


def _start(op: Builder, s: Site, split: ir.Value | None) -> DimLike:
    """Where the piece that a SequenceAt takes begins in the tensor that was split."""
    index = op.entry(op.Reshape(s.input(1), [1]), 0)
    if split and op.rank(split):
        earlier = op.Slice(op.cast(split, ir.DataType.INT64), [0], op.dims(index))
        return op.entry(op.ReduceSum(earlier, keepdims=1), 0)
    if not isinstance(index, int) or index < 0:
        index = op.entry(op.Mod(op.dims(index), op.SequenceLength(s.x)), 0)
    return index * op.entry(op.Reshape(split, [1]), 0) if split else index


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
