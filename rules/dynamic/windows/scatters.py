"""A Python loop that writes each window into its slot of a buffer: `chunks[:, k] = x[:, k*step : k*step + width]`."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from surgery.rulekit import Builder, Size, operator_of, require, traits

from ...common.nodes import operand
from ..analysis.probes import note_traced, probed, require_dynamic
from ..analysis.walks import chain_to
from ..declaration import dynamic_rule
from .grids import coordinates_of
from .loop import draft_loop
from .series import Series, Windows, series_of, window_of

_KEEP_CONTENTS = traits.RESHAPES | {"Expand", "Identity"}


@dynamic_rule("scattered-windows", root="ScatterND")
def scattered_windows(node: ir.Node, op: Builder) -> ir.Value:
    """A loop that copies windows into a buffer was unrolled, so longer inputs leave the later slots unwritten.

    The ScatterND chain becomes one Gather that fills every slot, or a Loop if something is computed from each window.
    """
    require(not any(_continues(consumer, node) for consumer in node.outputs[0].consumers()), "it is not the last write")
    axis, last = _slot(op, node)
    chain = _chain(op, node, axis, last)
    buffer = require(chain[0].inputs[0], "there is no buffer")
    shape = op.shape(buffer)
    slab = probed(op, [*shape[:axis], *shape[axis + 1 :]])
    series = _series(op, [_written(op, link, slab) for link in chain], shape[axis])
    windows = series.widest
    spare = _spare_windows(op, windows, shape[axis])
    op.found(
        f"A loop over windows of {windows.width}, {windows.step} apart, was unrolled for {len(chain)} of them, "
        "so other lengths fail or leave slots of its buffer unwritten."
    )
    note_traced(op, windows.length(op), windows.reach(len(chain) + spare))
    count = op.scalar(op.dim(buffer, axis))
    if not series.nodes and axis == windows.axis:
        return windows.draft_all(op, count)
    return draft_loop(op, series, count, axis, stacks=True)


def _continues(consumer: ir.Node, node: ir.Node) -> bool:
    return operator_of(consumer) == "ScatterND" and consumer.inputs[0] is node.outputs[0]


def _slot(op: Builder, node: ir.Node) -> tuple[int, int]:
    """The axis and the index of the one slot that the node overwrites, which it must do wholly."""
    require(op.attr(node, "reduction", "none") == "none", "it does not overwrite")
    shape, places = op.shape(node.outputs[0]), coordinates_of(op, node.inputs[1])
    fixed = [axis for axis, grid in enumerate(places) if not grid.runs and shape[axis] != 1]
    require(len(fixed) == 1, "it does not write one slot")
    require_dynamic(shape[fixed[0]], "the number of slots")
    spans = [(shape[axis], grid) for axis, grid in enumerate(places) if grid.runs]
    order = [axis for _, grid in spans for axis in grid.runs]
    require(order == sorted(set(order)) and len(order) == len(spans), "it transposes what it writes")
    for size, grid in spans:
        (run,) = grid.runs.values()
        is_whole = (grid.offset, run.stride) == (0, 1) and probed(op, [run.count]) == probed(op, [size])
        require(is_whole, "it writes only part of a slot")
    return fixed[0], places[fixed[0]].offset


def _chain(op: Builder, node: ir.Node, axis: int, last: int) -> list[ir.Node]:
    require(last >= 0, "the slot counts from the end")
    chain = [node]
    for index in reversed(range(last)):
        chain.append(op.producer(chain[-1].inputs[0], "ScatterND"))
        require(_slot(op, chain[-1]) == (axis, index), "the slots are not written in order")
    return chain[::-1]


def _written(op: Builder, node: ir.Node, slab: Sequence[int]) -> ir.Value:
    """The update, before the exporter fitted it to the indices."""
    found = None
    for value in chain_to(operand(node, 2), _KEEP_CONTENTS):
        if _long(shape := probed(op, op.shape(value))) != _long(slab):
            break
        found = value if shape == slab else found
    return require(found, "the update does not have the shape of a slot")


def _long(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _series(op: Builder, updates: Sequence[ir.Value], slots: Size) -> Series:
    if len(updates) > 1:
        return series_of(op, updates)
    # With one window, the step shows only in how the number of slots grows with the length.
    window = window_of(op, updates[0])
    length, count = probed(op, [window.length(op), slots], unit=window.width * 2**20)
    require(window.width > 1 and 0 < count <= length, "one write shows no loop")
    return Series(updates[0], {updates[0]: replace(window, step=round(length / count))}, [])


def _spare_windows(op: Builder, windows: Windows, slots: Size) -> int:
    """1 where the loop leaves out the last window that would fit, as `(length - width) // step` does."""
    probes = (probed(op, [windows.length(op), slots], windows.width * windows.step * scale) for scale in (4, 5))
    spare = {windows.fitting(length) - count for length, count in probes}
    require(spare in ({0}, {1}), "the buffer does not have a slot for each window")
    return spare.pop()
