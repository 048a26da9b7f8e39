"""RotaryEmbedding, which looks its angles up by position."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ...common.nodes import operand
from ..operators.attention import rotated
from ..parts import axis_positions, fixed_size, merge_axes, split_axis, split_off, widened
from ..registry import Outputs
from .signatures import contrib, require_defaults


@contrib("RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale")
def _rotary_embedding(node: ir.Node, op: Builder) -> Outputs:
    require_defaults(node, op, is_packed_batching=0, scale=1.0)
    x, ids, tables = widened(op, operand(node)), operand(node, 1), (operand(node, 2), operand(node, 3))
    part, is_flat = op.attr(node, "rotary_embedding_dim", 0), op.rank(x) == 3
    if op.rank(ids) < 2:  # the position of the first token
        ids = op.Unsqueeze(op.Add(axis_positions(op, x, 1 if is_flat else 2), ids), axes=[0])
    if is_flat and part:
        x = split_axis(op, x, 2, require(op.attr(node, "num_heads"), "it lacks num_heads"))
    elif is_flat:
        x = split_off(op, x, 2, 2 * fixed_size(op, tables[0], 1))
    half = op.shape(tables[0])[1]
    require(not part or not isinstance(half, int) or 2 * half == part, "its tables are wider than the part that turns")
    cos, sin = angles_at(op, tables, ids, head_axis=2 if is_flat else 1)
    y = rotated(op, x, cos, sin, part, op.attr(node, "interleaved"))
    return op.cast(merge_axes(op, y, 2) if is_flat else y, op.dtype(operand(node)))


def angles_at(op: Builder, tables: tuple[ir.Value, ir.Value], ids: ir.Value, head_axis: int) -> list[ir.Value]:
    return [op.Unsqueeze(widened(op, op.Gather(table, ids)), axes=[head_axis]) for table in tables]
