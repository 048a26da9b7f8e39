"""Inputs that become constants."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..engine import Severity
from ..errors import UsageError
from ..files import Sample, read_array, read_samples
from ..graph import Names, defined_in, graphs_of, nodes_of
from ..words import some
from .draft import Draft, Pairs, by_name, read_pairs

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
        graph.inputs.remove(value)
    for name, array in draft.constants.items():
        _store(draft, inputs[name], array)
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


def _store(draft: Draft, value: ir.Value, array: NDArray[Any]) -> None:
    axes = _axes(value) if value.const_value is None else list(value.const_value.shape.numpy())
    sizes = [size for size in axes if isinstance(size, int)]
    if not array.ndim and len(sizes) < len(axes):
        _fill(draft, value, array)
        return
    if not array.ndim:
        draft.constants[value.name or ""] = array = np.full(sizes, array)
    value.const_value, value.shape = _tensor(array), ir.Shape(array.shape)
    draft.graph.initializers[value.name or ""] = value


def _tensor(array: NDArray[Any]) -> ir.TensorProtocol:
    if array.dtype == object:
        return ir.StringTensor([text.encode() for text in array.flat], shape=ir.Shape(array.shape))
    return ir.Tensor(array)


def _fill(draft: Draft, value: ir.Value, number: NDArray[Any]) -> None:
    """Compute the tensor at run time, at the sizes that the other inputs have."""
    draft.require_opset(_OPTION, _EXPAND_SINCE)
    graph, model = draft.graph, draft.document.model
    names = Names([value.name, *(each.name for body in graphs_of(model) for each in defined_in(body))])
    node_names = Names(node.name for node in nodes_of(model))
    nodes: list[ir.Node] = []

    def stored(array: NDArray[Any]) -> ir.Value:
        constant = ir.Value(name=names.fresh(f"{value.name}/constant"), const_value=_tensor(array))
        graph.register_initializer(constant)
        return constant

    def made(operator: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        stem = f"{value.name}/{operator}"
        output = ir.Value(name=names.fresh(f"{stem}_output"))
        nodes.append(ir.node(operator, inputs, attributes, outputs=[output], name=node_names.fresh(stem)))
        return output

    def size_of(index: int, axis: int | str | None) -> ir.Value:
        if isinstance(axis, int):
            return stored(np.array([axis], np.int64))
        for other in graph.inputs if axis else ():
            if axis in _axes(other):
                return made("Gather", made("Shape", other), stored(np.array([_axes(other).index(axis)], np.int64)))
        raise UsageError(
            f"{_OPTION} {value.name}: one number does not give the size of axis {index} ({axis or 'unnamed'}), "
            "and no other input has an axis of that name; give a list or a file"
        )

    shape = made("Concat", *(size_of(index, axis) for index, axis in enumerate(_axes(value))), axis=0)
    filled = made("Expand", stored(number), shape)
    value.replace_all_uses_with(filled, replace_graph_outputs=True)
    filled.name, filled.type, filled.shape = value.name, value.type, value.shape
    put_first(graph, nodes)


def put_first(graph: ir.Graph, nodes: list[ir.Node]) -> None:
    if len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)
