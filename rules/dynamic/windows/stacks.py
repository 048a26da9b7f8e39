"""A Python loop over windows whose results are stacked or concatenated."""

import contextlib
import itertools
from dataclasses import replace

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Size, downstream, require

from ..analysis.probes import note_traced, require_dynamic
from ..analysis.traced_dims import InputSizes, TracedDims, is_formula, with_sizes
from ..declaration import dynamic_rule
from .loop import draft_loop
from .series import Series, Windows, series_of, window_of

_LONGEST_TURN = 200  # nodes


@dynamic_rule("joined-windows", root=("Concat", "Slice", "Split"))
def joined_windows(node: ir.Node, op: Builder) -> ir.Value | ir.Node:
    """A loop over the windows of a dynamic axis was unrolled, so their number is fixed.

    Plain windows become one Gather. Where something is computed from each, a Loop does that for every window. The
    windows may be Slices, or the chunks of a Split. How the loop ends is a guess.
    """
    if node.op_type == "Concat":
        return _rolled(node, _series_in(node, op), op)
    # Other rules would rewrite the bounds one by one before the turn of the Concat came.
    require(op.wants_dynamic, "the Concat reports it")
    concat, series = _loop_from(node, op)
    require(all(_leads_only_to(concat, value) for value in node.outputs), "it is also used outside the loop")
    op.replace(concat.outputs[0], _rolled(concat, series, op))
    return op.copy(node, *node.inputs)


def _loop_from(node: ir.Node, op: Builder) -> tuple[ir.Node, Series]:
    """The loop whose first turn reads this Slice or Split."""
    if node.op_type == "Slice":
        require(window_of(op, node.outputs[0]).width > 1, "it takes a single entry")
    else:
        require_dynamic(op.shape(node.inputs[0])[op.attr(node, "axis")], "the split axis")
    for concat in itertools.islice(downstream(node.outputs[:1]), _LONGEST_TURN):
        with contextlib.suppress(Refusal):
            if concat.op_type == "Concat" and node.outputs[0] in (series := _series_in(concat, op)).reads:
                return concat, series
    raise Refusal("no Concat joins what is computed alike from its windows")


def _leads_only_to(concat: ir.Node, value: ir.Value) -> bool:
    reached = downstream([value], lambda each: each is not concat)
    return not any(output.is_graph_output() for each in reached if each is not concat for output in each.outputs)


def _series_in(concat: ir.Node, op: Builder) -> Series:
    parts = [value for value in concat.inputs if value]
    require(len(parts) > 1 and op.fact(concat.outputs[0]).items is None, "it joins one part, or sizes")
    series = series_of(op, parts)
    require(len(parts) > 2 or series.widest.width > 1, "two single entries are no sliding window")
    return series


def _rolled(concat: ir.Node, series: Series, op: Builder) -> ir.Value:
    windows, turns, axis = series.widest, len(concat.inputs), op.attr(concat, "axis") % op.rank(concat.outputs[0])
    is_split = any(op.producer(value).op_type == "Split" for value in series.reads)
    is_stack = _is_plain_stack(op, series, axis)
    needed = require(_least_window(op, windows, turns, is_split, is_stack), "the number of its turns is fixed")
    consequence = "fails at other sizes" if is_split else f"ignores all but the first {windows.reach(turns)} entries"
    op.found(
        f"A loop over windows of {windows.width}, {windows.step} apart, was unrolled {turns} times, "
        f"so it {consequence} of axis {windows.axis} of {windows.source.name}."
    )
    if not is_split:
        last_width = windows.width if is_stack else max(needed, windows.step)
        note_traced(op, windows.length(op), windows.reach(turns) - windows.width + last_width)
    elif parts := op.attr(op.producer(next(iter(series.reads))), "split"):
        note_traced(op, windows.length(op), sum(parts))
    if is_stack:
        return _stacked(op, windows, axis)
    count = windows.draft_count(op, needed)
    if not series.nodes and axis == windows.axis and needed == windows.width:
        return op.Gather(windows.source, op.Reshape(windows.draft_positions(op, count), shape=[-1]), axis=axis)
    return _with_shape(draft_loop(op, series, count, axis, stacks=False), series, axis, needed, op)


def _with_shape(joined: ir.Value, series: Series, axis: int, needed: int, op: Builder) -> ir.Value:
    """Nothing is proved of what a sequence holds, and the rules for later nodes need the sizes."""
    dims, windows = TracedDims(op), series.widest
    with contextlib.suppress(Refusal):
        shape, length = dims.shape(series.result), dims.plain(windows.length(op))
        is_whole = axis == windows.axis and shape[axis] == dims.shape(next(iter(series.reads)))[windows.axis]
        total: Size = -1
        if is_whole and (windows.start, windows.step, needed) == (0, windows.width, 1):
            total = length
        elif (is_whole and needed == windows.width) or shape[axis] == 1:
            total = (
                (length - replace(windows, width=needed).reach(0)) // windows.step * (windows.width if is_whole else 1)
            )
        target = with_sizes(shape, {axis: total})
        if all(map(is_formula, target)):
            is_exact = op.opset >= 14 and total != -1
            return op.Reshape(joined, shape=dims.vector(target), allowzero=1 if is_exact else None)
    return joined


def _is_plain_stack(op: Builder, series: Series, axis: int) -> bool:
    if [node.op_type for node in series.nodes] != ["Unsqueeze"]:
        return False
    return [each % op.rank(series.result) for each in op.attr(series.nodes[0], "axes")] == [axis]


def _stacked(op: Builder, windows: Windows, axis: int) -> ir.Value:
    stack = windows.draft_all(op, windows.draft_count(op))
    order = [each for each in range(op.rank(windows.source) + 1) if each != windows.axis]
    order.insert(axis, windows.axis)
    return stack if axis == windows.axis else op.Transpose(stack, perm=order)


def _least_window(op: Builder, windows: Windows, turns: int, is_split: bool, is_stack: bool) -> int | None:
    """How much must be left of the axis for the loop to take another turn. The trace does not hold its bound."""
    dims, size = TracedDims(op), windows.length(op)
    whole = {"it stops at the last whole window": windows.width}
    ragged = {} if is_stack else {"it goes on with shorter windows": 1}
    # Blocks usually cover the whole input.
    going_on = {**ragged, **whole} if windows.step == windows.width else {**whole, **ragged}
    fixed = {f"it always takes {turns} turns": None}

    def turns_at(needed: int | None, at: InputSizes) -> int:
        return turns if needed is None else replace(windows, width=needed).fitting(dims.number(size, at))

    fitting = {
        words: each for words, each in going_on.items() if not dims.is_traced(size) or turns_at(each, {}) == turns
    }
    options: dict[str, int | None] = {**fixed, **fitting} if is_split and turns == 2 else {**fitting, **fixed}
    question = f"What does the loop over {turns} windows of {windows.width} do at the end of the axis?"
    is_shown = dims.is_traced(size) and not is_split and len(set(fitting.values())) == 1 and windows.step == 1
    return dims.guess(question, options, along=[size], outcome=turns_at, is_doubt=not is_shown)
