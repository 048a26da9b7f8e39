"""Tells apart the small equal tensors that dynamo stores once, leaving no trace but their many readers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from ..engine import label_of
from ..engine.names import Names
from . import roles
from .labels import Modules, word_for
from .weights import Weight, reads_of

_LARGEST = 1024  # numbers; dynamo merges no larger tensor
_FAR = 200  # nodes


def may_be_merged(weight: Weight) -> bool:
    mergeable = weight.exporter == "dynamo" and weight.tensor.size <= _LARGEST and len(weight.uses) > 1
    return mergeable and (weight.named or bool(weight.origins))


class Unmerger:
    """A layer that is called twice reads the same matrices each time. Two layers that were merged do not."""

    def __init__(self, weights: list[Weight], modules: Modules, names: Names) -> None:
        self._modules, self._names = modules, names
        self._matrices = {
            read.node: (weight.tensor.size, weight.head.tobytes()) if weight.tensor.size > _LARGEST else weight
            for weight in weights
            if sum(size > 1 for size in weight.shape) > 1
            for read in weight.reads
            if read.node.op_type in roles.PRODUCTS and not weight.uniform
        }

    def pieces(self, weight: Weight) -> list[Weight]:
        """One weight for each layer that reads it. Only fresh tensors are likely to be equal by chance."""
        if not may_be_merged(weight) or not weight.uniform:
            return [weight]
        layers = _linked({use: self._marks(weight, use) for use in weight.uses})
        layers.sort(key=lambda uses: (not self._owns(weight, uses), _is_constant(uses[0])))
        others = [replace(weight, name=self._name(weight, uses), uses=uses) for uses in layers[1:]]
        return [replace(weight, uses=layers[0]), *others]

    def _marks(self, weight: Weight, use: ir.Usage) -> set[Hashable]:
        """Two uses that share a mark are of one parameter."""
        read = _first_read(use)
        if _is_constant(use):
            return {"constant"}
        if module := self._modules.of(read.node):
            return {(module, word_for(read))}
        if weight.tensor.size == 1 and not roles.slot_of(read):
            return {"scalar"}
        before = self._nearest(read.node, ir.Node.predecessors)
        if roles.slot_of(read) and read.node.op_type not in roles.NORMS:
            return {("bias", before)}
        after = self._nearest(read.node, ir.Node.successors)
        marks: set[Hashable] = {(read.node.op_type, read.idx, *side) for side in enumerate((before, after)) if side[1]}
        return marks or {"alone"}

    def _nearest(self, start: ir.Node, neighbours: Callable[[ir.Node], Iterable[ir.Node]]) -> Hashable:
        return next((self._matrices[node] for node in _around(start, neighbours) if node in self._matrices), None)

    def _owns(self, weight: Weight, uses: list[ir.Usage]) -> bool:
        module = self._modules.of(_first_read(uses[0]).node)
        return bool(module) and module == (weight.origins or [weight.name])[0].rpartition(".")[0]

    def _name(self, weight: Weight, uses: list[ir.Usage]) -> str:
        read = _first_read(uses[0])
        if _is_constant(uses[0]) or (weight.tensor.size == 1 and not roles.slot_of(read)):
            return self._names.fresh(f"const_{weight.name}")
        word = weight.name.rpartition(".")[2] if weight.named and not roles.slot_of(read) else word_for(read)
        return self._names.fresh(f"{self._modules.of(read.node) or label_of(read.node)}.{word}")


def _first_read(use: ir.Usage) -> ir.Usage:
    return next(reads_of([use]), use)


def _is_constant(use: ir.Usage) -> bool:
    return all(roles.fixed_role(read) or roles.is_filler(read) for read in reads_of([use]))


def _around(start: ir.Node, neighbours: Callable[[ir.Node], Iterable[ir.Node]]) -> Iterator[ir.Node]:
    """The nodes in one direction, nearest first."""
    queue, seen = deque([start]), {start}
    while queue and len(seen) < _FAR:
        yield (node := queue.popleft())
        fresh = [each for each in neighbours(node) if each not in seen and each.op_type != "Shape"]
        seen.update(fresh)
        queue += fresh


def _linked(marks: dict[ir.Usage, set[Hashable]]) -> list[list[ir.Usage]]:
    """The uses, grouped so that no two groups share a mark."""
    groups: list[set[Hashable]] = []
    for own in marks.values():
        touched = [group for group in groups if group & own]
        groups = [group for group in groups if not group & own] + [own.union(*touched)]
    layers: dict[int, list[ir.Usage]] = {}
    for use, own in marks.items():
        layers.setdefault(next(index for index, group in enumerate(groups) if group & own), []).append(use)
    return list(layers.values())
