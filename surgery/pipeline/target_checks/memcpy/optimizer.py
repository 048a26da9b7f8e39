"""The graph that a default session places: the model after the runtime's basic optimizations.

The later optimizations come after placement, and fuse only nodes that are on one side.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable

import onnx
import onnx.inliner
import onnx_ir as ir
from onnx import helper

from ....graph import protos
from ....runtime import Failure, Runner

_TAG = "surgery tag "


def as_optimized(model: ir.Model, expanded: Collection[str], runner: Runner) -> ir.Model | None:
    """`None` if the runtime refuses the model. Large tensors have no data.

    The optimizer ends by replacing the operators in `expanded` with their bodies, because the CPU has no kernel for
    them. The CUDA provider is offered them whole, so they are put back.
    """
    given = runner.stage.freeze(model)
    if expanded and given.functions:
        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            functions, given = given.functions, onnx.inliner.inline_local_functions(given)
            given.functions.extend(functions)  # their presence changes when the runtime expands other operators
    was_read = _reads(given.graph.node, given.graph)
    calls = _tag_calls(given, expanded)
    optimized = runner.optimize(given)
    if isinstance(optimized, Failure):
        return None
    for graph in protos.all_of(onnx.GraphProto, optimized.graph)[::-1] if calls else ():
        tagged = {node.input[1]: node.input[0] for node in graph.node if _is_tag(node)}
        results = [tagged.get(tag, "") for at, call in enumerate(calls) for tag in _tags(at, call)[len(call.input) :]]
        nodes = _with_calls(graph, calls, tagged)
        kept = onnx.GraphProto(node=_without_unread(nodes, graph, [name for name in results if was_read[name]]))
        graph.ClearField("node")
        graph.MergeFrom(kept)
    return runner.stage.thaw(optimized)


def _tags(number: int, call: onnx.NodeProto) -> list[str]:
    return [name and f"{_TAG}{number} {index}" for index, name in enumerate([*call.input, *call.output])]


def _tag_calls(model: onnx.ModelProto, operators: Collection[str]) -> list[onnx.NodeProto]:
    """Give each value of each call a consumer that no optimization removes, to show what the value has become."""
    calls: list[onnx.NodeProto] = []
    for graph in protos.all_of(onnx.GraphProto, model.graph) if operators else ():
        for index, node in enumerate(list(graph.node)):
            node.name = node.name or f"{node.op_type} {index}"  # the nodes of an operator's body have no names
            if node.op_type not in operators or node.domain:
                continue
            for tag, name in zip(_tags(len(calls), node), [*node.input, *node.output], strict=True):
                if tag:
                    model.graph.input.append(helper.make_tensor_value_info(tag, onnx.TensorProto.INT64, [None]))
                    graph.node.append(helper.make_node("Reshape", [name, tag], [f"{tag} read"], tag))
            calls.append(node)
    return calls


def _with_calls(graph: onnx.GraphProto, calls: list[onnx.NodeProto], tagged: dict[str, str]) -> list[onnx.NodeProto]:
    """The graph's nodes, without the tags and with the calls in place of their bodies."""
    from_bodies = {name for node in graph.node if not node.name for name in node.output}
    nodes = [node for node in graph.node if not _is_tag(node) and node.name]
    for number, call in enumerate(calls):
        names = [tagged.get(tag, "") for tag in _tags(number, call)]
        inputs, outputs = names[: len(call.input)], names[len(call.input) :]
        if from_bodies.intersection(outputs):
            from_bodies.difference_update(outputs)  # equal calls have become one
            nodes.append(helper.make_node(call.op_type, inputs, outputs, call.name))
            nodes[-1].attribute.extend(call.attribute)
    read = _reads(nodes, graph)
    for node in reversed(graph.node):  # keep the bodies that were not foreseen
        if not node.name and any(name in read and name in from_bodies for name in node.output):
            nodes.append(node)
            read.update(node.input)
    return nodes


def _without_unread(nodes: list[onnx.NodeProto], graph: onnx.GraphProto, names: list[str]) -> list[onnx.NodeProto]:
    """When the optimizer folds a Shape, it removes what only that Shape read. A tag keeps it from doing so."""
    kept, read = dict(enumerate(nodes)), _reads(nodes, graph)
    producers = protos.producers_in(nodes)
    while names:
        index = producers.get(names.pop())
        if index in kept and index is not None and not any(read[name] for name in kept[index].output):
            sources = list(filter(None, kept.pop(index).input))
            read.subtract(sources)
            names += sources
    return list(kept.values())


def _reads(nodes: Iterable[onnx.NodeProto], graph: onnx.GraphProto) -> Counter[str]:
    """How often each value is read by the nodes, in their subgraphs, or as an output of the graph."""
    read = Counter(name for node in nodes for name in protos.sources_of(node))
    return read + Counter(value.name for value in graph.output)


def _is_tag(node: onnx.NodeProto) -> bool:
    return node.op_type == "Reshape" and node.input[-1].startswith(_TAG)
