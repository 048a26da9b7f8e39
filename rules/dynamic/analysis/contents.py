"""What a tensor holds that is computed from constants and sizes alone."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import bodies_of, is_derived, require

from .traced_dims import Sizes

Array = NDArray[Any]
_MOST_NODES = 300


def traced_contents(value: ir.Value | None, sizes: Sizes) -> Array:
    """At the traced sizes. Refuses if the contents depend on the data."""
    op = sizes.op
    if op.fact(value).constant is not None:
        return op.array(value)
    twins: dict[ir.Value | None, ir.Value | None] = {None: None}
    nodes: list[ir.Node] = []

    def twin_of(made: ir.Value | None, depth: int) -> ir.Value | None:
        if made in twins or op.fact(made).constant is not None:
            return twins.get(made, made)
        if (known := _spelt_out(made, sizes)) is not None:
            return twins.setdefault(made, op.constant(known))
        node = op.producer(made)
        require(depth + len(nodes) < _MOST_NODES, f"more than {_MOST_NODES} nodes lead to it")
        require(op.is_deterministic(node) and not bodies_of(node), "it depends on chance or on a subgraph")
        nodes.append(op.copy(node, *(twin_of(source, depth + 1) for source in node.inputs)))
        twins.update(zip(node.outputs, nodes[-1].outputs, strict=True))
        return twins[made]

    with op.trial():
        twin = require(twin_of(value, 0), "an input is left out")
        return op.evaluate(nodes, [twin])[0] if nodes else op.array(twin)


def _spelt_out(value: ir.Value | None, sizes: Sizes) -> Array | None:
    fact = sizes.op.fact(value)
    if fact.items is None or not all(is_derived(sizes.plain(item)) for item in fact.items):
        return None
    array = np.array([sizes.number(item) for item in fact.items], sizes.op.dtype(value).numpy())
    return array.reshape([sizes.number(size) for size in sizes.op.shape(value)])
