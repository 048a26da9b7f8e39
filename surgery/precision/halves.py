"""Which nodes can compute in float16, going by what they do and by the ranges that runs have shown."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from ..files import converted
from ..graph import bodies_of, is_used, nested, operator_of, traits
from ..rulekit import Builder
from .layers import Form, Layer, Results, Writer, is_taken
from .matrices import peak_of

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_LARGEST = 65504 / 4  # inputs that we did not see may go further
_SMALLEST = 1e-3  # numbers a sixteenth of this begin to lose digits
_MASKED = -3e4
_FEWEST_STORED = 1024


def _contrib(names: str) -> set[str]:
    return {f"com.microsoft::{name}" for name in names.split()}


_MASK_INPUTS = {"Attention": 3, "com.microsoft::Attention": 5, "com.microsoft::MultiHeadAttention": 5}
_HEAVY = {*traits.PRODUCTS, *_MASK_INPUTS, "GRU", "LSTM", "RNN"}
_HEAVY |= _contrib("EmbedLayerNormalization FusedConv FusedGemm FusedMatMul GroupQueryAttention")
"""Worth a Cast of their inputs. All other nodes are float16 only where their data is already."""
_ACTIVATIONS = {"Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Selu", "Swish"}
_LIGHT = {*traits.MOVES_DATA, *_ACTIVATIONS, "Abs", "Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Where"}
_LIGHT |= {
    "AveragePool",
    "BatchNormalization",
    "MaxPool",
    "Pad",
    "Resize",
    "RotaryEmbedding",
    "Sigmoid",
    "Softmax",
    "Tanh",
}
_LIGHT |= {*traits.MEASURES, *_contrib("BiasGelu FastGelu Gelu QuickGelu RotaryEmbedding")}
_STASHING = {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}
_BOUNDING = {*_MASK_INPUTS, *_STASHING, "Clip", "Cos", "Sigmoid", "Sin", "Softmax", "Tanh"}


class Halves:
    def __init__(self, op: Builder, peaks: Mapping[str, float]) -> None:
        self._op, self._peaks = op, peaks
        self._constant_peak: Callable[..., float] = functools.cache(peak_of)
        self._converted: Callable[..., ir.TensorProtocol] = functools.cache(converted)
        self._is_taken: dict[Hashable, bool] = {}
        self._data: set[ir.Value] = {value for value in op.model.graph.inputs if op.fact(value).dtype == _FLOAT}
        """What comes from float inputs or weights. The rest, such as masks and positions, is computed in float32."""
        self._unbounded: set[ir.Value] = set()
        """What holds a mask's constant or a count, however small it was in the runs."""
        self._halves: set[ir.Value] = set()
        self._nodes: set[ir.Node] = set()
        self._reasons: dict[ir.Node, str] = {}
        self._visit(op.model.graph)

    def _visit(self, graph: ir.Graph) -> None:
        for node in graph:
            self._op.graph = graph
            self._decide(node)
            for body in bodies_of(node):
                self._data.update(body.inputs)
                self._visit(body)
                self._data.update(node.outputs)
                if not self._unbounded.isdisjoint(body.outputs):
                    self._unbounded.update(node.outputs)

    def _floats(self, node: ir.Node) -> list[ir.Value]:
        inputs = node.inputs[:1] if node.op_type == "Resize" else node.inputs
        return [value for value in inputs if value and self._op.fact(value).dtype == _FLOAT]

    def _peak(self, value: ir.Value) -> float | None:
        tensor = self._op.fact(value).constant
        return self._peaks.get(value.name or "") if tensor is None else self._constant_peak(tensor)

    def _is_weight(self, value: ir.Value) -> bool:
        tensor = self._op.fact(value).constant
        return tensor is not None and tensor.size >= _FEWEST_STORED and not self._why_not(value)

    def _decide(self, node: ir.Node) -> None:
        op, operator, floats = self._op, operator_of(node), self._floats(node)
        results = [value for value in node.outputs if op.fact(value).dtype == _FLOAT]
        constants = [value for value in floats if op.fact(value).constant is not None]
        is_whole = operator in traits.CASTS and op.fact(node.inputs[0]).dtype in (ir.DataType.INT32, ir.DataType.INT64)
        is_count = (is_whole or operator == "Range") and any((self._peak(value) or 0) > 1 for value in results)
        is_huge = any((self._peak(value) or 0) > _LARGEST for value in (results if not floats else constants))
        if operator not in _BOUNDING and (is_count or is_huge or not self._unbounded.isdisjoint(floats)):
            self._unbounded.update(results)
        data = [value for value in floats if value in self._data]
        starts = operator in traits.MOVES_DATA and not data and any(map(self._is_weight, floats))
        if not (data or starts or (operator in _HEAVY and constants)):
            return
        self._data.update(results)
        is_square = operator == "Mul" and node.inputs[0] is node.inputs[1]
        is_light = (operator in _LIGHT and not is_square) or (
            operator in _STASHING and op.attr(node, "stash_type", 1) == 1
        )
        if not (operator in _HEAVY or (is_light and self._halves.issuperset(data))):
            return
        checked = [value for value in (*floats, *filter(is_used, results)) if value is not self._mask_of(node)]
        if why := next(filter(None, map(self._why_not, checked)), "") or self._why_refused(node):
            self._reasons[node] = why
        else:
            self._nodes.add(node)
            self._halves.update(results)

    def _mask_of(self, node: ir.Node) -> ir.Value | None:
        index = _MASK_INPUTS.get(operator_of(node), math.inf)
        return next((value for at, value in enumerate(node.inputs) if at == index), None)

    def _why_not(self, value: ir.Value) -> str:
        peak = self._peak(value)
        if value in self._unbounded:
            return "it reads a mask or a count, which float16 may not hold"
        if peak is None:
            return "no run has shown the range of its values"
        if peak > _LARGEST:
            return f"its values reach {peak:.3g}, and float16 ends at 65504"
        is_bias = (
            self._op.fact(value).constant is not None
            and len(self._op.shape(value)) == 1
            and self._op.shape(value) != (1,)
        )
        return (
            f"its values stay under {peak:.1g}, where float16 loses digits"
            if 0 < peak < _SMALLEST and not is_bias
            else ""
        )

    def _why_refused(self, node: ir.Node) -> str:
        if node.op_type.endswith("Attention") and not self._op.target.is_cuda:
            return "its scores cannot be measured, and only CUDA is known to keep them in float32"
        key = operator_of(node), *(value and self._op.fact(value).dtype for value in node.inputs)
        if key not in self._is_taken:
            self._is_taken[key] = is_taken(node, self._in_float16, self._op)
        return "" if self._is_taken[key] else f"the target has no {node.op_type} in float16"

    def layers(self) -> Iterator[Layer]:
        """Each heavy node with the light ones up to the next, and alone each node that must stay wide."""
        stretches: list[list[ir.Node]] = [[]]
        for node in nested(self._op.model.graph):
            if node in self._nodes:
                stretches += [[]] * (operator_of(node) in _HEAVY)
                stretches[-1].append(node)
            elif self._weights([node]) or (node in self._reasons and "mask" not in self._reasons[node]):
                yield self._layer([node], self._reasons.get(node, ""))
        yield from (self._layer(nodes) for nodes in stretches if nodes)

    def _weights(self, nodes: list[ir.Node]) -> list[ir.Value]:
        is_safe = operator_of(nodes[0]) in _HEAVY or nodes[0] in self._nodes or nodes[0] in self._reasons
        return [value for node in nodes for value in self._floats(node) if is_safe and self._is_weight(value)]

    def _layer(self, nodes: list[ir.Node], why: str = "") -> Layer:
        weights = self._weights(nodes)
        size = sum(tensor.nbytes for value in set(weights) if (tensor := self._op.fact(value).constant) is not None)
        forms = [Form("float16", size / 2, 0.5, self._in_float16)] * (nodes[0] in self._nodes)
        forms += [Form("float16 weights", size / 2, 1.0, self._stored)] * bool(weights)
        return Layer(nodes, forms, size, size or 1.0, why)

    def _half_of(self, value: ir.Value, writer: Writer) -> ir.Value:
        if (tensor := writer.op.fact(value).constant) is not None:
            return writer.stored(id(tensor), f"{value.name}_float16", self._converted(tensor, _HALF))
        return writer.derived(value, lambda: writer.op.Cast(value, to=_HALF))

    def _in_float16(self, node: ir.Node, writer: Writer) -> Results:
        op, floats = writer.op, self._floats(node)

        def narrow(value: ir.Value) -> ir.Value:
            if value is self._mask_of(node):  # it must stay finite, also with a score added
                return writer.derived(value, lambda: op.Cast(op.Max(value, np.float32(_MASKED)), to=_HALF))
            return self._half_of(value, writer)

        twin = op.copy(node, *(narrow(value) if value and value in floats else value for value in node.inputs))
        results: list[ir.Value | None] = []
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            is_narrowed = is_used(old) and op.fact(old).dtype == _FLOAT
            results.append(wide := op.Cast(new, to=_FLOAT) if is_narrowed else new)
            if is_narrowed:
                writer.derive(wide, new)
        return results

    def _stored(self, node: ir.Node, writer: Writer) -> Results:
        """A runtime widens the weights as it loads."""
        op, weights = writer.op, list(filter(self._is_weight, self._floats(node)))
        inputs = [op.Cast(self._half_of(x, writer), to=_FLOAT) if x and x in weights else x for x in node.inputs]
        return op.copy(node, *inputs).outputs if weights else ()
