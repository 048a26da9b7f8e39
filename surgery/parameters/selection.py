"""Applies `--train` and `--freeze`."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir

from ..engine.parameters import matches, weights_of
from ..errors import UsageError
from ..words import some
from . import buffers, roles
from .history import History
from .ties import Family

_NEVER = {buffers.UNUSED, roles.NO_GRADIENT, buffers.QUANTIZED}


def choose(families: list[Family], train: Sequence[str], freeze: Sequence[str], history: History) -> dict[Family, str]:
    """Why each stays frozen, or nothing if it is to be trained."""
    _require_not_folded(families, train, history)
    wanted = {family for glob in train for family in _matching("--train", glob, families, history)}
    unwanted = {family for glob in freeze for family in _matching("--freeze", glob, families, history)}
    forced = {family for glob in train for family in _forced(glob, families)}
    reasons = {}
    for family in families:
        if family.first.reason and family not in forced:
            reasons[family] = family.first.reason
        elif family in unwanted:
            reasons[family] = "--freeze"
        else:
            reasons[family] = "not in --train" if train and family not in wanted else ""
    if all(reasons.values()):
        counts = ", ".join(f"{reason} ({count})" for reason, count in Counter(reasons.values()).most_common())
        why = f"every stored float tensor is frozen: {counts}" if counts else "the model stores no float tensor"
        causes = [f"nothing is left to train, as {why}", *(each.message for each in history.findings(train, freeze))]
        raise UsageError(". ".join(causes))
    return reasons


def to_keep(model: ir.Model, families: list[Family], train: Sequence[str], history: History) -> set[ir.Value]:
    """What `fix --train` leaves as it is: all that `train` would change with these globs.

    Other tools may train more, so a glob that matches no parameter keeps the initializers that it does match.
    """
    kept = {family for family in families if train and any(map(roles.is_renewed, family.first.reads))}
    others = set()
    _require_not_folded(families, train, history)
    for glob in train:
        parameters = [family for family in _matches(glob, families) if not family.first.reason]
        stored = {value for value in weights_of(model) if matches(value.name or "", glob)}
        if not parameters and not stored:
            parameters = _matching("--train", glob, families, history)
        kept.update(parameters, _named(glob, families))
        others |= {value for value in stored if value.name == glob or not parameters}
    return others.union(weight.value for family in kept for weight in family.members)


def _require_not_folded(families: list[Family], train: Sequence[str], history: History) -> None:
    for glob in train:
        if (lost := history.lost_among([glob])) and all(family.first.reason for family in _matches(glob, families)):
            raise UsageError(
                f"--train '{glob}' matches only what `surgery fix` folded or merged: {some(lost)}. "
                + history.remedy(train)
            )


def names_of(family: Family) -> list[str]:
    return [name for weight in family.members for name in (weight.name, weight.label, *(weight.origins or ())) if name]


def _matches(glob: str, families: list[Family]) -> list[Family]:
    return [family for family in families if any(matches(name, glob) for name in names_of(family))]


def _named(glob: str, families: list[Family]) -> list[Family]:
    return [family for family in families if glob in (family.first.name, *(family.first.origins or ()))]


def _matching(option: str, glob: str, families: list[Family], history: History) -> list[Family]:
    if not (found := _matches(glob, families)) and not history.lost_among([glob]):
        hints = [_hint(glob, families), *(each.message for each in history.findings([glob], ()))]
        raise UsageError(" ".join(filter(None, [f"{option} '{glob}' matches no weight of the model.", *hints])))
    return found


def _forced(glob: str, families: list[Family]) -> list[Family]:
    """A pattern passes over what is no parameter. Only a tensor's own name, in full, overrules that."""
    named = _named(glob, families)
    if any(not family.first.reason for family in named):
        return []
    for weight in (family.first for family in named):
        in_training = any(read.node.attributes.get_int("training_mode") for read in weight.reads)
        if weight.reason in _NEVER or (weight.reason == roles.STATISTICS and in_training):
            raise UsageError(f"--train '{glob}' names a tensor that cannot be trained: {weight.reason}")
    if not named and all(family.first.reason for family in _matches(glob, families)):
        first = _matches(glob, families)[0].first
        raise UsageError(
            f"--train '{glob}' matches no parameter, only the likes of {first.name} ({first.reason}). "
            "To train such a tensor all the same, give its name in full."
        )
    return named


def _hint(glob: str, families: list[Family]) -> str:
    names = list(dict.fromkeys(name for family in families if not family.first.reason for name in names_of(family)))
    wider = f"*{glob.strip('*')}*"
    if glob and any(matches(name, wider) for name in names):
        return f"A glob must match a whole name: try '{wider}'."
    near = difflib.get_close_matches(glob.replace("*", ""), names, cutoff=0.2) or names[:3]
    return f"The nearest names are {', '.join(near)}." if near else ""
