"""Slice bounds and Split lengths that were computed from a traced size."""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, from_atom, made_by, product, require, terms_of

from ..analysis.conditions import require_unguarded, split_condition
from ..analysis.cuts import Cut, cuts_of
from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..declaration import dynamic_rule

_TO_THE_END = 2**63 - 1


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

    A bound at or next to the end is counted from the end, and one that equals another dynamic size follows that. The
    file does not tell `x[:, :seq]` from `x[:, :7]`, so this is a guess.
    """
    require(op.traced, "no axis was freed")
    require(is_from_the_trace(node) or made_by(node) == "baked-operand", "a rule wrote its bounds")
    dims = TracedDims(op)
    shape, cuts = dims.shape(node.inputs[0]), cuts_of(node, dims)
    read = {
        axis: Cut(_bound(cut.start, node, axis, dims), _bound(cut.end, node, axis, dims), cut.step)
        if dims.number(cut.step) > 0
        else _backwards(cut, shape[axis], dims)
        for axis, cut in cuts.items()
        if dims.is_traced(shape[axis])
    }
    require(cuts | read != cuts, "its bounds do not follow from a dynamic size")
    return sliced(node.inputs[0], cuts | read, dims)


def _backwards(cut: Cut, size: Size, dims: TracedDims) -> Cut:
    length = dims.number(size)
    start, end = -1 if cut.start == length - 1 else cut.start, -_TO_THE_END if cut.end == -length - 1 else cut.end
    whole = Cut(start, end, cut.step)
    question = f"What are the bounds of a reversed Slice along {dims.words(size)}, traced as {length}?"
    return cut if whole == cut else dims.op.guess(question, {"the axis's ends": whole, "those numbers": cut})


def _bound(bound: Size, node: ir.Node, axis: int, dims: TracedDims) -> Size:
    size = dims.shape(node.inputs[0])[axis]
    length = dims.number(size)
    if not isinstance(bound, int) or not 0 < abs(bound) <= length:
        return bound
    meanings = list(_meanings(bound, size, _has_tail_from(bound, node, axis, dims), dims))
    if not dims.was_fixed(size):
        meanings = [(words, meaning, False) for words, meaning, is_likely in meanings if is_likely and abs(bound) > 2]
    likely = {words: meaning for words, meaning, is_likely in meanings if is_likely}
    others = {words: meaning for words, meaning, _ in meanings if words not in likely}
    question = f"What is the bound {bound} of a Slice along {dims.words(size)}, traced as {length}?"
    return dims.op.guess(question, {**likely, "that number": bound, **others})


def _meanings(bound: int, size: Size, has_tail: bool, dims: TracedDims) -> Iterator[tuple[str, Size, bool]]:
    """Each in words, as a bound, and whether it is likelier than the number itself."""
    length = dims.number(size)
    if abs(bound) == length:
        yield ("the end", _TO_THE_END, True) if bound > 0 else ("the start", 0, True)
        return
    for other in dims.freed():
        is_part = axes_in(other) <= axes_in(size)
        if abs(bound) > (1 if is_part else 2) and dims.was(other, abs(bound)):
            signed = other if bound > 0 else -other
            yield dims.words(signed), signed, is_part
    for parts in (2, 3, 4):
        share, rest = divmod(bound * parts, length)
        if 0 < share < parts and not rest and size // parts * parts == size and not has_tail:
            yield dims.words(size // parts * share), size // parts * share, True
    if bound > 1 and 2 * bound > length:
        yield f"{length - bound} before the end", bound - length, has_tail or length - bound <= max(bound // 4, 1)
    if 1 < bound == length // 2:
        yield "the middle", size // 2, False


def _has_tail_from(bound: int, node: ir.Node, axis: int, dims: TracedDims) -> bool:
    """Whether a Slice of the same input takes a short rest from there on, as in a roll."""
    x = require(node.inputs[0], "it has no data")
    length = dims.number(dims.shape(x)[axis])
    cuts = (cuts_of(consumer, dims).get(axis) for consumer in x.consumers() if consumer.op_type == "Slice")
    rolls = any(consumer.op_type == "Concat" for consumer in node.outputs[0].consumers())
    return rolls and 2 * bound > length and any(cut and cut.start in (bound, bound - length) for cut in cuts)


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
    reading = op.guess(question, {dims.listed(each): each for each in readings})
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
