"""Follows the parameters through a run of the rules, so that `fix` does not spoil a later `train` unsaid."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..engine import Step
from ..engine.parameters import keeps_statistics
from ..graph import nested, reachable, traits
from . import roles
from .history import History, history_of
from .recovery import survey
from .selection import names_of, to_keep
from .ties import Family
from .weights import Weight, source_of

logger = logging.getLogger(__name__)

_ONLY_PRUNE = ("dead-node", "known-condition")  # what they remove had no gradient
_NO_USE = traits.CARRIES_ALL | traits.MEASURES
_LEAST_ROOM, _MOST_ROOM = 1200, 1 << 16  # bytes for the record, which may take a hundredth of the parameters' more


@dataclass(frozen=True, eq=False)
class _Known:
    """A parameter, without the numbers that were read to judge it."""

    name: str
    label: str
    names: frozenset[str]
    """All that a glob can match."""
    stored: frozenset[str]
    forms: frozenset[str]
    """The values that hold all its numbers and no others, perhaps transposed or cast."""
    reads: frozenset[tuple[ir.Node, str]]
    size: int
    is_trained: bool
    is_fresh: bool


class Watch:
    """Make it before the first step. With `train`, a wrong glob raises UsageError."""

    def __init__(self, model: ir.Model, train: Sequence[str] = ()) -> None:
        self._model, self._history = model, history_of(model)
        families = survey(model) if train else _glance(model)
        self.kept = to_keep(model, families, train, self._history)
        """What no rule may take for a constant."""
        self._before = [each for each in map(_known, families) if each.is_trained]
        self._owners = {form: each for each in reversed(self._before) for form in each.forms}
        self._bytes = sum(family.first.tensor.nbytes for family in families)
        self.apart = _apart(families) | {form: each.name for form, each in self._owners.items()}
        """By the name of a value, the parameter that it holds. Two with different answers must not become one."""

    def record(self, steps: Sequence[Step], flags: Sequence[Sequence[str]]) -> list[str]:
        """Note in the model what these steps, which are all, have changed about training it.

        Returns the lost parameters if the model looks as if it will be trained, and otherwise none.
        """
        old = self._history
        if not steps or not old.is_readable:
            return []
        after = list(map(_known, _glance(self._model)))
        spoiled, idle, derived = self._follow(steps)
        heirs = self._heirs(after)
        lost = [each for each in self._before if each in spoiled or not (each in heirs or each in idle)]
        labels = {
            new.name: each.label
            for each, new in heirs.items()
            if each not in spoiled and not (new.is_trained and each.label in new.names)
        }
        constants = [new.name for new in after if new.is_trained and derived.isdisjoint(new.stored | new.forms)]
        left = {name for new in after for name in new.stored}
        History(
            [*old.options, *map("=".join, flags)],
            list(dict.fromkeys([*old.lost, *(each.label for each in lost)])),
            {name: label for name, label in (old.labels | labels).items() if name in left},
            [name for name in (*old.constants, *constants) if name in left],
            old.unlisted,
        ).write(self._model, min(_LEAST_ROOM + self._bytes // 100, _MOST_ROOM))
        return [each.label for each in lost] if lost and _awaits_training(self._model, lost) else []

    def _heirs(self, after: Sequence[_Known]) -> dict[_Known, _Known]:
        """For each parameter that is still one tensor of its own, that tensor."""
        by_form = defaultdict(list)
        for new in after:
            for name in new.stored:
                by_form[name].append(new)
        heirs = {}
        for each in self._before:
            found = {new: None for form in sorted(each.forms) for new in by_form[form]}
            if found and all(new.size == each.size for new in found) and len(found) <= len(each.stored):
                heirs[each] = next((new for new in found if each.name in new.stored), next(iter(found)))
        claims = Counter(heirs.values())
        return {each: new for each, new in heirs.items() if claims[new] == 1}

    def _follow(self, steps: Sequence[Step]) -> tuple[set[_Known], set[_Known], set[str]]:
        """The parameters that a step folded in some place or merged, and those that it found useless.

        Also the names of the tensors that hold parameters, or were computed from some.
        """
        spoiled, idle, derived = set(), set(), set(self._owners)
        by_read = {read: each for each in self._before for read in each.reads}
        once_read = defaultdict(set)
        by_step = [(step, step._edit.rewirings) for step in steps]
        for node, old, _ in (change for _, rewirings in by_step for change in rewirings):
            once_read[node].add(old)
        for step, rewirings in by_step:
            changes = [change for change in rewirings if change[1] and change[1].name in derived]
            if not changes:
                continue
            added = list(nested(step._edit.added))
            still_read = {value for node in added for value in (*node.inputs, *once_read[node])}
            still_read.update(new for *_, new in rewirings)
            for node, old, new in changes:
                assert old is not None
                owner = by_read.get((node, old.name or "")) or self._owners.get(old.name or "")
                other = self._owners.get(new.name or "") if new else None
                if owner and other and other is not self._owners.get(old.name or "") and old.name in owner.stored:
                    spoiled |= {owner, other}
                elif new is None and old not in still_read:
                    made = [*step._edit.stored, *(each.outputs[0] for each in added if each.op_type == "Constant")]
                    derived.update(value.name or "" for value in made)
                    if owner and step.rule in _ONLY_PRUNE:
                        idle.add(owner)
                    elif owner and step._rule.group == "fold" and node.op_type not in _NO_USE:
                        spoiled.add(owner)
        return spoiled, idle, derived


def _awaits_training(model: ir.Model, lost: Sequence[_Known]) -> bool:
    """It is in training mode, or parameters still have their first numbers. A quantized one is past training."""
    is_in_training_mode = any(node.op_type == "Dropout" or keeps_statistics(node) for node in model.graph)
    is_quantized = any(map(roles.is_quantized, model.graph.initializers.values()))
    return is_in_training_mode or (any(each.is_fresh for each in lost) and not is_quantized)


def _glance(model: ir.Model) -> list[Family]:
    """Any model may come here, however broken. What is wrong with it is for the rules to say."""
    try:
        with np.errstate(all="ignore"):
            return survey(model, is_quick=True)
    except Exception as error:
        logger.debug("the parameters could not be found", exc_info=error)
        return []


def _known(family: Family) -> _Known:
    first, members = family.first, family.members
    return _Known(
        first.name,
        first.label or first.name,
        frozenset(names_of(family)),
        frozenset(weight.name for weight in members),
        frozenset(name for weight in members for name in _forms(weight)) if not first.reason else frozenset(),
        frozenset((use.node, weight.value.name or "") for weight in members for use in weight.uses),
        first.tensor.size,
        not first.reason,
        not first.reason and first.uniform,
    )


def _forms(weight: Weight) -> Iterator[str]:
    def carriers(uses: Iterable[tuple[ir.Node, int]]) -> list[ir.Value]:
        nodes = (node for node, index in uses if index == 0 and node.op_type in traits.CARRIES_ALL)
        return [value for node in nodes for value in node.outputs]

    yield weight.name
    if nearest := carriers(weight.uses):
        yield from (value.name or "" for value in reachable(nearest, lambda value: carriers(value.uses())))


def _apart(families: Sequence[Family]) -> dict[str, str]:
    """What is no parameter, but must stay apart too: a statistic that training renews, and a parameter's alias."""
    changing = [
        family for family in families if not family.first.reason or any(map(roles.is_renewed, family.first.reads))
    ]
    values = {weight.value for family in changing for weight in family.members}
    frozen = (weight for family in families if family.first.reason for weight in family.members)
    return {weight.name: weight.name for weight in frozen if values & {weight.value, source_of(weight.value)}}
