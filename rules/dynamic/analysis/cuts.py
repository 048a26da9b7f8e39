"""What a Slice takes along each axis."""

from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, Size

from .traced_dims import TracedDims


class Cut(NamedTuple):
    start: Size
    end: Size
    step: Size


def sliced_axes(node: ir.Node, op: Builder) -> list[int]:
    starts = op.input(node, "starts")
    axes = op.attr(node, "axes") or range(len(op.items(starts) if starts else op.attr(node, "starts")))
    return [axis % op.rank(node.inputs[0]) for axis in axes]


def cuts_of(node: ir.Node, dims: TracedDims) -> dict[int, Cut]:
    op, axes = dims.op, sliced_axes(node, dims.op)

    def entries(name: str) -> list[Size]:
        given = op.input(node, name)
        return dims.items(given) if given else list(op.attr(node, name, [1] * len(axes)))

    return dict(zip(axes, map(Cut, *map(entries, ("starts", "ends", "steps"))), strict=True))
