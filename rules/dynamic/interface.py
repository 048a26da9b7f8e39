"""The inputs' shapes, as `--shape` asks for them."""

import re
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import (
    CORRECTIVE,
    EXACT,
    MODEL,
    Builder,
    Keeps,
    Refusal,
    Size,
    atoms_in,
    is_derived,
    namesakes,
    require,
    rule,
)

from ..common.annotations import Claim, annotated, claims_of
from .analysis.conditions import demands
from .analysis.traced_dims import TracedDims

_IN_TRANSIT = re.compile(r"from_\d+_to_\d+")
"""The name of an axis that is freed only to be pinned at another size."""


def _requested(model: ir.Model, op: Builder) -> list[tuple[ir.Value, tuple[int | str, ...]]]:
    shapes = require(op.shapes, "no --shape was given")
    return [(value, shapes[value.name or ""]) for value in model.graph.inputs if value.name in shapes]


@rule("free-shape", root=MODEL, effect=CORRECTIVE, keeps=Keeps.TRACED)
def free_shape(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """An input axis is fixed, and `--shape` gives it a name or another size.

    The axis becomes dynamic, and the other dynamic rules then rewrite what depended on its size.
    """
    is_changed = False
    for value, wanted in _requested(model, op):
        claims = claims_of(value) or [None for _ in wanted]
        for axis, (old, new) in enumerate(zip(claims, wanted, strict=True)):
            is_fixed = isinstance(old, int) and old >= 0
            if isinstance(old, int) and is_fixed and old != new:
                op.set_traced((value.name or "", axis), old)
            if isinstance(new, str) or (is_fixed and old != new):
                claims[axis] = new if isinstance(new, str) else f"from_{old}_to_{new}"
        op.annotate(value, value.dtype, claims)
        is_changed |= claims != claims_of(value)
    for value in _described(op) if is_changed else ():
        op.annotate(value, value.dtype, [None] * len(claims_of(value)) if value.is_graph_output() else None)
    yield model


def _described(op: Builder) -> list[ir.Value]:
    made = (value for value in annotated(op.model.graph, op) if value.producer())
    return [value for value in made if value.shape is not None and not op.fact(value).fixed]


@rule("pin-shape", root=MODEL, effect=EXACT, last=True)
def pin_shape(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """An input axis is dynamic, and `--shape` gives it a size.

    The axis becomes fixed, so that its shape arithmetic folds away.
    """
    requested = _requested(model, op)
    # With numbers for all sizes, a node that could not be repaired would no longer be reported.
    require(not op.traced or not demands(TracedDims(op), traced=True), "a node still holds a traced size")
    for limit in op.limits:
        for name, axis in namesakes(limit.axis, model.graph):
            asked = op.shapes[name][axis] if name in op.shapes else None
            if isinstance(asked, int) and not limit.admits(asked):
                op.found(f"`--shape` asks for {asked} along axis {axis} of {name}, which {limit.condition}.")
                raise Refusal(limit.why)
    for value, wanted in requested:
        op.annotate(value, value.dtype, wanted)
    yield model


@rule("output-shape", root=MODEL, effect=EXACT, last=True)
def output_shape(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The declared shapes do not say how they follow from the inputs' new sizes.

    Each size becomes a number, an input's name for it, or an expression of those names. One that depends on the data
    stays open.
    """
    require(op.shapes or op.right_at, "no axis was freed or pinned")
    dims = TracedDims(op)
    for value in _described(op):
        shape, claims = op.fact(value).shape, claims_of(value)
        if shape is not None and len(shape) == len(claims):
            op.annotate(value, value.dtype, [_claim(*pair, dims) for pair in zip(shape, claims, strict=True)])
    yield model


def _claim(size: Size, old: Claim, dims: TracedDims) -> Claim:
    if isinstance(size, int):
        return size
    plain = dims.plain(size)
    is_clamped = any(atom.kind in ("min", "max") for atom in atoms_in(size))
    if not is_derived(size if is_clamped else plain) or "[" in dims.words(plain):
        return old if isinstance(old, str) and not _IN_TRANSIT.search(old) else None
    return dims.words(size if is_clamped else plain)
