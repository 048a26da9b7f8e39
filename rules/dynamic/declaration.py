"""What the rules of this group have in common."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Rule, rule


def dynamic_rule(
    id: str, root: str | Iterable[str], keeps: Keeps = Keeps.TRACED, last: bool = False, only_if_asked: bool = False
) -> Callable[[Callable[..., Any]], Rule]:
    """It changes the outputs at other sizes than the traced ones, so it only warns unless it is asked for.

    With `only_if_asked` it does not even warn, since it acts on hints that a sound export may give as well.
    """
    screen = _is_asked_for if only_if_asked else None
    return rule(
        id, root=root, effect=CORRECTIVE, keeps=keeps, default=False, severity=WARNING, last=last, screen=screen
    )


def _is_asked_for(node: ir.Node, op: Builder) -> bool:
    return op.wants_dynamic
