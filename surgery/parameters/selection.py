"""Applies `--train` and `--freeze`."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Sequence

from ..engine.parameters import matches
from ..errors import UsageError
from . import buffers, roles
from .ties import Family

_NEVER = {buffers.UNUSED, roles.NO_GRADIENT, buffers.QUANTIZED}


def choose(families: list[Family], train: Sequence[str], freeze: Sequence[str]) -> dict[Family, str]:
    """Why each stays frozen, or nothing if it is to be trained."""
    wanted = {family for glob in train for family in _matching("--train", glob, families)}
    unwanted = {family for glob in freeze for family in _matching("--freeze", glob, families)}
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
        raise UsageError(f"nothing is left to train, as {why}")
    return reasons


def _names_of(family: Family) -> list[str]:
    return [name for weight in family.members for name in (weight.name, weight.label, *(weight.origins or ())) if name]


def _matching(option: str, glob: str, families: list[Family]) -> list[Family]:
    found = [family for family in families if any(matches(name, glob) for name in _names_of(family))]
    if not found:
        raise UsageError(f"{option} '{glob}' matches no weight of the model. {_hint(glob, families)}".strip())
    return found


def _forced(glob: str, families: list[Family]) -> list[Family]:
    """A pattern passes over what is no parameter. Only a tensor's own name, in full, overrules that."""
    named = [family for family in families if glob in (family.first.name, *(family.first.origins or ()))]
    if any(not family.first.reason for family in named):
        return []
    for weight in (family.first for family in named):
        in_training = any(read.node.attributes.get_int("training_mode") for read in weight.reads)
        if weight.reason in _NEVER or (weight.reason == roles.STATISTICS and in_training):
            raise UsageError(f"--train '{glob}' names a tensor that cannot be trained: {weight.reason}")
    if not named and all(family.first.reason for family in _matching("--train", glob, families)):
        first = _matching("--train", glob, families)[0].first
        raise UsageError(
            f"--train '{glob}' matches no parameter, only the likes of {first.name} ({first.reason}). "
            "To train such a tensor all the same, give its name in full."
        )
    return named


def _hint(glob: str, families: list[Family]) -> str:
    names = list(dict.fromkeys(name for family in families if not family.first.reason for name in _names_of(family)))
    wider = f"*{glob.strip('*')}*"
    if glob and any(matches(name, wider) for name in names):
        return f"A glob must match a whole name: try '{wider}'."
    near = difflib.get_close_matches(glob.replace("*", ""), names, cutoff=0.2) or names[:3]
    return f"The nearest names are {', '.join(near)}." if near else ""
