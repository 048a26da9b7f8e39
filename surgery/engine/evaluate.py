"""Compute constant nodes. The runtime does it, so that a folded value is the one the model would have made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..runtime import Failure, Runner
from .copying import Substitutes, copy_nodes
from .reader import Reader
from .rule import Refusal, require
from .walk import label_of, nested, sources_of


def evaluate(op: Reader, runner: Runner, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> list[NDArray[Any]]:
    for node in nested(nodes):
        is_plain = not any(each.is_ref() for each in node.attributes.values())
        require(is_plain, f"an attribute of {label_of(node)} differs between calls of the function")
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in sources_of(node) if value not in made)
    stored = {
        value: ir.Value(name=value.name, const_value=op.fact(value).constant or ir.tensor(op.array(value)))
        for value in read
    }
    values: Substitutes = dict(stored.items())
    copies = list(copy_nodes(nodes, values))
    results = [require(values.get(value), f"{value.name} is not made by these nodes") for value in outputs]
    graph = ir.Graph(
        [], results, nodes=copies, initializers=list(stored.values()), opset_imports={"": op.opset}, name="constants"
    )
    proto = runner.stage.freeze(ir.Model(graph, ir_version=max(op.model.ir_version, 4)))
    (outcome,) = runner.run(proto, [{}], threads=1)
    if isinstance(outcome, Failure):
        raise Refusal(f"the runtime cannot compute it: {outcome.reason}")
    arrays = [outcome[value.name or ""] for value in results]
    require(all(isinstance(array, np.ndarray) for array in arrays), "a result is not a tensor")
    return arrays
