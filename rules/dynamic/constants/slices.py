"""Slice bounds and Split lengths that were computed from a traced size."""

import itertools
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, downstream, from_atom, made_by, product, require, terms_of, traits

from ..analysis.conditions import require_unguarded, split_condition
from ..analysis.cuts import Cut, cuts_of
from ..analysis.formulas import shares
from ..analysis.layouts import factors_of
from ..analysis.traced_dims import InputSizes, TracedDims, is_from_the_trace
from ..analysis.walks import nearest
from ..declaration import dynamic_rule

_TO_THE_END = 2**63 - 1
_LONGEST_AXIS = 2**24
_NEAR_AN_END = 2
_SHORT_TAIL = 4
_USUAL_COUNTS = (2, 3, 4, 8, 16)
_AFTER_A_CROP = traits.UNARY | traits.CASTS | {"Clip", "Identity", "Slice", "Transpose"}
Meaning = tuple[str, Size, bool]
"""A bound in words and as a size, and whether it is likelier than the number itself."""


def sliced(x: ir.Value | None, cuts: Mapping[int, Cut], dims: TracedDims) -> ir.Value:
    starts, ends, steps = (
        list(entries) if all(isinstance(entry, int) for entry in entries) else dims.vector(entries)
        for entries in zip(*cuts.values(), strict=True)
    )
    is_dense = all(cut.step == 1 for cut in cuts.values())
    return dims.op.Slice(x, starts=starts, ends=ends, axes=list(cuts), steps=None if is_dense else steps)


@dynamic_rule("baked-slice", root="Slice")
def baked_slice(node: ir.Node, op: Builder) -> ir.Value:
    """This Slice cuts a dynamic axis at a bound that was computed from the traced size.

    A bound near the end is counted from the end, one that equals another dynamic size follows that, and a window in
    the middle stays there. The file does not tell `x[:, :seq]` from `x[:, :7]`, so this is a guess.
    """
    require(op.traced or op.wants_dynamic, "no axis was freed")
    require(is_from_the_trace(node) or made_by(node) == "baked-operand", "a rule wrote its bounds")
    require(op.fact(node.inputs[0]).items is None, "it cuts a list of sizes")
    dims = TracedDims(op)
    shape, cuts = dims.shape(node.inputs[0]), cuts_of(node, dims)
    read = {axis: _read(cut, node, axis, dims) for axis, cut in cuts.items() if not isinstance(shape[axis], int)}
    require(cuts | read != cuts, "its bounds do not follow from a dynamic size")
    return sliced(node.inputs[0], cuts | read, dims)


def _read(cut: Cut, node: ir.Node, axis: int, dims: TracedDims) -> Cut:
    size = dims.shape(node.inputs[0])[axis]
    cut = cut._replace(step=_step(cut.step, size, dims))
    if dims.number(cut.step) < 0:
        return _backwards(cut, size, dims) if dims.is_traced(size) else cut
    if isinstance(cut.start, int) and cut.end == -cut.start and size - 2 * cut.start in dims.dynamic():
        return cut  # it takes off the margins that were added
    if centred := _centred(cut, size, dims):
        return centred
    return Cut(_bound(cut.start, node, axis, dims), _bound(cut.end, node, axis, dims), cut.step)


