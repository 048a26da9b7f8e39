"""Which equal tensors are one parameter, and which are several that happen to have the same numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import onnx_ir as ir

from ..engine.likeness import Contents
from . import contents, roles
from .labels import are_siblings
from .weights import Weight, source_of

_LARGEST_CROWD = 64  # each is compared with each other


@dataclass(eq=False)
class Family:
    """One parameter: each weight that holds it, and whether that is the transpose of the first."""

    members: dict[Weight, bool]
    guessed: bool = False  # the file does not prove that the members are one
    rivals: list[Weight] = field(default_factory=list)  # equal, but taken for other parameters

    @property
    def first(self) -> Weight:
        return next(iter(self.members))


class _Verdict(NamedTuple):
    same: bool
    sure: bool = True


def families_of(weights: list[Weight], is_quick: bool = False) -> list[Family]:
    """In the order of `weights`. With `is_quick`, transposes, fresh tensors and large crowds are taken for several."""
    candidates = [weight for weight in weights if not weight.reason]
    if is_quick:
        starts = {weight: (weight.shape, weight.start[:32]) for weight in candidates if not weight.uniform}
        crowds = Counter(starts.values())
        candidates = [weight for weight, start in starts.items() if 1 < crowds[start] <= _LARGEST_CROWD]
    judge, judged = _Judge(weights, candidates), set(candidates)
    families = [Family({weight: False}) for weight in weights if weight not in judged]
    for equals in judge.equals:
        families += judge.divide(equals)
    order = {weight: index for index, weight in enumerate(weights)}
    return sorted(families, key=lambda family: order[family.first])


class _Judge:
    def __init__(self, weights: list[Weight], candidates: list[Weight]) -> None:
        self._contents = Contents()
        self._by_value = {weight.value: weight for weight in weights if not weight.is_piece}
        self.equals = self._group(candidates)
        # A whole network is there twice, as a teacher and its student are, if layers of two names have one content.
        self._has_twins = any(map(_are_twins, self.equals))

    def _group(self, weights: list[Weight]) -> list[dict[Weight, bool]]:
        """Those equal bit for bit, each with whether it is transposed. Only those that begin alike are read."""
        alike: dict[Hashable, list[dict[Weight, bool]]] = {}
        # The user's own name, and a tensor that is really stored, come first.
        for weight in sorted(weights, key=lambda each: (not each.named, each.is_piece, each.is_alias)):
            key = weight.tensor.dtype, tuple(sorted(weight.shape)), weight.head[0].tobytes(), weight.uniform
            groups = alike.setdefault(key, [])
            for group in groups:
                if (transposed := self._layout(next(iter(group)), weight)) is not None:
                    group[weight] = transposed
                    break
            else:
                groups.append({weight: False})
        return [group for groups in alike.values() for group in groups]

    def _layout(self, first: Weight, second: Weight) -> bool | None:
        if self._equal(first, second):
            return False
        if len(first.shape) != 2 or first.shape != second.shape[::-1]:
            return None
        column = first.head[:: first.shape[1]]
        if (column != second.head[: column.size]).any():
            return None
        return contents.are_transposes(first.tensor, second.tensor) or None

    def _equal(self, first: Weight, second: Weight) -> bool:
        if first.shape != second.shape:
            return False
        return first.tensor is second.tensor or self._contents.key(first.tensor) == self._contents.key(second.tensor)

    def divide(self, equals: dict[Weight, bool]) -> list[Family]:
        families: list[Family] = []
        for weight, transposed in equals.items():
            nearest = sorted(families, key=lambda family: -_kinship(family.first, weight))
            verdicts = {family: self._against(family, weight, equals) for family in nearest}
            home = next((family for family, verdict in verdicts.items() if verdict == _Verdict(True)), None)
            home = home or next((family for family, verdict in verdicts.items() if verdict.same), None)
            if home:
                home.members[weight] = transposed != equals[home.first]
                home.guessed |= not verdicts[home].sure
            else:
                rivals = [family.first for family, verdict in verdicts.items() if not verdict.sure]
                families.append(Family({weight: False}, rivals=rivals))
        return families

    def _against(self, family: Family, weight: Weight, equals: dict[Weight, bool]) -> _Verdict:
        verdicts = [self._compare(member, weight, equals) for member in family.members]
        return _Verdict(True) if _Verdict(True) in verdicts else verdicts[0]

    def _compare(self, first: Weight, second: Weight, equals: dict[Weight, bool]) -> _Verdict:
        if first.name == second.name or second.name.startswith(f"{first.name}/"):
            return _Verdict(True)  # in both branches of an If, or TensorFlow's `kernel/read`
        if first.identity and first.identity == second.identity:
            return _Verdict(True)
        if first.is_piece or second.is_piece:
            return _Verdict(False)
        both_named = bool(first.identity and second.identity)
        if first.uniform:
            return _Verdict(not both_named and self._same_layer(first, second))
        if _is_vocabulary(first, equals) and _is_vocabulary(second, equals):
            twins = self._has_twins and roles.is_table(first) and roles.is_table(second)
            return _Verdict(not twins, sure=not twins)
        if both_named:
            return _Verdict(False, sure=first.export.dynamo)  # dynamo gives a tied parameter one name
        if self._same_layer(first, second) or (first.module and first.module == second.module):
            return _Verdict(True)
        return _Verdict(not self._are_clones(first, second, equals[first] != equals[second]), sure=False)

    def _same_layer(self, first: Weight, second: Weight) -> bool:
        """Two calls of one layer have the same bias, or the same node of the same module."""
        bias = self._bias_of(first)
        if bias and bias is self._bias_of(second) and not (bias.export.merges and bias.uniform):
            return True
        if first.module and second.module:
            return first.module == second.module and _leaf(first) == _leaf(second)
        return not first.uniform and not bias and _is_alias_of(second, first) and not self._has_twins

    def _are_clones(self, first: Weight, second: Weight, transposed: bool) -> bool:
        """A layer is copied with its bias and in its layout, where a tie shares the matrix alone."""
        ours, theirs = self._bias_of(first), self._bias_of(second)
        if transposed:
            return False
        if ours and theirs:
            return self._equal(ours, theirs) or not _is_alias_of(second, first)
        return are_siblings(first.module, second.module) or self._has_twins or not _is_alias_of(second, first)

    def _bias_of(self, weight: Weight) -> Weight | None:
        value = roles.bias_beside(weight.reads[0])
        found = (self._by_value.get(each) for each in (value, source_of(value)) if each)
        return next((each for each in found if each), None)


def _are_twins(equals: dict[Weight, bool]) -> bool:
    layers = [each for each in equals if each.identity and not each.uniform and not _is_vocabulary(each, equals)]
    return len({each.identity for each in layers}) > 1


def _is_vocabulary(weight: Weight, equals: dict[Weight, bool]) -> bool:
    """An embedding, or a matrix that equals one and so can only be the output layer tied to it."""
    return roles.is_table(weight) or (
        any(read.node.op_type in roles.PRODUCTS for read in weight.reads) and any(map(roles.is_table, equals))
    )


def _is_alias_of(weight: Weight, other: Weight) -> bool:
    return source_of(weight.value) is source_of(other.value)


def _leaf(weight: Weight) -> str:
    node: ir.Node = weight.reads[0].node
    return (node.name or "").rpartition("/")[2]


def _kinship(first: Weight, second: Weight) -> int:
    """How much of their paths they share. A student's output layer belongs with the student's embedding."""
    paths = ((each.module or each.label or each.name).split(".") for each in (first, second))
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*paths, strict=False))))
