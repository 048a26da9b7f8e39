"""The factors of a tensor's axes, in the order in which they lie in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from surgery.rulekit import Size, exact_quotient, from_atom, product, terms_of

from .traced_dims import TracedDims
from .walks import nearest

_DEEPEST_MERGE = 3


@dataclass(frozen=True)
class Factor:
    """A part of an axis. `start` and `end` are the traced product of all that lies before it, without and with it."""

    size: Size
    axis: int
    start: int
    end: int


def layout(shape: Sequence[Size], near: ir.Value | None, dims: TracedDims, depth: int = 0) -> list[Factor]:
    """The shape's factors. The Reshapes that lead to `near` tell in which order an axis holds several."""
    factors, start = [], 1
    for axis, size in enumerate(shape):
        parts = factors_of(size)
        if len(parts) > 1 or (parts and len(terms_of(parts[0])) > 1):
            parts = (depth < _DEEPEST_MERGE and _as_merged(size, near, dims, depth)) or parts
        for part in parts:
            factors.append(Factor(part, axis, start, start := start * dims.number(part)))
    return factors


def factors_of(size: Size) -> list[Size]:
    """The factors that its spelling shows. The number comes last, as heads do after the batch."""
    terms = terms_of(size)
    if isinstance(size, int):
        return [size]
    parts: list[Size] = []
    for atom in terms[0][0]:
        if (rest := exact_quotient(size, from_atom(atom))) is not None:
            parts.append(from_atom(atom))
            size = rest
    number = math.gcd(*(count for _, count in terms))
    return [part for part in (*parts, size // number, number) if part != 1]


def _as_merged(size: Size, near: ir.Value | None, dims: TracedDims, depth: int) -> list[Size] | None:
    for node in (node for node in nearest(near) if node.op_type in ("Flatten", "Reshape")):
        x, reshaped = node.inputs[0], node.outputs[0]
        if dims.op.fact(reshaped).shape is None or dims.op.fact(x).shape is None:
            continue
        before, after = dims.shape(x), dims.shape(reshaped)
        if size in after and size not in before:
            start = dims.number(product(after[: after.index(size)]))
            factors = layout(before, x, dims, depth + 1)
            if parts := _run_of(size, factors, start, start * dims.number(size)):
                return parts
    return None


def _run_of(size: Size, factors: list[Factor], start: int, end: int) -> list[Size] | None:
    """The factors that make up `size`, which lies between these two products."""
    parts: list[Size] = []
    rest = size
    for factor in factors:
        if isinstance(factor.size, int):
            low, high = max(start, factor.start), min(end, factor.end)
            part: Size = high // low if high > low else 1
        else:
            part = factor.size if start <= factor.start and factor.end <= end else 1
        if part != 1 and (quotient := exact_quotient(rest, part)) is not None:
            parts.append(part)
            rest = quotient
    return parts if rest == 1 else None
