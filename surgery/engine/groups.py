"""Groups of rules, each of which runs as one phase."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from ..errors import UsageError


@dataclass(frozen=True)
class Group:
    """A set of rules that run together. `docs/reference/rulekit.md` explains each field."""

    name: str
    _: KW_ONLY
    after: str | None = "fold"
    """The group whose phase comes just before this one."""
    repairs: bool = False
    """Its steps make the model work, so they stay even where they add a Memcpy node."""
    default: bool = True
    """Without it, the rules neither run nor report until the user names them."""
    needs_target: bool = False
    """It runs only for the targets that list it among their groups."""


# Repairs come before tidying, because folding hides what they need to see.
BUILT_IN = {
    group.name: group
    for group in (
        Group("structure", after=None, repairs=True),
        Group("user", after="structure"),
        Group("dynamic", after="user", repairs=True),
        Group("legalize", after="dynamic", repairs=True),
        Group("numerics", after="legalize", repairs=True),
        Group("clean", after="numerics"),
        Group("fold", after="clean"),
        Group("placement", after="fold", needs_target=True),
        Group("trainable", after="placement", needs_target=True),
    )
}


def in_phase_order(groups: Iterable[Group]) -> list[Group]:
    """The built-in groups and these. An added group comes before the built-in one that it displaces."""
    by_name = dict(BUILT_IN)
    for group in groups:
        if by_name.setdefault(group.name, group) != group:
            raise UsageError(f"two groups have the name '{group.name}'; rename one")

    def following(name: str | None) -> list[Group]:
        heirs = sorted((g for g in by_name.values() if g.after == name), key=lambda g: (g.name in BUILT_IN, g.name))
        return [each for heir in heirs for each in (heir, *following(heir.name))]

    ordered = following(None)
    for group in by_name.values():
        if group not in ordered:
            names = ", ".join(each.name for each in ordered)
            raise UsageError(f"the group '{group.name}' comes after '{group.after}', which is not among {names}")
    return ordered
