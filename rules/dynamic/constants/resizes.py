"""Resize targets that hold the traced size of an image or a signal."""

from fractions import Fraction

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, require, traits

from ..analysis.conditions import resize_conditions, resized_axes
from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..analysis.walks import nearest
from ..declaration import dynamic_rule

_FINEST_RATIO = 16
_USUAL_RATIOS = tuple(map(Fraction, ("2", "4", "1/2", "1/4", "3", "1/3", "1/8", "3/2", "2/3", "3/4", "5/4")))
_RATE_RATIOS = tuple(Fraction(a, b) for rate in (22050, 44100) for a, b in ((16000, rate), (rate, 16000)))
"""Between the usual sampling rates of sound."""


@dynamic_rule("baked-resize", root="Resize")
def baked_resize(node: ir.Node, op: Builder) -> ir.Node:
    """This Resize gives a dynamic axis its traced size.

    The batch and the channels keep their sizes. The other axes follow an earlier tensor that had those sizes, as in a
    U-Net, or keep their ratio to the input, or stay fixed; that is a guess.
    """
    dims = TracedDims(op)
    for condition in resize_conditions(node, dims):
        op.found(f"This Resize has a constant batch size, {condition.in_words(dims)}.")
        condition.require_traced(dims)
    require((op.traced or op.wants_dynamic) and is_from_the_trace(node), "no axis was freed")
    source, target = dims.shape(node.inputs[0]), resized_axes(node, dims)
    # A map that was pooled to one pixel has lost its size, but may be spread to that of an earlier tensor.
    varying = [axis for axis in target if not isinstance(source[axis], int) or (axis >= 2 and source[axis] == 1)]
    baked = {axis: size for axis, size in target.items() if isinstance(size, int) and axis in varying}
    kept = {axis: source[axis] for axis, size in baked.items() if axis < 2 and dims.was(source[axis], size)}
    spatial = {axis: size for axis, size in baked.items() if axis not in kept}
    question = (
        f"What does Resize mean by {dims.listed(spatial.values())} for {dims.listed(source[a] for a in spatial)}?"
    )
    readings = _readings(node.inputs[0], spatial, dims)
    along = [source[axis] for axis in spatial]
    read = target | kept | dims.guess(question, {dims.listed(each.values()): each for each in readings}, along=along)
    if len(readings) == 1 and any(map(axes_in, along)):
        dims.doubt(question, "those numbers", along)
    require(read != target, "its sizes do not follow from a dynamic size")
    return op.copy(node, *node.inputs[:3], dims.vector(read.values()))


def _readings(x: ir.Value | None, target: dict[int, int], dims: TracedDims) -> list[dict[int, Size]]:
    source, readings = dims.shape(x), []
    for value in filter(None, dict.fromkeys([x, *(each for node in nearest(x) for each in node.inputs)])):
        if len(dims.op.fact(value).shape or ()) == len(source):
            shape = dims.shape(value)
            is_akin = all(source[axis] == 1 or axes_in(shape[axis]) == axes_in(source[axis]) for axis in target)
            if is_akin and all(_may_have_been(shape[axis], number, dims) for axis, number in target.items()):
                readings.append({axis: shape[axis] for axis in target})
    literal: dict[int, Size] = dict(target.items())
    # Models that take any image begin by resizing it to a square.
    is_first = 1 not in source[2:] and not any(each.op_type in traits.PRODUCTS for each in nearest(x))
    is_square = len(set(target.values())) == 1
    factors = [
        {axis: source[axis] * ratio.numerator // ratio.denominator for axis in target}
        for ratio in (*_USUAL_RATIOS, *(_RATE_RATIOS if len(target) == 1 else ()))
    ]
    if not all(source[axis] == 1 or dims.is_traced(source[axis]) for axis in target):
        return [*readings[::-1][: not is_first and not is_square], literal, *readings[::-1], *factors]
    ratios = {axis: Fraction(number, dims.number(source[axis])) for axis, number in target.items()}
    scaled = {axis: source[axis] * ratio.numerator // ratio.denominator for axis, ratio in ratios.items()}
    is_round = all(ratio.denominator <= _FINEST_RATIO and 1 in ratio.as_integer_ratio() for ratio in ratios.values())
    # The earliest tensor is the skip connection, and the later ones may be the decoder's own.
    ranked = [*reversed(readings), *([scaled, literal] if is_round else [literal, scaled])]
    ranked += [each for each in factors if all(dims.was(each[axis], number) for axis, number in target.items())]
    return [literal, *ranked] if is_first and is_square else ranked


def _may_have_been(size: Size, number: int, dims: TracedDims) -> bool:
    return dims.was(size, number) if dims.is_traced(size) else bool(axes_in(size))
