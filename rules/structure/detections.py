"""Nodes that fail when a NonMaxSuppression, a NonZero or a Compress before them finds nothing."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import (
    CORRECTIVE,
    WARNING,
    Builder,
    Dim,
    Keeps,
    Refusal,
    Size,
    bounds,
    exact_quotient,
    is_derived,
    label_of,
    product,
    require,
    rule,
    traits,
    upstream,
)

from ..common.nodes import operand, optional

_FINDERS = ("Compress", "NonMaxSuppression", "NonZero")
_THRESHOLDS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_ALLOWZERO_SINCE = 14


def _may_vanish(size: Size) -> bool:
    return not is_derived(size) and bounds(size)[0] <= 0


def _reads_count(node: ir.Node, op: Builder) -> bool:
    return any(map(_may_vanish, op.fact(operand(node)).shape or ()))


def _finder(node: ir.Node, op: Builder) -> ir.Node:
    """The node whose number of finds sets a size of this one's first input."""

    def carries_count(each: ir.Node) -> bool:
        facts = map(op.fact, each.outputs)
        return any(not is_derived(size) for fact in facts for size in (*(fact.shape or ()), *(fact.items or ())))

    def finds(each: ir.Node) -> bool:
        source = operand(each).producer() if each.op_type in _FINDERS else None
        counts_ones = source is not None and source.op_type == "ConstantOfShape"  # an old way to write Range
        return each.op_type in _FINDERS and carries_count(each) and not counts_ones

    return require(next(filter(finds, upstream([operand(node)], carries_count)), None), "no detections set its size")


def _fails(node: ir.Node, finder: ir.Node) -> str:
    return f"This {node.op_type} fails when the {finder.op_type} at {label_of(finder)} finds nothing."


@rule("empty-reshape", root="Reshape", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING, screen=_reads_count)
def empty_reshape(node: ir.Node, op: Builder) -> ir.Value:
    """This Reshape fails when there are no detections, as `x.view(n, -1)` does for n = 0.

    With no elements a -1 cannot be worked out, and a size of 0 is read as "copy the input's size". The target gets
    sizes that hold then too. Runs that worked before give the same result.
    """
    x, target = operand(node), operand(node, 1)
    source, entries, keeps_zeros = op.shape(x), op.items(target), op.attr(node, "allowzero")
    require(keeps_zeros or 0 not in entries[len(source) :], "it copies an axis that the input lacks")
    copied = [size == 0 and not keeps_zeros for size in entries]
    sizes = [source[axis] if copied[axis] else size for axis, size in enumerate(entries)]
    counts = [axis for axis, size in enumerate(sizes) if _may_vanish(size)]
    require(counts and sizes.count(-1) < 2, "no size of its target follows the detections")
    require(all(size == -1 or bounds(size)[0] >= 0 for size in sizes), "a computed size may be -1")
    moved = [
        at for at in counts if not keeps_zeros and (at >= len(source) or not _vanishes_with(source[at], sizes[at]))
    ]
    require(moved or (-1 in sizes and not keeps_zeros), "it works without detections")
    finder = _finder(node, op)
    is_tied = all(_vanishes_with(product(source), sizes[axis]) for axis in counts)
    require(is_tied or -1 in sizes, "its input need not be empty when a size of its target is 0")
    op.found(_fails(node, finder))
    require(is_tied, "nothing shows how its target follows from its input; write the size for -1 before exporting")

    dims = [op.dim(x, axis) if copied[axis] else op.entry(target, axis) for axis in range(len(sizes))]
    if -1 in sizes:
        dims[sizes.index(-1)] = _remainder(x, sizes, dims, op)
    if not moved:
        return op.Reshape(x, op.dims(*(0 if is_copy else dim for is_copy, dim in zip(copied, dims, strict=True))))
    if op.opset >= _ALLOWZERO_SINCE:
        return op.Reshape(x, op.dims(*dims), allowzero=1)
    require(len(counts) == 1, f"a target cannot hold two sizes of 0 before opset {_ALLOWZERO_SINCE}; pass --opset")
    dims[counts[0]] = -1
    return op.Reshape(x, op.dims(*dims))


