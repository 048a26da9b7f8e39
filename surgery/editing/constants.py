"""Inputs that become constants."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..engine import InterfaceBuilder, Severity, rebuilding
from ..engine.drafting.dims import DimLike
from ..errors import UsageError
from ..files import Sample, read_array, read_samples
from ..graph import by_name
from ..words import some
from .draft import Draft, Pairs, read_pairs

_OPTION = "--constant"
_EXPAND_SINCE = 8


def make_constant(draft: Draft, given: Pairs) -> None:
    graph = draft.graph
    inputs = by_name(graph.inputs)
    for name, content in read_pairs(_OPTION, given, inputs).items():
        value = draft.find(_OPTION, name, inputs, "input")
        draft.require_unpinned(_OPTION, name)
        draft.constants[name] = array = _read(value, content)
        if array.ndim:
            _pin_axes(draft, value, array.shape)
    with rebuilding(draft.document.model, "constants") as op:
        for name, array in draft.constants.items():
            _store(op, draft, inputs[name], array)
            draft.edits.append(f"Made {name} a constant.")
    for axis, size in draft.pinned.items():
        if sharing := [name for name, value in by_name(graph.inputs).items() if axis in _axes(value)]:
            message = f"A constant has size {size} on the axis {axis}, so {some(sharing)} may work only at that size."
            draft.remark(Severity.WARNING, message)


def _read(value: ir.Value, content: Any) -> NDArray[Any]:
    """In the input's type; and, unless it is one number, of its shape."""
    name = value.name or ""
    if not isinstance(value.type, ir.TensorType):
        raise UsageError(f"{_OPTION}: '{name}' is no tensor, but {value.type}")
    if isinstance(content, os.PathLike) or (isinstance(content, str) and content.lower().endswith((".npy", ".npz"))):
        content = read_array(Path(content), name)
    elif isinstance(content, str) and (value.dtype != ir.DataType.STRING or content.startswith("[")):
        content = _parse(name, content)
    is_one = np.isscalar(content) or getattr(content, "shape", None) == ()
    alone = ir.Graph([ir.Value(name=name, type=value.type, shape=None if is_one else value.shape)], [], nodes=[])
    (sample,) = read_samples(Sample(_OPTION, {name: content}), ir.Model(alone, ir_version=10))
    return np.array(sample.inputs[name], order="C")


def _parse(name: str, text: str) -> Any:
    is_bare_list = "," in text and not text.lstrip().startswith("[")
    try:
        return json.loads({"True": "true", "False": "false"}.get(text, f"[{text}]" if is_bare_list else text))
    except ValueError:
        raise UsageError(
            f"{_OPTION} {name}: '{text}' is not a number, true or false, a list such as [[1,2]], an .npy or an .npz"
        ) from None


def _axes(value: ir.Value) -> list[int | str | None]:
    """A size, a name, or neither."""
    return [(dim if dim >= 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape or ()]


def _pin_axes(draft: Draft, value: ir.Value, shape: tuple[int, ...]) -> None:
    for axis, size in zip(_axes(value), shape, strict=False):
        if isinstance(axis, str):
            draft.pinned.setdefault(axis, size)


def _store(op: InterfaceBuilder, draft: Draft, value: ir.Value, array: NDArray[Any]) -> None:
    axes = _axes(value) if value.const_value is None else list(value.const_value.shape.numpy())
    sizes = [size for size in axes if isinstance(size, int)]
    if not array.ndim and len(sizes) < len(axes):
        op.supersede(value, _filled(op, draft, value, array))
        return
    if not array.ndim:
        draft.constants[value.name or ""] = array = np.full(sizes, array)
    op.add_initializer(value, _tensor(array))
    op.remove_input(value)


def _tensor(array: NDArray[Any]) -> ir.TensorProtocol:
    if array.dtype == object:
        return ir.StringTensor([text.encode() for text in array.flat], shape=ir.Shape(array.shape))
    return ir.Tensor(array)


def _filled(op: InterfaceBuilder, draft: Draft, value: ir.Value, number: NDArray[Any]) -> ir.Value:
    """Compute the tensor at run time, at the sizes that the other inputs have."""
    draft.require_opset(_OPTION, _EXPAND_SINCE)

    def size_of(index: int, axis: int | str | None) -> DimLike:
        if isinstance(axis, int):
            return axis
        for other in draft.graph.inputs if axis else ():
            if other.name not in draft.constants and axis in _axes(other):
                return op.dim(other, _axes(other).index(axis))
        raise UsageError(
            f"{_OPTION} {value.name}: one number does not give the size of axis {index} ({axis or 'unnamed'}), "
            "and no other input has an axis of that name; give a list or a file"
        )

    with op.naming(value.name or ""):
        shape = op.dims(*(size_of(index, axis) for index, axis in enumerate(_axes(value))))
        return op.Expand(op.constant(_tensor(number)), shape)
