"""Weights from another model, by name. They stay in the donor's files until the result is written."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ..engine import Severity
from ..engine.likeness import Contents, operands_of, signature_of
from ..engine.parameters import is_made_up, weights_of
from ..errors import UsageError
from ..files import Document
from ..graph import by_name, defined_in, graphs_of, label_of, nested
from ..words import counted, some
from .draft import Draft

_OPTION = "--weights"
_SETTINGS = (ir.DataType.INT64, ir.DataType.BOOL)
Stored = dict[ir.Value, ir.TensorProtocol]


@dataclass(frozen=True)
class Transfer:
    """The names of the weights, by what became of them."""

    taken: list[str]
    kept: list[str]
    """The model's own, for which the donor has none."""
    tied: list[str]
    """The donor has none, but they are aliases of a weight that was taken, and change with it."""
    unused: list[str]
    """The donor's, for which the model has no place."""


def take_weights(draft: Draft, donor: Document) -> Transfer:
    model = draft.document.model
    own, offered = _weights(model), offered_by(donor.model)
    named = {value: offered[value.name] for value in own if value.name in offered}
    doubtful = [value.name or "" for value, (other, _) in named.items() if not _is_same_weight(value, other)]
    matched = {value: tensor for value, (_, tensor) in named.items() if value.name not in doubtful}
    _require_fit(own, matched)
    taken = by_name(matched)
    if not taken:
        theirs, ours = (some(list(names)) or "none" for names in (offered, by_name(own)))
        raise UsageError(f"{_OPTION}: the models have no weight in common. The donor has {theirs}; the model, {ours}")
    aliases = {value: node for value in own if (node := value.producer()) and node.inputs}
    tied = list(by_name(v for v, node in aliases.items() if v not in matched and node.inputs[0] in matched))
    put(model, donor.model, taken)
    draft.document.adopt(donor)
    kept = [name for name in by_name(own) if name not in taken and name not in tied]
    unused = [name for name in offered if name not in taken]
    draft.edits.append(f"Took {len(taken)} of {counted(len(by_name(own)), 'weight')} from the donor.")
    remarks = (
        (Severity.WARNING, [name for name in kept if name not in doubtful], "Not taken, since the donor has none"),
        (Severity.WARNING, doubtful, "Not taken, since the name is an exporter's and other nodes read the donor's"),
        (Severity.WARNING, tied, "Not in the donor, but changed as aliases of weights that were taken"),
        (Severity.INFO, [name for name in unused if name not in doubtful], "The model has no place for the donor's"),
    )
    for severity, names, words in remarks:
        if names:
            draft.remark(severity, f"{words}: {some(names)}.")
    return Transfer(list(taken), kept, tied, unused)


def _stored(model: ir.Model) -> Stored:
    """Initializers with their aliases, and Constant nodes that somebody named."""
    found: Stored = {}
    for value in weights_of(model):
        alias = value.producer()
        source = alias.inputs[0] if alias else value
        if source is not None and source.const_value is not None and not (alias and value.is_graph_output()):
            found[value] = source.const_value
    for node in nested(model.graph):
        is_named = node.op_identifier() == ("", "Constant", "") and not is_made_up(node.outputs[0].name or "")
        if is_named and "value" in node.attributes:
            found[node.outputs[0]] = node.attributes["value"].as_tensor()
    return found


def _weights(model: ir.Model) -> Stored:
    """Without the exporter's lists of sizes and axes, which belong to the graph."""
    stored = _stored(model).items()
    return {v: tensor for v, tensor in stored if not (tensor.dtype in _SETTINGS and is_made_up(v.name or ""))}


def offered_by(donor: ir.Model) -> dict[str, tuple[ir.Value, ir.TensorProtocol]]:
    """A name that two subgraphs use for different tensors is left out, since it does not say which is meant."""
    contents, ambiguous = Contents(), set()
    offered: dict[str, tuple[ir.Value, ir.TensorProtocol]] = {}
    for value, tensor in _weights(donor).items():
        _, first = offered.setdefault(value.name or "", (value, tensor))
        if first is not tensor and contents.key(first) != contents.key(tensor):
            ambiguous.add(value.name)
    return {name: pair for name, pair in offered.items() if name not in ambiguous}


def _is_same_weight(own: ir.Value, other: ir.Value) -> bool:
    """`onnx::MatMul_91` is a serial number, which another export may give to another layer."""

    def places(value: ir.Value) -> set[tuple[str, str, int]]:
        return {(n.op_type, name, index) for n, index in value.uses() for name in (label_of(n), *by_name(n.outputs))}

    return not is_made_up(own.name or "") or not own.uses() or bool(places(own) & places(other))


def _require_fit(own: Stored, matched: Stored) -> None:
    def form(tensor: ir.TensorProtocol) -> str:
        return f"{tensor.dtype.numpy().name}{list(tensor.shape.numpy())}"

    forms = {value.name: (form(own[value]), form(tensor)) for value, tensor in matched.items()}
    if misfits := [f"{name} is {new} there and {old} here" for name, (old, new) in forms.items() if old != new]:
        raise UsageError(f"{_OPTION}: the donor does not fit: {some(misfits)}")


def put(model: ir.Model, donor: ir.Model, names: Collection[str]) -> None:
    """Give the weights of these names the donor's tensors."""
    offered = offered_by(donor)
    tensors = {value: offered[value.name][1] for value in _weights(model) if value.name and value.name in names}
    for value, tensor in tensors.items():
        node = value.producer()
        if node is None:
            value.const_value = tensor
        elif node.op_type == "Constant":
            node.attributes["value"] = ir.AttrTensor("value", tensor)
        elif (source := node.inputs[0]) and tensors.get(source) is not tensor:
            _part_from_source(value, node, tensor)


def _part_from_source(alias: ir.Value, node: ir.Node, tensor: ir.TensorProtocol) -> None:
    """PyTorch stores equal parameters once, such as biases that start at zero. In the donor they may differ."""
    own, graph = ir.Value(name=alias.name, const_value=tensor), node.graph
    assert graph is not None
    alias.replace_all_uses_with(own)
    graph.remove(node, safe=True)
    graph.register_initializer(own)


def is_part_of(model: ir.Model, donor: ir.Model) -> bool:
    """Whether the donor computes each value of the model in the same way, and so is a reference for it."""
    contents = Contents()
    has_ends = by_name(model.graph.inputs).keys() <= by_name(defined_in(donor.graph)).keys()
    has_opsets = model.opset_imports.items() <= donor.opset_imports.items()
    return has_ends and has_opsets and set(_definitions(model, contents)) <= set(_definitions(donor, contents))


def _definitions(model: ir.Model, contents: Contents) -> Iterator[Hashable]:
    stored = _stored(model)
    scopes = {model.graph: None, **{function.graph: key for key, function in model.functions.items()}}
    for graph in graphs_of(model):
        if graph not in scopes:  # A subgraph is part of its node's signature.
            continue
        if scope := scopes[graph]:
            yield scope, *(tuple(by_name(ports)) for ports in (graph.inputs, graph.outputs))
        for value in defined_in(graph):
            if value in stored:
                yield scope, value.name, contents.key(stored[value])
            elif (node := value.producer()) and value.name:
                reads = tuple(each and each.name for each in operands_of(node))
                yield scope, value.name, value.index(), signature_of(node, contents), reads
