"""Sizes as the tracer saw them: one spelling for each, its traced number, and nodes that compute it."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from surgery.rulekit import (
    Atom,
    Axis,
    Builder,
    Refusal,
    Size,
    atoms_in,
    axes_in,
    from_atom,
    origin_of,
    product,
    require,
    terms_of,
)

Shape = tuple[Size, ...]
_CLAMPS = ("min", "max")
_STAND_IN = 448
"""For a size that was not traced. Common strides and windows divide it, and it fits most position tables."""


class Sizes:
    """Made for one try of a rule. Its spellings hold near the traced sizes, so they are not facts.

    Input axes with one name are one size, and a clamp such as `min(seq, 512)` is the operand that was in force
    when the model was traced.
    """

    def __init__(self, op: Builder) -> None:
        self.op = op
        self._witnesses: dict[Size, tuple[ir.Value, int]] = {}
        self._measured: dict[Size, ir.Value] = {}

    @functools.cached_property
    def _inputs(self) -> dict[Axis, tuple[ir.Value, str, Size]]:
        """For each dynamic input axis: its input, its name, and the size of the first axis with that name."""
        found: dict[Axis, tuple[ir.Value, str, Size]] = {}
        firsts: dict[str, Size] = {}
        for value in self.op.model.graph.inputs:
            for index, size in enumerate(self.op.fact(value).shape or ()):
                if not isinstance(size, int):
                    name = getattr((value.shape or ())[index], "value", None) or str(size)
                    found[value.name or "", index] = value, name, firsts.setdefault(name, size)
        return found

    def name_of(self, axis: Axis) -> str:
        return self._inputs[axis][1]

    def dynamic(self) -> list[Size]:
        return list(dict.fromkeys(size for _, _, size in self._inputs.values()))

    def freed(self) -> list[Size]:
        """The inputs' sizes whose traced number is known."""
        return list(filter(self.is_traced, self.dynamic()))

    def shape(self, value: ir.Value | None) -> Shape:
        exact = self.op.shape(value)
        shape = tuple(map(self.plain, exact))
        for axis, size in enumerate(exact):
            if value is not None and not isinstance(size, int) and not is_formula(size):
                self._witnesses.setdefault(shape[axis], (value, axis))
        return shape

    def plain(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        return sum(product(map(self._plain_atom, atoms)) * count for atoms, count in terms_of(size))

    def _plain_atom(self, atom: Atom) -> Size:
        if atom.source in self._inputs:
            return self._inputs[atom.source][2]
        if atom.usual is not None:
            return self.plain(atom.usual)
        if not atom.operands:
            return from_atom(atom)
        operands = [self.plain(operand) for operand in atom.operands]
        if atom.kind == "//":
            return operands[0] // operands[1]
        if atom.kind in _CLAMPS and not self.is_traced(from_atom(atom)):
            return from_atom(atom)
        wanted = self._atom_number(atom, {})
        in_force = [operand for operand in operands if self.number(operand) == wanted]
        return min(in_force or operands, key=lambda operand: len(list(atoms_in(operand))))

    def number(self, size: Size, assumed: Mapping[Axis, int] | None = None) -> int:
        """The size where the inputs have the assumed sizes, else their traced ones, else a stand-in."""
        terms = terms_of(size)
        return sum(
            count * math.prod(self._atom_number(atom, assumed or {}) for atom in atoms) for atoms, count in terms
        )

    def _atom_number(self, atom: Atom, assumed: Mapping[Axis, int]) -> int:
        if atom.source:
            return assumed.get(atom.source, self.op.traced.get(atom.source, _STAND_IN))
        if not atom.operands:
            return _STAND_IN if atom.usual is None else self.number(atom.usual, assumed)
        numbers = [self.number(operand, assumed) for operand in atom.operands]
        if atom.kind == "//":
            return numbers[0] // (numbers[1] or 1)
        if atom.kind == "or":
            return numbers[0] or numbers[1]
        return min(numbers) if atom.kind == "min" else max(numbers)

    def is_traced(self, size: Size) -> bool:
        """Whether the size is dynamic, and its traced number is known."""
        leaves = [atom for atom in atoms_in(size) if not atom.operands]
        return bool(leaves) and all(atom.source in self.op.traced or self.is_traced(atom.usual or 0) for atom in leaves)

    def was(self, size: Size, number: Size) -> bool:
        return self.is_traced(size) and self.number(size) == number

    def was_fixed(self, size: Size) -> bool:
        """Whether `--shape` freed it. An exporter that knew of the axis will have computed most bounds from it."""
        return any(name in self.op.shapes for name, _ in axes_in(size))

    def words(self, size: Size) -> str:
        """The size in the names that the inputs declare."""
        text = str(size)
        for axis in sorted(axes_in(size), key=lambda axis: -len(axis[0])):
            text = text.replace(f"{axis[0]}[{axis[1]}]", self.name_of(axis))
        return text

    def listed(self, shape: Iterable[Size]) -> str:
        return f"[{', '.join(map(self.words, shape))}]"

    def vector(self, sizes: Sequence[Size]) -> ir.Value:
        """Draft the sizes as one int64 tensor."""
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) == len(sizes):
            return self.op.constant(numbers)
        parts = [self._measure(size) for size in sizes]
        return parts[0] if len(parts) == 1 else self.op.Concat(*parts, axis=0)

    def scalar(self, size: Size, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        if isinstance(size, int):
            return self.op.constant(size, dtype=dtype)
        return self.cast(self.op.Squeeze(self._measure(size), axes=[0]), dtype)

    def positions(self, size: Size, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        """Draft 0, 1, ... up to the size."""
        return self.cast(self.op.Range(0, self.scalar(size), 1), dtype)

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return self.op.cast(value, dtype)

    def axis_of(self, value: ir.Value | None, axis: int) -> ir.Value:
        return self.op.Gather(self.op.Shape(value), [axis])

    def _measure(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return self.op.constant([size])
        if size not in self._measured:
            witness = self._witnesses.get(size)
            self._measured[size] = self.axis_of(*witness) if witness else self._compute(size)
        return self._measured[size]

    def _compute(self, size: Size) -> ir.Value:
        terms = []
        for atoms, count in terms_of(size):
            factors = [self._measure_atom(atom) for atom in atoms]
            if count != 1 or not atoms:
                factors.append(self._measure(count))
            terms.append(functools.reduce(self.op.Mul, factors))
        return functools.reduce(self.op.Add, terms)

    def _measure_atom(self, atom: Atom) -> ir.Value:
        if atom.source:
            return self.axis_of(self._inputs[atom.source][0], atom.source[1])
        if atom.kind == "//":
            return self.op.Div(*map(self._measure, atom.operands))
        if atom.kind in _CLAMPS:
            return self.op.node(atom.kind.title(), *map(self._measure, atom.operands)).outputs[0]
        return self.axis_of(*require(self._witnesses.get(from_atom(atom)), "one of its sizes depends on the data"))

    def state_limit(self, size: Size, most: int, why: str) -> None:
        """Plan the limit on the one input axis that keeps the size within `most`."""
        axes = axes_in(size)
        if len(axes) != 1:
            raise Refusal(f"{self.words(size)} may be at most {most}, which is no limit on a single axis")
        (axis,) = axes
        low, high = 0, 2**31
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.number(size, {axis: middle}) <= most else (low, middle)
        self.op.limit(axis, low, why)


def is_formula(size: Size) -> bool:
    """Whether plain arithmetic on the inputs' sizes gives it, with no clamp and nothing that depends on data."""
    return all(atom.kind in ("axis", "//", "broadcast", "or") for atom in atoms_in(size))


def is_from_the_trace(node: ir.Node) -> bool:
    """A constant that a rule wrote in this run means what it says, unless it came out of a function's body."""
    origin = origin_of(node)
    return origin is node or bool(origin.domain)


def with_sizes(shape: Sequence[Size], changes: Mapping[int, Size]) -> Shape:
    return tuple(changes.get(axis, size) for axis, size in enumerate(shape))
