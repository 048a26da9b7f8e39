"""Models pad to whole windows under an `if`, and crop under another. A trace that needed neither lacks those."""

import itertools
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from surgery.rulekit import (
    GRAPH,
    Builder,
    Refusal,
    Size,
    axes_in,
    downstream,
    exact_quotient,
    made_by,
    product,
    require,
)

from ..analysis.conditions import is_open_to_any_size, target_of
from ..analysis.cuts import cuts_of
from ..analysis.traced_dims import TracedDims, is_formula, is_from_the_trace, with_sizes
from ..analysis.walks import nearest, reads_elements
from ..declaration import dynamic_rule
from ..longformer.layers import is_longformer

_FOLLOWED = 400
_PROBES = (211, 322, 423)
_SHORTEST, _SMALLEST_IMAGE, _LONGEST = 16, 64, 4096
_WINDOWS_RANK = 6


def _padded(x: ir.Value | None, multiples: Mapping[int, int], dims: TracedDims) -> ir.Value:
    """With zeros at the end of these axes."""
    require(dims.op.opset >= 11, "padding needs opset 11; add `--opset 11`")
    op, rank = dims.op, dims.op.rank(x)
    after = [(0 - op.dim(x, axis)) % multiples[axis] if axis in multiples else 0 for axis in range(rank)]
    return op.Pad(x, op.dims(*[0] * rank, *after))


def _note_unpadded(rest: Size, dims: TracedDims) -> None:
    """The original is right at a length that leaves no rest, here and wherever that was noted before."""
    op, axes = dims.op, axes_in(rest)
    if len(axes) == 1 and (axis := min(axes)) not in op.traced:
        step = op.right_at.get(axis, 1)
        # Swin shrinks its windows for an image that is smaller than they are.
        least = _SMALLEST_IMAGE if axis[1] > 1 else _SHORTEST
        lengths = (length for length in range(step, _LONGEST, step) if length >= least)
        if length := next((length for length in lengths if not dims.number(rest, {axis: length})), None):
            op.set_right_at(axis, length)


def _asks_to_pad(question: str, sizes: Mapping[Size, int], dims: TracedDims, is_likely: bool = True) -> bool:
    def added(pads: bool, at: Mapping[tuple[str, int], int]) -> tuple[int, ...]:
        return tuple(-dims.number(size, at) % step * pads for size, step in sizes.items())

    options = [("with zeros at the end", True), ("not at all", False)]
    return dims.guess(question, dict(options if is_likely else options[::-1]), outcome=added)


