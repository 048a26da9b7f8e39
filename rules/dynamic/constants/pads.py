"""Padding that was computed from the traced size: up to a multiple, a fixed size, or the size of another tensor."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, Size, atoms_in, axes_in, downstream, from_atom, require, traits

from ..analysis.ties import ties_at
from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..declaration import dynamic_rule

_MULTIPLES = (2, 3, 4, 5, 7, 8, 14, 16, 32, 64, 128, 256, 512)
_WIDEST_BORDER = 4
_FOLLOWED = 200
_MOST_DROPPED = 32
Amounts = dict[int, tuple[Size, Size]]
"""For each axis, the padding before and after."""


class _Reading(NamedTuple):
    words: str
    totals: dict[int, Size]
    is_likely: bool = False


@dynamic_rule("baked-pad", root="Pad", last=True)
def baked_pad(node: ir.Node, op: Builder) -> ir.Value:
    """This Pad adds to a dynamic axis what the traced size needed.

    It pads up to the tensor that the result meets, to the multiple that a later node divides by, or to a fixed size.
    The file does not tell `-n % 8` from the number that it came to, so this is a guess.
    """
    require(op.wants_dynamic and is_from_the_trace(node), "no axis was freed")
    # Its replacement may take a size from it, and so keep it alive.
    is_read = any(each.op_type not in traits.MEASURES for each in node.outputs[0].consumers())
    require(is_read or node.outputs[0].is_graph_output(), "it is only measured")
    dims, x = TracedDims(op), node.inputs[0]
    shape, given = dims.shape(x), op.input(node, "pads")
    entries = dims.items(given) if given else list(op.attr(node, "pads"))
    axes = [axis % len(shape) for axis in op.attr(node, "axes") or range(len(shape))]
    amounts: Amounts = dict(zip(axes, zip(entries, entries[len(axes) :], strict=False), strict=True))
    dynamic = {axis: pair for axis, pair in amounts.items() if not isinstance(shape[axis], int)}
    stored = {axis: pair for axis, pair in dynamic.items() if all(isinstance(each, int) for each in pair)}
    is_idle = not any(any(pair) for pair in amounts.values())
    require(is_idle or any(any(pair) for pair in stored.values()), "it adds no constant to a dynamic axis")
    # An axis that needed nothing at the traced size is padded like the others.
    stored = require({axis: pair for axis, pair in stored.items() if any(pair) or axis}, "it pads no dynamic axis")
    options: dict[str, Amounts] = {}
    readings = list(_readings(node, stored, dims))
    for reading in (*(each for each in readings if each.is_likely), None, *readings):
        options |= dict(_placed(reading, stored)) if reading else {"those numbers": stored}
    sizes = [shape[axis] for axis in stored]
    question = f"What is the padding {[list(pair) for pair in stored.values()]} of {dims.listed(sizes)}?"
    is_doubt = is_idle or any(each.is_likely for each in readings) or not _is_for_a_kernel(node, stored, dims)
    if is_doubt and len(options) == 1:
        dims.doubt(question, "those numbers", sizes)
    read = dims.guess(question, options, along=sizes, is_doubt=is_doubt)
    require(read != stored, "its padding is taken as it is")
    require(given, "padding is constant before opset 11; pass --opset 11")
    pads = dims.vector(pair[side] for side in (0, 1) for pair in (amounts | read).values())
    return op.copy(node, x, pads, *node.inputs[2:]).outputs[0]


def _placed(reading: _Reading, stored: Amounts) -> Iterator[tuple[str, Amounts]]:
    """The ways to share the totals out between the two ends that give the stored amounts."""
    sides: dict[str, Callable[[Size], tuple[Size, Size]]] = {
        "": lambda total: (0, total),
        ", before": lambda total: (total, 0),
        ", on both sides": lambda total: (total // 2, total - total // 2),
    }
    order = reversed(sides) if reading.words.startswith("up to the") else sides
    for words in order:
        if all(sides[words](sum(stored[axis])) == stored[axis] for axis in reading.totals):
            yield reading.words + words, stored | {axis: sides[words](total) for axis, total in reading.totals.items()}


def _readings(node: ir.Node, stored: Amounts, dims: TracedDims) -> Iterator[_Reading]:
    shape, padded = dims.shape(node.inputs[0]), dims.shape(node.outputs[0])
    totals = {axis: dims.number(sum(pair)) for axis, pair in stored.items()}

    def fitting(words: str, wanted: dict[int, Size], is_likely: bool) -> Iterator[_Reading]:
        """For all the axes, or else for those that were padded."""
        for axes in dict.fromkeys((tuple(wanted), tuple(axis for axis in wanted if totals[axis]))):
            added = {axis: wanted[axis] - shape[axis] for axis in axes}
            if added and all(not dims.is_traced(size) or dims.number(size) == totals[a] for a, size in added.items()):
                yield _Reading(words, added, is_likely)
                return

    is_plain = not _is_for_a_kernel(node, stored, dims) or not any(totals.values())
    partners = {axis: size for axis in stored for size in _partners(node.outputs[0], axis, dims)[:1]}
    yield from fitting(f"up to the {dims.listed(partners.values())} that it meets", partners, dims.op.traced != {})
    inputs = {axis: size for axis in stored for size in dims.dynamic() if axes_in(size) == axes_in(shape[axis])}
    shrunk = {axis: size for axis, size in inputs.items() if _falls_short(shape[axis], size, dims)}
    yield from fitting(f"back to the input's {dims.listed(shrunk.values())}", shrunk, is_plain)
    demanded = _divisors(node, [padded[axis] for axis in stored], dims)
    for step in dict.fromkeys([*sorted(demanded, reverse=True), *_MULTIPLES]):
        is_whole = all(shape[axis] // step * step == shape[axis] for axis in stored)
        if all(0 <= total < step for total in totals.values()) and not is_whole:
            wanted = {axis: (shape[axis] + step - 1) // step * step for axis in stored}
            is_likely = step in demanded and (step > 2 or not _is_for_a_kernel(node, stored, dims))
            yield from fitting(f"up to a multiple of {step}", wanted, is_likely)
    for window, strides in _kernels(node, dims.op):
        spans = {axis: (window[axis - 2], strides[axis - 2]) for axis in stored if axis > 1}
        wanted = {axis: (shape[axis] - 1) // step * step + size for axis, (size, step) in spans.items()}
        if max(strides) > 1:
            yield from fitting("up to the size that TensorFlow's SAME needs", wanted, False)
    if all(dims.is_traced(shape[axis]) for axis in stored):
        fixed: dict[int, Size] = {axis: dims.number(padded[axis]) for axis in stored if totals[axis]}
        is_round = all(size % 8 == 0 or size % 10 == 0 for size in map(dims.number, fixed.values()))
        is_round &= dims.was_fixed(sum(shape[axis] for axis in stored))
        is_likely = is_round and max(totals.values()) > 4 and not _is_for_a_kernel(node, stored, dims)
        yield from fitting(f"up to {list(fixed.values())}", fixed, is_likely)


def _falls_short(size: Size, original: Size, dims: TracedDims) -> bool:
    """As a decoder's output does, by what the strides dropped."""
    lengths = range(1024, 1024 + _MOST_DROPPED)
    gaps = {dims.number(original - size, dict.fromkeys(axes_in(original), length)) for length in lengths}
    return len(gaps) > 1 and min(gaps) >= 0 and max(gaps) < _MOST_DROPPED