def _step(step: Size, size: Size, dims: TracedDims) -> Size:
    """It may take a fixed number of elements, or walk down a column or the diagonal of a flattened matrix."""
    if not isinstance(step, int) or abs(step) <= _NEAR_AN_END:
        return step
    parts = factors_of(size)
    in_rows = [part + more for part in parts for more in (1, 0) if len(parts) > 1 and not isinstance(part, int)]
    meanings = [*in_rows, *(size // count for count in _USUAL_COUNTS)]
    meanings = [each for each in meanings if step > 0 and (dims.was(each, step) or not dims.is_traced(size))]
    question = f"What is the step {step} of a Slice along {dims.words(size)}?"
    if not meanings:
        dims.doubt(question, "that number", [size])
    options = {"that number": step, **{dims.words(each): each for each in meanings}}
    return dims.guess(question, options, along=[size])


def _place(bound: Size, size: Size, at: InputSizes, dims: TracedDims) -> int:
    return slice(dims.number(bound, at)).indices(dims.number(size, at))[1]


def _backwards(cut: Cut, size: Size, dims: TracedDims) -> Cut:
    length = dims.number(size)
    start, end = -1 if cut.start == length - 1 else cut.start, -_TO_THE_END if cut.end == -length - 1 else cut.end
    whole = Cut(start, end, cut.step)
    question = f"What are the bounds of a reversed Slice along {dims.words(size)}, traced as {length}?"
    options = {"the axis's ends": whole, "those numbers": cut}
    return cut if whole == cut else dims.guess(question, options, outcome=lambda each, at: _taken(each, size, at, dims))


def _taken(cut: Cut, size: Size, at: InputSizes, dims: TracedDims) -> range:
    return range(dims.number(size, at))[slice(*(dims.number(entry, at) for entry in cut))]


def _centred(cut: Cut, size: Size, dims: TracedDims) -> Cut | None:
    """Both bounds at once, where they leave equal margins, or where the traced size is unknown and they might."""
    start, end, step = cut
    if not isinstance(start, int) or not isinstance(end, int) or not 0 < start < end < _LONGEST_AXIS:
        return None
    is_traced, width = dims.is_traced(size), end - start
    if (is_traced and (dims.number(size) - width) // 2 != start) or (not is_traced and start <= _NEAR_AN_END):
        return None
    first, rest = (size - width) // 2, dims.number(size) - end if is_traced else start
    middle = {f"the middle {width}": Cut(first, first + width, step)}
    margins = {f"all but {start} at the start and {rest} at the end": Cut(start, -rest, step)}
    quarters = {"the middle half": Cut(size // 4, size - size // 4, step)} if start == width // 2 else {}
    literal = {"those numbers": cut}
    likely = (middle if start > _NEAR_AN_END else margins) if dims.was_fixed(size) else literal
    question = f"What are the bounds {start} and {end} of a Slice along {dims.words(size)}?"
    options = likely | middle | margins | quarters | literal
    return dims.guess(question, options, along=[size], outcome=lambda each, at: _taken(each, size, at, dims))


def _bound(bound: Size, node: ir.Node, axis: int, dims: TracedDims) -> Size:
    size = dims.shape(node.inputs[0])[axis]
    is_traced, length = dims.is_traced(size), dims.number(size)
    if not isinstance(bound, int) or not 0 < abs(bound) <= (length if is_traced else _LONGEST_AXIS):
        return bound
    meanings = list((_meanings if is_traced else _meanings_at_any_size)(bound, node, axis, dims))
    seams = list(_seams(bound, node, axis, dims))
    if is_traced and not dims.was_fixed(size):  # an exporter that knew of the axis computes most bounds from it
        meanings = [(words, meaning, False) for words, meaning, _ in meanings]
    meanings = [*seams, *meanings]
    likely = {words: meaning for words, meaning, is_likely in meanings if is_likely}
    others = {words: meaning for words, meaning, _ in meanings if words not in likely}
    # People write `1:` and `-3:`. A larger distance from the start is as often computed.
    is_short = is_traced and abs(bound) >= length - 1 and length > 1
    is_far = bound > _NEAR_AN_END or -bound > (_NEAR_AN_END if is_traced and others else _SHORT_TAIL)
    # A share of a short axis, or of a batch, comes to as little as 2.
    is_share = abs(bound) > 1 and ((dims.was_fixed(size) and len(others) > 1) or (not axis and size in dims.dynamic()))
    is_doubt = is_far or is_share or bool(likely) or is_short or _is_sorted(node) or (bool(seams) and abs(bound) > 1)
    traced = f", traced as {length}" * is_traced
    question = f"What is the bound {bound} of a Slice along {dims.words(size)}{traced}?"
    options = {**likely, "that number": bound, **others}
    return dims.guess(
        question,
        options,
        along=[size],
        outcome=lambda each, at: _place(each, size, at, dims),
        is_doubt=is_doubt,
    )


def _seams(bound: int, node: ir.Node, axis: int, dims: TracedDims) -> Iterator[Meaning]:
    """Where dynamic tensors were joined along the axis, and may be parted again."""
    size = dims.shape(node.inputs[0])[axis]
    for join in (each for each in nearest(node.inputs[0]) if each.op_type == "Concat"):
        if (
            dims.op.fact(join.outputs[0]).shape is None
            or dims.shape(join.outputs[0])[dims.op.attr(join, "axis")] != size
        ):
            continue
        parts = [dims.shape(value)[dims.op.attr(join, "axis")] for value in join.inputs]
        if sum(not isinstance(part, int) for part in parts) > 1:
            for seam in itertools.accumulate(parts[:-1]):
                place = seam if bound > 0 else seam - size
                if not isinstance(place, int) and (not dims.is_traced(place) or dims.was(place, bound)):
                    yield dims.words(place), place, abs(bound) > 1 or axis == 0
        return


def _is_sorted(node: ir.Node) -> bool:
    """Then a bound may be a quantile."""
    producer = require(node.inputs[0], "it has no data").producer()
    return producer is not None and producer.op_type == "TopK"


def _meanings(bound: int, node: ir.Node, axis: int, dims: TracedDims) -> Iterator[Meaning]:
    size = dims.shape(node.inputs[0])[axis]
    length, has_tail = dims.number(size), _has_tail_from(bound, node, axis, dims)
    if abs(bound) == length:
        yield ("the end", _TO_THE_END, True) if bound > 0 else ("the start", 0, True)
        return
    for other in dims.freed():
        is_part = axes_in(other) <= axes_in(size)
        if abs(bound) > (1 if is_part else 2) and dims.was(other, abs(bound)):
            signed = other if bound > 0 else -other
            yield dims.words(signed), signed, is_part
        elif is_part and other != size and dims.was(other, length + bound):  # padding is cut off again
            yield dims.words(other), other, _is_padded(node)
    for parts in (2, 3, 4):
        share, rest = divmod(bound * parts, length)
        if 0 < share < parts and not rest and size // parts * parts == size and not has_tail:
            yield dims.words(size // parts * share), size // parts * share, True
    if abs(bound) > 1 and abs(bound) == length // 2:
        yield "the middle", size // 2 if bound > 0 else -(size // 2), _has_other_half(bound, node, axis, dims)
    if bound > 0:
        is_start_of_rest = cuts_of(node, dims)[axis].start == bound and 2 * bound > length
        is_likely = has_tail or is_start_of_rest or (bound > 1 and length - bound <= max(bound // 4, 1))
        yield f"{length - bound} before the end", bound - length, is_likely and 2 * bound > length
    for words, share_of in shares(abs(bound), size, dims).items() if abs(bound) > 1 or _is_sorted(node) else ():
        yield f"{words}{' before the end' * (bound < 0)}", share_of if bound > 0 else -share_of, False


def _meanings_at_any_size(bound: int, node: ir.Node, axis: int, dims: TracedDims) -> Iterator[Meaning]:
    size = dims.shape(node.inputs[0])[axis]
    for other in dims.dynamic():
        if other != size and (is_part := axes_in(other) <= axes_in(size)) | (min(axes_in(other))[1] > 0):
            is_overhang = isinstance(size - other, int) and _is_after_a_convolution(node)
            yield dims.words(other), other, is_part and bound > _NEAR_AN_END and (is_overhang or _is_last_crop(node))
    if bound > 0:
        # An axis is cut at its own length only to fit another tensor, which a reduction has no need of.
        if size not in dims.dynamic() or not _is_reduced(node):
            yield "the end", _TO_THE_END, False
        yield "the middle", size // 2, False
        yield from ((f"{back} before the end", -back, False) for back in range(1, 5))
    if abs(bound) > 1 or _is_sorted(node):
        for words, share in shares(abs(bound), size, dims).items():
            yield f"{words}{' before the end' * (bound < 0)}", share if bound > 0 else -share, False


def _is_reduced(node: ir.Node) -> bool:
    return all(each.op_type in traits.REDUCTIONS for each in node.outputs[0].consumers())


def _is_after_a_convolution(node: ir.Node) -> bool:
    return any(each.op_type in ("Conv", "ConvTranspose") for each in nearest(node.inputs[0], 1))


def _is_last_crop(node: ir.Node) -> bool:
    """Whether it cuts a padded tensor on its way out of the model."""
    after = downstream(node.outputs, lambda each: each.op_type in _AFTER_A_CROP)
    return all(each.op_type in _AFTER_A_CROP for each in after) and _is_padded(node)


def _is_padded(node: ir.Node) -> bool:
    return any(each.op_type == "Pad" for each in nearest(node.inputs[0]))


def _siblings(node: ir.Node, axis: int, dims: TracedDims) -> list[Cut]:
    """The cuts that all Slices of the same input make along the axis."""
    consumers = require(node.inputs[0], "it has no data").consumers()
    return [cut for each in consumers if each.op_type == "Slice" and (cut := cuts_of(each, dims).get(axis))]


def _has_other_half(bound: int, node: ir.Node, axis: int, dims: TracedDims) -> bool:
    """Once the first half is repaired, the second finds its formula."""
    half = (bound, dims.shape(node.inputs[0])[axis] // 2)
    cuts = _siblings(node, axis, dims)
    return bound > 0 and any(cut.start in half for cut in cuts) and any(cut.end in half for cut in cuts)


def _has_tail_from(bound: int, node: ir.Node, axis: int, dims: TracedDims) -> bool:
    """Whether a Slice of the same input takes a short rest from there on, as in a roll."""
    length = dims.number(dims.shape(node.inputs[0])[axis])
    rolls = any(consumer.op_type == "Concat" for consumer in node.outputs[0].consumers())
    starts = (cut.start for cut in _siblings(node, axis, dims))
    return rolls and 2 * bound > length and any(start in (bound, bound - length) for start in starts)


@dynamic_rule("baked-split", root="Split")
def baked_split(node: ir.Node, op: Builder) -> ir.Node:
    """This Split cuts a dynamic axis into parts of constant length.

    The parts follow the sizes that were joined into the axis, or stay equal, or one of them takes the rest.
    """
    require_unguarded(node, op)
    dims = TracedDims(op)
    condition = require(split_condition(node, dims), "its parts follow the axis")
    parts, size = op.attr(node, "split"), condition.size
    op.found(f"This Split has parts of {parts}, {condition.in_words(dims)}.")
    condition.require_traced(dims)
    readings = _split_readings(parts, size, dims)
    question = f"What are the parts {parts} of {dims.words(size)}?"
    reading = dims.guess(question, {dims.listed(each): each for each in readings}, along=[size])
    axis = op.attr(node, "axis")
    return op.node("Split", node.inputs[0], split=dims.vector(reading), axis=axis, outputs=len(parts))


def _split_readings(parts: list[int], size: Size, dims: TracedDims) -> list[list[Size]]:
    count, is_even = len(parts), len(set(parts)) == 1
    if is_even and size // count * count == size:
        return [[size // count] * count]
    terms = [product(map(from_atom, atoms)) * times for atoms, times in terms_of(size)]
    by_number = {dims.number(term): term for term in terms}
    if len(by_number) == len(terms) and sorted(by_number) == sorted(parts):
        return [[by_number[part] for part in parts]]
    require(not is_even or (count <= 4 and parts[0] > 1), "the number of its parts follows the size, as in a loop")
    chunk = (size + count - 1) // count
    chunks = [*[chunk] * (count - 1), size - chunk * (count - 1)]
    largest_first = sorted(range(count), key=lambda index: -parts[index])
    rests = [
        [size - sum(parts) + part if at == index else part for at, part in enumerate(parts)] for index in largest_first
    ]
    return [chunks, *rests] if list(map(dims.number, chunks)) == parts else rests
