"""Shapes of operators that make, move or pick elements."""

from __future__ import annotations

from ..fact import Shape
from ..integers import RANGES
from ..site import Site, attempt, need, number, numbers, position, positions, replaced, require
from ..symbolic.order import at_most, ceil_divide, maximum
from ..symbolic.sizes import Size, is_derived, product
from .arithmetic import ShapeRule, broadcast_shapes
from .reshape import reshape
from .slicing import slice_shape

_EXACT_FLOATS = 2**10


def measured_sizes(site: Site) -> Shape:
    """The part of its input's shape that Shape returns. Python's slices clamp as ONNX does."""
    return site.shape()[site.attribute("start", 0) : site.attribute("end")]


def permutation(site: Site) -> list[int]:
    rank = len(site.shape())
    order = list(site.attribute("perm", range(rank)[::-1]))
    require(sorted(order) == list(range(rank)))
    return order


def _unsqueeze(site: Site) -> Shape:
    shape, axes = list(site.shape()), site.numbers(1, "axes")
    for axis in sorted(positions(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return tuple(shape)


def _squeeze(site: Site) -> Shape:
    shape = site.shape()
    if site.is_given(1, "axes"):
        axes = positions(site.numbers(1, "axes"), len(shape))
        if axes:
            return tuple(size for axis, size in enumerate(shape) if axis not in axes)
        require(1 not in shape)  # Implementations differ on whether an empty list means all axes or none.
    require(all(isinstance(size, int) or at_most(2, size) for size in shape))
    return tuple(size for size in shape if size != 1)


def _flatten(site: Site) -> Shape:
    shape = site.fact(0).shape
    if shape is None:
        return site.unknown_shape(2)
    axis = site.attribute("axis")
    require(abs(axis) <= len(shape))
    return product(shape[:axis]), product(shape[axis:])


def _concat(site: Site) -> Shape:
    shapes = [need(fact.shape) for fact in site.inputs]
    axis = site.axis(len(shapes[0]), default=1)
    # The inputs must agree on the other axes, but onnxruntime does not check empty ones. An empty cache comes first,
    # so later inputs are the better witnesses.
    witnesses = [shape for shape in reversed(shapes) if 0 not in shape] or shapes[:1]
    return tuple(
        sum(sizes) if index == axis else min((shape[index] for shape in witnesses), key=_vagueness)
        for index, sizes in enumerate(zip(*shapes, strict=True))
    )


def _vagueness(size: Size) -> int:
    return 0 if isinstance(size, int) else 1 if is_derived(size) else 2


def _split(site: Site) -> list[Shape | None]:
    shape, count = site.shape(), len(site.node.outputs)
    axis = site.axis(len(shape))
    if site.is_given(1, "split"):
        parts = attempt(site.sizes, 1, "split") or site.unknown_shape(count)
    elif site.attribute("num_outputs") is not None:
        require(site.attribute("num_outputs") == count)
        chunk = ceil_divide(shape[axis], count)
        parts = (*[chunk] * (count - 1), shape[axis] - chunk * (count - 1))
    else:
        require(not isinstance(shape[axis], int) or number(shape[axis]) % count == 0)
        parts = (shape[axis] // count,) * count
    require(len(parts) == count)
    return [replaced(shape, axis, part) for part in parts]


def _gather(site: Site) -> Shape:
    return replaced(site.shape(0), site.axis(len(site.shape(0))), *site.shape(1))


def _gather_nd(site: Site) -> Shape:
    data, indices = site.shape(0), site.shape(1)
    return indices[:-1] + data[site.attribute("batch_dims", 0) + number(indices[-1]) :]


def _tile(site: Site) -> Shape:
    require(site.opset >= 6)
    repeats = attempt(site.sizes, 1) or site.unknown_shape(len(site.shape()))
    return tuple(size * count for size, count in zip(site.shape(), repeats, strict=True))


def _pad(site: Site) -> Shape:
    shape = list(site.shape())
    pads = attempt(site.sizes, 1, "pads")
    axes = attempt(lambda: positions(site.numbers(3), len(shape))) if site.has(3) else range(len(shape))
    if pads is None or axes is None:
        return site.unknown_shape(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] = shape[axis] + before + after
    return tuple(shape)


def _range_dim(site: Site) -> Size:
    (start,), (limit,), (delta,) = site.items(0), site.items(1), site.numbers(2)
    if site.fact(0).dtype not in RANGES:  # Whole floats are counted exactly only while they are small.
        require(all(abs(value) <= _EXACT_FLOATS for value in numbers((start, limit, delta))))
    return maximum(ceil_divide(limit - start, delta), 0)


def _non_zero(site: Site) -> Shape:
    shape = site.fact(0).shape
    # For a scalar, onnxruntime gives one row and the specification none.
    return len(shape) if shape else site.new_symbol(), site.new_symbol()


def _one_hot(site: Site) -> Shape:
    shape = site.shape()
    axis = position(site.attribute("axis"), len(shape) + 1)
    return (*shape[:axis], site.size_or_symbol(lambda: site.items(1)[0]), *shape[axis:])


def _depth_to_space(site: Site) -> Shape:
    (batch, channels, height, width), block = site.shape(), site.attribute("blocksize")
    return batch, channels // block**2, height * block, width * block


def _space_to_depth(site: Site) -> Shape:
    (batch, channels, height, width), block = site.shape(), site.attribute("blocksize")
    return batch, channels * block**2, height // block, width // block


def _shape(site: Site) -> Shape:
    return (site.size_or_symbol(lambda: len(measured_sizes(site))),)


LAYOUT_SHAPES: dict[str, ShapeRule] = {
    "Concat": _concat,
    "ConstantOfShape": lambda site: site.sizes(0),
    "DepthToSpace": _depth_to_space,
    "Expand": lambda site: broadcast_shapes(site.shape(), site.sizes(1)),
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": lambda site: site.shape(1),
    "GatherND": _gather_nd,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Range": lambda site: (site.size_or_symbol(_range_dim, site),),
    "Reshape": reshape,
    "Shape": _shape,
    "Slice": slice_shape,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda site: tuple(site.shape()[axis] for axis in permutation(site)),
    "Unsqueeze": _unsqueeze,
    **dict.fromkeys(("OptionalHasElement", "SequenceLength", "Size"), lambda site: ()),
    **dict.fromkeys(("RandomNormal", "RandomUniform"), lambda site: tuple(site.attribute("shape"))),
}
