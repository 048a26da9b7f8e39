"""Backward propagation: draft a value again, with dynamic sizes where it has the traced ones."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Refusal, Size, axes_in, label_of, operator_of, product, reachable, require, traits

from ..analysis.contents import traced_contents
from ..analysis.cuts import Cut, cuts_of, sliced_axes
from ..analysis.layouts import layout
from ..analysis.readings import choose, read_target
from ..analysis.ties import ties_at, ties_of
from ..analysis.traced_dims import TracedDims, Wanted, with_sizes
from ..stored.masks import scaled_filling
from .assignments import assigned
from .regrowing import expanded, regrown
from .reshapes import reshaped
from .slices import sliced

_LONGEST_CHAIN = 150


class Stretcher:
    """The nodes that make a value are copied, so other consumers of a shared constant keep what they have."""

    def __init__(self, dims: TracedDims) -> None:
        self._dims, self._op = dims, dims.op
        self._done: dict[tuple[ir.Value, frozenset[tuple[int, Size]]], ir.Value] = {}
        self._depth = 0

    def stretch(self, value: ir.Value | None, wanted: Wanted) -> ir.Value:
        shape = self._dims.shape(value)
        assert value is not None
        wanted = {axis: size for axis, size in wanted.items() if isinstance(shape[axis], int) and shape[axis] != size}
        key = value, frozenset(wanted.items())
        if key not in self._done:
            longer = {axis: size for axis, size in wanted.items() if shape[axis] != 1}
            ones = {axis: size for axis, size in wanted.items() if axis not in longer}
            self._require_no_input(value, wanted)
            self._done[key] = expanded(self._remake(value, longer) if longer else value, ones, self._dims)
        return self._done[key]

    def reduce_anew(self, root: ir.Node) -> ir.Node:
        """A mask that was made again must also be counted again, as in `(x * mask).sum() / mask.sum()`.

        `root` is the draft that reads the stretched values.
        """
        drafts = {root, *(value.producer() for (_, wanted), value in self._done.items() if wanted)}
        for node, wanted in self._reductions().items():
            again = self._op.copy(node, self.stretch(node.inputs[0], wanted), *node.inputs[1:]).outputs[0]
            self._op.replace(node.outputs[0], again)
            for draft, index in [use for use in node.outputs[0].uses() if use.node in drafts]:
                draft.replace_input_with(index, again)
        return root

    def _reductions(self) -> dict[ir.Node, dict[int, Size]]:
        """Those along the stretched axes of computed values. A stored one may be shared by chance."""
        op = self._op
        found: dict[ir.Node, dict[int, Size]] = {}

        def onward(place: tuple[ir.Value, int]) -> list[tuple[ir.Value, int]]:
            ties = ((node, tie) for node, _, tie in ties_at(*place, op) if tie and len(tie.members) == 1)
            return [(node.outputs[0], tie.result) for node, tie in ties if tie.result is not None]

        for first, axis, size in [(value, *each) for value, wanted in self._done for each in sorted(wanted)]:
            is_remade = not op.fact(first).fixed and op.shape(first)[axis] != 1
            for value, along in reachable([(first, axis)], onward) if is_remade else ():
                for node, index, tie in ties_at(value, along, op):
                    if node.op_type in traits.REDUCTIONS and not index and not tie:
                        found[node] = found.get(node, {}) | {along: size}
        return found

    def _require_no_input(self, value: ir.Value, wanted: Wanted) -> None:
        if wanted and value in self._op.model.graph.inputs and not self._op.fact(value).fixed:
            raise Refusal(f"axis {min(wanted)} of the input {value.name} is fixed, so free it too with `--shape`")

    def _remake(self, value: ir.Value, wanted: Wanted) -> ir.Value:
        """The nodes are asked before the contents, since they may hold a whole table or the formula."""
        fact = self._op.fact(value)
        if fact.constant is None:
            self._depth += 1
            try:
                require(self._depth < _LONGEST_CHAIN, "the traced size comes from too far back")
                node = self._op.producer(value)
                return self._BY_PRODUCER.get(operator_of(node), Stretcher._pass_through)(self, node, value, wanted)
            except Refusal:
                if not fact.fixed:
                    raise
            finally:
                self._depth -= 1
        return regrown(traced_contents(value, self._dims), wanted, value.name or "a constant", self._dims)

    def _inputs_for(self, node: ir.Node, wanted: Wanted) -> list[ir.Value | None]:
        ties = {tie.result: tie for tie in ties_of(node, self._op)}
        needs: dict[int, dict[int, Size]] = {}
        for result, size in wanted.items():
            tie = require(ties.get(result), f"the {node.op_type} {label_of(node)} fixes that size")
            for index, axis in tie.members:
                if self._dims.shape(node.inputs[index])[axis] != 1:
                    needs.setdefault(index, {})[axis] = size
        return [
            self.stretch(value, needs[index]) if index in needs else value for index, value in enumerate(node.inputs)
        ]

    def _pass_through(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        return self._op.copy(node, *self._inputs_for(node, wanted)).outputs[node.outputs.index(value)]

    def _entries(self, value: ir.Value | None, changes: Wanted) -> ir.Value:
        return self._dims.vector(with_sizes(self._dims.items(value), changes))

    def _fill(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        shape, filling = self._entries(node.inputs[0], wanted), self._op.attr(node, "value", [0])
        scaled = scaled_filling(np.asarray(filling), wanted, self._dims)
        return self._op.Expand(scaled, shape) if scaled else self._op.copy(node, shape).outputs[0]

    def _expand(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        x, shape = node.inputs[0], self._dims.shape(value)
        source = self._dims.shape(x)
        added = len(shape) - len(source)
        own = {axis - added: size for axis, size in wanted.items() if axis >= added and source[axis - added] != 1}
        is_one_number = self._op.fact(x).constant is not None and product(source) == 1
        scaled = scaled_filling(self._op.array(x), wanted, self._dims) if is_one_number else None
        return self._op.Expand(scaled or self.stretch(x, own), self._dims.vector(with_sizes(shape, wanted)))

    def _tile(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        x, repeats = node.inputs
        source, counts = self._dims.shape(x), self._op.items(repeats)
        own = {axis: size for axis, size in wanted.items() if counts[axis] == 1}
        more = {axis: size // source[axis] for axis, size in wanted.items() if axis not in own}
        is_whole = all(more[axis] * source[axis] == wanted[axis] for axis in more)
        require(is_whole, "a Tile repeats only part of that size")
        return self._op.Tile(self.stretch(x, own), self._entries(repeats, more))

    def _range(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        start, _, step = node.inputs
        require(not self._op.fact(value).fixed, "its contents tell more")
        length = self._op.Mul(self._dims.scalar(wanted[0], self._op.dtype(value)), step)
        return self._op.Range(start, self._op.Add(start, length), step)

    def _reshape(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        dims, x = self._dims, node.inputs[0]
        before, after = dims.shape(x), with_sizes(dims.shape(value), wanted)
        reading = choose(after, before, read_target(layout(after, None, dims), before, dims), dims)
        return reshaped(self.stretch(x, dict(enumerate(reading))), after, dims)

    def _slice(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        axes = sliced_axes(node, self._op)
        x = self._inputs_for(node, {axis: size for axis, size in wanted.items() if axis not in axes})[0]
        cuts = cuts_of(node, self._dims)
        for axis in set(axes) & set(wanted):
            size, length = wanted[axis], self._dims.shape(x)[axis]
            require(isinstance(length, int) and cuts[axis].step == 1, f"the Slice {label_of(node)} fixes that size")
            rows = self._dims.number(length)
            if rows == self._dims.number(size):
                x, cuts[axis] = self.stretch(x, {axis: size}), Cut(0, size, 1)
            else:
                cuts[axis] = self._part_of_table(cuts[axis], rows, size)
        return sliced(x, cuts, self._dims)

    def _part_of_table(self, cut: Cut, rows: int, size: Size) -> Cut:
        dims = self._dims
        first, last, _ = slice(dims.number(cut.start), dims.number(cut.end)).indices(rows)
        starts: dict[str, tuple[Size, int]] = {}
        if first and last == rows:
            starts["the last ones"] = rows - size, rows
        if first and first == rows - last:
            starts["the middle ones"] = (rows - size) // 2, rows
        for length in dims.freed() if first > 2 else ():
            if dims.was(length, first):
                starts[f"those from {dims.words(length)} on"] = length, rows - first
        starts[f"those from {first} on"] = first, rows - first
        if first > 2:
            starts[f"those before {last}"] = last - size, last
        question = f"Which of a table's {rows} rows does a Slice take for {dims.words(size)}?"
        start, most = dims.guess(question, starts, outcome=lambda each, at: dims.number(each[0], at))
        dims.state_limit(size, most, f"a table has {rows} rows")
        # Over the limit a start that moves back would turn negative, and take a last row that is then broadcast.
        moves_back = dims.number(start, dict.fromkeys(axes_in(size), 2 * rows + 2)) < 0
        return Cut(start - rows if moves_back else start, start + size, 1)

    def _concat(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        """Along the joined axis, as for `[class token, ones]`, the one input that fits takes the dynamic part."""
        dims, axis = self._dims, self._op.attr(node, "axis") % self._op.rank(value)
        inputs = self._inputs_for(node, {other: size for other, size in wanted.items() if other != axis})
        if axis in wanted:
            require(not self._op.fact(value).fixed, "its contents tell more")
            lengths = [dims.shape(each)[axis] for each in inputs]
            shares = [wanted[axis] - sum(lengths) + length for length in lengths]
            fitting = [index for index, share in enumerate(shares) if share in dims.freed()]
            require(len(fitting) == 1, f"the Concat {label_of(node)} fixes that size")
            inputs[fitting[0]] = self.stretch(inputs[fitting[0]], {axis: shares[fitting[0]]})
        return self._op.copy(node, *inputs).outputs[0]

    def _assignment(self, node: ir.Node, value: ir.Value, wanted: Wanted) -> ir.Value:
        return assigned(node, wanted, self.stretch, self._dims)

    _BY_PRODUCER: ClassVar[dict[str, Callable[["Stretcher", ir.Node, ir.Value, Wanted], ir.Value]]] = {
        "Concat": _concat,
        "ConstantOfShape": _fill,
        "Expand": _expand,
        "Flatten": _reshape,
        "Range": _range,
        "Reshape": _reshape,
        "ScatterND": _assignment,
        "Slice": _slice,
        "Tile": _tile,
    }
