"""The inputs' shapes, as `--shape` asks for them."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, EXACT, MODEL, Builder, Keeps, require, rule

from ..structure.annotations import claims_of


def _requested(model: ir.Model, op: Builder) -> list[tuple[ir.Value, tuple[int | str, ...]]]:
    shapes = require(op.shapes, "no --shape was given")
    return [(value, shapes[value.name or ""]) for value in model.graph.inputs if value.name in shapes]


@rule("free-shape", root=MODEL, effect=CORRECTIVE, keeps=Keeps.TRACED)
def free_shape(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """An input axis is fixed, and `--shape` gives it a name or another size.

    The axis becomes dynamic, and the other dynamic rules then rewrite what depended on its size.
    """
    for value, wanted in _requested(model, op):
        claims = claims_of(value) or [None for _ in wanted]
        for axis, (old, new) in enumerate(zip(claims, wanted, strict=True)):
            is_fixed = isinstance(old, int) and old >= 0
            if isinstance(old, int) and is_fixed and old != new:
                op.set_traced((value.name or "", axis), old)
            if isinstance(new, str) or (is_fixed and old != new):
                claims[axis] = new if isinstance(new, str) else f"from_{old}_to_{new}"
        op.annotate(value, value.dtype, claims)
    yield model


@rule("pin-shape", root=MODEL, effect=EXACT, last=True)
def pin_shape(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """An input axis is dynamic, and `--shape` gives it a size.

    The axis becomes fixed, so that its shape arithmetic folds away.
    """
    for value, wanted in _requested(model, op):
        op.annotate(value, value.dtype, wanted)
    yield model
