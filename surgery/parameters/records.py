"""What recovery returns."""

from __future__ import annotations

from dataclasses import dataclass

from ..engine import Finding


@dataclass(frozen=True)
class Copy:
    """A second stored tensor of a parameter. It equals `parameter.transpose(perm)`, or the parameter if no `perm`."""

    name: str
    perm: tuple[int, ...] | None


@dataclass(frozen=True)
class Parameter:
    """An initializer of the main graph. `label` is the user's name for it, where the exporter chose another."""

    name: str
    shape: tuple[int, ...]
    copies: tuple[Copy, ...] = ()
    label: str = ""


@dataclass(frozen=True)
class Parameters:
    """`frozen` says of every other stored float tensor why it is not trained."""

    trained: list[Parameter]
    frozen: dict[str, str]
    findings: list[Finding]
