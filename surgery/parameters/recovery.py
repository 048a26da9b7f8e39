"""The steps of recovery, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..graph import Names, defined_in, graphs_of, nested
from . import roles
from .buffers import CONSTANT, reason_of
from .caveats import findings_of
from .edits import separate
from .history import history_of
from .labels import Modules, label
from .merged import Unmerger
from .records import Copy, Parameter, Parameters
from .selection import choose
from .ties import Family, families_of
from .weights import Weight, find_weights, in_reading_order


def recover(model: ir.Model, train: Sequence[str] = (), freeze: Sequence[str] = ()) -> Parameters:
    """Finds what to train, and edits `model` so that each such tensor is an initializer of its own.

    So is each running statistic that a step renews. The model's outputs do not change. If the globs are wrong,
    UsageError is raised before any edit.
    """
    names, history = _names_in(model), history_of(model)
    families = families_of(_judged_weights(model, lambda: names))
    reasons = choose(families, train, freeze, history)
    trained = [family for family in families if not reasons[family]]
    findings = [*history.findings(train, freeze), *findings_of(model, families, trained)]
    renewed = [family for family in families if any(map(roles.is_renewed, family.first.reads))]
    stored = separate(model, families, {*trained, *renewed}, names)
    frozen = {
        weight.name: reasons[family]
        for family in families
        for weight in family.members
        if reasons[family] and (weight in stored or not weight.is_piece)
    }
    return Parameters([_parameter(family, stored) for family in trained], frozen, findings)


def survey(model: ir.Model, is_quick: bool = False) -> list[Family]:
    """What `recover` would find, with no edit. `is_quick` leaves out the ties that are dear to prove."""
    return families_of(_judged_weights(model, functools.cache(lambda: _names_in(model))), is_quick)


def _names_in(model: ir.Model) -> Names:
    return Names(value.name for graph in graphs_of(model) for value in defined_in(graph))


def _judged_weights(model: ir.Model, names: Callable[[], Names]) -> list[Weight]:
    order = {node: index for index, node in enumerate(nested(model.graph))}
    modules, found = Modules(order), find_weights(model, order)
    unmerger = Unmerger(found, modules, names)
    weights = in_reading_order([piece for weight in found for piece in unmerger.pieces(weight)], order)
    label(weights, modules)
    history = history_of(model)
    constants = set(history.constants)
    for weight in weights:
        if known_as := weight.reads and history.labels.get(weight.name):
            weight.label = "" if known_as == weight.name else known_as
        else:
            weight.reason = reason_of(weight) or (CONSTANT if weight.name in constants else "")
    return weights


def _parameter(family: Family, stored: dict[Weight, ir.Value]) -> Parameter:
    first, *others = (weight for weight in family.members if weight in stored)
    flipped = family.members[first]
    copies = tuple(
        Copy(stored[each].name or "", (1, 0) if family.members[each] != flipped else None) for each in others
    )
    return Parameter(stored[first].name or "", first.shape, copies, first.label)
