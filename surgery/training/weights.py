"""Puts trained weights back into the user's own model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..files import Document
from ..parameters import Parameter


def store(
    document: Document, parameters: Iterable[Parameter], names: Collection[str], get: Callable[[str], Any]
) -> None:
    """Each of `names` that the model stores gets its new value, and so do the copies of the parameters."""
    stored = document.model.graph.initializers
    copies = {parameter.name: parameter.copies for parameter in parameters}
    for name in (name for name in names if name in stored):
        _assign(stored[name], array := get(name))
        for copy in copies.get(name, ()):
            _assign(stored[copy.name], array.transpose(copy.perm) if copy.perm else array)
    for tensor in (tensor for info in document.training_infos for tensor in info.algorithm.initializer):
        if tensor.name in names:
            tensor.CopyFrom(onnx.numpy_helper.from_array(get(tensor.name), tensor.name))


def spoiled(document: Document, before: Mapping[str, Any]) -> list[str]:
    """The stored tensors that were finite and are no longer, if only because their type is too narrow."""
    stored = document.model.graph.initializers
    return [
        name
        for name, old in before.items()
        if name in stored and not _is_finite(stored[name].const_value) and _is_finite(old)
    ]


def _is_finite(tensor: Any) -> bool:
    return not tensor.dtype.is_floating_point() or bool(np.isfinite(tensor.numpy()).all())


def _assign(value: ir.Value, array: Any) -> None:
    old = value.const_value
    assert old is not None
    with np.errstate(over="ignore"):  # `spoiled` tells of that
        new = np.asarray(array, old.dtype.numpy(), order="C").reshape(old.shape.numpy())
    value.const_value = ir.Tensor(
        new, old.dtype, name=value.name, doc_string=old.doc_string, metadata_props=dict(old.metadata_props)
    )
