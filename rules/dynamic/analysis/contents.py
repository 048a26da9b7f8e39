"""What a tensor holds that is computed from constants and sizes alone."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import bodies_of, is_derived, require

from .traced_dims import TracedDims

Array = NDArray[Any]
_MOST_NODES = 300


def traced_contents(value: ir.Value | None, dims: TracedDims) -> Array:
    """At the traced sizes. Refuses if the contents depend on the data."""
    op = dims.op
    if op.fact(value).constant is not None:
        return op.array(value)
    twins: dict[ir.Value | None, ir.Value | None] = {None: None}
    nodes: list[ir.Node] = []

    def twin_of(original: ir.Value | None, depth: int) -> ir.Value | None:
        if original in twins or op.fact(original).constant is not None:
            return twins.get(original, original)
        if (known := _spelt_out(original, dims)) is not None:
            return twins.setdefault(original, op.constant(known))
        node = op.producer(original)
        require(depth + len(nodes) < _MOST_NODES, f"more than {_MOST_NODES} nodes lead to it")
        require(op.is_deterministic(node) and not bodies_of(node), "it depends on chance or on a subgraph")
        nodes.append(op.copy(node, *(twin_of(source, depth + 1) for source in node.inputs)))
        twins.update(zip(node.outputs, nodes[-1].outputs, strict=True))
        return twins[original]

    with op.trial():
        twin = require(twin_of(value, 0), "an input is left out")
        return op.evaluate(nodes, [twin])[0] if nodes else op.array(twin)


def _spelt_out(value: ir.Value | None, dims: TracedDims) -> Array | None:
    fact = dims.op.fact(value)
    if fact.items is None or not all(is_derived(dims.plain(item)) for item in fact.items):
        return None
    array = np.array([dims.number(item) for item in fact.items], dims.op.dtype(value).numpy())
    return array.reshape([dims.number(size) for size in dims.op.shape(value)])
