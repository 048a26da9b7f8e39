"""The part of a model that computes some of its values from others, as a model of its own."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ..facts import Facts, Size, atoms_in, from_atom
from ..graph import (
    Names,
    ancestors,
    copy_function,
    copy_part,
    defined_in,
    functions_called,
    graphs_of,
    in_order,
    sources_of,
    stand_in,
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
    stored = {value: stand_in(value) for value in graph.initializers.values() if value in read and value not in given}
    fed = [*given, *(value for value in graph.inputs if value in read)]
    ports = {value: stored.get(value) or stand_in(value, is_stored=False) for value in fed}
    part = copy_part(nodes, ports, stored, wanted, {})
    part.name, part.doc_string = graph.name, graph.doc_string
    part.opset_imports.update(graph.opset_imports)
    part.metadata_props.update(graph.metadata_props)
    names = Names(value.name for each in graphs_of(model) for value in defined_in(each))
    for node, copy in zip(nodes, part, strict=True):
        for value, twin in zip(node.outputs, copy.outputs, strict=True):
            _annotate(twin, value)
            if value in given:  # The node stays for its other outputs.
                twin.name = names.fresh(f"{value.name}_unused")
    for value, twin in (ports | stored).items():
        _annotate(twin, value)
    for value, port in (*ports.items(), *zip(wanted, part.outputs, strict=True)):
        if not value.is_graph_input() and (value in given or not value.is_graph_output()):
            declare(port, value, facts, graph)
    return ir.Model(
        part,
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=[copy_function(function) for function in functions_called(model, nodes)],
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


def _annotate(twin: ir.Value, value: ir.Value) -> None:
    twin.type, twin.shape, twin.doc_string = value.type, value.shape, value.doc_string
    twin.metadata_props.update(value.metadata_props)
