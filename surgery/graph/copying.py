"""Copies of nodes, graphs and parts of graphs, which may read other values. Tensors are shared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from .order import in_order
from .traverse import nested, outer_reads

ORIGIN = "surgery.origin"

Substitutes = dict[ir.Value | None, ir.Value | None]
StandIns = Mapping[ir.Value, ir.Value]


def copy_nodes(nodes: Iterable[ir.Node], values: Substitutes) -> Iterator[ir.Node]:
    """Copy sorted nodes. `values` says what to read in place of what, and learns each copied output."""
    for node in nodes:
        yield copy_node(node, [values.get(value, value) for value in node.inputs], values)


def copy_node(node: ir.Node, inputs: Sequence[ir.Value | None], values: Substitutes) -> ir.Node:
    attributes = [_copy_attribute(each, values) for each in node.attributes.values()]
    outputs = [ir.Value(name=output.name) for output in node.outputs]
    values.update(zip(node.outputs, outputs, strict=True))
    twin = ir.Node(
        node.domain,
        node.op_type,
        inputs,
        attributes,
        overload=node.overload,
        outputs=outputs,
        name=node.name,
        doc_string=node.doc_string,
        metadata_props=dict(node.metadata_props),
    )
    twin.meta[ORIGIN] = origin_of(node)
    return twin


def _copy_attribute(attribute: ir.Attr, values: Substitutes) -> ir.Attr:
    if attribute.type is ir.AttributeType.GRAPH and not attribute.is_ref():
        return ir.AttrGraph(attribute.name, copy_graph(attribute.value, values))
    if attribute.type is ir.AttributeType.GRAPHS and not attribute.is_ref():
        return ir.AttrGraphs(attribute.name, [copy_graph(graph, values) for graph in attribute.value])
    return attribute


def copy_part(
    nodes: Iterable[ir.Node], inputs: StandIns, initializers: StandIns, outputs: Iterable[ir.Value], values: Substitutes
) -> ir.Graph:
    """A graph of copies of sorted nodes. They read a value's stand-in even where one of them computes the value."""
    given, copies = {**inputs, **initializers}, list[ir.Node]()
    values.update(given.items())
    for node in nodes:
        copies += copy_nodes([node], values)
        values.update((value, given[value]) for value in node.outputs if value in given)
    results = [values.get(value) or ir.Value(name=value.name) for value in outputs]
    return ir.Graph(list(inputs.values()), results, nodes=copies, initializers=list(initializers.values()))


def stand_in(value: ir.Value, is_stored: bool = True) -> ir.Value:
    """A new input or initializer like this value."""
    twin = ir.Value(name=value.name, type=value.type, shape=value.shape)
    if is_stored:
        twin.const_value = value.const_value
        twin.meta.update(value.meta)  # A sparse tensor is there.
    return twin


def copy_graph(graph: ir.Graph, values: Substitutes) -> ir.Graph:
    inputs = {value: stand_in(value) for value in graph.inputs}
    initializers = {value: inputs.get(value) or stand_in(value) for value in graph.initializers.values()}
    copy = copy_part(in_order(graph), inputs, initializers, graph.outputs, values)
    copy.name = graph.name
    for twin, output in zip(copy.outputs, graph.outputs, strict=True):
        twin.type, twin.shape = output.type, output.shape
    return copy


def copy_function(function: ir.Function) -> ir.Function:
    body = copy_graph(function.graph, {})
    body.opset_imports.update(function.opset_imports)
    body.doc_string = function.doc_string
    body.metadata_props.update(function.metadata_props)
    attributes = list(function.attributes.values())
    return ir.Function(function.domain, function.name, function.overload, graph=body, attributes=attributes)


def bind(copy: ir.Node, attributes: Mapping[str, ir.Attr]) -> None:
    """Give a copy of a function's node the attributes of one call."""
    for node in nested([copy]):
        for name, reference in list(node.attributes.items()):
            if reference.ref_attr_name:
                del node.attributes[name]
                if given := attributes.get(reference.ref_attr_name):
                    node.attributes[name] = ir.Attr(name, given.type, given.value, given.ref_attr_name)


def origin_of(node: ir.Node) -> ir.Node:
    """The node of the original model from which this one descends."""
    origin: ir.Node = node.meta.get(ORIGIN, node)
    return origin


def detach(draft: ir.Node) -> None:
    """Make a draft that is not used stop counting as a consumer."""
    for consumer, index, _ in outer_reads(draft):
        consumer.replace_input_with(index, None)
    draft.graph = None
