"""Finds the parts of a Longformer, by the shapes of its banded attention scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from surgery.rulekit import Axis, Builder, Size, axes_in, operator_of, require, sources_of


@dataclass(frozen=True)
class Longformer:
    scores: list[ir.Value]
    """For each layer, the masked local scores: `[batch, length, heads, window + 1]`."""
    window: int
    """The largest of any layer."""
    length: Size
    """As the layers see it."""
    mask: ir.Value
    """`[batch, length]`: negative for padding, 0 for local and positive for global tokens."""

    @property
    def axes(self) -> list[Axis]:
        """The axes of the inputs that count tokens."""
        return sorted(axes_in(self.length))


def longformer_in(graph: ir.Graph, op: Builder) -> Longformer:
    scatters = (node for node in graph if node.op_type == "ScatterND")
    sums = dict.fromkeys(reader for node in scatters for reader in node.outputs[0].consumers())
    layers = require([node for node in sums if _masks_scores(op, node)], "it has no sliding-window attention")
    require(graph is op.model.graph, "the attention is not in the main graph")
    scores = [node.outputs[0] for node in layers]
    length = op.shape(scores[0])[1]
    require(axes_in(length), "its length is fixed")
    widths = (op.shape(value)[-1] for value in scores)
    window = max(width for width in widths if isinstance(width, int)) - 1
    return Longformer(scores, window, length, _mask(op, scores[0]))


def _masks_scores(op: Builder, node: ir.Node) -> bool:
    return operator_of(node) == "Add" and all(_is_band(op, value) for value in node.inputs)


def _is_band(op: Builder, value: ir.Value | None) -> bool:
    """Whether it was assembled from diagonals, in a buffer of `[rows, chunks, window / 2, window + 1]`."""
    shape = op.fact(value).shape or ()
    if len(shape) != 4 or not isinstance(width := shape[-1], int) or width % 2 == 0:
        return False
    while (node := value and value.producer()) and node.op_type in ("ScatterND", "Transpose", "Reshape"):
        value = node.inputs[0]
        if node.op_type == "ScatterND" and (op.fact(value).shape or ())[2:] == (width // 2, width):
            return True
    return False


def _mask(op: Builder, scores: ir.Value) -> ir.Value:
    signed = (value for value in upstream([scores]) if any(node.op_type == "Less" for node in value.consumers()))
    masks = [value for value in signed if op.dtype(value).is_floating_point() and op.rank(value) == 2]
    require(len(masks) == 1, "its attention mask is not recognized")
    return masks[0]


def upstream(values: Iterable[ir.Value], through_sizes: bool = False) -> Iterator[ir.Value]:
    """These values and all that they are computed from. What gives only its shape is left out unless asked for."""
    stack = list(values)
    seen = set(stack)
    while stack:
        yield (value := stack.pop())
        node = value.producer()
        if node is not None and (through_sizes or node.op_type not in ("Shape", "Size")):
            fresh = [source for source in dict.fromkeys(sources_of(node)) if source not in seen]
            seen.update(fresh)
            stack += fresh


def input_named(op: Builder, name: str) -> ir.Value:
    return next(value for value in op.model.graph.inputs if value.name == name)
