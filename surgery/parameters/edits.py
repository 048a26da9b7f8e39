"""The changes to the graph. None of them changes an output."""

from __future__ import annotations

import onnx_ir as ir

from ..graph import Names, defined_in
from .records import Copy, Parameters
from .ties import Family
from .weights import Weight, source_of


def separate(model: ir.Model, families: list[Family], changing: set[Family], names: Names) -> dict[Weight, ir.Value]:
    """Gives each changing family initializers that no other reads. Returns those of each weight that has its own."""
    roots = {weight: source_of(weight.value) for family in families for weight in family.members}
    moving = {roots[weight] for family in changing for weight in family.members if _is_root(weight)}
    stored: dict[Weight, ir.Value] = {}
    for family in families:
        homes: dict[object, ir.Value] = {}
        for weight in sorted(family.members, key=lambda each: not _is_root(each)):
            root = roots[weight]
            if family not in changing and (_is_root(weight) or root not in moving):
                continue
            if weight.is_alias and root in homes and weight is not family.first:
                _realias(weight, homes[root])
            elif weight.name in homes:
                _share(weight, homes[weight.name], names)
            else:
                homes[root] = homes[weight.name] = stored[weight] = _store(weight, family, model.graph, names)
    return stored


def _is_root(weight: Weight) -> bool:
    return not weight.is_alias and not weight.is_piece


def _realias(weight: Weight, source: ir.Value) -> None:
    node = weight.value.producer()
    assert node is not None
    node.replace_input_with(0, source)


def _store(weight: Weight, family: Family, graph: ir.Graph, names: Names) -> ir.Value:
    old = weight.value
    if not weight.is_piece and graph.initializers.get(weight.name) is old:
        return old
    # Two bodies may use one name for different things. Then it cannot move to the graph around them.
    clashes = old.graph is not graph and not weight.is_piece and _is_ambiguous(weight.name, family, graph)
    name = names.fresh(weight.name) if clashes else weight.name
    new = ir.Value(name=name, type=ir.TensorType(weight.tensor.dtype), shape=ir.Shape(weight.shape))
    new.const_value = weight.tensor
    if weight.is_piece:
        for node, index in weight.uses:
            node.replace_input_with(index, new)
    else:
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
        _share(weight, new, names, graph)
    graph.register_initializer(new)
    return new


def _is_ambiguous(name: str, family: Family, graph: ir.Graph) -> bool:
    ours = {weight.value for weight in family.members}
    values = (value for scope in (graph, *graph.subgraphs()) for value in defined_in(scope))
    return any(value.name == name and value not in ours for value in values)


def _share(weight: Weight, new: ir.Value, names: Names, main: ir.Graph | None = None) -> None:
    """Makes the weight's readers read `new`, and removes what held it."""
    old, graph = weight.value, weight.value.graph
    assert isinstance(graph, ir.Graph)
    result = new
    if old.is_graph_output() and graph is not main:  # a body must compute what it returns
        graph.append(forward := ir.node("Identity", [new]))
        result = forward.outputs[0]
        result.name, result.type, result.shape = names.fresh(weight.name), old.type, old.shape
    for index in [index for index, value in enumerate(graph.outputs) if value is old]:
        graph.outputs[index] = result
    for node, index in old.uses():
        node.replace_input_with(index, new)
    if (holder := old.producer()) is not None:
        graph.remove(holder, safe=True)
    else:
        del graph.initializers[weight.name]


def tie(model: ir.Model, parameters: Parameters) -> None:
    """Computes each copy from its parameter, so that their gradients add up. For a working copy of the model."""
    for parameter in parameters.trained:
        for copy in parameter.copies:
            if copy.name in model.graph.initializers:
                _derive(model.graph, copy, model.graph.initializers[parameter.name])


def _derive(graph: ir.Graph, copy: Copy, source: ir.Value) -> None:
    old = graph.initializers.pop(copy.name)
    if old.is_graph_input():
        graph.inputs.remove(old)
    node = ir.node("Transpose", [source], {"perm": list(copy.perm)}) if copy.perm else ir.node("Identity", [source])
    new = node.outputs[0]
    new.name, new.type, new.shape = copy.name, old.type, old.shape
    graph.insert_before(graph[0], node)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
