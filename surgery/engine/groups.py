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
    after: str | Group = "fold"
    """The phase that an added group follows: the name of a built-in group, or another added `Group`."""
    repairs: bool = False
    """Its steps make the model work, so they stay even where they add a Memcpy node."""
    default: bool = True
    """Without it, the rules neither run nor report until the user names them."""
    needs_target: bool = False
    """It runs only for the targets that list it among their groups."""


# In the order of their phases. Repairs come before tidying, because folding hides what they need to see.
BUILT_IN = {
    group.name: group
    for group in (
        Group("structure", repairs=True),
        Group("user"),
        Group("dynamic", repairs=True),
        Group("legalize", repairs=True),
        Group("numerics", repairs=True),
        Group("clean"),
        Group("fold"),
        Group("fast", default=False),
        Group("placement", needs_target=True),
        Group("trainable", needs_target=True),
    )
}


def in_phase_order(groups: Iterable[Group]) -> list[Group]:
    """The built-in groups and these. Added groups that follow the same one go by name."""
    by_name = dict(BUILT_IN)
    for group in groups:
        if by_name.setdefault(group.name, group) != group:
            raise UsageError(f"two groups have the name '{group.name}'; rename one")
    return sorted(by_name.values(), key=_place)


def _place(group: Group) -> tuple[int | str, ...]:
    if group.name in BUILT_IN:
        return (list(BUILT_IN).index(group.name),)
    earlier = group.after if isinstance(group.after, Group) else BUILT_IN.get(group.after)
    if earlier is None:
        raise UsageError(f"the group '{group.name}' must come after a Group, or after one of {', '.join(BUILT_IN)}")
    return *_place(earlier), group.name
