"""Operands that have the right elements, and too many or too few axes for their operator."""

import functools
from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, ERROR, Builder, Keeps, Size, require, rule, traits

from ..common.nodes import operand, optional

# Inputs by position. What onnxruntime takes in any rank, such as NonMaxSuppression's thresholds, is not listed.
_SCALARS = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **{"DFT": (1, 2), "Dropout": (1, 2), "Range": (0, 1, 2), "STFT": (3,)},
}
# These may also be vectors of one element.
_SINGLES = {"Clip": (1, 2), "CumSum": (1,), "OneHot": (1,), "Trilu": (1,)}
_VECTORS = {
    **dict.fromkeys((*sorted(traits.REDUCTIONS), "Reshape", "ReverseSequence", "Split", "Squeeze", "Tile"), (1,)),
    **dict.fromkeys(("Conv", "ConvTranspose", "OneHot", "RoiAlign", "STFT"), (2,)),
    **{"BatchNormalization": (1, 2, 3, 4), "ConstantOfShape": (0,), "InstanceNormalization": (1, 2)},
    **{"Pad": (1, 3), "QLinearConv": (8,), "Slice": (1, 2, 3, 4), "TopK": (1,)},
}
# These may also be scalars.
_FLAT = {"ConvInteger": (2, 3), "QLinearConv": (1, 2, 4, 5, 6, 7), "QLinearMatMul": (1, 2, 6, 7), "Unsqueeze": (1,)}
_RANKS = ((_SCALARS, (0,)), (_SINGLES, (0, 1)), (_VECTORS, (1,)), (_FLAT, (1, 0)))
_TAKES_SIZES = ("ConstantOfShape", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile")
_LAYERS = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")


def _ranks_wanted(node: ir.Node, op: Builder) -> dict[int, tuple[int, ...]]:
    """The ranks that each input may have, the usual one first."""
    if node.op_type == "Loop":  # the runtime takes any condition that agrees with what the body declares
        declared = next((value.shape for value in op.attr(node, "body").inputs[1:2]), None)
        return {1: (len(declared),)} if declared is not None and len(declared) < 2 else {}
    return _ranks_of(node.op_type)


@functools.cache
def _ranks_of(op_type: str) -> dict[int, tuple[int, ...]]:
    return {index: ranks for table, ranks in _RANKS for index in table.get(op_type, ())}


def _has_other_rank(node: ir.Node, op: Builder) -> bool:
    shapes = [op.fact(value).shape if value else None for value in node.inputs]
    wanted = _ranks_wanted(node, op)
    return node.op_type == "Loop" or any(
        shape is not None and index in wanted and len(shape) not in wanted[index] for index, shape in enumerate(shapes)
    )


@rule(
    "operand-rank",
    root=sorted({"Loop", *_SCALARS, *_SINGLES, *_VECTORS, *_FLAT}),
    effect=CORRECTIVE,
    keeps=Keeps.FINITE,
    severity=ERROR,
    screen=_has_other_rank,
)
def operand_rank(node: ir.Node, op: Builder) -> ir.Node:
    """An operand that must be a scalar or a vector has another rank, as a Range's limit of shape [1] has.

    Axes of size 1 are added or removed.
    """
    require(op.attr(node, "spatial", 1), "it has statistics for each element")
    inputs = list(node.inputs)
    for index, ranks in _ranks_wanted(node, op).items():
        value = optional(node, index)
        shape = op.fact(value).shape if value else None
        if value is None or shape is None or len(shape) in ranks:
            continue
        if _long_axes(shape)[ranks[0] :] and not (len(shape) == 1 and not isinstance(shape[0], int)):
            continue
        wanted = "a vector" if ranks[0] else "a scalar"
        op.found(f"This {node.op_type} needs {wanted} as {op.revision(node).input(index).name}, not rank {len(shape)}.")
        inputs[index] = _in_rank(value, ranks[0], op)
    require(inputs != list(node.inputs), "no axis of size 1 is missing or in the way")
    return op.copy(node, *inputs)


def _long_axes(shape: Sequence[Size]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _in_rank(value: ir.Value, rank: int, op: Builder) -> ir.Value:
    """As a scalar or a vector. The run still fails if a scalar is made of several elements."""
    if op.rank(value) == rank:
        return value
    if not op.rank(value):
        return op.Unsqueeze(value, axes=[0])
    kept = (_long_axes(op.shape(value)) or [0])[:rank]
    return op.Squeeze(value, axes=[axis for axis in range(op.rank(value)) if axis not in kept])


@rule("concat-ranks", root="Concat", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=ERROR)
def concat_ranks(node: ir.Node, op: Builder) -> ir.Node:
    """This Concat joins scalars, or tensors of different ranks.

    An empty vector is left out, as in PyTorch. The parts of a list of sizes become vectors. Otherwise a part that lacks
    the joined axis gets it, with size 1.
    """
    parts = [operand(node, index) for index in range(len(node.inputs))]
    ranks = {len(shape) for part in parts if (shape := op.fact(part).shape) is not None}
    require(len(ranks) > 1 or ranks == {0}, "the ranks agree")
    axis, rank = op.attr(node, "axis", 1), max(1, *ranks)
    if rank > 1 and any(op.shape(part) == (0,) for part in parts):
        parts = [part for part in parts if op.shape(part) != (0,)]
    elif axis in (0, -1) and _lists_sizes(node, parts, op):
        parts = [_in_rank(part, 1, op) for part in parts]
    else:
        require(-rank <= axis < rank, f"no part has an axis {axis}")
        parts = [op.Unsqueeze(part, axes=[axis % rank]) if op.rank(part) == rank - 1 else part for part in parts]
        shapes = [op.shape(part) for part in parts]
        require({len(shape) for shape in shapes} == {rank}, "a part lacks several axes")
        others = (sizes for index, sizes in enumerate(zip(*shapes, strict=True)) if index != axis % rank)
        is_aligned = all(len({size if isinstance(size, int) else None for size in sizes}) == 1 for sizes in others)
        require(is_aligned, "the other axes of the parts do not agree")
    op.found(f"This Concat needs parts of one rank above 0, and has rank {' and '.join(map(str, sorted(ranks)))}.")
    return op.copy(node, *parts)


def _lists_sizes(node: ir.Node, parts: list[ir.Value], op: Builder) -> bool:
    uses = node.outputs[0].uses()
    is_setting = all(user.op_type in _TAKES_SIZES and (at or user.op_type == "ConstantOfShape") for user, at in uses)
    return bool(uses) and is_setting and all(len(_long_axes(op.shape(part))) < 2 for part in parts)


@rule("scale-rank", root=("DequantizeLinear", "QuantizeLinear"), effect=CORRECTIVE, keeps=Keeps.FINITE, severity=ERROR)
def scale_rank(node: ir.Node, op: Builder) -> ir.Node:
    """A scale or a zero point is shaped for broadcasting, such as [C,1,1,1], where ONNX needs a scalar or a vector.

    Its axes of size 1 are removed, and `axis` names the axis that it broadcast along. One zero point or scale for
    all channels is repeated for each.
    """
    require(not op.attr(node, "block_size"), "it works on blocks")
    x, settings = operand(node), [value for value in node.inputs[1:] if value]
    shapes = [op.shape(value) for value in settings]
    long = [_long_axes(shape) for shape in shapes]
    lengths = {shape[axes[0]] if axes else 1 for shape, axes in zip(shapes, long, strict=True)}
    is_uneven = 1 in lengths and len(lengths) > 1 and all(isinstance(length, int) for length in lengths)
    require(max(map(len, shapes)) > 1 or is_uneven, "the scale and the zero point are alike, and have at most one axis")
    require(max(map(len, long)) < 2 and len(lengths - {1}) < 2, "they vary along several axes")
    if lengths == {1}:
        op.found(scale_rank.summary)
        return op.copy(node, x, *(_in_rank(value, 0, op) for value in settings))
    require(op.opset >= 13, "there is one scale for all channels before opset 13")
    (length,), rank = lengths - {1}, op.rank(x)
    places = {axes[0] + rank - len(shape) for shape, axes in zip(shapes, long, strict=True) if axes and len(shape) > 1}
    if "axis" in node.attributes or not places:
        places.add(op.attr(node, "axis") % rank)
    axis = min(places)
    require(len(places) == 1 and axis >= 0 and op.shape(x)[axis] == length, "their shapes do not show one axis")
    vectors = [_in_rank(value, 1, op) for value in settings]
    vectors = [each if op.shape(each) != (1,) else op.Expand(each, op.dims(op.dim(x, axis))) for each in vectors]
    return op.copy(node, x, *vectors, axis=axis)


@rule("scale-axis", root=("DequantizeLinear", "QuantizeLinear"), effect=CORRECTIVE, keeps=Keeps.FINITE, severity=ERROR)
def scale_axis(node: ir.Node, op: Builder) -> ir.Node:
    """The scales do not fit the axis that this node names, as when a quantizer leaves out `axis`.

    If just one axis has their number, it takes that.
    """
    require(op.opset >= 13 and not op.attr(node, "block_size"), "it has no scale for each channel")
    shape, scales, axis = op.shape(operand(node)), op.shape(operand(node, 1)), op.attr(node, "axis")
    require(len(scales) == 1 and isinstance(scales[0], int) and scales[0] > 1, "it has no scale for each channel")
    size = shape[axis] if -len(shape) <= axis < len(shape) else 0
    require(isinstance(size, int) and size != scales[0], "the scales may fit")
    op.found(f"This {node.op_type} has {scales[0]} scales, which do not fit axis {axis} of {list(shape)}.")
    require(shape.count(scales[0]) == 1, "their number does not show one axis")
    return op.copy(node, *node.inputs, axis=shape.index(scales[0]))


@rule(
    "layer-rank",
    root=(*_LAYERS, "BatchNormalization", "Gemm", "NonMaxSuppression", "PRelu"),
    effect=CORRECTIVE,
    keeps=Keeps.FINITE,
    severity=ERROR,
)
def layer_rank(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    """This layer has operands in ranks that PyTorch takes and ONNX does not, such as an image without a batch axis.

    A convolution, a pool or a NonMaxSuppression gets a batch of one. A Gemm with several batch axes becomes a MatMul,
    a PRelu's slopes are lined up with the channels, and a BatchNormalization with statistics for each channel loses
    `spatial=0`.
    """
    special = {"Gemm": _linear, "NonMaxSuppression": _batched_boxes, "PRelu": _slopes_by_channel}
    result = (special | {"BatchNormalization": _norm_by_channel}).get(node.op_type, _batch_of_one)(node, op)
    ranks = " and ".join(str(op.rank(value)) for value in node.inputs[:2])
    op.found(f"ONNX's {node.op_type} does not take these operands, of rank {ranks}.")
    return result


def _batch_of_one(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    x, weight = operand(node), optional(node, 1)
    spatial = op.rank(weight) - 2 if weight else len(op.attr(node, "kernel_shape"))
    require(op.rank(x) == spatial + 1, "no batch axis is missing")
    require(len(node.outputs) == 1, "it also gives indices")
    if weight:
        channels = op.shape(weight)[1] * op.attr(node, "group") if node.op_type == "Conv" else op.shape(weight)[0]
        first, second = op.shape(x)[:2]
        could_be_flat = second == channels and 1 in op.shape(weight)[2:]
        require(first == channels and not could_be_flat, "the missing axis may be another than the batch")
    return op.Squeeze(op.copy(node, op.Unsqueeze(x, axes=[0]), *node.inputs[1:]).outputs[0], axes=[0])


def _linear(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    x, weight, bias = operand(node), operand(node, 1), optional(node, 2)
    require(op.rank(x) not in (0, 2) and op.rank(weight) == 2, "no batch axis is missing or too many")
    require(not op.attr(node, "transA"), "its input is transposed")
    rows = op.shape(weight)[op.attr(node, "transB")]
    require(op.shape(x)[-1] == rows, "its input is not as wide as the weight, so a Flatten may be missing")
    is_flattened = (declared := node.outputs[0].shape) is not None and len(declared) != op.rank(x)
    require(not is_flattened, "its result is declared in another rank than its input")

    def scaled(value: ir.Value, name: str) -> ir.Value:
        return value if op.attr(node, name) == 1 else op.Mul(value, op.attr(node, name))

    y = scaled(op.MatMul(x, op.Transpose(weight) if op.attr(node, "transB") else weight), "alpha")
    return op.Add(y, scaled(bias, "beta")) if bias else y


def _batched_boxes(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    boxes, scores = operand(node), operand(node, 1)
    require(min(op.rank(boxes), op.rank(scores)) < 3, "no batch axis is missing")
    require(op.rank(boxes) in (2, 3) and op.rank(scores) in (1, 2, 3), "these are not boxes and scores")
    if op.rank(boxes) == 2:
        boxes = op.Unsqueeze(boxes, axes=[0])
    if op.rank(scores) < 3:
        # Rows of scores are the images if there are several, and otherwise the classes.
        rows = [0] if op.shape(boxes)[0] == 1 else [1]
        counts = {size for size in (op.shape(scores)[-1], op.shape(boxes)[1]) if isinstance(size, int)}
        is_alike = isinstance(op.shape(scores)[-1], int) == isinstance(op.shape(boxes)[1], int)
        require(len(counts) < 2 and (is_alike or op.rank(scores) == 1), "the last axis of the scores is not the boxes")
        scores = op.Unsqueeze(scores, axes=[0, 1] if op.rank(scores) == 1 else rows)
    return op.copy(node, boxes, scores, *node.inputs[2:])


def _slopes_by_channel(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    x, slope = operand(node), operand(node, 1)
    require(op.rank(x) > 2 and op.rank(slope) == 1 and op.opset >= 7, "its slopes are lined up")
    (count,), (_, channels, *_, last) = op.shape(slope), op.shape(x)
    require(count == channels != 1 and isinstance(last, int) and last not in (1, count), "its slopes may broadcast")
    return op.copy(node, x, op.Unsqueeze(slope, axes=list(range(1, op.rank(x) - 1))))


def _norm_by_channel(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    require(op.attr(node, "spatial", 1) == 0 and op.rank(operand(node)) > 2, "it needs statistics for each channel")
    channels = op.shape(operand(node))[1:2]
    require(all(op.shape(value) == channels for value in node.inputs[1:]), "its statistics are not for each channel")
    return op.copy(node, *node.inputs, spatial=None)
