"""What later nodes show of the shape that a node should give."""

import contextlib

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, downstream, product, reachable, traits

from .ties import ties_at
from .traced_dims import TracedDims

_FOLLOWED = 30


def is_fixed_by_weights(value: ir.Value, axis: int, op: Builder) -> bool:
    """Whether the axis goes on to be the features that a layer's weights take."""

    def onward(place: tuple[ir.Value, int]) -> list[tuple[ir.Value, int]]:
        with contextlib.suppress(Refusal):
            ties = ties_at(*place, op)
            return [(node.outputs[0], tie.result) for node, _, tie in ties if tie and tie.result is not None]
        return []

    places = zip(reachable([(value, axis)], onward), range(_FOLLOWED), strict=False)
    return any(_takes_features(node, each, at, op) for (each, at), _ in places for node, i in each.uses() if not i)


def _takes_features(node: ir.Node, x: ir.Value, axis: int, op: Builder) -> bool:
    if not node.inputs[1:] or not node.inputs[1] or not op.fact(node.inputs[1]).fixed:
        return False
    if node.op_type in ("BatchNormalization", "Conv", "ConvTranspose"):
        return axis == 1
    is_on_last = node.op_type in ("GRU", "Gemm", "LSTM", "LayerNormalization", "MatMul", "RNN")
    return is_on_last and axis == op.rank(x) - 1 and not op.attr(node, "transA")


def reshapes_after(node: ir.Node, op: Builder) -> list[ir.Node]:
    """The Reshapes in which all paths from the node end, if nothing on the way depends on the shape. Else none."""

    def ignores_shape(each: ir.Node) -> bool:
        ranks = [op.fact(value).shape for value in each.inputs if value and op.fact(value).fixed]
        is_plain = all(shape == () for shape in ranks) and len(ranks) == len(list(filter(None, each.inputs))) - 1
        return each.op_type in traits.ELEMENTWISE and is_plain

    later = list(downstream(node.outputs, ignores_shape))
    ends = [each for each in later if not ignores_shape(each)]
    is_seen = any(each.outputs[0].is_graph_output() for each in (node, *later) if each not in ends)
    is_reshaped = all(each.op_type == "Reshape" and 0 not in (op.fact(each.inputs[-1]).items or (0,)) for each in ends)
    return ends if is_reshaped and not is_seen else []


def is_undone(reshape: ir.Node, dims: TracedDims) -> bool:
    """Whether later Reshapes bring back the shape of its input, so that only the count of elements matters."""
    source, ends = dims.shape(reshape.inputs[0]), reshapes_after(reshape, dims.op)
    shapes = [dims.op.fact(each.outputs[0]).shape or () for each in ends]
    is_known = dims.is_traced(product(source))
    spell = dims.number if is_known else dims.plain
    return bool(ends) and all(list(map(spell, shape)) == list(map(spell, source)) for shape in shapes)
