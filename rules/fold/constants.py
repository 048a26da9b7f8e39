"""Subgraphs that read only constants."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ANY, ROUNDING, Builder, ancestors, is_used, reachable, require, rule, sources_of, traits

from ..common.nodes import holds_numbers
from .layers import is_stored

_MOST_NODES = 64
_NODE_BYTES = 128  # about what a node takes in a file, so about what removing it saves
_MOST_SCRATCH_BYTES = 1 << 26
_MOST_BYTES = 1 << 28  # the worker and we each hold a result while it passes between us
_QUANTIZED = {dtype for dtype in ir.DataType if dtype.name.startswith(("FLOAT4", "FLOAT6", "FLOAT8"))} | {
    dtype for dtype in ir.DataType if dtype.is_integer() and dtype.bitwidth <= 8
}
# Their size depends on the data, but their input's size bounds it.
_BOUNDED = {"Compress", "NonZero", "Unique"}


def _is_fixed(node: ir.Node, op: Builder) -> bool:
    return node.op_type != "Constant" and any(op.fact(value).fixed for value in node.outputs)


@rule("constant-subgraph", root=ANY, effect=ROUNDING, screen=_is_fixed)
def constant_subgraph(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This node reads only constants, and computes the same on every run.

    onnxruntime computes it once, and the result is stored. It stays if the file would grow, as with a mask made by
    ConstantOfShape or a shared weight's Transpose, or if a quantized weight would turn into floats. An initializer
    that is also an input, or that `--train` names, is not a constant.
    """
    outputs = [value for value in node.outputs if is_used(value)]
    is_fixed = outputs and all(op.fact(value).fixed for value in outputs)
    require(is_fixed and node.op_type != "Constant", "it depends on an input, a trained weight or chance")
    nodes, stored = _cone(node, op)
    for each in nodes:
        require(not _dequantizes(each, op), "a quantized weight would turn into floats")
    budget = _freed_bytes(nodes, stored, op)
    require(sum(_bytes(value, op) for value in outputs) <= budget, "the file would grow")
    largest = max(_bytes(value, op) for each in nodes for value in each.outputs if value.name)
    require(largest <= min(max(budget, _MOST_SCRATCH_BYTES), _MOST_BYTES), "computing it would take too much memory")
    if all(holds_numbers(op.fact(value)) or op.fact(value).constant is not None for value in outputs):
        arrays = [op.array(value) for value in outputs]
    else:
        arrays = op.evaluate(nodes, outputs)
    require(sum(array.nbytes for array in arrays) <= budget, "the file would grow")
    # onnxruntime carries float16 from node to node as float32, and may never see this overflow.
    overflows = any(array.dtype == np.float16 and np.isinf(array).any() for array in arrays)
    require(not overflows or _has_infinity(stored, op), "the result overflows float16")
    results = dict(zip(outputs, arrays, strict=True))
    return [op.constant(results[value]) if value in results else None for value in node.outputs]


def _has_infinity(stored: list[ir.Value], op: Builder) -> bool:
    return any(np.isinf(op.array(value)).any() for value in stored if op.dtype(value).is_floating_point())


def _cone(root: ir.Node, op: Builder) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes behind `root` that were too large to store, in order, and the constants that they read."""

    def producers(node: ir.Node) -> list[ir.Node]:
        return [op.producer(value) for value in sources_of(node) if not is_stored(value, op)]

    nodes = list(itertools.islice(reachable([root], producers), _MOST_NODES + 1))
    require(len(nodes) <= _MOST_NODES, f"more than {_MOST_NODES} nodes lead to it")
    stored = dict.fromkeys(x for node in nodes for x in sources_of(node) if is_stored(x, op))
    return ancestors(root.outputs, stored), list(stored)


def _freed_bytes(nodes: list[ir.Node], stored: list[ir.Value], op: Builder) -> int:
    """What the file loses when the last of `nodes` goes."""
    gone = {nodes[-1]}

    def goes(value: ir.Value) -> bool:
        return not value.is_graph_output() and gone.issuperset(value.consumers())

    for node in reversed(nodes[:-1]):
        if all(map(goes, node.outputs)):
            gone.add(node)
    return _NODE_BYTES * len(gone) + sum(_stored_bytes(value, op) for value in stored if goes(value))


def _stored_bytes(value: ir.Value, op: Builder) -> int:
    """Outside `raw_data`, a small integer takes one byte whatever its type."""
    size, tensor, producer = _bytes(value, op), op.fact(value).constant, value.producer()
    if isinstance(tensor, ir.serde.TensorProtoTensor) and not tensor.raw.HasField("raw_data"):
        return min(size, tensor.raw.ByteSize())
    return size // 4 if producer and "value_ints" in producer.attributes else size


def _bytes(value: ir.Value, op: Builder) -> int:
    dtype, sizes = op.dtype(value), op.shape(value)
    require(dtype != ir.DataType.STRING, "the size of strings is unknown")
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) < len(sizes):
        op.producer(value, *_BOUNDED)
        return 0
    return math.ceil(math.prod(numbers) * dtype.itemsize)


def _dequantizes(node: ir.Node, op: Builder) -> bool:
    if node.op_type in traits.CASTS and op.dtype(node.inputs[0]) in _QUANTIZED:
        return op.dtype(node.outputs[0]) not in _QUANTIZED and _bytes(node.outputs[0], op) > 8
    return node.op_type == "DequantizeLinear"
