"""Where a mask constant ends up, and whether anything there could tell a finite one from infinity."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.rulekit import Builder, bodies_of, nested, nodes_of, operator_of, reachable, traits

from .mask_sources import FOLLOWED, Mask, tensor_of

# The input that each operator exponentiates.
SOFTMAXES = {"Softmax": 0, "LogSoftmax": 0, "com.microsoft::Attention": 5, "com.microsoft::MultiHeadAttention": 5}
SINKS = SOFTMAXES | {"Attention": 3}
_EXTREMES = {"ArgMax", "ArgMin", "Clip", "Max", "MaxPool", "ReduceMax", "ReduceMin", "TopK"}
RANKING = traits.COMPARISONS | _EXTREMES | {"IsInf", "IsNaN"}


@dataclass
class Fate:
    sinks: dict[ir.Node, None] = field(default_factory=dict)
    meant: str | None = None
    """Why the value is wanted as it is."""
    unknown: str | None = None
    """Why it is not proved that the value may change."""


def scores_of(sink: ir.Node) -> ir.Value | None:
    slot = SINKS[operator_of(sink)]
    return sink.inputs[slot] if slot < len(sink.inputs) else None


def fate_of(mask: Mask, op: Builder) -> Fate:
    fate, seen = Fate(), set()
    stack = [(mask.value, mask.consumer)]
    while stack:
        value, consumer = stack.pop()
        for result in _passed_on(value, consumer, fate, op):
            if result not in seen:
                seen.add(result)
                stack += [(result, each) for each in (*result.consumers(), *[None] * result.is_graph_output())]
    return fate


def _passed_on(value: ir.Value, consumer: ir.Node | None, fate: Fate, op: Builder) -> Iterator[ir.Value]:
    if consumer is None:
        outer = list(_returned_as(value, op))
        fate.meant = fate.meant or (None if outer else "it reaches an output")
        yield from outer
        return
    operator = operator_of(consumer)
    reads_no_elements = operator in traits.MEASURES or (operator == "CastLike" and consumer.inputs[0] != value)
    if operator in SINKS and scores_of(consumer) is value:
        fate.sinks[consumer] = None
        yield from consumer.outputs if operator == "LogSoftmax" else ()  # which keeps -inf
    elif reads_no_elements or _only_tests_for_zero(consumer, op):
        return
    elif operator in FOLLOWED and value in consumer.inputs[FOLLOWED[operator]] and _gives_floats(consumer, op):
        yield from consumer.outputs
    elif operator in RANKING:
        fate.meant = f"it also reaches {operator}, which can tell the difference"
    elif operator != "Exp" or not fate.sinks:
        fate.unknown = f"it also reaches {operator}, whose result might change"


def _gives_floats(node: ir.Node, op: Builder) -> bool:
    dtype = op.fact(node.outputs[0]).dtype
    return dtype is not None and dtype.is_floating_point()


def _only_tests_for_zero(node: ir.Node, op: Builder) -> bool:
    """transformers joins a causal and a padding mask by `causal + padding == 0`."""
    if node.op_type == "Equal":
        tensors = (tensor_of(value, op) for value in node.inputs if value)
        return any(tensor is not None and tensor.size == 1 and not tensor.numpy().any() for tensor in tensors)
    return node.op_type == "Cast" and op.fact(node.outputs[0]).dtype == ir.DataType.BOOL


def _owner(graph: ir.Graph | None, op: Builder) -> ir.Node | None:
    return None if graph is op.model.graph else next((n for n in nodes_of(op.model) if graph in bodies_of(n)), None)


def _returned_as(value: ir.Value, op: Builder) -> Iterator[ir.Value]:
    """The outputs of the If whose branch returns the value."""
    if value.graph is not None and (owner := _owner(value.graph, op)) and operator_of(owner) == "If":
        yield from (outer for inner, outer in zip(value.graph.outputs, owner.outputs, strict=True) if inner is value)


def is_guarded(sinks: list[ir.Node], op: Builder) -> bool:
    """Whether fully masked rows already have a result: Attention gives zeros, and so does a later test for NaN."""
    return any(operator_of(sink) == "Attention" for sink in sinks) or reaches_nan_test(sinks, op)


def reaches_nan_test(nodes: list[ir.Node], op: Builder) -> bool:
    def successors(node: ir.Node) -> Iterator[ir.Node]:
        yield from (each for each in node.successors() if each.op_type not in traits.MEASURES)
        yield from op.model.functions.get(node.op_identifier(), ())
        if any(value.is_graph_output() for value in node.outputs):
            yield from callers_of(node.graph, op)

    return any(map(_tests_for_nan, nested(reachable(nodes, successors))))


def function_of(graph: ir.Graph | None, op: Builder) -> ir.Function | None:
    return next((function for function in op.model.functions.values() if function.graph is graph), None)


def callers_of(graph: ir.Graph | None, op: Builder) -> list[ir.Node]:
    """The nodes that run a subgraph or a local function."""
    if (function := function_of(graph, op)) is not None:
        return [node for node in nodes_of(op.model) if node.op_identifier() == function.identifier()]
    return [owner] if (owner := _owner(graph, op)) else []


def _tests_for_nan(node: ir.Node) -> bool:
    if node.op_type == "Less" and node.inputs[0] and _is_joined_or_negated(node):
        # `x < 1 or x > 0`, or the negation of each: a forbidden IsNaN becomes that.
        return any(other.op_type == "Greater" and _is_joined_or_negated(other) for other in node.inputs[0].consumers())
    return node.op_type == "IsNaN" or (node.op_type == "Equal" and node.inputs[0] is node.inputs[1])


def _is_joined_or_negated(comparison: ir.Node) -> bool:
    return any(user.op_type in ("Or", "Not") for user in comparison.successors())
