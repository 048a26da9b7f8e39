"""Static QDQ for two-dimensional convolutions, and for the nodes between them that have integer kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ..graph import nested, operator_of
from ..rulekit import Builder
from .calibration import Channels
from .layers import Form, Layer, Results, Writer
from .matrices import Floats
from .rounding import by_channel, channel_steps
from .weights import Read

_BETWEEN = ("Add", "AveragePool", "GlobalAveragePool", "MaxPool", "Relu", "Resize")
"""Each commutes with a positive factor for each channel."""
_SELECTING = ("MaxPool", "Resize")
_BALANCE = 0.6  # 1 would give each channel the whole range, and no room for inputs that we did not see
_PASS_COST = 40  # quantizing a number or decoding it takes as long as this many multiplications
_FAINTEST = 1e-3
_LARGEST_BIAS = 2**30


@dataclass(frozen=True)
class _Grid:
    """A value is `(q - zero) * step * factors`, with one factor for each channel."""

    factors: Floats
    step: np.float32
    zero: np.uint8

    @classmethod
    def over(cls, channels: Channels, factors: Floats) -> _Grid:
        low, high = min(float((channels.low / factors).min()), 0), max(float((channels.high / factors).max()), 0)
        step = (high - low) / 255 or 1.0
        return cls(factors, np.float32(step), np.uint8(round(-low / step)))


class Convolutions:
    def __init__(self, op: Builder, reads: Mapping[ir.Node, Sequence[Read]]) -> None:
        self._reads = reads
        self._owners: dict[ir.Node, ir.Node] = {}
        """For each node that is quantized, the convolution with which it is."""
        self._ceilings: dict[ir.Node, float] = {}
        """The activations whose work a grid from zero to this number does."""
        for node in nested(op.model.graph):
            if node in reads and _is_plain_convolution(node, reads[node], op):
                self._owners[node] = node
            elif (ceiling := _ceiling_of(node, op)) or _is_between(node, op):
                sources = [value.producer() for value in _data(node)]
                if all(source in self._owners and source.graph is node.graph for source in sources):
                    self._ceilings |= {node: ceiling} if ceiling else {}
                    order = list(self._owners)
                    self._owners[node] = self._owners[max(filter(None, sources), key=order.index)]
        self._names = {node: [value.name or "" for value in (*_data(node), node.outputs[0])] for node in self._owners}
        values = (value for node in self._owners for value in (*_data(node), node.outputs[0]))
        self.channel_counts = {value.name or "": _channel_count(value, op) for value in values}
        self._grids: dict[str, _Grid] = {}
        self._seen: Mapping[str, Channels] = {}

    def calibrate(self, seen: Mapping[str, Channels]) -> None:
        """Values that meet in a node between convolutions get the same factors."""
        self._seen = seen = dict(seen)
        for activation in self._ceilings:
            before, after = self._names[activation]
            if after in seen:
                seen[before] = seen[after]
        groups = {name: {name} for name in seen}
        for node, names in self._names.items():
            if node.op_type != "Conv" and seen.keys() >= set(names):
                joined = set().union(*(groups[name] for name in names))
                groups |= dict.fromkeys(joined, joined)
        capped = {self._names[node][1] for node, ceiling in self._ceilings.items() if ceiling < math.inf}
        for name, group in groups.items():
            reach = np.max([np.maximum(seen[each].high, -seen[each].low) for each in group], axis=0)
            factors = np.maximum(reach / max(reach.max(), 1e-30), _FAINTEST) ** (0 if group & capped else _BALANCE)
            self._grids[name] = _Grid.over(seen[name], factors.astype(np.float32))
        for node, names in self._names.items():
            if node.op_type in _SELECTING and names[0] in self._grids:
                self._grids[names[1]] = self._grids[names[0]]

    def with_static_form(self, layer: Layer) -> Layer:
        """The layer with the nodes that follow its convolutions, if all of them were seen at work."""
        nodes = [node for node, owner in self._owners.items() if owner in layer.nodes]
        if not set(nodes) >= set(layer.nodes) or any(
            name not in self._grids for node in nodes for name in self._names[node]
        ):
            return layer

        def only_weights(form: Form) -> Callable[[ir.Node, Writer], Results]:
            return lambda node, writer: form.write(node, writer) if node in layer.nodes else ()

        count = self._reads[layer.nodes[0]][0].matrix.tensor.size
        work = sum(self._seen[self._names[node][1]].positions for node in layer.nodes) * count
        inputs, results = ([x for node in nodes for x in side(node)] for side in (_data, lambda node: node.outputs))
        edges = [x for x in inputs if x.producer() not in self._owners]
        edges += [x for x in results if x.is_graph_output() or not self._owners.keys() >= set(x.consumers())]
        passes = sum(self.channel_counts[x.name or ""] * self._seen[x.name or ""].positions for x in edges)
        time = 0.5 + _PASS_COST * passes / (work or 1)
        if time >= 1 and len(edges) > 1:
            return replace(layer, work=work, why="between float nodes it would be slower in int8")
        wider = [replace(form, write=only_weights(form)) for form in layer.forms]
        return Layer(
            nodes,
            [Form("int8", count * len(layer.nodes), min(time, 0.9), self._static, has_fixed_ranges=True), *wider],
            layer.bytes,
            work,
        )

    def _static(self, node: ir.Node, writer: Writer) -> Results:
        op, data = writer.op, _data(node)
        *given, own = (self._grids[name] for name in self._names[node])
        if node in self._ceilings:
            return data

        def on_grid(value: ir.Value, grid: _Grid) -> ir.Value:
            return op.DequantizeLinear(op.QuantizeLinear(value, grid.step, grid.zero), grid.step, grid.zero)

        def encoded(value: ir.Value, grid: _Grid) -> ir.Value:
            return on_grid(op.Mul(value, 1 / grid.factors[:, None, None]), grid)

        inputs = [writer.derived(x, functools.partial(encoded, x, grid)) for x, grid in zip(data, given, strict=True)]
        rest = self._weights(node, given[0], own, op) if node.op_type == "Conv" else node.inputs[len(data) :]
        result = on_grid(op.copy(node, *inputs, *rest).outputs[0], own)
        # The next convolution takes the factors into its weights, and then this product goes.
        writer.derive(decoded := op.Mul(result, own.factors[:, None, None]), result)
        return [decoded]

    def _weights(self, node: ir.Node, given: _Grid, own: _Grid, op: Builder) -> list[ir.Value]:
        (read,) = self._reads[node]
        count, width, *kernel = read.shape
        groups, bias = op.attr(node, "group"), op.input(node, "B")

        def for_each_weight(numbers: Floats) -> Floats:
            return np.tile(np.repeat(numbers.reshape(groups, width), count // groups, axis=0), np.prod(kernel))

        # The kernel's order, with the input channels last, decides which weights are neighbours.
        weights = read.matrix.rows(0, count).reshape(count, width, -1).transpose(0, 2, 1).reshape(count, -1)
        weights = weights * for_each_weight(given.factors) / own.factors[:, None]
        offsets = (np.zeros(count, np.float32) if bias is None else op.array(bias)) / own.factors
        is_paired = not (groups == count and width == 1)  # a depthwise kernel widens before it adds
        steps = np.maximum(channel_steps(weights, is_paired), np.abs(offsets) / given.step / _LARGEST_BIAS)
        whole = by_channel(weights, steps, is_paired=is_paired)
        means = for_each_weight(self._seen[self._names[node][0]].mean / given.factors)
        offsets += ((weights - whole * steps[:, None]) * means).sum(1)
        stored = whole.reshape(count, -1, width).transpose(0, 2, 1).reshape(read.shape)
        return [
            op.DequantizeLinear(np.ascontiguousarray(stored), steps, np.zeros(count, np.int8), axis=0),
            op.DequantizeLinear(np.rint(offsets / (steps * given.step)).astype(np.int32), steps * given.step, axis=0),
        ]


def _data(node: ir.Node) -> list[ir.Value]:
    return list(filter(None, node.inputs[: 2 if node.op_type == "Add" else 1]))


def _channel_count(value: ir.Value, op: Builder) -> int:
    """Zero where it is unknown, or the value is no batch of float32 images."""
    shape = op.fact(value).shape or ()
    return (
        shape[1] if len(shape) == 4 and isinstance(shape[1], int) and op.fact(value).dtype == ir.DataType.FLOAT else 0
    )


def _is_plain_convolution(node: ir.Node, reads: Sequence[Read], op: Builder) -> bool:
    bias = op.input(node, "B")
    is_constant = operator_of(node) == "Conv" and (bias is None or op.fact(bias).constant is not None)
    return is_constant and all(_channel_count(value, op) for value in (*_data(node), node.outputs[0]))


def _is_between(node: ir.Node, op: Builder) -> bool:
    if operator_of(node) not in _BETWEEN or len(node.outputs) != 1:
        return False
    counts = {_channel_count(value, op) for value in (*_data(node), *node.outputs)}
    is_selection = op.attr(node, "mode", "nearest") == "nearest" and not op.attr(node, "extrapolation_value")
    return len(counts) == 1 and 0 not in counts and is_selection


def _ceiling_of(node: ir.Node, op: Builder) -> float | None:
    """Of a Relu, or a Clip from zero, that alone reads a convolution or a sum."""
    if operator_of(node) not in ("Clip", "Relu") or not (x := node.inputs[0]) or not (source := x.producer()):
        return None
    if len(x.uses()) > 1 or x.is_graph_output() or source.op_type not in ("Add", "Conv"):
        return None
    bounds = [value and op.fact(value).constant for value in node.inputs[1:]]
    if node.op_type == "Clip" and not (
        len(bounds) == 2 and None not in bounds and op.array(node.inputs[1]).item() == 0
    ):
        return None
    return float(op.array(node.inputs[2]).item()) if bounds else math.inf
