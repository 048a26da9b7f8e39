"""Which nodes read weights, and which of those weights are one and the same."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ..graph import nested, operator_of
from ..rulekit import Builder
from .matrices import Matrix, peak_of

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_FEWEST_NUMBERS = 256  # the nodes that decode fewer take more room than they save
_CONTRIB = "com.microsoft::"
# The inputs that may be weights, and whether a weight of rank 2 has its output channels in columns.
_READERS = {
    "Gather": ((0,), False),
    **dict.fromkeys(("Conv", "ConvTranspose", f"{_CONTRIB}FusedConv"), ((1,), False)),
    **dict.fromkeys(("Gemm", "MatMul", f"{_CONTRIB}FusedGemm", f"{_CONTRIB}FusedMatMul"), ((0, 1), True)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), ((1, 2), False)),
    "Einsum": ((0, 1), False),
    f"{_CONTRIB}Attention": ((1,), True),
    f"{_CONTRIB}EmbedLayerNormalization": ((2, 3), False),
}


@dataclass(frozen=True)
class Read:
    """One weight, as one input of a node has it."""

    index: int
    matrix: Matrix
    is_transposed: bool
    shape: tuple[int, ...]


def reads_of(op: Builder) -> dict[ir.Node, list[Read]]:
    """Equal weights have one `Matrix`, also where one is the other's transpose."""
    known: dict[tuple[int, int], list[Matrix]] = {}

    def shared(matrix: Matrix) -> Matrix | None:
        alike = known.setdefault(matrix.shape, [])
        found = next(filter(matrix.equals, alike), None)
        if not found and peak_of(matrix.tensor) < math.inf:
            alike.append(found := matrix)
        return found

    def reads(node: ir.Node) -> Iterator[Read]:
        indices, in_columns = _READERS.get(operator_of(node), ((), False))
        for index, value in enumerate(node.inputs):
            if value is None or index not in indices or not (source := stored_behind(value, op)):
                continue
            name, tensor, is_flipped = source[0].name or "weight", op.fact(source[0]).constant, source[1]
            if tensor is None or len(tensor.shape) < 2 or tensor.size < _FEWEST_NUMBERS:
                continue
            shape = tuple(tensor.shape.numpy())[:: -1 if is_flipped else 1]
            is_transposed = in_columns and len(shape) == 2 and index == 1 and not op.attr(node, "transB")
            if len(shape) > 2 and "Conv" not in node.op_type:
                tensor = ir.tensor(tensor.numpy().reshape(-1, shape[-1]))
            if matrix := shared(Matrix(name, tensor, is_transposed != is_flipped)):
                yield Read(index, matrix, is_transposed, shape)

    return {node: found for node in nested(op.model.graph) if (found := list(reads(node)))}


def stored_behind(value: ir.Value, op: Builder) -> tuple[ir.Value, bool] | None:
    """The float constant behind a value, and whether the value is its transpose."""
    is_flipped = False
    while op.fact(value).dtype in FLOATS:
        if op.fact(value).constant is not None:
            return value, is_flipped
        node = value.producer()
        if node is None or operator_of(node) not in ("Cast", "Identity", "Transpose") or not node.inputs[0]:
            return None
        if node.op_type == "Transpose":
            if len(op.fact(value).shape or ()) != 2 or op.attr(node, "perm") not in (None, [1, 0], (1, 0)):
                return None
            is_flipped = not is_flipped
        value = node.inputs[0]
    return None
