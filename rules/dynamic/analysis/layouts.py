"""The factors of a tensor's axes, in the order in which they lie in memory."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from surgery.rulekit import Size, exact_quotient, from_atom, product, terms_of

from .traced_dims import Sizes

_MOST_ANCESTORS = 400
_DEEPEST_MERGE = 3


@dataclass(frozen=True)
class Factor:
    """A part of an axis. `start` and `end` are the traced product of all that lies before it, without and with it."""

    size: Size
    axis: int
    start: int
    end: int


def ancestors(value: ir.Value | None) -> Iterator[ir.Value]:
    """The value and what it is computed from, the nearest first."""
    waiting = deque([value] if value else [])
    seen = set(waiting)
    while waiting and len(seen) < _MOST_ANCESTORS:
        yield (current := waiting.popleft())
        producer = current.producer()
        for source in producer.inputs if producer else ():
            if source is not None and source not in seen and source.const_value is None:
                seen.add(source)
                waiting.append(source)


def layout(shape: Sequence[Size], near: ir.Value | None, sizes: Sizes, depth: int = 0) -> list[Factor]:
    """The shape's factors. The Reshapes that lead to `near` tell in which order an axis holds several."""
    factors, start = [], 1
    for axis, size in enumerate(shape):
        parts = factors_of(size)
        if len(parts) > 1 or (parts and len(terms_of(parts[0])) > 1):
            parts = (depth < _DEEPEST_MERGE and _as_merged(size, near, sizes, depth)) or parts
        for part in parts:
            factors.append(Factor(part, axis, start, start := start * sizes.number(part)))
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


def _as_merged(size: Size, near: ir.Value | None, sizes: Sizes, depth: int) -> list[Size] | None:
    for value in ancestors(near):
        node = value.producer()
        if node is None or node.op_type not in ("Reshape", "Flatten"):
            continue
        if sizes.op.fact(value).shape is None or sizes.op.fact(node.inputs[0]).shape is None:
            continue
        before, after = sizes.shape(node.inputs[0]), sizes.shape(value)
        if size in after and size not in before:
            start = sizes.number(product(after[: after.index(size)]))
            factors = layout(before, node.inputs[0], sizes, depth + 1)
            if parts := _run_of(size, factors, start, start * sizes.number(size)):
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
