"""The integer forms of matrix products and embedding tables, and of any other node's weights."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..files import off_memory
from ..graph import operator_of
from ..rulekit import Builder, require
from .calibration import Rows
from .layers import Form, Layer, Results, Writer
from .matrices import Floats, Matrix
from .rounding import Conditioning, Encoded, Feedback, block_size, in_blocks, in_channels
from .weights import Read

_FLOAT = ir.DataType.FLOAT
Reads = Mapping[ir.Node, Sequence[Read]]


def is_product(node: ir.Node, reads: Sequence[Read], op: Builder) -> bool:
    """A computed input times a matrix."""
    is_plain = not node.domain and node.op_type in ("Gemm", "MatMul") and not op.attr(node, "transA")
    return is_plain and [(read.index, len(read.shape)) for read in reads] == [(1, 2)]


def _is_lookup(node: ir.Node, reads: Sequence[Read], op: Builder) -> bool:
    return node.op_type == "Gather" and len(reads[0].shape) == 2 and op.attr(node, "axis") in (0, -2)


@dataclass(frozen=True)
class _Encoding:
    matrix: Matrix
    bits: int
    has_blocks: bool = True
    conditioning: Conditioning | None = None


class Products:
    def __init__(self, op: Builder, reads: Reads, rows: Mapping[str, Rows]) -> None:
        self._reads = reads
        self._products = {node for node, own in reads.items() if is_product(node, own, op)}
        self._lookups = {node for node, own in reads.items() if _is_lookup(node, own, op)}
        inputs = {node: node.inputs[0].name or "" for node in reads if node in self._products and node.inputs[0]}
        self._rows = {node: rows[name] for node, name in inputs.items() if name in rows}
        self._readers: dict[Matrix, list[ir.Node]] = defaultdict(list)
        for node, own in reads.items():
            for read in own:
                self._readers[read.matrix].append(node)
        self._encoded = functools.cache(self._encode)
        self._conditioning = functools.cache(self._condition)
        self._feedback = functools.lru_cache(1)(Conditioning.feedback)  # those that share an input follow each other

    def layer(self, nodes: list[ir.Node], bits: int, prefers_blocks: bool) -> Layer:
        """For the nodes that read the same weights."""
        matrices = [read.matrix for read in self._reads[nodes[0]]]
        count = sum(matrix.tensor.size for matrix in matrices)
        products, lookups = self._products.intersection(nodes), self._lookups.intersection(nodes)
        has_blocks = block_size(matrices[0].shape[1]) and len(products) + len(lookups) == len(nodes)
        forms = []
        if bits == 4 and has_blocks:
            forms.append(Form("int4 blocks", count * 0.625, 0.7, functools.partial(self._blockwise, 4)))
        if bits == 8 and len(products) == len(nodes) and self._conditioning_of(nodes[0]):
            forms.append(Form("int8", count, 0.5, self._dynamic))
        if has_blocks and products and (prefers_blocks or lookups or bits == 4):
            forms.append(Form("int8 blocks", count * 1.125, 0.75, functools.partial(self._blockwise, 8)))
        forms.append(Form("int8 weights", count * 1.125, 1.0, self._stored))
        work = sum(self._rows[node].count for node in nodes if node in self._rows) * count
        return Layer(nodes, forms, sum(matrix.tensor.nbytes for matrix in matrices), work)

    def _conditioning_of(self, node: ir.Node) -> Conditioning | None:
        readers = self._readers[self._reads[node][0].matrix]
        seen = tuple(dict.fromkeys(self._rows[each] for each in readers if each in self._rows))
        return self._conditioning(seen, not self._products.issuperset(readers)) if seen else None

    def _condition(self, seen: Sequence[Rows], is_tied: bool) -> Conditioning:
        """One for all that read an input, so that the queries, keys and values share the work."""
        matrices = [self._reads[node][0].matrix for node, rows in self._rows.items() if rows in seen]
        return Conditioning([rows.values for rows in seen], () if is_tied else matrices)

    def _encode(self, encoding: _Encoding) -> Encoded:
        matrix, conditioning = encoding.matrix, encoding.conditioning
        feedback: Feedback | None = None
        if (
            conditioning
            and self._products.issuperset(self._readers[matrix])
            and (encoding.bits == 4 or not encoding.has_blocks)
        ):
            feedback = self._feedback(conditioning)
        encode = functools.partial(in_blocks, bits=encoding.bits) if encoding.has_blocks else in_channels
        data, scales, offset = encode(matrix, conditioning, feedback)
        return off_memory(data), scales, offset

    def _stored_as(self, encoding: _Encoding, writer: Writer, dtype: ir.DataType = _FLOAT) -> list[ir.Value]:
        """The scales are stored in their type, since MatMulNBits miscomputes with float16 ones from a Cast."""
        data, scales, _ = self._encoded(encoding)
        return [
            writer.stored(encoding, f"{encoding.matrix.name}_int{encoding.bits}", data),
            writer.stored((encoding, dtype), f"{encoding.matrix.name}_scales", scales.astype(dtype.numpy())),
        ]

    def _stored(self, node: ir.Node, writer: Writer) -> Results:
        """A runtime decodes the weights as it loads, and only the rows that are asked for of a table."""
        op, inputs = writer.op, list(node.inputs)
        for read in self._reads[node]:
            data, scales = self._stored_as(_Encoding(read.matrix, 8), writer)
            dtype = op.dtype(inputs[read.index])
            if node in self._lookups:
                return [_looked_up(node, data, scales, op)]
            weight = _decoded(data, scales, list(read.matrix.shape if read.is_transposed else read.shape), op)
            inputs[read.index] = op.cast(op.Transpose(weight, perm=[1, 0]) if read.is_transposed else weight, dtype)
        return op.copy(node, *inputs).outputs

    def _blockwise(self, bits: int, node: ir.Node, writer: Writer) -> Results:
        op, matrix, dtype = writer.op, self._reads[node][0].matrix, writer.op.dtype(node.outputs[0])
        # In float16 the conditioned input could leave the range.
        encoding = _Encoding(matrix, bits, conditioning=self._conditioning_of(node) if dtype == _FLOAT else None)
        (height, width), (data, scales) = matrix.shape, self._stored_as(encoding, writer, dtype)
        settings: dict[str, Any] = {"bits": bits, "block_size": block_size(width)}
        if node in self._lookups and bits == 8:
            return [_looked_up(node, data, scales, op)]
        if node in self._lookups:
            operands = op.Reshape(data, [height, -1]), node.inputs[1], scales
            found = op.node("com.microsoft::GatherBlockQuantized", *operands, quantize_axis=1, **settings)
            return [op.cast(found.outputs[0], dtype)]
        operands = _conditioned(node, encoding.conditioning, writer), data, scales
        product = op.node("com.microsoft::MatMulNBits", *operands, K=width, N=height, accuracy_level=4, **settings)
        return [_finished(node, product.outputs[0], self._encoded(encoding)[2], writer)]

    def _dynamic(self, node: ir.Node, writer: Writer) -> Results:
        """Each row is scaled by its own largest value, so that no position or neighbour in the batch coarsens it."""
        op, encoding = writer.op, _Encoding(self._reads[node][0].matrix, 8, False, self._conditioning_of(node))
        seen = _conditioned(node, encoding.conditioning, writer)

        def by_row() -> tuple[ir.Value, ir.Value]:
            largest = op.Add(op.ReduceMax(op.Abs(seen), axes=[-1]), 1e-30)
            return op.Div(seen, largest), largest

        scaled, largest = writer.derived(seen, by_row)
        product = op.node("com.microsoft::DynamicQuantizeMatMul", scaled, *self._stored_as(encoding, writer))
        return [_finished(node, op.Mul(product.outputs[0], largest), self._encoded(encoding)[2], writer)]


def _decoded(data: ir.Value, scales: ir.Value, shape: Any, op: Builder) -> ir.Value:
    return op.Reshape(op.Mul(op.Sub(op.cast(data, op.dtype(scales)), 128), op.Unsqueeze(scales, axes=[-1])), shape)


def _looked_up(node: ir.Node, data: ir.Value, scales: ir.Value, op: Builder) -> ir.Value:
    indices = node.inputs[1]
    shape = op.dims(op.Shape(node.inputs[1]), op.dim(node.inputs[0], 1))
    return op.cast(_decoded(op.Gather(data, indices), op.Gather(scales, indices), shape, op), op.dtype(node.outputs[0]))


def _conditioned(node: ir.Node, conditioning: Conditioning | None, writer: Writer) -> ir.Value:
    op, x = writer.op, require(node.inputs[0], "an input is left out")
    if not conditioning:
        return x

    def make() -> ir.Value:
        wide, centre = op.cast(x, _FLOAT), conditioning.centre
        centred = op.Sub(wide, centre) if centre.any() else wide
        return centred if (conditioning.divisors == 1).all() else op.Mul(centred, 1 / conditioning.divisors)

    return writer.derived(x, make, conditioning)


def _finished(node: ir.Node, product: ir.Value, offset: Floats, writer: Writer) -> ir.Value:
    """With what the input's centre adds, and with a Gemm's factors and bias."""
    op = writer.op

    def scaled(value: ir.Value, setting: str) -> ir.Value:
        return value if op.attr(node, setting, 1) == 1 else op.Mul(value, op.attr(node, setting))

    if offset.any():
        if writer.is_final and (biased := _bias_after(node, op)):  # one pass adds both
            op.replace(biased[0], op.Add(product, offset + biased[1]))
        product = op.Add(product, offset)
    product, bias = scaled(op.cast(product, op.dtype(node.outputs[0])), "alpha"), op.input(node, "C")
    return op.Add(product, scaled(bias, "beta")) if bias else product


def _bias_after(node: ir.Node, op: Builder) -> tuple[ir.Value, Floats] | None:
    """The result and the bias of an Add that alone reads a MatMul."""
    adds = node.outputs[0].consumers()
    if node.op_type != "MatMul" or [operator_of(add) for add in adds] != ["Add"] or adds[0].graph is not node.graph:
        return None
    tensors = (op.fact(value).constant for value in adds[0].inputs)
    bias = next((each for each in tensors if each is not None and len(each.shape) == 1 and each.dtype == _FLOAT), None)
    return None if bias is None else (adds[0].outputs[0], bias.numpy())
