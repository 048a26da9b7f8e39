"""Which values and nodes lie between a trained weight and an output."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator

import onnx_ir as ir

from ...facts import Facts
from ...graph import bodies_of
from .broadcasts import Broadcasts

# How many of its first inputs an operator reads for their contents, where that is not all.
_CONTENTS_READ = {"CastLike": 1, "EyeLike": 0, "RandomNormalLike": 0, "RandomUniformLike": 0, "Shape": 0, "Size": 0}
# For how many of its first inputs a builder writes a gradient, wanted or not.
_ALWAYS_DIFFERENTIATED = {"BatchNormalization": 3, "Concat": math.inf, "LayerNormalization": 3}


class GradientPath:
    """It holds for one state of the model, so it computes only what it is asked."""

    def __init__(self, model: ir.Model, facts: Facts, weights: Collection[ir.Value]) -> None:
        self.facts, self._graph = facts, model.graph
        self.broadcasts = Broadcasts(model.graph, facts)
        self._varies = dict.fromkeys(weights, True)
        self._reaches = {value: True for value in model.graph.outputs if self._is_smooth(value)}

    def varies(self, value: ir.Value | None) -> bool:
        """Whether it depends smoothly on a trained weight. It may be a draft's."""
        return value is not None and _search(value, self._varies, self._sources)

    def reaches_output(self, value: ir.Value) -> bool:
        """Whether a float output depends smoothly on it."""
        return self._is_smooth(value) and _search(value, self._reaches, self._results)

    def is_fed(self, node: ir.Node) -> bool:
        """Whether it, or one of its bodies, reads the contents of a value that varies."""
        return any(map(self.varies, _contents_read(node)))

    def matters(self, node: ir.Node) -> bool:
        """Whether a gradient passes through it. A node with bodies answers for all that is in them."""
        return node.graph is self._graph and self.is_fed(node) and any(map(self.reaches_output, node.outputs))

    def broadcast_operands(self, node: ir.Node) -> list[int]:
        """Of a node that broadcasts, the inputs that take part in that and want a gradient."""
        indices = range(2 if node.op_type == "Gemm" else 0, len(node.inputs))
        return [index for index in indices if self.varies(node.inputs[index])]

    def shared_frozen_operands(self, node: ir.Node) -> list[int]:
        """The inputs that want no gradient, and get one of the same name both here and at another consumer."""

        def gets_gradient(consumer: ir.Node, index: int) -> bool:
            return index < _ALWAYS_DIFFERENTIATED.get(consumer.op_type, 0) and self.matters(consumer)

        frozen = ((index, value) for index, value in enumerate(node.inputs) if value and not self.varies(value))
        return [
            index
            for index, value in frozen
            if gets_gradient(node, index) and any(use != (node, index) and gets_gradient(*use) for use in value.uses())
        ]

    def _is_smooth(self, value: ir.Value) -> bool:
        fact = self.facts[value]
        dtype = fact.dtype or fact.element_dtype
        return dtype is None or dtype.is_floating_point()

    def _sources(self, value: ir.Value) -> Iterator[ir.Value]:
        if (node := value.producer()) is not None and self._is_smooth(value):
            yield from reversed(list(_contents_read(node)))  # a node's own weights come last, and end the search

    def _results(self, value: ir.Value) -> Iterator[ir.Value]:
        for consumer, index in value.uses():
            if index < _CONTENTS_READ.get(consumer.op_type, index + 1):
                holder: ir.Node | None = consumer
                while holder is not None and holder.graph is not self._graph:
                    holder = None if holder.graph is None else self.facts.owner(holder.graph)
                yield from filter(self._is_smooth, holder.outputs if holder else ())


def _contents_read(node: ir.Node) -> Iterator[ir.Value]:
    yield from filter(None, node.inputs[: _CONTENTS_READ.get(node.op_type)])
    for body in bodies_of(node):
        for inner in body:
            yield from _contents_read(inner)
        yield from body.outputs


def _search(start: ir.Value, known: dict[ir.Value, bool], neighbours: Callable[[ir.Value], Iterator[ir.Value]]) -> bool:
    """Whether a value that is known to be true can be reached. All that is learnt on the way is noted."""
    if start not in known:
        known[start] = False
        trail = [(start, neighbours(start))]
        while trail:
            value = next(trail[-1][1], None)
            if value is None:
                trail.pop()
            elif value not in known:
                known[value] = False
                trail.append((value, neighbours(value)))
            elif known[value]:
                known.update((each, True) for each, _ in trail)
                break
    return known[start]
