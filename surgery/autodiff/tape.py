"""Walks from the loss back to the weights, and asks the table at each node."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..engine.rule import require
from ..errors import Refusal
from ..graph import ancestors, bodies_of, label_of, nested, operator_of, origin_of, reachable, sources_of, traits
from .decoding import lowered_late
from .shapes import reshape_like
from .table import ZERO, Gradient, Gradients, Site, table

# Integers carry no gradient, but these stand for floats. Ending the path there would hide a part of the gradient.
_QUANTIZERS = {"DynamicQuantizeLinear", "QuantizeLinear", "com.microsoft::QuantizeLinear"}
_READ_ONLY_SHAPES = traits.MEASURES | {"EyeLike", "RandomNormalLike", "RandomUniformLike"}


class NoDerivative(Refusal):
    """A node on the gradient's path cannot be differentiated."""

    def __init__(self, node: ir.Node, reason: str) -> None:
        super().__init__(f"{operator_of(node)} at {label_of(origin_of(node))} has no derivative: {reason}")
        self.node, self.reason = node, reason


def backward(
    op: Builder, seeds: Mapping[ir.Value, ir.Value], variables: Collection[ir.Value], fixed: Collection[ir.Value] = ()
) -> dict[ir.Value, ir.Value]:
    """Draft the gradients of `variables`, given those of some later values. One that is zero is left out.

    `variables` and `fixed` count as independent, whatever they are computed from.
    """
    nodes = ancestors(seeds, {*variables, *fixed})
    _require_none_inside(nodes, variables)
    varying = varying_in(op, nodes, variables, fixed)
    parts: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    for value, seed in seeds.items():
        parts[value].append(seed)

    def total(value: ir.Value) -> ir.Value:
        summed = functools.reduce(op.Add, parts[value])
        has_lost_rank = op.fact(summed).shape is None and op.fact(value).shape is not None
        return reshape_like(op, summed, value) if has_lost_rank else summed

    for node in reversed(nodes):
        reached = [value in parts and value in varying and value not in variables for value in node.outputs]
        if any(reached):
            with op.naming(f"{label_of(node)}/gradient"):
                gradients = [
                    total(value) if is_on else None for value, is_on in zip(node.outputs, reached, strict=True)
                ]
                for value, gradient in _through(op, node, gradients, varying):
                    parts[value].append(gradient)
    return {value: total(value) for value in variables if value in parts}


def _require_none_inside(nodes: Iterable[ir.Node], variables: Collection[ir.Value]) -> None:
    """A subgraph's own initializer is no source of the node that holds it, so its gradient would pass for zero."""
    for node in nodes:
        bodies = [body for inner in nested([node]) for body in bodies_of(inner)]
        for value in (value for body in bodies for value in body.initializers.values() if value in variables):
            raise NoDerivative(node, f"{value.name} is stored inside its subgraph, where no gradient can reach it")


def varying_in(
    op: Builder, nodes: Iterable[ir.Node], variables: Collection[ir.Value], fixed: Collection[ir.Value] = ()
) -> set[ir.Value]:
    """The values that change smoothly with the variables, given the nodes in order."""
    varying, independent = set(variables), set(fixed)
    for node in nodes:
        sources = [value for value in _read_for_contents(node) if value in varying]
        if sources:
            is_quantized = _quantizes(op, node) or not all(_is_smooth(op, value) for value in sources)
            outputs = (value for value in node.outputs if value not in independent)
            varying.update(value for value in outputs if is_quantized or _is_smooth(op, value))
    return varying


def _quantizes(op: Builder, node: ir.Node) -> bool:
    """Whether it is a quantizer, or has one in a subgraph or in a function that it calls."""

    def called(inner: ir.Node) -> Iterable[ir.Node]:
        return nested(op.model.functions.get(inner.op_identifier(), ()))

    return any(operator_of(inner) in _QUANTIZERS for inner in reachable(nested([node]), called))


def _read_for_contents(node: ir.Node) -> list[ir.Value]:
    operator = operator_of(node)
    if operator in _READ_ONLY_SHAPES:
        return []
    return sources_of(node)[:1] if operator == "CastLike" else sources_of(node)


