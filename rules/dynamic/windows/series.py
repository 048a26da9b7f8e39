"""Values that are one computation on successive windows of a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.rulekit import Builder, Contents, Size, bodies_of, operator_of, require, signature_of

from ..analysis.probes import require_dynamic
from ..analysis.walks import chain_to

Column = tuple[ir.Value | None, ...]
"""The values that play one part, in each turn of the loop."""


@dataclass(frozen=True)
class Windows:
    source: ir.Value
    axis: int
    start: int
    width: int
    step: int = 0
    """0 until a second window shows it."""

    def length(self, op: Builder) -> Size:
        return op.shape(self.source)[self.axis]

    def reach(self, count: int) -> int:
        """The least length that holds this many windows."""
        return self.start + (count - 1) * self.step + self.width

    def fitting(self, length: int) -> int:
        return (length - self.reach(0)) // self.step

    def draft_count(self, op: Builder, reach: int | None = None) -> ir.Value:
        """How many windows fit; with `reach`, how many have that much of the source from their start on."""
        unused = replace(self, width=reach or self.width).reach(0)
        # Div need not floor: a count below 0 gives no window either.
        return op.Div(op.scalar(op.dim(self.source, self.axis) - unused), self.step)

    def draft_positions(self, op: Builder, count: ir.Value) -> ir.Value:
        """The indices along the axis, one row for each window."""
        starts = op.Mul(op.Range(op.constant(0), count, op.constant(1)), self.step)
        return op.Add(op.Unsqueeze(starts, axes=[1]), list(range(self.start, self.start + self.width)))

    def draft_all(self, op: Builder, count: ir.Value) -> ir.Value:
        """The source with its axis replaced by two: the window, and the place in it."""
        return op.Gather(self.source, self.draft_positions(op, count), axis=self.axis)


@dataclass(frozen=True)
class Series:
    """The first turn of the loop."""

    result: ir.Value
    reads: dict[ir.Value, Windows]
    """By the output of the Slice or the Split."""
    nodes: list[ir.Node]
    """What is computed from those, in order."""

    @property
    def widest(self) -> Windows:
        return max(self.reads.values(), key=lambda windows: windows.reach(1))


def window_of(op: Builder, value: ir.Value | None) -> Windows:
    node = op.producer(value, "Slice")
    starts, ends, source = op.attr(node, "starts"), op.attr(node, "ends"), require(node.inputs[0], "no input")
    require(len(starts) == 1 and op.attr(node, "steps") in (None, [1]), "the Slice is not one plain window")
    require(0 <= starts[0] < ends[0] < 2**31 - 1, "the Slice counts from the end")
    (axis,) = op.attr(node, "axes") or [0]
    window = Windows(source, axis % op.rank(source), starts[0], ends[0] - starts[0])
    require_dynamic(window.length(op), "the sliced axis")
    return window


def series_of(op: Builder, results: Sequence[ir.Value]) -> Series:
    """Walk back from two or more results in lockstep, down to shared values and to Slices that move along."""
    reads: dict[ir.Value, Windows] = {}
    nodes: dict[ir.Node, None] = {}
    columns: dict[ir.Value | None, Column] = {}
    stack: list[Column | ir.Node] = [tuple(results)]
    while stack:
        column = stack.pop()
        if isinstance(column, ir.Node):
            nodes.setdefault(column)
        elif column[0] in columns:
            require(columns[column[0]] == column or _is_invariant(op, column), "the parts are wired differently")
        elif not _is_invariant(op, columns.setdefault(column[0], column)):
            if chunks := _chunks(op, column):
                reads[require(column[0], "an input is left out")] = chunks
                continue
            producers = _alike_producers(op, column)
            inputs = list(zip(*(producer.inputs for producer in producers), strict=True))
            if operator_of(producers[0]) == "Slice" and len(set(inputs[0])) == 1 and _moves(op, producers):
                reads[producers[0].outputs[0]] = _progression([window_of(op, value) for value in column])
            else:
                stack += [producers[0], *inputs]
    require(reads, "the parts read no windows")
    require(len({windows.step for windows in reads.values()}) == 1, "the windows move at different steps")
    return Series(results[0], reads, list(nodes))


def _chunks(op: Builder, column: Column) -> Windows | None:
    """All the parts of `x.split(width)`, of which the last may be shorter."""
    node = op.producer(column[0])
    if operator_of(node) != "Split" or tuple(node.outputs) != column:
        return None
    source = require(node.inputs[0], "no input")
    axis = op.attr(node, "axis") % op.rank(source)
    require_dynamic(size := op.shape(source)[axis], "the split axis")
    *whole, last = op.attr(node, "split") or [-(-op.traced_size(size) // len(column))] * len(column)
    require(len(set(whole)) == 1 and last <= whole[0], "the parts are not equally wide")
    return Windows(source, axis, 0, whole[0], whole[0])


def _is_invariant(op: Builder, column: Column) -> bool:
    # The exporter gives each further use of a weight an Identity.
    column = tuple(value and [*chain_to(value, ["Identity"])][-1] for value in column)
    if len(set(column)) == 1:
        return True
    tensors, contents = [op.fact(value).constant for value in column], Contents()
    if tensors[0] is None:
        return False
    keys = {None if tensor is None else contents.key(tensor) for tensor in tensors}
    return require(len(keys) == 1, "the parts use different constants")


def _alike_producers(op: Builder, column: Column) -> list[ir.Node]:
    producers, contents = [op.producer(value) for value in column], Contents()
    forms = {
        (signature_of(node, contents), value and value.index()) for node, value in zip(producers, column, strict=True)
    }
    require(len(forms) == 1 and not bodies_of(producers[0]), "the parts are computed differently")
    return producers


def _moves(op: Builder, slices: Sequence[ir.Node]) -> bool:
    return bool(op.attr(slices[0], "starts") != op.attr(slices[1], "starts"))


def _progression(windows: Sequence[Windows]) -> Windows:
    first, step = windows[0], windows[1].start - windows[0].start
    expected = [replace(first, start=first.start + turn * step) for turn in range(len(windows))]
    require(step > 0 and windows == expected, "the windows are not evenly spaced and equally wide")
    return replace(first, step=step)
