"""Why a target does not take a node."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Cause(enum.Enum):
    FORBIDDEN = enum.auto()
    """The user ruled the operator out."""
    UNKNOWN = enum.auto()
    """Neither ONNX, at this opset, nor the runtime has the operator."""
    CUSTOM = enum.auto()
    """The operator belongs to the user, who has a library for it."""
    SIGNATURE = enum.auto()
    """The attributes or the number of inputs are not those of this revision."""
    TYPES = enum.auto()
    """The operands break ONNX's type rules."""
    NO_KERNEL = enum.auto()
    """The runtime has no kernel for this revision of the operator."""
    NO_KERNEL_FOR_TYPE = enum.auto()
    REJECTED = enum.auto()
    """The kernel refuses these attributes."""
    MISCOMPUTED = enum.auto()
    """The kernel takes these attributes, and silently gives another result than ONNX defines."""
    OBSERVED = enum.auto()
    """The target's own runtime was run, and failed such a node."""


@dataclass(frozen=True)
class Objection:
    cause: Cause
    message: str
    """One sentence."""
    quirk: str = ""
    """For `REJECTED` and `MISCOMPUTED`, the name of the kernel's quirk."""
