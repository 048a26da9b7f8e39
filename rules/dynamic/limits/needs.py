"""What a node needs of the sizes that reach it, if it is to run."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, Size, product

from ..analysis.conditions import MAY_TAKE_A_PART
from ..analysis.ties import MEETINGS, ties_of

WITH_WINDOWS = ("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv", "STFT")
"""They need an input that is as large as their window, or an axis of their output would be empty."""


class Equality(NamedTuple):
    left: Size
    right: Size
    why: str
    """It follows the node's name."""


def _meeting(node: ir.Node, op: Builder) -> Iterator[Equality]:
    for tie in ties_of(node, op):
        sizes = dict.fromkeys(op.shape(node.inputs[index])[axis] for index, axis in tie.members)
        for left, right in itertools.pairwise(size for size in sizes if size != 1):
            yield Equality(left, right, "joins tensors whose sizes agree only there")


def _reshape(node: ir.Node, op: Builder) -> Iterator[Equality]:
    yield Equality(product(op.shape(node.inputs[0])), product(op.shape(node.outputs[0])), "cuts it into equal parts")


def _split(node: ir.Node, op: Builder) -> Iterator[Equality]:
    axis = op.attr(node, "axis")
    parts = sum(op.shape(value)[axis] for value in node.outputs)
    yield Equality(op.shape(node.inputs[0])[axis], parts, "splits it into equal parts")


EQUALITIES: dict[str, Callable[[ir.Node, Builder], Iterator[Equality]]] = {
    **dict.fromkeys(MEETINGS.keys() - MAY_TAKE_A_PART, _meeting),
    "Reshape": _reshape,
    "SpaceToDepth": _reshape,
    "Split": _split,
}
