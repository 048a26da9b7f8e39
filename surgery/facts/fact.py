"""What is proved about one value."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from .symbolic.sizes import Size


@dataclass(frozen=True, slots=True)
class Fact:
    """Holds on every run of the model that succeeds. `None` means unknown."""

    dtype: ir.DataType | None = None
    """The element type, if the value is a tensor."""
    shape: tuple[Size, ...] | None = None
    """A size that cannot be derived is a symbol of its own, so equal sizes always mean equal at run time."""
    items: tuple[Size, ...] | None = None
    """The flat contents of a small integer or boolean tensor."""
    constant: ir.TensorProtocol | None = None
    """The stored tensor behind an initializer or a Constant node that nobody can override or train."""
    fixed: bool = False
    """Computed from constants alone by deterministic standard operators, so the same on every run."""
    element_dtype: ir.DataType | None = None
    """The element type of the tensors inside, if the value is a sequence of tensors."""


UNKNOWN = Fact()
Shape = tuple[Size, ...]
