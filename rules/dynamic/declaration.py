"""What the rules of this group have in common."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Rule, rule


def has_traced_sizes(node: ir.Node, op: Builder) -> bool:
    return bool(op.traced)


def dynamic_rule(
    id: str,
    root: str | Iterable[str],
    keeps: Keeps = Keeps.TRACED,
    last: bool = False,
    screen: Callable[[ir.Node, Builder], object] | None = None,
) -> Callable[[Callable[..., Any]], Rule]:
    """It changes the outputs at other sizes than the traced ones, so it only warns unless it is asked for."""
    return rule(
        id, root=root, effect=CORRECTIVE, keeps=keeps, default=False, severity=WARNING, last=last, screen=screen
    )
