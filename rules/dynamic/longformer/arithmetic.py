"""The constants of a Longformer's attention that follow from its windows, and not from the traced length."""

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, upstream

from ..analysis.traced_dims import is_from_the_trace
from .cropping import last_residual
from .layers import Longformer

_TO_THE_END = 2**31 - 1


def window_arithmetic(op: Builder, model: Longformer) -> Iterator[ir.Node]:
    """The Slices and Pads of the layers whose numbers are within 1 of a half or a whole window."""
    if any(name in op.shapes and (name, axis) in op.traced for name, axis in model.axes):
        return  # in a static export, a length may have just such a number
    own = {reach * times + extra for reach in model.reaches for times in (0, 1, 2) for extra in (-1, 0, 1)}
    with contextlib.suppress(Refusal):
        for node in upstream([last_residual(op, model)]):
            if node.op_type in ("Pad", "Slice") and is_from_the_trace(node):
                items = (item for value in node.inputs[1:3] if value for item in op.fact(value).items or ())
                if all(abs(item) in own or abs(item) >= _TO_THE_END for item in items if isinstance(item, int)):
                    yield node