def _partners(value: ir.Value, axis: int, dims: TracedDims) -> list[Size]:
    """The other dynamic sizes that the axis must equal where it is used."""
    ties = ((node, tie) for node, _, tie in ties_at(value, axis, dims.op) if tie)
    sizes = (dims.shape(node.inputs[index])[other] for node, tie in ties for index, other in tie.members)
    return [size for size in sizes if axes_in(size) and size != dims.shape(value)[axis]]


def _divisors(node: ir.Node, padded: list[Size], dims: TracedDims) -> set[int]:
    """The numbers by which later nodes divide exactly the padded size, as a stride or a Reshape into windows does."""
    later = (
        value for each, _ in zip(downstream(node.outputs), range(_FOLLOWED), strict=False) for value in each.outputs
    )
    sizes = {dims.plain(size) for value in later for size in dims.op.fact(value).shape or ()}
    quotients = {atom for size in sizes for atom in atoms_in(size) if atom.kind == "//"}
    return {
        step
        for atom in quotients
        if isinstance(step := atom.operands[1], int)
        and any(isinstance(size // step - from_atom(atom), int) for size in padded)
    }


def _kernels(node: ir.Node, op: Builder) -> Iterator[tuple[list[int], list[int]]]:
    """The span and the strides of each window that slides over the padded tensor."""
    for consumer in node.outputs[0].consumers():
        if consumer.op_type in ("AveragePool", "Conv", "MaxPool"):
            kernel = op.attr(consumer, "kernel_shape") or op.shape(consumer.inputs[1])[2:]
            dilations, strides = (op.attr(consumer, name) or [1] * len(kernel) for name in ("dilations", "strides"))
            yield [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)], list(strides)


def _is_for_a_kernel(node: ir.Node, stored: Amounts, dims: TracedDims) -> bool:
    """Whether it is of the kinds that people write out: causal, equal on both sides, mirrored, or a shift."""
    pairs = [(dims.number(before), dims.number(after)) for before, after in stored.values()]
    for window, strides in _kernels(node, dims.op):
        if all(axis > 1 and sum(pair) == window[axis - 2] - 1 for axis, pair in zip(stored, pairs, strict=True)):
            return max(strides) == 1 or all(before == after or not after for before, after in pairs)
    is_even = all(before == after for before, after in pairs)
    is_small = all(abs(before) <= 1 and after <= 0 for before, after in pairs)
    is_mirrored = dims.op.attr(node, "mode") != "constant"
    is_border = max(pairs)[0] <= (_WIDEST_BORDER if is_mirrored else 1)
    return is_small or (is_even and (is_border or _centres_frames(node, max(pairs)[0], dims.op)))


def _centres_frames(node: ir.Node, margin: int, op: Builder) -> bool:
    """Whether the padding is half of the frames that the signal is then cut into."""
    for consumer in downstream(node.outputs, lambda each: each.op_type in traits.CARRIES_ALL):
        window = op.input(consumer, "window" if consumer.op_type == "STFT" else "W")
        frames = [op.attr(consumer, "frame_length")] if consumer.op_type == "STFT" else []
        if any(size and size // 2 == margin for size in (*frames, *(op.shape(window)[-1:] if window else ()))):
            return True
    return False
