"""Which stored tensors are the user's parameters, and which of them must stay as they are."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection

import onnx_ir as ir

from ..graph import graphs_of, nested, operator_of

# What exporters and converters call the tensors that the user never named.
_MADE_UP = re.compile(r"/|\d+(?![\d.])|onnx::|(val|const|constant|scalar_tensor|_v)[_\d]|.*_output_\d+$", re.IGNORECASE)
STATISTICS = slice(3, 5)
"""The inputs of BatchNormalization that its further outputs renew."""


def is_made_up(name: str) -> bool:
    return bool(_MADE_UP.match(name))


def matches(name: str, glob: str) -> bool:
    """A name matches itself, whatever brackets it has."""
    return name == glob or fnmatch.fnmatchcase(name, glob)


def weights_of(model: ir.Model) -> list[ir.Value]:
    """The initializers, and their aliases: PyTorch stores equal parameters once and names the rest with Identity."""
    stored = [value for graph in graphs_of(model) for value in graph.initializers.values()]
    return stored + [node.outputs[0] for value in stored for node in value.consumers() if node.op_type == "Identity"]


def named_parameters(model: ir.Model) -> list[str]:
    floats = [value for value in weights_of(model) if _is_float(value) and not value.is_graph_output()]
    return [value.name for value in floats if value.name and not is_made_up(value.name)]


def _is_float(weight: ir.Value) -> bool:
    alias = weight.producer()
    stored = alias.inputs[0] if alias else weight
    return bool(stored and stored.const_value is not None and stored.const_value.dtype.is_floating_point())


def keeps_statistics(node: ir.Node) -> bool:
    is_norm = operator_of(node) == "BatchNormalization"
    return is_norm and bool(node.attributes.get_int("training_mode") or len(node.outputs) > 1)


def running_statistics(graph: ir.Graph) -> list[str]:
    """The initializers that a training step renews without a gradient."""
    read = (value for node in filter(keeps_statistics, graph) for value in node.inputs[STATISTICS])
    return list(dict.fromkeys(value.name or "" for value in read if value and value.is_initializer()))


def pinned_values(model: ir.Model, names: Collection[str]) -> set[ir.Value]:
    values = [*weights_of(model), *(value for node in nested(model.graph) for value in node.outputs)] if names else []
    return {value for value in values if value.name in names}
