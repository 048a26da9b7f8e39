"""Facts of the values that nothing computes: inputs, initializers and Constant nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from .fact import UNKNOWN, Fact
from .integers import MAX_ITEMS, RANGES, entry_symbol_count
from .site import Site, attempt, need
from .symbolic.sizes import axis, symbol

_LITERALS = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


def input_fact(value: ir.Value, serials: Iterator[int], trusts_shape: bool = True) -> Fact:
    """The runtime enforces the declared type, rank and fixed sizes, but not that equal names mean equal sizes."""
    if isinstance(value.type, ir.SequenceType) and isinstance(value.type.elem_type, ir.TensorType):
        return Fact(element_dtype=value.dtype or None)
    if not isinstance(value.type, ir.TensorType):
        return UNKNOWN
    dtype = value.dtype or None
    if not trusts_shape or value.shape is None or len(value.shape) > MAX_ITEMS:
        return Fact(dtype)
    name = value.name or ""
    shape = tuple(d if isinstance(d, int) and d >= 0 else axis(name, i) for i, d in enumerate(value.shape))
    if dtype is not None and (count := entry_symbol_count(dtype, shape)):
        return Fact(dtype, shape, tuple(symbol(next(serials), *RANGES[dtype]) for _ in range(count)))
    return Fact(dtype, shape)


def tensor_fact(tensor: ir.TensorProtocol) -> Fact:
    dtype, shape = tensor.dtype, tuple(tensor.shape.numpy())
    if min(shape, default=0) < 0:
        return UNKNOWN
    items = attempt(_read_items, tensor) if dtype in RANGES and math.prod(shape) <= MAX_ITEMS else None
    return Fact(dtype or None, shape, items, tensor, fixed=True)


def constant_fact(site: Site) -> Fact:
    (name,) = site.attributes
    value = site.attribute(name)
    if name in _LITERALS:
        return tensor_fact(ir.Tensor(np.array(value, _LITERALS[name])))
    if name in ("value_string", "value_strings"):
        texts = [value] if name == "value_string" else value
        encoded = [text.encode() if isinstance(text, str) else text for text in texts]
        return tensor_fact(ir.StringTensor(encoded, shape=ir.Shape([] if name == "value_string" else [len(texts)])))
    return tensor_fact(need(value if name == "value" else None))


def _read_items(tensor: ir.TensorProtocol) -> tuple[int, ...]:
    return tuple(map(int, tensor.numpy().ravel().tolist()))
