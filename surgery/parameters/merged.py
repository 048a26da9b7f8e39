"""Tells apart the small equal tensors that dynamo or tf2onnx stores once, leaving no trace but their many consumers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import onnx_ir as ir
from onnx_ir._core import Usage

from ..graph import Names, label_of, reachable
from . import roles
from .labels import Modules, are_siblings, word_for
from .weights import Weight, reads_of

_LARGEST = 1024  # numbers; dynamo merges no larger tensor
_FAR = 200  # nodes


def may_be_merged(weight: Weight) -> bool:
    if _has_merged_statistics(weight):
        return True
    if not weight.export.merges or len(weight.uses) < 2 or not weight.identity:
        return False
    return weight.tensor.size <= _LARGEST if weight.export.dynamo else weight.uniform and weight.tensor.size > 1


def _has_merged_statistics(weight: Weight) -> bool:
    """Whichever tool wrote the file: no layer's statistic is also its bias, or that of a norm with another scale."""
    if not any(map(roles.statistic_of, weight.reads)):
        return False
    kinds = {(read.idx, read.node.inputs[1]) if roles.statistic_of(read) else None for read in weight.reads}
    return len(kinds) > 1 and weight.uniform


class Unmerger:
    """A layer that is called twice reads the same matrices each time. Two layers that were merged do not."""

    def __init__(self, weights: list[Weight], modules: Modules, names: Callable[[], Names]) -> None:
        self._modules, self._names = modules, names
        matrices = [weight for weight in weights if _is_matrix(weight)]
        self._matrices = {read.node: weight.identity or _start(weight) for weight in matrices for read in weight.reads}
        # Large matrices are never merged, so layers that were copied show as equal ones under different names.
        known = {weight.identity: _start(weight) for weight in matrices if weight.identity}
        self._has_clones = len(set(known.values())) < len(known)
        self._tables = {weight.identity for weight in weights if roles.is_table(weight)}
        self._repeats = {
            name: first
            for weight in matrices
            if not (may_be_merged(weight) and self._is_cloned(weight))
            for name, first in _repeats([modules.of(read.node) for read in weight.reads]).items()
        }

    def pieces(self, weight: Weight) -> list[Weight]:
        """One weight for each layer that reads it."""
        if not may_be_merged(weight) or not (weight.uniform or self._is_cloned(weight)):
            return [weight]
        layers = _linked({use: self._marks(weight, use) for use in weight.uses})
        layers.sort(key=lambda uses: self._claim(weight, uses), reverse=True)
        others = [replace(weight, name=self._name(weight, uses), uses=uses, is_piece=True) for uses in layers[1:]]
        return [replace(weight, uses=layers[0]), *others]

    def _claim(self, weight: Weight, uses: list[Usage]) -> tuple[bool, ...]:
        """The layer with the best claim keeps the name."""
        statistic = roles.statistic_of(_first_read(uses[0]))
        is_named_so = bool(statistic) and weight.name.endswith(statistic)
        return is_named_so, self._owns(weight, uses), not (statistic or self._is_constant(weight, uses[0]))

    def _is_cloned(self, weight: Weight) -> bool:
        """Dynamo names a shared parameter after the last module that has it, and merged ones after the first."""
        if weight.identity in self._tables:
            return False
        first, *others = (self._modules.of(use.node) for use in weight.uses)
        if first:
            in_a_list = _stem(weight).startswith(f"{first}.") and all(are_siblings(first, each) for each in others)
            return in_a_list or self._owns(weight, weight.uses)
        return self._has_clones and not _is_matrix(weight)

    def _is_constant(self, weight: Weight, use: Usage) -> bool:
        """This consumer had a buffer or a constant of the same numbers, as a norm with no parameters has."""
        reads = list(reads_of([use]))
        if any(map(roles.is_renewed, reads)):
            return False
        if all(roles.fixed_role(read) or roles.is_filler(read) for read in reads):
            return True
        module, kinds = self._modules.of(reads[0].node), weight.export.kinds
        is_norm = reads[0].node.op_type in roles.NORMS
        return bool(is_norm and module and kinds) and not any(name.startswith(f"{module}.") for name in kinds)

    def _marks(self, weight: Weight, use: Usage) -> set[Hashable]:
        """Two uses that share a mark are of one parameter."""
        read = _first_read(use)
        if self._is_constant(weight, use):
            return {"constant"}
        if module := self._modules.of(read.node):
            repeat = next((name for name in self._repeats if f"{module}.".startswith(name)), "")
            return {(self._repeats.get(repeat, "") + f"{module}.".removeprefix(repeat), word_for(read))}
        if weight.tensor.size == 1 and not roles.slot_of(read):
            return {"scalar"}
        before = self._nearest(read.node, ir.Node.predecessors)
        if roles.slot_of(read) and read.node.op_type not in roles.NORMS:
            return {("bias", before)}
        if read.node.op_type == "BatchNormalization" and self._matrices.keys() & read.node.predecessors():
            return {(word_for(read), before)}  # two branches may well end in one matrix
        after = self._nearest(read.node, ir.Node.successors)
        marks: set[Hashable] = {(read.node.op_type, read.idx, *side) for side in enumerate((before, after)) if side[1]}
        return marks or {"alone"}

    def _nearest(self, start: ir.Node, neighbours: Callable[[ir.Node], Iterable[ir.Node]]) -> Hashable:
        around = reachable([start], lambda node: (each for each in neighbours(node) if each.op_type != "Shape"))
        return next((self._matrices[node] for node in itertools.islice(around, _FAR) if node in self._matrices), None)

    def _owns(self, weight: Weight, uses: list[Usage]) -> bool:
        module = self._modules.of(_first_read(uses[0]).node)
        return bool(module) and module == _stem(weight).rpartition(".")[0]

    def _name(self, weight: Weight, uses: list[Usage]) -> str:
        read = _first_read(uses[0])
        if self._is_constant(weight, uses[0]) or (weight.tensor.size == 1 and not roles.slot_of(read)):
            return self._names().fresh(f"const_{weight.name}")
        module, first = self._modules.of(read.node), self._modules.of(weight.uses[0].node)
        in_a_list = are_siblings(module, first) and _stem(weight).startswith(f"{first}.")
        if in_a_list and not _has_merged_statistics(weight):  # then the name may be of another role
            return self._names().fresh(module + _stem(weight).removeprefix(first))
        return self._names().fresh(f"{module or label_of(read.node)}.{word_for(read)}")


