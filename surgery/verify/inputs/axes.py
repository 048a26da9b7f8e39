"""What each axis of each input is, and its size under a plan."""

import ast
import contextlib
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum

import onnx_ir as ir

from .hints import required_sizes
from .plans import Plan
from .roles import Input, Role

Axis = int | str | tuple["Axis", "Axis"]  # A size, a name or formula, or the sum of two axes.
Shapes = dict[ir.Value, tuple[int, ...]]

MASKS = (Role.MASK, Role.ADDITIVE_MASK)
MEANINGLESS = re.compile(r"^(\?|\*|-1|None|)$|unk__\d+|_dynamic_axes_\d+|_dim_\d+$|Dynamic_?Dimension", re.I)
CROSS_ATTENTION = re.compile(r"encoder|cross", re.I)
OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


class Kind(IntEnum):
    BATCH = 0
    CHANNELS = 1
    LENGTH = 2
    PAST = 3


KIND_NAMES = {
    r"batch|^(n|b|bs)$": Kind.BATCH,
    r"past": Kind.PAST,
    r"channel|^c$": Kind.CHANNELS,
    r"seq|len|time|frame|token|^[stl]$": Kind.LENGTH,
}


class Axes:
    """The axes of all inputs. `ranks` gives those that are not declared."""

    def __init__(self, inputs: Sequence[Input], ranks: Mapping[str, int], longest: int | None) -> None:
        self.kinds: dict[str, Kind] = {}
        self.of: dict[ir.Value, list[Axis]] = {}
        self._longest = longest
        self._required: dict[str, int] = {}
        self._guesses: dict[str, str] = {}
        declared = {x.value: _declared(x, ranks) for x in inputs}
        self._names = {n for axes in declared.values() for n in axes if isinstance(n, str) and n.isidentifier()}
        # Named axes go first so that unnamed ones can join them, and high ranks since position says more there.
        for x in sorted(inputs, key=lambda x: (any(map(_is_unnamed, declared[x.value])), -len(declared[x.value]))):
            self.of[x.value] = [self._register(x, i, declared[x.value]) for i in range(len(declared[x.value]))]
        masks = [x for x in inputs if x.role in MASKS and self.of[x.value]]
        self._masked = {self.of[x.value][-1] for x in masks}
        self.past, self.current = self._find_past(inputs), self._find_current(inputs)
        if self.past != 0:
            self._cover_cache(masks)

    def sizes(self, plan: Plan) -> dict[str, int]:
        """A size for each name."""
        sizes: dict[str, int] = {}
        for name, kind in sorted(self.kinds.items(), key=lambda item: item[1]):
            size = (plan.batch, 3 if plan.step or plan.length > 3 else plan.length, plan.length, plan.past)[kind]
            if name in self._masked and kind is Kind.LENGTH:
                size = plan.masked_length or size
            step = plan.step
            if kind is Kind.LENGTH and plan.capped and self._longest is not None:
                room = max(self._longest - (plan.past if self.past else 0), 1)
                size, step = (room, -1) if size + len(self.kinds) > room and step else (min(size, room), step)
            while step and size + step > 0 and size and size in sizes.values():
                size += step
            sizes[name] = plan.exact.get(name, self._required.get(name, size))
        return sizes

    def is_dictated(self, name: str) -> bool:
        """Whether weights are likely to leave it one size."""
        return name in self._required or self.kinds[name] is Kind.CHANNELS

    def free_in(self, value: ir.Value) -> list[str]:
        """The names that decide its sizes, but for those that a weight dictates."""
        axes = [part for axis in self.of.get(value, ()) for part in (axis if isinstance(axis, tuple) else [axis])]
        return [name for axis in axes for name in self._names_in(axis) if name not in self._required]

    def shapes(self, sizes: Mapping[str, int]) -> Shapes:
        return {value: tuple(size_of(axis, sizes) for axis in axes) for value, axes in self.of.items()}

    def with_sums(self, sizes: Mapping[tuple[str, int], int]) -> dict[tuple[str, int], int]:
        """Sizes by input and position, in which an axis such as `past+seq` follows its terms, or is left open."""
        places = {(value.name or "", index): axis for value, axes in self.of.items() for index, axis in enumerate(axes)}
        free = {place: axis for place, axis in places.items() if isinstance(axis, str) and axis in self.kinds}
        named = {axis: sizes[place] for place, axis in free.items() if place in sizes}
        result = {}
        for place, size in sizes.items():
            with contextlib.suppress(ValueError):
                result[place] = size if place in free else size_of(places.get(place, size), named)
        return result

    def _register(self, x: Input, position: int, axes: Sequence[int | str]) -> int | str:
        axis = axes[position]
        if isinstance(axis, int):
            return axis
        kind = _kind_by_position(x, position, axes, has_batch=Kind.BATCH in self.kinds.values())
        required = required_sizes(x, len(axes)).get(position)
        if _is_unnamed(axis):
            guess = f"{x.name}[{position}]" if required else self._guess(kind, position, len(axes))
            axis = (
                self._guesses.setdefault(axis, guess) if any(map(str.isalnum, axis[-1:])) and axis != "None" else guess
            )
        elif x.role is Role.CACHE and axis.removesuffix("_out") in self._names:
            axis = axis.removesuffix("_out")  # Optimum's name for the encoder's length in a cross-attention cache.
        for name in self._variables(axis):
            named = (kind for pattern, kind in KIND_NAMES.items() if re.search(pattern, name.lower()))
            # A cache's axis may be called `sequence`, and a lone `N` counts elements rather than examples.
            trusts_position = name == axis and (kind is Kind.PAST or (len(axes) == 1 and len(name) == 1))
            self.kinds.setdefault(name, kind if trusts_position else next(named, kind))
        if required:
            self._required[axis] = required
        return axis

    def _guess(self, kind: Kind, position: int, rank: int) -> str:
        if kind is not Kind.LENGTH:
            return next((name for name, other in self.kinds.items() if other is kind), kind.name.lower())
        peers = (axes[position] for axes in self.of.values() if len(axes) == rank)
        return next((axis for axis in peers if isinstance(axis, str)), f"axis{position}")

    def _variables(self, axis: str) -> list[str]:
        """The names in a formula. Anything else, such as `batch-size`, is one name."""
        names = re.findall(r"[A-Za-z_]\w*", axis)
        try:
            size_of(axis, dict.fromkeys(names, 1000))
        except ValueError:
            return [axis]
        return names if self._names & set(names) or re.search(r"\b\d|[+*]", axis) else [axis]

    def _find_past(self, inputs: Sequence[Input]) -> Axis:
        caches = [self.of[x.value] for x in inputs if x.role is Role.CACHE and not CROSS_ATTENTION.search(x.name)]
        names = (axis for axes in caches for axis in axes if isinstance(axis, str))
        return next((name for name in names if self.kinds.get(name) is Kind.PAST), caches[0][-2] if caches else 0)

    def _find_current(self, inputs: Sequence[Input]) -> Axis:
        steps = [x for x in inputs if x.role in (Role.INDEX, Role.DATA) and len(self.of[x.value]) >= 2]
        steps.sort(key=lambda x: ("decoder" not in x.name, bool(CROSS_ATTENTION.search(x.name)), x.role is Role.DATA))
        if not steps:
            return 1
        axes = self.of[steps[0].value]
        return axes[2 if len(axes) == 4 else 1]

    def _cover_cache(self, masks: Sequence[Input]) -> None:
        """A decoder's mask spans the cache and the new tokens, whatever the exporter called that axis."""
        own = [x for x in masks if "decoder" in x.name] or [x for x in masks if not CROSS_ATTENTION.search(x.name)]
        spans = {self.of[x.value][-1] for x in own} | {name for name in self.kinds if "total" in name}
        for value, axes in self.of.items():
            shared = {self.past} if any(x.value is value for x in own) else {self.past, self.current}
            if axes and isinstance(axes[-1], str) and axes[-1] in spans - shared:
                axes[-1] = (self.past, self.current)
                self._masked.add(self.current)
        used = {name for axes in self.of.values() for axis in axes for name in self._names_in(axis)}
        self.kinds = {name: kind for name, kind in self.kinds.items() if name in used}

    def _names_in(self, axis: Axis) -> list[str]:
        return self._variables(axis) if isinstance(axis, str) else []