def _is_smooth(op: Builder, value: ir.Value) -> bool:
    fact = op.fact(value)
    dtype = fact.dtype or fact.element_dtype
    return dtype is None or dtype.is_floating_point()


def _through(
    op: Builder, node: ir.Node, gradients: Sequence[ir.Value | None], varying: Collection[ir.Value]
) -> list[tuple[ir.Value, ir.Value]]:
    """What the node sends back to the values that it reads."""
    wanted = [value for value in sources_of(node) if value in varying]
    try:
        require(all(_is_smooth(op, value) for value in wanted), "it reads a quantized tensor")
        require(operator_of(node) not in _QUANTIZERS, "it makes a quantized tensor")
        if (entry := table().get(operator_of(node))) is None:
            return _through_equivalent(op, node, gradients, wanted)
        require(op.opset >= entry.since, f"its formula needs `--opset {entry.since}` or later")
        padded = [*gradients, *[None] * (entry.outputs - len(gradients))]
        site = Site(op, op.with_outputs(node, entry.outputs), padded, varying)
        return _collect(site, entry.formula(op, site))
    except NoDerivative:
        raise
    except Refusal as refusal:
        if custom := _custom_before(op, wanted, varying):
            raise NoDerivative(custom, "it is not a known operator") from None
        raise NoDerivative(node, str(refusal)) from None


def _custom_before(op: Builder, values: Iterable[ir.Value], varying: Collection[ir.Value]) -> ir.Node | None:
    """A custom operator on the path. Nothing is known of what follows it, so a later node is the first to refuse."""
    for node in ancestors(value for value in values if op.fact(value).shape is None):
        is_custom = node.domain and operator_of(node) not in table() and node.op_identifier() not in op.model.functions
        is_on_path = any(value in varying for value in sources_of(node))
        if is_custom and is_on_path and any(op.fact(value).dtype is None for value in node.outputs):
            return node
    return None


def _collect(site: Site, returned: Gradients) -> list[tuple[ir.Value, ir.Value]]:
    results: list[Gradient] = list(returned) if isinstance(returned, Sequence) else [returned]
    for index, value in enumerate(site.node.inputs):
        if value is not None and site.wants(value):
            result = results[index] if index < len(results) else None
            if result is None:
                raise Refusal(f"there is no formula for its input {site.op.revision(site.node).input(index).name}")
            if result is not ZERO:
                site.send(value, result() if callable(result) else result)
    return site.sent


def _through_equivalent(
    op: Builder, node: ir.Node, gradients: Sequence[ir.Value | None], wanted: Collection[ir.Value]
) -> list[tuple[ir.Value, ir.Value]]:
    """Differentiate the operators that the node can be written in. They compute again what the gradient needs."""
    node, outputs = lowered_late(op, node, gradients[0], wanted)
    for inner in ancestors(filter(None, outputs), set(sources_of(node))):
        doubt = f"it is written with {operator_of(inner)}, which may draw other random numbers for the gradient"
        require(op.is_deterministic(inner), doubt)
    try:
        return list(backward_from(op, zip(outputs, gradients, strict=True), wanted, sources_of(node)).items())
    except NoDerivative as inner:
        raise NoDerivative(node, f"it is written with {operator_of(inner.node)}, where {inner.reason}") from None


def backward_from(
    op: Builder,
    outputs: Iterable[tuple[ir.Value | None, ir.Value | None]],
    variables: Collection[ir.Value],
    fixed: Collection[ir.Value],
) -> dict[ir.Value, ir.Value]:
    """`backward` through a drafted copy of a body, given each of its outputs with its gradient, if it has one."""
    # A sequence has no gradient of its own, and the tensors that it was made of are out of reach from here.
    require(all(op.fact(value).element_dtype is None for value in variables), "a sequence passes into it")
    seeds: dict[ir.Value, ir.Value] = {}
    for value, gradient in outputs:
        if value and gradient:
            seeds[value] = op.Add(seeds[value], gradient) if value in seeds else gradient
    return backward(op, seeds, dict.fromkeys(variables), fixed)
