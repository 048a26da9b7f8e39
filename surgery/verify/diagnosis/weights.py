"""Stored tensors that are not finite. They are read a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ...files import tensor_chunks
from ...graph import graphs_of
from ..survey import Health


def weights_not_finite(model: ir.Model) -> dict[str, Health]:
    """By name, the initializers and Constant nodes that hold NaN or infinity."""
    found = ((name, _health(tensor)) for name, tensor in _stored(model))
    return {name: health for name, health in found if health}


def _stored(model: ir.Model) -> Iterator[tuple[str, ir.TensorProtocol]]:
    for graph in graphs_of(model):
        yield from ((name, value.const_value) for name, value in graph.initializers.items() if value.const_value)
        for node in graph:
            if node.op_type == "Constant" and (value := node.attributes.get("value")) and not value.is_ref():
                yield node.outputs[0].name or "", value.as_tensor()


def _health(tensor: ir.TensorProtocol) -> Health:
    worst = Health.FINITE
    for chunk in tensor_chunks(tensor) if tensor.dtype.is_floating_point() and tensor.dtype.bitwidth >= 8 else ():
        values = np.frombuffer(chunk, tensor.dtype.numpy())
        if not np.isfinite(values).all():
            if np.isnan(values).any():
                return Health.NAN
            worst = Health.INFINITE
    return worst
