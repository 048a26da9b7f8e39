"""Name the node at which the runtime fails, and what that node is given."""

from __future__ import annotations

import bisect
import copy
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...facts import Fact, Facts, Size, evaluate, is_derived
from ...files import Sample
from ...graph import label_of, nodes_of, operator_of, protos
from ...runtime import Failure
from ...words import some
from ..snapshot import Snapshot

_NUMBERED = re.compile(r"surgery_node_(\d+)_")
_MOST_OPERANDS, _MOST_ITEMS = 8, 8


def first_node_that(goes_wrong: Callable[[Snapshot], object], snapshot: Snapshot) -> onnx.NodeProto | None:
    """The node of the main graph that ends the shortest beginning of it that goes wrong."""
    nodes = snapshot.proto.graph.node

    def beginning(last: int) -> Snapshot:
        later = {name for node in nodes[last + 1 :] for name in protos.sources_of(node)}
        later.update(value.name for value in snapshot.proto.graph.output)
        made = [name for node in nodes[:last] for name in node.output if name in later]
        return snapshot.for_values([*made, *filter(None, nodes[last].output)])

    first = bisect.bisect_left(range(len(nodes)), True, key=lambda last: bool(goes_wrong(beginning(last))))
    return nodes[first] if first < len(nodes) else None


def explain(failure: Failure, snapshot: Snapshot, sample: Sample | None = None) -> tuple[str, str]:
    """The node's name, if one is found, and the runtime's reason followed by a sentence on that node."""
    reason = f"{failure.reason.rstrip('. ')}."
    sample = None if failure.at_load else sample
    found = None if failure.is_ours else _failing_node(snapshot, sample)
    model = snapshot.model
    nodes = (node for node in nodes_of(model) if found and node.op_type == found.op_type)
    node = next((each for each in nodes if found and _ports(each) == [*found.input, *found.output]), None)
    if node is None or found is None:
        return "", reason
    facts, inputs = Facts(model), [value for value in node.inputs if value is not None][: _MOST_OPERANDS + 1]
    values = _values(snapshot, [value.name or "" for value in inputs], sample) if node.graph is model.graph else {}
    size_text = _size_writer(model, facts, sample)
    operands = [f"{value.name}: {_kind(values.get(value.name or ''), facts[value], size_text)}" for value in inputs]
    given = f"is given {some(operands, _MOST_OPERANDS)}" if operands else "has no operands"
    return label_of(node), f"{reason} The {operator_of(node)} node {label_of(node)} {given}."


def _ports(node: ir.Node) -> list[str]:
    return [(value and value.name) or "" for value in (*node.inputs, *node.outputs)]


def _failure(snapshot: Snapshot, sample: Sample | None) -> Failure | None:
    outcome = snapshot.run([sample])[0] if sample else snapshot.runner.load(snapshot.proto)
    return outcome if isinstance(outcome, Failure) else None


def _failing_node(snapshot: Snapshot, sample: Sample | None) -> onnx.NodeProto | None:
    """The runtime names most nodes that have a name, the innermost last. It names none when it dies."""
    proto = copy.deepcopy(snapshot.proto)
    nodes = protos.all_of(onnx.NodeProto, proto)
    for number, node in enumerate(nodes):
        node.name = f"surgery_node_{number}_"
    numbered = snapshot.variant(proto)
    if not (failure := _failure(numbered, sample)):
        return None
    if named := [int(each) for each in _NUMBERED.findall(failure.reason) if int(each) < len(nodes)]:
        return nodes[named[-1]]
    if _failure(numbered.for_values([value.name for value in proto.graph.input]), sample) == failure:
        return None  # it needs no node to fail
    outermost = first_node_that(lambda part: _failure(part, sample) == failure, numbered)
    return outermost if sample or outermost is None else _innermost(outermost, numbered, failure)


def _innermost(node: onnx.NodeProto, snapshot: Snapshot, failure: Failure) -> onnx.NodeProto:
    """Whether a subgraph loads does not depend on its inputs, so its nodes can take the place of its owner."""
    for body in protos.bodies_of(node):
        proto = copy.deepcopy(snapshot.proto)
        graph = proto.graph
        del graph.node[list(graph.node).index(node) :]
        for field in ("node", "initializer", "input"):
            getattr(graph, field).extend(getattr(body, field))
        opened = snapshot.variant(proto).for_values([value.name for value in body.output])
        if inner := first_node_that(lambda part: _failure(part, None) == failure, opened):
            return _innermost(inner, opened, failure)
    return node


def _values(snapshot: Snapshot, names: list[str], sample: Sample | None) -> dict[str, Any]:
    if sample is None or not names:
        return {}
    (outcome,) = snapshot.for_values([name for name in names if name in snapshot.positions]).run([sample])
    return sample.inputs | ({} if isinstance(outcome, Failure) else outcome)


def _size_writer(model: ir.Model, facts: Facts, sample: Sample | None) -> Callable[[Size], str]:
    """A size as its number on the sample, else as the name of its axis, else as a formula."""
    shapes = {name: x.shape for name, x in sample.inputs.items() if isinstance(x, np.ndarray)} if sample else {}
    pairs = (pair for x in model.graph.inputs for pair in zip(facts[x].shape or (), x.shape or (), strict=False))
    names = {size: dim.value for size, dim in pairs if isinstance(dim, ir.SymbolicDim)}

    def text(size: Size) -> str:
        number = evaluate(size, shapes)
        return str(number) if number is not None else names.get(size) or (str(size) if is_derived(size) else "?")

    return text


def _kind(value: Any, fact: Fact, size_text: Callable[[Size], str]) -> str:
    """Such as `float[2,3]`; for a few integers, which are often sizes or indices, with their values."""
    if isinstance(value, list) or fact.element_dtype:
        return f"a sequence of {len(value)}" if isinstance(value, list) else "a sequence"
    if isinstance(value, np.ndarray):
        dtype = ir.DataType.STRING if value.dtype.kind in "OUS" else ir.DataType.from_numpy(value.dtype)
        is_few = dtype.is_integer() and value.size <= _MOST_ITEMS
        fact = Fact(dtype, value.shape, tuple(value.ravel().tolist()) if is_few else None)
        if dtype.is_integer() and not is_few:
            return f"{_kind(None, fact, size_text)} from {value.min()} to {value.max()}"
    if fact.dtype is None:
        return "of unknown type"
    shape = " of unknown shape" if fact.shape is None else f"[{','.join(map(size_text, fact.shape))}]"
    items = f" = {{{','.join(map(size_text, fact.items))}}}" if fact.items and len(fact.items) <= _MOST_ITEMS else ""
    return f"{fact.dtype.name.lower()}{shape}{items}"
