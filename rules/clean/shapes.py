"""Shape arithmetic and branches that the facts decide."""

from collections.abc import Hashable, Iterator, Sequence

import onnx_ir as ir

from surgery.rulekit import ANY, EXACT, GRAPH, Builder, Size, bounds, require, rule, traits

from ..common.nodes import holds_numbers, known_branch


def _gives_numbers(node: ir.Node, op: Builder) -> bool:
    return len(node.outputs) == 1 and not (fact := op.fact(node.outputs[0])).fixed and holds_numbers(fact)


def _computes_target(node: ir.Node, op: Builder) -> bool:
    return not op.fact(op.input(node, "shape")).fixed


@rule("known-size", root=ANY, effect=EXACT, screen=_gives_numbers)
def known_size(node: ir.Node, op: Builder) -> ir.Value:
    """This shape arithmetic has the same result for every input.

    It becomes a constant. Only the sizes that the model's inputs fix count as known, never stored annotations.
    """
    require(len(node.outputs) == 1 and node.op_type != "Identity", "it has several outputs, or only copies")
    fact = op.fact(node.outputs[0])
    require(fact.items is not None and not fact.fixed, "it is not shape arithmetic")
    return op.constant(op.array(node.outputs[0]))


@rule("same-size", root=GRAPH, effect=EXACT)
def same_size(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This shape arithmetic finds sizes that an earlier node already has.

    Exporters ask each layer for its batch size again. All such consumers share the first answer. Under the cuda
    target, a size on the host never stands for one on the GPU or the reverse, as that would take a copy.
    """
    on_cpu = op.placement().on_cpu if op.target.device else None
    seen: dict[Hashable, ir.Value] = {}
    for node in graph:
        for value in node.outputs:
            fact = op.fact(value)
            if fact.items is None or holds_numbers(fact):
                continue
            is_on_host = on_cpu is None or node in on_cpu or node.op_type in traits.MEASURES
            key = fact.dtype, fact.shape, fact.items, is_on_host
            only_names = node.op_type == "Identity" and value.is_graph_output()  # another one would take its place
            if key in seen and seen[key].graph is graph and seen[key].producer() is not node and not only_names:
                op.replace(value, seen[key])
                yield node
            else:
                seen[key] = value


@rule("constant-reshape-target", root="Reshape", effect=EXACT, screen=_computes_target)
def constant_reshape_target(node: ir.Node, op: Builder) -> ir.Value:
    """This Reshape computes a target that a constant can express.

    The constant has 0 where a size is copied from the input, and at most one -1, so dynamic axes stay dynamic.
    """
    x, target = node.inputs[0], op.input(node, "shape")
    require(target is not None and not op.fact(target).fixed, "the target is constant")
    items = op.fact(target).items or ()
    inferred = items.index(-1) if -1 in items else None
    return op.Reshape(x, shape=constant_target(op.shape(x), op.shape(node.outputs[0]), inferred))


def constant_target(before: Sequence[Size], after: Sequence[Size], inferred: int | None = None) -> list[int]:
    """The Reshape target that gives `after` on every run. `inferred` is the axis that has a -1 already."""
    target = []
    for axis, size in enumerate(after):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if axis < len(before) and size == before[axis] else -1)
    require(target.count(-1) <= 1, "more than one size is neither fixed nor copied")
    if -1 in target and target.index(-1) != inferred:
        others = (size for size, entry in zip(after, target, strict=True) if entry != -1)
        require(all(bounds(size)[0] > 0 for size in others), "a -1 would fail where another axis is empty")
    return target


@rule("known-condition", root="If", effect=EXACT)
def known_condition(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This If always takes the same branch.

    That branch takes its place.
    """
    return op.inline(known_branch(node, op))
