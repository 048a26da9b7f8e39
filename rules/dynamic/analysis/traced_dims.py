"""Sizes as the tracer saw them: one spelling for each, its traced number, and nodes that compute it."""

import bisect
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from surgery.rulekit import (
    Atom,
    Axis,
    Builder,
    Dim,
    Size,
    atoms_in,
    axes_in,
    from_atom,
    made_by,
    origin_of,
    product,
    require,
    terms_of,
)

T = TypeVar("T")
InputSizes = Mapping[Axis, int]
Shape = tuple[Size, ...]
Wanted = Mapping[int, Size]
"""For some axes of a tensor, the dynamic size that each should have."""
_CLAMPS = ("min", "max")
_STAND_IN = 448
"""For a size that was not traced. Common strides and windows divide it, and it fits most position tables."""


class TracedDims:
    """Made for one try of a rule. Its spellings hold near the traced sizes, so they are not facts.

    Input axes with one name are one size, and a clamp such as `min(seq, 512)` is the operand that was in force
    when the model was traced.
    """

    def __init__(self, op: Builder) -> None:
        self.op = op
        self._witnesses: dict[Size, tuple[ir.Value, int]] = {}
        """For a size that is no formula, a tensor and an axis that have it."""
        self._drafted: dict[Size, int | Dim] = {}
        self._spellings: dict[Size, Size] = {}

    @functools.cached_property
    def _inputs(self) -> dict[Axis, tuple[str, Size]]:
        """For each dynamic input axis: its name, and the size of the first axis with that name, or the sum."""
        found: dict[Axis, tuple[str, Size]] = {}
        firsts: dict[str, Size] = {}
        for value in self.op.model.graph.inputs:
            for index, size in enumerate(self.op.fact(value).shape or ()):
                if not isinstance(size, int):
                    name = getattr((value.shape or ())[index], "value", None) or str(size)
                    found[value.name or "", index] = name, firsts.setdefault(name, size)
        for axis, (name, _) in found.items():
            is_asked = name in self.op.shapes.get(axis[0], ())  # an exporter's own sums are often wrong
            if is_asked and "+" in name and all(term.isdigit() or term in firsts for term in name.split("+")):
                found[axis] = name, sum(int(term) if term.isdigit() else firsts[term] for term in name.split("+"))
        return found

    def name_of(self, axis: Axis) -> str:
        return self._inputs[axis][0]

    def dynamic(self) -> list[Size]:
        return list(dict.fromkeys(size for _, size in self._inputs.values()))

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

    def items(self, value: ir.Value | None) -> list[Size]:
        return list(map(self.plain, self.op.items(value)))

    def plain(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        if size not in self._spellings:
            terms = (product(map(self._plain_atom, atoms)) * count for atoms, count in terms_of(size))
            self._spellings[size] = sum(terms)
        return self._spellings[size]

    def _plain_atom(self, atom: Atom) -> Size:
        if atom.source in self._inputs:
            return self._inputs[atom.source][1]
        if atom.usual is not None:
            return self.plain(atom.usual)
        if not atom.operands:
            return from_atom(atom)
        operands = [self.plain(operand) for operand in atom.operands]
        if atom.kind == "//":
            return self._within_limits(operands[0] // operands[1])
        if atom.kind in _CLAMPS and not self.is_traced(from_atom(atom)):
            return from_atom(atom)
        wanted = self._atom_number(atom, {})
        in_force = [operand for operand in operands if self.number(operand) == wanted]
        return min(in_force or operands, key=lambda operand: len(list(atoms_in(operand))))

    def _within_limits(self, size: Size) -> Size:
        """A number, if the limits on an axis that was not traced leave the size no other."""
        limits = [each for each in self.op.limits if {each.axis} == axes_in(size) and each.axis not in self.op.traced]
        if not limits or not is_formula(size):
            return size
        ends = max(1, *(each.least for each in limits)), min(each.most for each in limits)
        first, last = (self.number(size, {limits[0].axis: end}) for end in ends)
        return first if first == last == 1 else size

    def number(self, size: Size, assumed: Mapping[Axis, int] | None = None) -> int:
        """The size where the inputs have the assumed sizes, else their traced ones, else a stand-in."""
        given = assumed or {}
        return sum(count * math.prod(self._atom_number(a, given) for a in atoms) for atoms, count in terms_of(size))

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
        if sums := [name for name, each in self._inputs.values() if each == size and "+" in name]:
            return sums[0]
        text = str(size)
        for axis in sorted(axes_in(size), key=lambda axis: -len(axis[0])):
            text = text.replace(f"{axis[0]}[{axis[1]}]", self.name_of(axis))
        return text

    def listed(self, shape: Iterable[Size]) -> str:
        return f"[{', '.join(map(self.words, shape))}]"

    def dim(self, size: Size) -> int | Dim:
        if size not in self._drafted:
            self._drafted[size] = self.op.dim_of(size, self._witnesses.get)
        return self._drafted[size]

    def vector(self, sizes: Iterable[Size]) -> ir.Value:
        return self.op.dims(*map(self.dim, sizes))

    def scalar(self, size: Size, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self.op.scalar(self.dim(size), dtype)

    def arange(self, size: Size) -> ir.Value:
        return self.op.arange(self.dim(size))

    def guess(
        self,
        question: str,
        options: Mapping[str, T],
        *,
        along: Iterable[Size] = (),
        outcome: Callable[[T, InputSizes], Hashable] | None = None,
        is_doubt: bool = True,
    ) -> T:
        """As `op.guess`. Options that are sizes, or collections of them, need no `outcome`.

        `along` are the sizes that the truth may follow in ways that no option lists.
        """
        distinct: dict[str, T] = {}
        for words, option in options.items():
            distinct |= {} if option in distinct.values() else {words: option}
        return self.op.guess(
            question, distinct, along=self._axes_behind(along), outcome=outcome or self._numbers, is_doubt=is_doubt
        )

    def doubt(
        self, question: str, taken: str, along: Iterable[Size], node: ir.Node | None = None, beyond: int = 0
    ) -> None:
        self.op.doubt(question, taken, along=self._axes_behind(along), node=node, beyond=beyond)

    def _axes_behind(self, sizes: Iterable[Size]) -> set[Axis] | None:
        """A size that depends on the data may follow any."""
        each = [axes_in(size) for size in sizes if not isinstance(size, int)]
        return set().union(*each) if all(each) else None

    def _numbers(self, option: Any, sizes: InputSizes) -> Hashable:
        parts = option.values() if isinstance(option, Mapping) else option
        if isinstance(parts, Iterable):
            return tuple(self._numbers(part, sizes) for part in parts)
        return None if option is None else self.number(option, sizes)

    def state_limit(self, size: Size, most: int, why: str) -> None:
        """Plan the limit on the one input axis that keeps the size within `most`."""
        axes = axes_in(size)
        require(len(axes) == 1, f"{self.words(size)} may be at most {most}, which is no limit on a single axis")
        (axis,) = axes
        longest = bisect.bisect_right(range(1, 2**31), most, key=lambda length: self.number(size, {axis: length}))
        self.op.limit(axis, longest, why)


def is_formula(size: Size) -> bool:
    """Whether plain arithmetic on the inputs' sizes gives it, with no clamp and nothing that depends on data."""
    return all(atom.kind in ("axis", "//", "broadcast", "or") for atom in atoms_in(size))


def is_from_the_trace(node: ir.Node) -> bool:
    """A constant that a rule wrote in this run means what it says, unless it came out of a function's body."""
    origin = origin_of(node)
    return origin is node or bool(origin.domain)


def is_traced_constant(value: ir.Value, consumer: ir.Node, op: Builder) -> bool:
    """The same for one operand, since a rule may copy a node and leave some of its constants as they were."""
    producer = value.producer()
    is_drafted = made_by(value) or (producer and producer.inputs and not is_from_the_trace(producer))
    return op.fact(value).fixed and (not is_drafted or bool(origin_of(consumer).domain))


def with_sizes(shape: Sequence[Size], changes: Wanted) -> Shape:
    return tuple(changes.get(axis, size) for axis, size in enumerate(shape))
