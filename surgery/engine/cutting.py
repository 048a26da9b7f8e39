"""The part of a model that computes some of its values from others, as a model of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from ..facts import Facts, Size, atoms_in, from_atom
from ..graph import (
    Names,
    Substitutes,
    ancestors,
    copy_graph,
    copy_node,
    defined_in,
    graphs_of,
    in_order,
    nested,
    sources_of,
)
from .drafting.extract import declared


def cut(model: ir.Model, facts: Facts, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> ir.Model:
    """A new model that computes `outputs` from `inputs`, which are values of the main graph. Tensors are shared.

    The model's own inputs follow `inputs`, as far as they are still needed.
    """
    graph, given, wanted = model.graph, dict.fromkeys(inputs), dict.fromkeys(outputs)
    needed = set(ancestors(wanted, given))
    nodes = [node for node in in_order(graph) if node in needed]
    read = {*wanted, *(value for node in nodes for value in sources_of(node))}
    fed = [*given, *(value for value in graph.inputs if value in read and value not in given)]
    stored = [value for value in graph.initializers.values() if value in read and value not in given]
    twins: Substitutes = {value: _annotated(ir.Value(name=value.name), value) for value in (*fed, *stored)}
    for value in stored:
        _twin(twins, value).const_value = value.const_value
        _twin(twins, value).meta.update(value.meta)  # A sparse tensor is there.
    copies = _copy(nodes, twins, Names(value.name for each in graphs_of(model) for value in defined_in(each)))
    for value in (*given, *wanted):
        if not value.is_graph_input() and (value in given or not value.is_graph_output()):
            declare(_twin(twins, value), value, facts, graph)
    part = ir.Graph(
        [_twin(twins, value) for value in fed],
        [_twin(twins, value) for value in wanted],
        nodes=copies,
        initializers=[_twin(twins, value) for value in stored],
        opset_imports=dict(graph.opset_imports),
        name=graph.name,
        doc_string=graph.doc_string,
        metadata_props=dict(graph.metadata_props),
    )
    return ir.Model(
        part,
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=[_copy_function(function) for function in _called(model, nodes)],
        metadata_props=dict(model.metadata_props),
    )


def declare(port: ir.Value, value: ir.Value, facts: Facts, graph: ir.Graph) -> None:
    """Give a new input or output the type and sizes that are proved of a value of `graph`."""
    fact = facts[value]
    port.type = declared("", fact).type or value.type
    if fact.shape is not None:
        port.shape = ir.Shape([_spelled(size, graph) for size in fact.shape])
    else:  # An annotation may hold the sizes of one traced run, so only its rank is believed.
        port.shape = None if value.shape is None or fact.element_dtype else ir.Shape([None] * len(value.shape))


def _spelled(size: Size, graph: ir.Graph) -> int | str | None:
    """A size has a name if it is an input's axis, or what axes of one name broadcast to."""
    if isinstance(size, int):
        return size
    atom = next(atoms_in(size))
    if size != from_atom(atom):
        return None
    if atom.source:
        name, index = atom.source
        dim = next(value.shape[index] for value in graph.inputs if value.name == name and value.shape)
        return None if isinstance(dim, int) else dim.value
    names = {_spelled(operand, graph) for operand in atom.operands}
    return names.pop() if atom.kind == "broadcast" and len(names) == 1 else None


def _twin(twins: Substitutes, value: ir.Value) -> ir.Value:
    twin = twins[value]
    assert twin is not None
    return twin


def _annotated(twin: ir.Value, value: ir.Value) -> ir.Value:
    twin.type, twin.shape, twin.doc_string = value.type, value.shape, value.doc_string
    twin.metadata_props.update(value.metadata_props)
    return twin


def _copy(nodes: Iterable[ir.Node], twins: Substitutes, names: Names) -> list[ir.Node]:
    copies = []
    for node in nodes:
        fed = {value: twins[value] for value in node.outputs if value in twins}
        copies.append(copy_node(node, [twins.get(value) for value in node.inputs], twins))
        for value, twin in zip(node.outputs, copies[-1].outputs, strict=True):
            _annotated(twin, value)
            if value in fed:  # The node stays for its other outputs.
                twin.name, twins[value] = names.fresh(f"{value.name}_unused"), fed[value]
    return copies


def _called(model: ir.Model, nodes: Iterable[ir.Node]) -> list[ir.Function]:
    called, pending = set(), list(nested(nodes))
    while pending:
        function = model.functions.get(pending.pop().op_identifier())
        if function is not None and function not in called:
            called.add(function)
            pending += nested(function)
    return [function for function in model.functions.values() if function in called]


def _copy_function(function: ir.Function) -> ir.Function:
    body = copy_graph(function.graph, {})
    body.opset_imports.update(function.opset_imports)
    body.doc_string = function.doc_string
    body.metadata_props.update(function.metadata_props)
    attributes = list(function.attributes.values())
    return ir.Function(function.domain, function.name, function.overload, graph=body, attributes=attributes)
