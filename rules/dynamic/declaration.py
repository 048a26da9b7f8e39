"""What the rules of this group have in common."""

from collections.abc import Callable, Iterable
from typing import Any

from surgery.rulekit import CORRECTIVE, WARNING, Keeps, Rule, rule


def dynamic_rule(
    id: str, root: str | Iterable[str], keeps: Keeps = Keeps.TRACED, last: bool = False
) -> Callable[[Callable[..., Any]], Rule]:
    """It changes the outputs at other sizes than the traced ones, so it only warns unless it is asked for."""
    return rule(id, root=root, effect=CORRECTIVE, keeps=keeps, default=False, severity=WARNING, last=last)
