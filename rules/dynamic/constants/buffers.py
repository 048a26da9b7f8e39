"""Tensors of a traced size that are only written into: the buffers of a scatter, and the image of a fold."""

import itertools
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import Builder, Size, require

from ..analysis.contents import traced_contents
from ..analysis.traced_dims import Shape, TracedDims, is_formula
from ..analysis.walks import nearest
from ..declaration import dynamic_rule
from .regrowing import narrowed
from .stretching import Stretcher

_NEAR = 40
_SEARCHES = ("ArgMax", "ArgMin", "TopK")


@dynamic_rule("baked-buffer", root=("Col2Im", "Gather", "GatherND", "ScatterElements", "ScatterND"))
def baked_buffer(node: ir.Node, op: Builder) -> ir.Node:
    """The tensor that this node fills has the traced size of a dynamic axis.

    A blank buffer that computed indices point into, such as `zeros_like(x)`, follows the axis that they were found
    along. The image of a Col2Im follows the sizes that give its number of blocks. Both are guesses.
    """
    require(op.wants_dynamic or op.traced, "no axis was freed")
    dims = TracedDims(op)
    if node.op_type == "Col2Im":
        return op.copy(node, node.inputs[0], dims.vector(_image(node, dims)), node.inputs[2])
    data, indices, *updates = node.inputs
    require(op.fact(data).fixed or op.producer(data).op_type in ("ConstantOfShape", "Expand"), "it reads no buffer")
    require(not op.fact(indices).fixed, "its indices are stored")
    shape = dims.shape(data)
    axes = (
        range(dims.number(op.shape(indices)[-1]))
        if node.op_type.endswith("ND")
        else [op.attr(node, "axis") % len(shape)]
    )
    readings = {axis: found for axis in axes if (found := _lengths(shape[axis], indices, dims))}
    require(readings, "it does not have a traced size")
    blank = narrowed(traced_contents(data, dims), readings)
    require(all(blank.shape[axis] == 1 for axis in readings), "it reads a table")
    wanted = {
        axis: dims.guess(f"What is the {shape[axis]} in axis {axis} of the buffer {dims.listed(shape)}?", options)
        for axis, options in readings.items()
    }
    buffer = Stretcher(dims).stretch(data, wanted)
    require(buffer is not data, "its size is taken as it is")
    return op.copy(node, buffer, indices, *updates)


def _lengths(number: Size, indices: ir.Value | None, dims: TracedDims) -> dict[str, Size]:
    """What the length of a buffer may be, the likeliest first."""
    if not isinstance(number, int) or number == 1:
        return {}
    searched = [size for node in nearest(indices, _NEAR) for size in _searched(node, dims)]
    at_hand = [size for shape in _shapes_before(indices, dims) for size in shape if dims.was_fixed(size)]
    likely = [size for size in searched if dims.was(size, number) or size == number]
    untraced = [size for size in searched[:1] if not isinstance(size, int) and not dims.is_traced(size)]
    possible = [size for size in at_hand if dims.was(size, number)]
    sizes = [size for size in (*likely, *untraced, number, *possible) if is_formula(size)]
    return {dims.words(size): size for size in sizes} if len(set(sizes)) > 1 else {}


def _searched(node: ir.Node, dims: TracedDims) -> Shape:
    """The sizes of the axes that the node gives positions along."""
    if node.op_type == "Range":  # they may fill the first rows of a cache, so only a traced size says otherwise
        return tuple(filter(dims.is_traced, dims.shape(node.outputs[0])))
    if node.op_type in _SEARCHES:
        return (dims.shape(node.inputs[0])[dims.op.attr(node, "axis")],)
    return dims.shape(node.inputs[0]) if node.op_type == "NonZero" else ()


def _shapes_before(value: ir.Value | None, dims: TracedDims) -> Iterator[Shape]:
    values = (each for node in nearest(value) for each in node.inputs if each)
    shapes = dict.fromkeys(dims.op.fact(each).shape for each in (value, *values))
    return (tuple(map(dims.plain, shape)) for shape in shapes if shape)


def _image(node: ir.Node, dims: TracedDims) -> Shape:
    op, blocks = dims.op, dims.shape(node.inputs[0])[-1]
    numbers = tuple(map(dims.number, op.items(node.inputs[1])))
    require(op.fact(node.inputs[1]).fixed and not isinstance(blocks, int), "its image follows the number of blocks")
    kernel, rank = op.items(node.inputs[2]), len(numbers)
    strides, dilations = (op.attr(node, name) or [1] * rank for name in ("strides", "dilations"))
    pads = op.attr(node, "pads") or [0] * 2 * rank

    def has_the_blocks(image: Shape) -> bool:
        count: Size = 1
        for axis, size in enumerate(image):
            room = size + pads[axis] + pads[rank + axis] - dilations[axis] * (kernel[axis] - 1) - 1
            count *= room // strides[axis] + 1
        return all(dims.number(count, at) == dims.number(blocks, at) for at in _probes(dims))

    op.found(f"This Col2Im makes an image of {list(numbers)} from {dims.words(blocks)} blocks.")
    runs = (
        shape[start : start + rank] for shape in _shapes_before(node.inputs[0], dims) for start in range(len(shape))
    )
    images = [run for run in runs if tuple(map(dims.number, run)) == numbers and has_the_blocks(run)]
    images.sort(key=lambda image: sum(isinstance(size, int) for size in image))
    require(images, "no tensor before it has the sizes of that image")
    covered = tuple(size // stride * stride for size, stride in zip(images[0], strides, strict=True))
    images += [covered] * (tuple(map(dims.number, covered)) == numbers and has_the_blocks(covered))
    question = f"What is the size {list(numbers)} of the image that a Col2Im makes?"
    return dims.guess(question, {dims.listed(image): image for image in images})


def _probes(dims: TracedDims) -> Iterator[dict[tuple[str, int], int]]:
    """Multiples of the traced sizes, which keep what divides them."""
    for first in (2, 5):
        yield {axis: size * times for (axis, size), times in zip(dims.op.traced.items(), itertools.count(first))}
