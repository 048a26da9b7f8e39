"""A Python loop over windows whose results are stacked or concatenated."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..analysis.probes import note_traced
from ..declaration import dynamic_rule
from .loop import draft_loop
from .series import Series, Windows, series_of


@dynamic_rule("joined-windows", root="Concat")
def joined_windows(node: ir.Node, op: Builder) -> ir.Value:
    """A loop over the windows of a dynamic axis was unrolled, so their number is fixed.

    Plain windows become one Gather. Where something is computed from each, a Loop does that for every window.
    """
    parts = [value for value in node.inputs if value]
    require(len(parts) > 1 and op.fact(node.outputs[0]).items is None, "it joins one part, or sizes")
    series = series_of(op, parts)
    windows, axis = series.widest, op.attr(node, "axis") % op.rank(node.outputs[0])
    require(len(parts) > 2 or windows.width > 1, "two single entries are no sliding window")
    op.found(
        f"A loop over windows of {windows.width}, {windows.step} apart, was unrolled {len(parts)} times, "
        f"so it ignores all but the first {windows.reach(len(parts))} entries of axis {windows.axis} "
        f"of {windows.source.name}."
    )
    if _is_plain_stack(op, series, axis):
        note_traced(op, windows.length(op), windows.reach(len(parts)))
        return _stacked(op, windows, axis)
    needed = _least_window(op, windows, len(parts))
    note_traced(op, windows.length(op), windows.reach(len(parts)) - windows.width + max(needed, windows.step))
    count = windows.draft_count(op, needed)
    if not series.nodes and axis == windows.axis and needed == windows.width:
        return op.Gather(windows.source, op.Reshape(windows.draft_positions(op, count), shape=[-1]), axis=axis)
    return draft_loop(op, series, count, axis, stacks=False)


def _is_plain_stack(op: Builder, series: Series, axis: int) -> bool:
    if [node.op_type for node in series.nodes] != ["Unsqueeze"]:
        return False
    return [each % op.rank(series.result) for each in op.attr(series.nodes[0], "axes")] == [axis]


def _stacked(op: Builder, windows: Windows, axis: int) -> ir.Value:
    stack = windows.draft_all(op, windows.draft_count(op))
    order = [each for each in range(op.rank(windows.source) + 1) if each != windows.axis]
    order.insert(axis, windows.axis)
    return stack if axis == windows.axis else op.Transpose(stack, perm=order)


def _least_window(op: Builder, windows: Windows, count: int) -> int:
    """How much must be left of the axis for the loop to take another turn. The trace does not hold its bound."""
    readings = {"it stops at the last whole window": windows.width, "it goes on with shorter windows": 1}
    if windows.step == windows.width:  # blocks usually cover the whole input
        readings = dict(reversed(readings.items()))
    if windows.width == 1:
        return 1
    question = f"What does the loop over {count} windows of {windows.width} do at the end of the axis?"
    return op.guess(question, readings)