def size_of(axis: Axis, sizes: Mapping[str, int]) -> int:
    if isinstance(axis, tuple):
        return size_of(axis[0], sizes) + size_of(axis[1], sizes)
    if isinstance(axis, int) or axis in sizes:
        return axis if isinstance(axis, int) else sizes[axis]
    try:
        return max(_evaluate(ast.parse(axis[:200], mode="eval").body, sizes), 0)
    except (SyntaxError, KeyError) as error:
        raise ValueError(f"{axis!r} is no formula") from error


def _evaluate(tree: ast.expr, sizes: Mapping[str, int]) -> int:
    match tree:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return sizes[name]
        case ast.BinOp(left, op, right):
            a, b = _evaluate(left, sizes), _evaluate(right, sizes)
            return 0 if b == 0 and isinstance(op, ast.Div | ast.FloorDiv) else OPERATORS[type(op)](a, b)
    raise SyntaxError


def _declared(x: Input, ranks: Mapping[str, int]) -> list[int | str]:
    if x.value.shape is None:
        required = required_sizes(x, None)
        is_data = x.role in (Role.DATA, Role.OPERAND, Role.INDEX, Role.POSITIONS, *MASKS)
        return [""] * ranks.get(x.name, max(required, default=1) + 1 if is_data else int(x.role is Role.LENGTHS))
    return [(n if n >= 0 else "") if isinstance(n, int) else n.value or "" for n in x.value.shape]


def _is_unnamed(axis: int | str) -> bool:
    return isinstance(axis, str) and MEANINGLESS.search(axis) is not None


def _kind_by_position(x: Input, position: int, axes: Sequence[int | str], has_batch: bool) -> Kind:
    is_stacked_cache = x.role is Role.CACHE and len(axes) == 5 and isinstance(axes[0], int)
    if position == is_stacked_cache and (len(axes) > 1 or has_batch):
        return Kind.BATCH
    if x.role is Role.CACHE and not CROSS_ATTENTION.search(x.name):
        dynamic = [i for i, axis in enumerate(axes) if isinstance(axis, str) and i]
        if position == (len(axes) - 2 if len(axes) - 2 in dynamic else dynamic[-1]):
            return Kind.PAST
    is_channels_first = len(axes) >= 4 and axes[-1] not in (1, 3, 4)
    return Kind.CHANNELS if position == 1 and is_channels_first else Kind.LENGTH