def _vanishes_with(size: Size, count: Size) -> bool:
    """Whether `size` is 0 whenever `count` is."""
    times = exact_quotient(count, size)
    return exact_quotient(size, count) is not None or (isinstance(times, int) and times > 0)


def _remainder(x: ir.Value, sizes: Sequence[Size], dims: Sequence[int | Dim], op: Builder) -> int | Dim:
    """What the -1 stands for, computed without dividing by a number of detections."""
    source = op.shape(x)
    if isinstance(quotient := exact_quotient(product(source), -product(sizes)), int):
        return quotient
    left, divisor = dict(enumerate(source)), op.entry(op.dims(1), 0)
    for size, dim in zip(sizes, dims, strict=True):
        if (twin := next((axis for axis in left if left[axis] == size), None)) is not None:
            del left[twin]
        elif size != -1:
            require(not _may_vanish(size), "no axis of its input is the number of detections")
            divisor *= dim
    dividend: int | Dim = 1
    for axis in left:
        dividend *= op.dim(x, axis)
    return dividend // divisor


@rule("empty-batch", root=("GRU", "LSTM"), effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING, screen=_reads_count)
def empty_batch(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This recurrent layer reads one sequence for each detection, and onnxruntime aborts if there are none.

    An empty batch gets one sequence of zeros, whose results are cut off.
    """
    x = operand(node)
    require(not op.attr(node, "layout") and op.rank(x) == 3, "its batch is not on the second axis")
    require(_may_vanish(op.shape(x)[1]) and not _is_filled(x), "its batch is never empty")
    op.found(_fails(node, _finder(node, op)))
    require(op.opset >= 11, "padding is constant before opset 11; pass --opset")
    count = op.dim(x, 1)
    lack = op.max_dim(count, 1) - count
    inputs = list(node.inputs)
    for index in (0, 5, 6):  # the sequences and the initial states
        if value := optional(node, index):
            inputs[index] = op.Pad(value, op.dims(0, 0, 0, 0, lack, 0))
    if lengths := optional(node, 4):
        inputs[4] = op.Concat(lengths, op.Expand(op.constant(1, like=lengths), op.dims(lack)), axis=0)
    results = zip(op.copy(node, *inputs).outputs, node.outputs, (2, 1, 1), strict=False)
    return [None if old.name == "" else op.Slice(new, [0], op.dims(count), [axis]) for new, old, axis in results]


def _is_filled(x: ir.Value) -> bool:
    source = x.producer()
    return source is not None and source.op_type == "Pad"


@rule("empty-choice", root=("ArgMax", "ArgMin", "Gather"), effect=CORRECTIVE, severity=WARNING, screen=_reads_count)
def empty_choice(node: ir.Node, op: Builder) -> None:
    """This node takes the first or the best of the detections, and fails when there are none.

    No result would be right then, so it is only reported.
    """
    require(node.graph is op.model.graph, "the node that holds it may test for detections")
    require(_may_vanish(op.shape(operand(node))[op.attr(node, "axis")]), "its axis does not follow the detections")
    require(node.op_type != "Gather" or op.array(operand(node, 1)).size, "it takes nothing")
    finder = _finder(node, op)
    mask = operand(finder, finder.op_type == "Compress")
    sources = upstream([mask], lambda each: each.op_type in traits.LOGIC | traits.CARRIES_ALL)
    is_filter = finder.op_type == "NonMaxSuppression" or any(each.op_type in _THRESHOLDS for each in sources)
    require(is_filter, "it looks up a position, which may always be there")
    op.found(_fails(node, finder))
    raise Refusal("no result would be right; before exporting, append a dummy detection or return all of them")