def _stem(weight: Weight) -> str:
    return next(iter(weight.identity), "")


def _is_matrix(weight: Weight) -> bool:
    in_product = any(read.node.op_type in roles.PRODUCTS for read in weight.reads)
    return in_product and sum(size > 1 for size in weight.shape) > 1 and not weight.uniform


def _start(weight: Weight) -> Hashable:
    return weight.shape, weight.start


def _first_read(use: Usage) -> Usage:
    return next(reads_of([use]), use)


def _repeats(modules: list[str]) -> dict[str, str]:
    """Where a list holds one module several times, the first name for each other: `layers.1.` is `layers.0.`."""
    repeats = {}
    for module in modules:
        if module != modules[0] and are_siblings(module, modules[0]):
            ours, theirs = module.split("."), modules[0].split(".")
            depth = 1 + max(index for index, part in enumerate(ours) if part != theirs[index])
            repeats[".".join(ours[:depth]) + "."] = ".".join(theirs[:depth]) + "."
    return repeats


def _linked(marks: dict[Usage, set[Hashable]]) -> list[list[Usage]]:
    """The uses, grouped so that no two groups share a mark."""
    groups: list[set[Hashable]] = []
    for own in marks.values():
        touched = [group for group in groups if group & own]
        groups = [group for group in groups if not group & own] + [own.union(*touched)]
    layers: dict[int, list[Usage]] = {}
    for use, own in marks.items():
        layers.setdefault(next(index for index, group in enumerate(groups) if group & own), []).append(use)
    return list(layers.values())
