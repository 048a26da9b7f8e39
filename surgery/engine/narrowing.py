"""The values of a model that its narrowing steps can have changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ..graph import bodies_of, nested, nodes_of, reachable, traits
from .trace import Step


@dataclass(frozen=True)
class Narrowing:
    """Values of the main graph, by name, each with the coarsest type that went into it."""

    types: frozenset[ir.DataType] = frozenset()
    results: Mapping[str, ir.DataType] = field(default_factory=dict)
    """Those that the steps' own nodes compute."""
    reached: Mapping[str, ir.DataType] = field(default_factory=dict)
    """These, and all that depend on them."""

    @property
    def is_short(self) -> bool:
        """Whether some step computes in fewer bits than float32 has."""
        return any(dtype.bitwidth < 32 for dtype in self.types)


def narrowing_of(model: ir.Model, steps: Sequence[Step]) -> Narrowing:
    """`model` is in the state after `steps`."""
    types = frozenset(step.narrows_to for step in steps if step.narrows_to)
    if not types:
        return Narrowing()
    outermost = _Outermost(model)
    results: dict[str, ir.DataType] = {}
    reached: dict[str, ir.DataType] = {}
    for dtype in sorted(types, key=lambda each: -each.mantissa_bitwidth):
        added, rewired = _changed_by(dtype, steps)
        results |= dict.fromkeys(_names(outermost(added)), dtype)
        starts = outermost(added | rewired)
        after = reachable(starts, lambda node: () if node.op_type in traits.MEASURES else outermost(node.successors()))
        reached |= dict.fromkeys(_names(after), dtype)
    return Narrowing(types, results, reached)


def _changed_by(dtype: ir.DataType, steps: Sequence[Step]) -> tuple[set[ir.Node], set[ir.Node]]:
    """The nodes that the steps to this type added and rewired. A later step that replaces one takes its place."""
    added: set[ir.Node] = set()
    rewired: set[ir.Node] = set()
    for step in steps:
        edit = step._edit
        if step.narrows_to == dtype or any(node in added or node in rewired for node in nested(edit.removed)):
            added.update(edit.added)
            rewired.update(edit.rewired)
    return added, rewired


class _Outermost:
    """For nodes of any graph, those of the main graph that are them, hold them or call them."""

    def __init__(self, model: ir.Model) -> None:
        self._main = model.graph
        self._holders: dict[ir.Graph | None, list[ir.Node]] = {}
        for node in nodes_of(model):
            called = model.functions.get(node.op_identifier())
            for graph in bodies_of(node) if called is None else [called.graph]:
                self._holders.setdefault(graph, []).append(node)

    def __call__(self, nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
        around = reachable(nodes, lambda node: self._holders.get(node.graph, ()))
        return (node for node in around if node.graph is self._main)


def _names(nodes: Iterable[ir.Node]) -> Iterator[str]:
    return (value.name for node in nodes for value in node.outputs if value.name)
