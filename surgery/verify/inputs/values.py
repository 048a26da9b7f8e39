"""The elements of one input in one sample."""

import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray

from .axes import MASKS, Axes, Kind, Shapes, size_of
from .plans import Floats, Padding, Plan
from .roles import INDEXING, MEASURING, Input, Role, is_scalar
from .settings import SETTINGS, Request
from .uses import SMALL, Use, int_attribute, known_sizes, numbers

WORDS = np.array(["monday", "Hello world", "a", "", "naïve", "42"], dtype=object)
SEQUENCE_LENGTHS = (3, 2, 4)
CHOSEN_BY_USER = (Role.SCALE, Role.FRACTION, Role.COUNT, Role.SAMPLE_RATE, Role.SETTING)


@dataclass
class Draw:
    """One input under one plan. `turn` numbers the sample, and `examples` are the user's values of this input."""

    x: Input
    peers: Sequence[Input]
    plan: Plan
    turn: int
    axes: Axes
    sizes: Mapping[str, int]
    shapes: Shapes
    examples: Sequence[NDArray[Any]]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.turn, zlib.crc32(self.x.name.encode())])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[self.x.value]

    @property
    def past(self) -> int:
        return size_of(self.axes.past, self.sizes)


def make(d: Draw) -> Any:
    return _wrapped(d, d.x.value.type)


def _wrapped(d: Draw, declared: ir.TypeProtocol | None) -> Any:
    if isinstance(declared, ir.OptionalType):
        return None if d.plan.floats is Floats.ZERO else _wrapped(d, declared.elem_type)
    if isinstance(declared, ir.SequenceType):
        return [_wrapped(d, declared.elem_type) for _ in range(SEQUENCE_LENGTHS[d.turn % 3])]
    return np.broadcast_to(_elements(d), d.shape).astype(d.x.dtype.numpy(), order="C")


def _elements(d: Draw) -> ArrayLike:
    role, default = d.x.role, d.x.value.const_value
    if d.x.dtype == ir.DataType.STRING:
        is_parsed = any(use.key == ("Cast", 0) for use in d.x.uses)
        return d.rng.choice(np.array(["1", "25", "7"], dtype=object) if is_parsed else WORDS, d.shape)
    if default is not None and default.size <= SMALL and role not in (Role.SETTING, Role.INDEX, *MASKS):
        return _other_than(default.numpy(), d)
    fitting = [example for example in d.examples if example.shape == d.shape]
    if fitting and (role in CHOSEN_BY_USER or (role is Role.OPERAND and is_scalar(d.x.value))):
        return fitting[d.turn % len(fitting)]
    if d.plan.integers is not None and d.x.dtype.is_integer() and role not in MASKS:
        return d.plan.integers
    return GENERATORS[role](d)


def _other_than(default: NDArray[Any], d: Draw) -> ArrayLike:
    """Near the default, so that the model stays in its working range, and positive where that is."""
    if d.x.dtype.is_floating_point():
        return default.astype(np.float64) * d.rng.uniform(1.1, 1.4, d.shape) + d.rng.uniform(0.02, 0.1, d.shape)
    return ~default if d.x.dtype == ir.DataType.BOOL else default + 1


def _data(d: Draw) -> ArrayLike:
    if d.x.dtype == ir.DataType.BOOL:
        return d.rng.random(d.shape) < 0.5
    if d.x.dtype.is_integer():
        limit = 255 if d.x.dtype.bitwidth <= 8 else 9
        low, high = _range_given(d) or (-limit if d.turn % 2 == 0 else 0, limit)
        return d.rng.integers(max(low, int(d.x.dtype.min)), min(high, int(d.x.dtype.max)), d.shape, endpoint=True)
    noise = np.asarray(d.rng.standard_normal(d.shape, np.float32))
    if d.x.value.const_value is not None:
        return noise * 0.05  # A weight too large to read.
    if d.plan.floats is Floats.POSITIVE:
        return _fraction(d)
    if d.plan.floats is Floats.ZERO:
        return 0.0
    if _is_embedding(d):
        noise /= math.sqrt(d.shape[-1])
    return noise * 4 if d.plan.floats is Floats.WIDE else noise


def _is_embedding(d: Draw) -> bool:
    """A speaker or style vector beside token ids. Far from unit norm, it makes a speech model ramble for seconds."""
    width = d.axes.of[d.x.value][-1] if len(d.shape) == 2 else 0
    return isinstance(width, int) and width >= 64 and any(x.role is Role.INDEX for x in d.peers)


def _range_given(d: Draw) -> tuple[int, int] | None:
    seen = [example for example in d.examples if example.size]
    return (min(int(x.min()) for x in seen), max(int(x.max()) for x in seen)) if seen else None


def _fraction(d: Draw) -> ArrayLike:
    return d.rng.uniform(0.1, 0.9, d.shape)


def _operand(d: Draw) -> ArrayLike:
    # Other nodes may read it too, and a rewrite of those must still meet zeros and negative numbers.
    return _data(d) if d.plan.floats in (Floats.ZERO, Floats.WIDE) else _fraction(d)


def _setting(d: Draw) -> ArrayLike:
    use = next(use for use in d.x.uses if use.key in SETTINGS)
    key = ("Upsample", 1) if use.key == ("Resize", 1) and len(use.operands) == 2 else use.key
    data = [1 if size is None else size for size in known_sizes(use.operand(0), d.shapes)]
    axis = int_attribute(use.node, "axis", -1 if use.node.op_type == "TopK" else 0)
    return np.resize(SETTINGS[key](Request(max(math.prod(d.shape), 1), data, axis, d.turn)), d.shape)


