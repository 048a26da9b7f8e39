"""Small models cut from the one being edited, for the runtime to load or to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...errors import Refusal
from ...facts import Fact
from ...graph import copy_part, label_of, nested, sources_of
from ...runtime import Failure, Runner
from ..rule import require

if TYPE_CHECKING:
    from .reader import Reader

_IR_VERSION = 10


def declared(name: str, fact: Fact) -> ir.Value:
    """An input of which as much is declared as is known, but for the names of sizes."""
    shape = None if fact.shape is None else ir.Shape([size if isinstance(size, int) else None for size in fact.shape])
    if fact.element_dtype:
        return ir.Value(name=name, type=ir.SequenceType(ir.TensorType(fact.element_dtype)))
    return ir.Value(name=name, type=ir.TensorType(fact.dtype) if fact.dtype else None, shape=shape)


def _model_of(
    nodes: Sequence[ir.Node], entries: dict[ir.Value, ir.Value], outputs: Sequence[ir.Value], opsets: dict[str, int]
) -> ir.Model:
    stored = {value: entry for value, entry in entries.items() if entry.const_value is not None}
    graph = copy_part(nodes, {value: entries[value] for value in entries if value not in stored}, stored, outputs, {})
    for value, result in zip(outputs, graph.outputs, strict=True):
        require(result.producer() or value in entries, f"{value.name} is not made by these nodes")
    for index, value in enumerate(value for node in graph for value in node.outputs if value.name != ""):
        value.name = f"made {index}"  # drafts have no names yet
    graph.opset_imports.update(opsets)
    return ir.Model(graph, ir_version=_IR_VERSION)


def _entries(nodes: Sequence[ir.Node]) -> dict[ir.Value, str]:
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in sources_of(node) if value not in made)
    return {value: f"read {index}" for index, value in enumerate(read)}


def probe(op: Reader, runner: Runner, node: ir.Node, opset: int) -> Failure | None:
    """Why the runtime does not load this node alone."""
    if any(each.is_ref() for inner in nested([node]) for each in inner.attributes.values()):
        return None
    entries = {value: declared(name, op.fact(value)) for value, name in _entries([node]).items()}
    if not all(value.type for value in entries.values()):
        return None
    outputs = [value for value in node.outputs if value.name != ""]
    opsets = {"": op.target.opset_for(op.opset), node.domain: opset}
    return runner.load(runner.stage.freeze(_model_of([node], entries, outputs, opsets)), threads=1)


def piece_of(op: Reader, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> tuple[ir.Model, dict[str, str]]:
    """The nodes as a model with their constants. Also the name that each of its inputs has in the whole."""
    entries, fed = {}, {}
    for index, value in enumerate(_entries(nodes)):
        fact, name = op.fact(value), f"x{index}"
        if fact.constant is None:
            entries[value], fed[name] = declared(name, fact), value.name or ""
            require(fact.dtype, f"{value.name} is no tensor of a known type")
        else:
            entries[value] = ir.Value(name=name, const_value=fact.constant)
    require(outputs and all(op.fact(value).dtype for value in outputs), "a result is no tensor of a known type")
    model = _model_of(nodes, entries, outputs, dict(op.model.opset_imports))
    for index, (value, result) in enumerate(zip(outputs, model.graph.outputs, strict=True)):
        own = declared(f"y{index}", op.fact(value))
        result.name, result.type, result.shape = own.name, own.type, own.shape
    model.ir_version, model.graph.name = max(op.model.ir_version, 4), "piece"
    return model, fed


def evaluate(op: Reader, runner: Runner, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> list[NDArray[Any]]:
    """The runtime computes constants, so that a folded value is the one that the model would have made."""
    for node in nested(nodes):
        is_plain = not any(each.is_ref() for each in node.attributes.values())
        require(is_plain, f"an attribute of {label_of(node)} differs between calls of the function")
    entries = {
        value: ir.Value(name=name, const_value=op.fact(value).constant or ir.tensor(op.array(value)))
        for value, name in _entries(nodes).items()
    }
    outcome = runner.compute(runner.stage.freeze(_model_of(nodes, entries, outputs, {"": op.opset})))
    if isinstance(outcome, Failure):
        raise Refusal(f"the runtime cannot compute it: {outcome.reason}")
    require(all(isinstance(array, np.ndarray) for array in outcome.values()), "a result is not a tensor")
    return list(outcome.values())
