"""DequantizePacked, for the formats with 32 elements and one scale in a block. Bytes are decoded by table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import Builder, require

from ..common.nodes import operand
from .decompose_parts import Outputs, cast

_BYTES = np.arange(256)
_NIBBLES = np.arange(16)
_NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


@dataclass(frozen=True)
class Blocks:
    """The payload as int32, one row for each block. A method decodes the field at an offset, to float32."""

    op: Builder
    rows: ir.Value

    def _field(self, start: int, count: int) -> ir.Value:
        return self.op.Slice(self.rows, starts=[start], ends=[start + count], axes=[1])

    def looked_up(self, start: int, count: int, table: NDArray[Any]) -> ir.Value:
        return self.op.Gather(table.astype(np.float32), self._field(start, count))

    def half(self, start: int) -> ir.Value:
        bits = self.op.Add(self._field(start, 1), self.op.Mul(self._field(start + 1, 1), 256))
        every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
        return cast(self.op, self.op.Gather(every_half, bits), ir.DataType.FLOAT)

    def nibbles(self, start: int, levels: NDArray[Any]) -> ir.Value:
        """The low halves of 16 bytes, then their high halves."""
        return self.op.Concat(
            *(self.looked_up(start, 16, levels[half]) for half in (_BYTES % 16, _BYTES // 16)), axis=1
        )

    def five_bits(self, start: int, levels: NDArray[Any]) -> ir.Value:
        """Four bytes of fifth bits, then the nibbles."""
        fifths = self.looked_up(start, 4, (_BYTES[:, None] >> np.arange(8)) % 2 * 16)
        return self.op.Add(self.op.Flatten(fifths), self.nibbles(start + 4, levels))

    def signed_bytes(self, start: int) -> ir.Value:
        return self.looked_up(start, 32, _BYTES.astype(np.int8))


# The bytes in a block, and its scale, levels and offset.
FORMATS: dict[str, tuple[int, Callable[[Blocks], tuple[ir.Value, ...]]]] = {
    "gguf:q4_0": (18, lambda block: (block.half(0), block.nibbles(2, _NIBBLES - 8))),
    "gguf:q4_1": (20, lambda block: (block.half(0), block.nibbles(4, _NIBBLES), block.half(2))),
    "gguf:q5_0": (22, lambda block: (block.half(0), block.five_bits(2, _NIBBLES - 16))),
    "gguf:q5_1": (24, lambda block: (block.half(0), block.five_bits(4, _NIBBLES), block.half(2))),
    "gguf:q8_0": (34, lambda block: (block.half(0), block.signed_bytes(2))),
    "gguf:q8_1": (36, lambda block: (block.half(0), block.signed_bytes(4))),
    "gguf:iq4_nl": (18, lambda block: (block.half(0), block.nibbles(2, _NON_LINEAR))),
    "gguf:mxfp4": (17, lambda block: (block.looked_up(0, 1, 2.0 ** (_BYTES - 128)), block.nibbles(1, _DOUBLED_FLOAT4))),
}


def dequantize_packed(node: ir.Node, op: Builder) -> Outputs:
    name, shape, dtype = op.attr(node, "format"), op.attr(node, "shape"), ir.DataType(op.attr(node, "output_dtype"))
    if 0 in shape:
        return op.constant(np.zeros(shape), dtype=dtype)
    size, decode = require(FORMATS.get(name), f"there is no decoder for the format {name}")
    scale, levels, *offset = decode(Blocks(op, op.Reshape(cast(op, operand(node), ir.DataType.INT32), [-1, size])))
    y = op.Mul(scale, levels)
    return cast(op, op.Reshape(op.Add(y, *offset) if offset else y, list(shape)), dtype)