def _flag(d: Draw) -> ArrayLike:
    flags = [x.value for x in d.peers if x.role is Role.FLAG]
    return d.turn >> flags.index(d.x.value) % 3 & 1 == 0  # Counting in binary tries the combinations too.


def _table_rows(d: Draw) -> int | None:
    rows = (n for use in d.x.uses if use.key in INDEXING for n in _indexed_sizes(use, d.shapes))
    return min((min(n, int(d.x.dtype.max) + 1) for n in rows if n), default=None)


def _indexed_sizes(use: Use, shapes: Shapes) -> Sequence[int | None]:
    op_type = use.node.op_type
    if op_type == "OneHot":
        return [int(depth) for depth in numbers(use.operand(1)) if depth >= 1]
    tables = {"EmbedLayerNormalization": {0: 2, 1: 4, 8: 3}, "RotaryEmbedding": {1: 2, 3: 1}}
    sizes = known_sizes(use.operand(tables.get(op_type, {}).get(use.slot, 0)), shapes)
    if op_type.endswith("ND"):
        depth = (known_sizes(use.operand(1), shapes) or [None])[-1]
        return sizes[int_attribute(use.node, "batch_dims", 0) :][:depth]
    axis = int_attribute(use.node, "axis", int_attribute(use.node, "gather_axis", int(op_type.endswith("Loss"))))
    return sizes[axis:][:1]


def _index(d: Draw) -> ArrayLike:
    rows, count = _table_rows(d), math.prod(d.shape)
    if rows is None:
        is_table_unknown = any(use.key in INDEXING for use in d.x.uses)
        low, high = _range_given(d) or (0, 1 if is_table_unknown or re.search("type|segment", d.x.name) else 9)
        return d.rng.integers(low, high, d.shape, endpoint=True)
    # Distinct where possible: a scatter to one place twice has no defined result.
    return d.rng.choice(rows, count, replace=count > rows).reshape(d.shape)


def _positions(d: Draw) -> ArrayLike:
    positions = d.past + np.arange(d.shape[-1]) if d.shape else np.array(d.past)
    return positions % (_table_rows(d) or 2**31)


def _kept(padding: Padding, rows: int, length: int) -> NDArray[np.int64]:
    """How many positions of each row are real.

    The first row is the extreme one, as there may be no other. The second is full, since models often take the
    longest length for the size of the axis.
    """
    pattern = {
        Padding.NONE: [length],
        Padding.SOME: [(2 * length + 2) // 3, length],
        Padding.HEAVY: [(length + 15) // 16, length, (length + 1) // 2],
        Padding.ONE: [1, length, length - 1, (length + 1) // 2],
        Padding.EMPTY: [0, length],
    }[padding]
    return np.resize(pattern, rows)


def _mask(d: Draw) -> NDArray[np.bool_]:
    if not d.shape:
        return np.array(d.turn % 2 == 0)
    rows = d.shape[0] if len(d.shape) > 1 else 1
    # Few tokens are global. With all of them, a Longformer needs memory for the square of its length.
    kept = np.resize([1, 0, 2], rows) if "global" in d.x.name else _kept(d.plan.padding, rows, d.shape[-1])
    mask: NDArray[np.bool_] = np.arange(d.shape[-1]) < kept.reshape(-1, *[1] * (len(d.shape) - 1))
    return ~mask if re.search(r"pad(ding)?_mask", d.x.name) else mask  # PyTorch's marks the padding instead.


def _lengths(d: Draw) -> ArrayLike:
    length = _measured(d)
    if "past" in d.x.name or "total" in d.x.name:
        return length
    kept = np.maximum(_kept(d.plan.padding, math.prod(d.shape), length), 1)
    return kept.reshape(d.shape)


def _measured(d: Draw) -> int:
    """The size of the axis that a length input describes."""
    if "past" in d.x.name or "total" in d.x.name:
        return d.past + ("total" in d.x.name) * size_of(d.axes.current, d.sizes)
    for use in d.x.uses:
        axis = int_attribute(use.node, "time_axis", int_attribute(use.node, "layout", 0))
        sizes = known_sizes(use.operand(0), d.shapes)[-2 if use.node.op_type == "Attention" else axis :]
        if use.key in MEASURING and sizes and sizes[0]:
            return sizes[0]
    stem = re.sub(r"_?len(gth)?s?", "", d.x.name)
    data = [x for x in d.peers if x.role is not Role.LENGTHS and len(d.shapes[x.value]) >= 2]
    for x in sorted(data, key=lambda x: (x.name != stem, not x.name.startswith(stem))):
        lengths = [
            axis for axis in d.axes.of[x.value] if isinstance(axis, str) and d.axes.kinds.get(axis) is Kind.LENGTH
        ]
        return size_of(lengths[0], d.sizes) if lengths else d.shapes[x.value][1]
    return d.plan.length


GENERATORS: dict[Role, Callable[[Draw], ArrayLike]] = {
    Role.DATA: _data,
    Role.CACHE: _data,
    Role.OPERAND: _operand,
    Role.SCALE: lambda d: d.rng.uniform(1, 1.4, d.shape),
    Role.FRACTION: _fraction,
    Role.COUNT: lambda d: 1 + (d.turn + 2 + np.arange(math.prod(d.shape)).reshape(d.shape)) % 4,
    Role.SAMPLE_RATE: lambda d: 16000,
    Role.SETTING: _setting,
    Role.FLAG: _flag,
    Role.USE_CACHE: lambda d: d.past > 0 if d.axes.past else d.turn % 2,
    Role.INDEX: _index,
    Role.POSITIONS: _positions,
    Role.LENGTHS: _lengths,
    Role.MASK: _mask,
    Role.ADDITIVE_MASK: lambda d: np.where(_mask(d), 0, -1e4),
}
