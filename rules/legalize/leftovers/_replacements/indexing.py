"""Replacements that pick, fill or accumulate elements."""

import math
from typing import Any

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, require

from ....lowering.parts import END
from . import scripts

_SUM, _MEAN, _MAX = range(3)

_TORCH_TYPES = {
    0: DataType.UINT8,
    1: DataType.INT8,
    2: DataType.INT16,
    3: DataType.INT32,
    4: DataType.INT64,
    5: DataType.FLOAT16,
    6: DataType.FLOAT,
    7: DataType.DOUBLE,
    15: DataType.BFLOAT16,
}


def as_torch_type(op: Builder, x: ir.Value, code: int | None) -> ir.Value:
    """Apply a `dtype` argument."""
    return x if code is None else op.cast(x, require(_TORCH_TYPES.get(code), f"its dtype {code} is unknown"))


def cumsum(op: Builder, x: ir.Value, dim: ir.Value, *, dtype: int | None) -> ir.Value:
    if dtype is None and not op.dtype(x).is_floating_point():
        x = op.cast(x, DataType.INT64)
    x = as_torch_type(op, x, dtype)
    return scripts.converted("CumSum")(op, x, dim) if op.rank(x) else x


def size(op: Builder, x: ir.Value, *, dim: int) -> ir.Value:
    return op.Gather(op.Shape(x), dim + op.rank(x) if dim < 0 else dim)


def embedding_bag(
    op: Builder,
    table: ir.Value,
    indices: ir.Value,
    offsets: ir.Value,
    sample_weights: ir.Value | None,
    *,
    mode: int,
    include_last_offset: bool,
    padding_idx: int | None,
) -> ir.Value:
    require(mode in (_SUM, _MEAN, _MAX), f"its mode {mode} is unknown")
    require(mode == _SUM or sample_weights is None, "only sums take per_sample_weights")
    require(op.rank(indices) == op.rank(offsets) == 1, "its indices or offsets are not flat")
    bounds = offsets if include_last_offset else op.Concat(offsets, op.Shape(indices), axis=0)
    positions, is_filled = scripts.bag_slots.outputs(op, bounds)
    members = op.Gather(indices, positions)
    if padding_idx is not None:
        padding = padding_idx if padding_idx >= 0 else op.Add(size(op, table, dim=0), padding_idx)
        is_filled = op.And(is_filled, op.Not(op.Equal(members, padding)))
    rows = op.Gather(table, members)
    if sample_weights:
        rows = op.Mul(rows, op.Unsqueeze(op.Gather(sample_weights, positions), axes=[2]))
    return _pool(op, rows, is_filled, mode)


def inner_embedding_bag(
    op: Builder, *tensors: ir.Value, mode: int, include_last_offset: bool, padding_idx: int
) -> ir.Value:
    """Here a negative `padding_idx` means none, and does not count from the end."""
    padding = padding_idx if padding_idx >= 0 else None
    return embedding_bag(op, *tensors, mode=mode, include_last_offset=include_last_offset, padding_idx=padding)


def _pool(op: Builder, rows: ir.Value, is_filled: ir.Value, mode: int) -> ir.Value:
    """An empty bag gives zeros in every mode."""
    if mode == _SUM:
        return scripts.bag_sum(op, rows, is_filled)
    sizes = scripts.bag_sizes(op, rows, is_filled)
    if mode == _MEAN:
        return scripts.divide_or_zero(op, scripts.bag_sum(op, rows, is_filled), sizes)
    return scripts.bag_max(op, rows, is_filled, sizes, op.constant(-math.inf, like=rows))


def crop(op: Builder, x: ir.Value, *, border: list[int], scale: list[int] | None) -> ir.Value:
    require(len(border) == 4 and min(border) >= 0, "its border is not four widths")
    require(not scale or len(scale) == 2, "its scale is not a height and a width")
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or END, -right or END]
    return op.Slice(x, starts=[top, left], ends=ends, axes=[2, 3])


def constant_fill(op: Builder, x: ir.Value | None, *, value: float, dtype: int, **shaping: Any) -> ir.Value:
    return op.Expand(op.constant(value, dtype=DataType(dtype)), _filled_shape(op, x, **shaping))


def given_tensor_fill(op: Builder, x: ir.Value | None, *, values: list[float], **shaping: Any) -> ir.Value:
    return op.Reshape(op.constant(values, dtype=DataType.FLOAT), _filled_shape(op, x, **shaping))


def _filled_shape(
    op: Builder, x: ir.Value | None, shape: list[int] | None, extra_shape: list[int] | None, input_as_shape: bool
) -> ir.Value:
    if x is None:
        require(not extra_shape and not input_as_shape, "the input that gives its shape is missing")
        return op.constant(shape or [], dtype=DataType.INT64)
    require(not shape, "it has both an input and a shape")
    head = op.cast(x, DataType.INT64) if input_as_shape else op.Shape(x)
    return op.dims(head, *extra_shape or ())
