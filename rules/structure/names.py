"""Names that stand for two things, and values that cross a scope's edge without a node."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import (
    CORRECTIVE,
    ERROR,
    EXACT,
    GRAPH,
    WARNING,
    Builder,
    Keeps,
    bodies_of,
    defined_in,
    is_implied,
    nested,
    require,
    rule,
)


@rule("duplicate-name", root=GRAPH, effect=EXACT, severity=ERROR)
def duplicate_name(graph: ir.Graph, op: Builder) -> Iterator[ir.Node | ir.Value]:
    """Two nodes or two values of one graph have the same name, as after pasting graphs together.

    The later one gets a new name, unless it is an output. A consumer keeps the latest definition before it.
    """
    ports = {*graph.inputs, *graph.outputs}
    values = sorted(defined_in(graph), key=ports.__contains__, reverse=True)
    for kind, subjects in (("nodes", list(graph)), ("values", values)):
        seen = set()
        for subject in subjects:
            if (name := subject.name) in seen and name:
                op.found(f"Two {kind} are named {name}.")
                op.rename(subject)
                yield subject
            seen.add(name)


@rule("shadowed-name", root=GRAPH, effect=EXACT, severity=WARNING)
def shadowed_name(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """A value in an If, Loop or Scan body has the name of one in an outer graph.

    ONNX forbids that, and runtimes differ on which one a consumer gets. The inner one gets a new name.
    """
    bodies = [body for node in nested(graph) for body in bodies_of(node)]
    outer = {value.name for value in defined_in(graph)} if bodies else set()
    for body in bodies:
        for value in defined_in(body):
            if value.name and value.name in outer:
                op.rename(value)
                yield value


@rule("outer-value-returned", root="Identity", effect=EXACT, severity=ERROR)
def outer_value_returned(node: ir.Node, op: Builder) -> ir.Value:
    """This branch or body returns a value of the outer graph directly, which onnxruntime refuses.

    An Identity goes in between.
    """
    require(is_implied(node), "the file has this Identity")
    own = op.Identity(node.inputs[0])
    op.rename(own)
    return own


@rule("returned-twice", root=("If", "Scan"), effect=CORRECTIVE, keeps=Keeps.MEANING, severity=WARNING)
def returned_twice(node: ir.Node, op: Builder) -> ir.Node:
    """This If's branch or Scan's body returns one value twice, and onnxruntime leaves one of the results unwritten.

    Each result gets a node of its own.
    """
    bodies = {name: op.attr(node, name) for name in ("then_branch", "else_branch", "body") if name in node.attributes}
    faulty = {name: body for name, body in bodies.items() if len(set(body.outputs)) < len(body.outputs)}
    require(faulty, "every result is another value")
    return op.copy(node, *node.inputs, **{name: _with_own_results(body, op) for name, body in faulty.items()})


def _with_own_results(old: ir.Graph, op: Builder) -> ir.Graph:
    inputs = [ir.Value(type=value.type, shape=value.shape) for value in old.inputs]
    with op.subgraph(old.name or "body", inputs) as body:
        results = [op.Identity(value) for value in op.inline(old, inputs)]
    for result, declared in zip(results, old.outputs, strict=True):
        result.type, result.shape = declared.type, declared.shape
    body.outputs.extend(results)
    return body