@dynamic_rule("missing-block-padding", root="Reshape")
def missing_block_padding(node: ir.Node, op: Builder) -> ir.Value:
    """This Reshape splits an axis into blocks, and a later Slice cuts off padding that the trace did not need.

    The axis is padded with zeros to whole blocks, as a guess. LongT5 is traced so.
    """
    require(op.wants_dynamic and is_from_the_trace(node), "no axis was freed")
    require(not is_open_to_any_size(node, op), "it takes any size")
    dims, x = TracedDims(op), node.inputs[0]
    source, target = dims.shape(x), target_of(node, dims)
    for axis, (size, width) in enumerate(zip(source, target[1:], strict=False)):
        if not isinstance(width, int) or width < 2 or not axes_in(size) or target[axis] != size // width:
            continue
        if exact_quotient(size, width) is None and _is_cropped(node, size, dims):
            require(not is_longformer(op), "a Longformer pads its inputs, which `missing-padding` sees to")
            question = f"How is {dims.words(size)} padded to blocks of {width}?"
            require(_asks_to_pad(question, {size: width}, dims), "it is taken to need whole blocks")
            _note_unpadded(size - size // width * width, dims)
            shape = dims.vector(with_sizes(target, {axis: (size + width - 1) // width}))
            return op.Reshape(_padded(x, {axis: width}, dims), shape=shape)
    raise Refusal("no later Slice cuts padding off")


def _is_cropped(split: ir.Node, size: Size, dims: TracedDims) -> bool:
    later = itertools.islice(downstream(split.outputs, reads_elements), _FOLLOWED)
    cuts = (each for each in later if each.op_type == "Slice" and each.inputs[2:] and each.inputs[0])
    return any(
        [dims.plain(item) for value in each.inputs[1:3] for item in dims.op.fact(value).items or ()] == [0, size]
        and not dims.op.fact(each.inputs[0]).fixed
        for each in cuts
    )


@dynamic_rule("missing-crop", root="Reshape")
def missing_crop(node: ir.Node, op: Builder) -> ir.Node:
    """This Reshape's target has the sizes from before a Pad, and its input those after it: the trace lacks the crop.

    The padding is cut off. Swin is traced so where its windows fit the image.
    """
    require(op.wants_dynamic and is_from_the_trace(node), "no axis was freed")
    require(not is_open_to_any_size(node, op), "it takes any size")
    dims, x = TracedDims(op), node.inputs[0]
    source, target = dims.shape(x), target_of(node, dims)
    require(-1 not in target and all(map(is_formula, target)), "its target is open")
    pad = require(next((each for each in nearest(x) if each.op_type == "Pad"), None), "its input is not padded")
    before, after = dims.shape(pad.inputs[0]), dims.shape(pad.outputs[0])
    starts = dims.items(require(op.input(pad, "pads"), "its padding is constant"))
    require(not op.input(pad, "axes") and len(after) == len(source), "its input is not what was padded")
    cuts = [axis for axis, new in enumerate(after) if new != before[axis] and _agree(new, source[axis], dims)]
    count, cropped = product(target), product(with_sizes(source, {axis: before[axis] for axis in cuts}))
    require(_agree(cropped, count, dims) and not _agree(product(source), count, dims), "a crop would not make it fit")
    for axis in cuts:
        _note_unpadded(after[axis] - before[axis], dims)
    # The ends are measured, since padding may yet be added further up.
    firsts = [dims.dim(starts[axis]) for axis in cuts]
    ends = [first + op.dim(pad.inputs[0], axis) for first, axis in zip(firsts, cuts, strict=True)]
    return op.copy(node, op.Slice(x, starts=op.dims(*firsts), ends=op.dims(*ends), axes=cuts), *node.inputs[1:])


def _agree(one: Size, other: Size, dims: TracedDims) -> bool:
    axes = sorted(axes_in(one) | axes_in(other))
    probes = ({axis: first + 37 * place for place, axis in enumerate(axes)} for first in _PROBES)
    return all(dims.number(one, at) == dims.number(other, at) for at in probes)


@dynamic_rule("missing-patch-padding", root=GRAPH, last=True)
def missing_patch_padding(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This model pads its features to whole windows, and may also have padded where it makes or merges patches.

    Whether it does is a guess. Zeros are added if the trace also lacked a crop, which shows that such steps were
    skipped.
    """
    require(op.wants_dynamic, "no axis was freed")
    require(any(_pads_to_windows(node, op) for node in graph if node.op_type == "Pad"), "it pads to no windows")
    is_likely = any(made_by(node) == "missing-crop" for node in graph)
    for node in [node for node in graph if node.op_type in ("Concat", "Conv")]:
        dims = TracedDims(op)
        readers, steps = _patches(node, dims)
        if not steps:
            continue
        x = require(readers[0].inputs[0], "it has no data")
        sizes = {dims.shape(x)[axis]: step for axis, step in steps.items()}
        sizes = {size: step for size, step in sizes.items() if axes_in(size) and exact_quotient(size, step) is None}
        producer = x.producer()
        if sizes and not (producer and producer.op_type == "Pad"):
            question = f"How is {dims.listed(sizes)} padded to patches of {list(sizes.values())}?"
            if _asks_to_pad(question, sizes, dims, is_likely):
                padded = _padded(x, steps, dims)
                for size, step in sizes.items():
                    _note_unpadded(size - size // step * step, dims)
                for reader in readers:
                    op.replace(reader.outputs[0], op.copy(reader, padded, *reader.inputs[1:]).outputs[0])
                yield node


def _pads_to_windows(pad: ir.Node, op: Builder) -> bool:
    splits = (each for each in pad.outputs[0].consumers() if each.op_type == "Reshape")
    is_split = any(len(op.fact(each.outputs[0]).shape or ()) == _WINDOWS_RANK for each in splits)
    return is_split and not all(op.fact(value).fixed for value in pad.inputs[1:2])


def _patches(node: ir.Node, dims: TracedDims) -> tuple[list[ir.Node], dict[int, int]]:
    """The nodes that cut a tensor into patches, and a patch's size along each axis."""
    op = dims.op
    if node.op_type == "Conv":
        strides = list(op.attr(node, "strides") or ())
        is_tiling = strides == list(op.shape(node.inputs[1])[2:]) and not any(op.attr(node, "pads") or ())
        return [node], dict(enumerate(strides, 2)) if is_tiling else {}
    readers: list[ir.Node] = []
    steps: dict[int, int] = {}
    for value in node.inputs:
        first = None
        while value and (producer := value.producer()) and producer.op_type == "Slice":
            first, value = producer, producer.inputs[0]
            steps |= {axis: 2 for axis, cut in cuts_of(producer, dims).items() if cut.step == 2}
        if first is None:
            return [], {}
        readers.append(first)
    is_merge = len(readers) == 4 and len(steps) == 2 and len({each.inputs[0] for each in readers}) == 1
    return list(dict.fromkeys(readers)), steps if is_merge else {}
