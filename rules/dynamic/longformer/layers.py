"""Finds the parts of a Longformer, by the shapes of its banded attention scores."""

import itertools
from collections.abc import KeysView
from dataclasses import dataclass

import onnx_ir as ir

from surgery.rulekit import Axis, Builder, Size, axes_in, operator_of, require, sources_of, upstream

from ..analysis.walks import chain_to, reads_elements


@dataclass(frozen=True)
class Longformer:
    scores: list[ir.Value]
    """For each layer, the masked local scores: `[batch, length, heads, window + 1]`."""
    window: int
    """The largest of any layer."""
    reaches: frozenset[int]
    """The half windows of the layers."""
    length: Size
    """As the layers see it."""
    mask: ir.Value
    """`[batch, length]`: negative for padding, 0 for local and positive for global tokens."""

    @property
    def axes(self) -> list[Axis]:
        """The axes of the inputs that count tokens."""
        return sorted(axes_in(self.length))

    def token_inputs(self, op: Builder) -> list[tuple[ir.Value, int]]:
        inputs = {value.name: value for value in op.model.graph.inputs}
        return [(inputs[name], axis) for name, axis in self.axes]

    def draft_length(self, op: Builder) -> ir.Value:
        """The number of tokens before any padding, as a vector."""
        return op.dims(op.dim(*self.token_inputs(op)[0]))


def longformer_in(graph: ir.Graph, op: Builder) -> Longformer:
    sums = dict.fromkeys(consumer for node in op.nodes("ScatterND") for consumer in node.outputs[0].consumers())
    layers = require([node for node in sums if _masks_scores(op, node)], "it has no sliding-window attention")
    require(graph is op.model.graph, "the attention is not in the main graph")
    scores = [node.outputs[0] for node in layers]
    length = op.shape(scores[0])[1]
    require(axes_in(length), "its length is fixed")
    reaches = frozenset(width // 2 for value in scores if isinstance(width := op.shape(value)[-1], int))
    return Longformer(scores, 2 * max(reaches), reaches, length, _mask(op, scores[0]))


def is_longformer(op: Builder) -> bool:
    scatters = (node for node in op.model.graph if node.op_type == "ScatterND")
    return any(_masks_scores(op, consumer) for node in scatters for consumer in node.outputs[0].consumers())


def _masks_scores(op: Builder, node: ir.Node) -> bool:
    return operator_of(node) == "Add" and all(value and _is_band(op, value) for value in node.inputs)


def _is_band(op: Builder, value: ir.Value) -> bool:
    """Whether it was assembled from diagonals, in a buffer of `[rows, chunks, window / 2, window + 1]`."""
    shape = op.fact(value).shape or ()
    if len(shape) != 4 or not isinstance(width := shape[-1], int) or width % 2 == 0:
        return False
    producers = (each.producer() for each in chain_to(value, ("Reshape", "ScatterND", "Transpose")))
    buffers = (node.inputs[0] for node in producers if node and node.op_type == "ScatterND")
    return any((op.fact(buffer).shape or ())[2:] == (width // 2, width) for buffer in buffers)


def _mask(op: Builder, scores: ir.Value) -> ir.Value:
    signed = (value for value in lineage(scores) if any(node.op_type == "Less" for node in value.consumers()))
    masks = [value for value in signed if op.dtype(value).is_floating_point() and op.rank(value) == 2]
    require(len(masks) == 1, "its attention mask is not recognized")
    return masks[0]


def lineage(value: ir.Value, through_shapes: bool = False) -> KeysView[ir.Value]:
    """The value and all that it is computed from. What gives only its shape is left out unless asked for."""
    nodes = upstream([value], None if through_shapes else reads_elements)
    read = (sources_of(node) for node in nodes if through_shapes or reads_elements(node))
    return dict.fromkeys(itertools.chain([value], *read)).keys()
