"""What a node with constant sizes demands of the dynamic ones."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import (
    Builder,
    Refusal,
    Size,
    atoms_in,
    axes_in,
    exact_quotient,
    operator_of,
    product,
    require,
    terms_of,
)

from .contents import traced_contents
from .levels import sides_shown
from .ties import BROADCASTING, MEETINGS, Tie, ties_of
from .traced_dims import Shape, TracedDims, is_formula

MAY_TAKE_A_PART = ("GatherElements", "ScatterElements")
"""Their indices may be shorter than the data."""


class Condition(NamedTuple):
    """The node is right only where the size is this number."""

    size: Size
    number: int

    def in_words(self, dims: TracedDims) -> str:
        return f"which holds only where {dims.words(self.size)} is {self.number}"

    def require_traced(self, dims: TracedDims) -> None:
        name = dims.words(self.size)
        require(dims.op.traced, "that needs `--dynamic`, with constants that agree on one traced size")
        require(dims.is_traced(self.size), f"the traced size of {name} is unknown")
        require(dims.was(self.size, self.number), f"{name} was traced as {dims.number(self.size)}")


def require_unguarded(node: ir.Node, op: Builder) -> None:
    is_in_branch = node.graph is not op.model.graph and not op.graph.inputs
    require(op.traced or not is_in_branch, "a condition may choose this branch for just those sizes")


def target_of(node: ir.Node, dims: TracedDims) -> Shape:
    """A Reshape's target, with the sizes that 0 copies, and -1 for an entry of which nothing is known."""
    op, source = dims.op, dims.shape(node.inputs[0])
    shape = op.input(node, "shape")
    entries = dims.items(shape) if shape else list(op.attr(node, "shape"))
    if not op.attr(node, "allowzero"):
        entries = [source[axis] if entry == 0 and axis < len(source) else entry for axis, entry in enumerate(entries)]
    target = tuple(-1 if any(atom.low < 0 and not atom.operands for atom in atoms_in(e)) else e for e in entries)
    require(target.count(-1) <= 1, "several entries of its target are unknown")
    return target


def is_open_to_any_size(node: ir.Node, op: Builder) -> bool:
    """A quick test of a Reshape: it is proved to keep the count, and does not start with a baked batch."""
    return _keeps_the_count(op.shape(node.inputs[0]), op.shape(node.outputs[0]))


@functools.lru_cache(maxsize=4096)
def _keeps_the_count(before: Shape, after: Shape) -> bool:
    return product(before) == product(after) and not (after and isinstance(after[0], int) and after[0] > 1)


def reshape_condition(source: Shape, target: Shape, dims: TracedDims) -> Condition | None:
    if -1 in target:
        return _leading_condition(source, target)
    if not all(map(is_formula, (*source, *target))):
        return None
    followed = axes_in(product(target))
    ignored = product(size for size in source if not axes_in(size) & followed)
    others = product(size for size in source if axes_in(size) & followed)
    count = exact_quotient(product(target), others) if 0 not in source else None
    if isinstance(ignored, int) or not isinstance(count, int):
        return None
    fixed = dims.number(product(size for size in source if isinstance(size, int)))
    return Condition(ignored // fixed, count // fixed) if count % fixed == 0 else None


def _leading_condition(source: Shape, target: Shape) -> Condition | None:
    """`[batch, seq, 32]` into `[2, -1, 4, 8]` runs at other batch sizes too, but mixes the rows."""
    if len(source) < 2 or len(target) < 3 or not isinstance(first := target[0], int) or first < 2:
        return None
    if isinstance(source[1], int) and math.gcd(first, source[1]) > 1:
        return None  # it may be `batch * heads`, which `baked-entry` weighs
    (atoms, count), *rest = terms_of(source[0])
    is_input_axis = not rest and count == 1 and len(atoms) == 1 and atoms[0].source is not None
    others = product(size for size in target[1:] if size != -1)
    remainder = exact_quotient(product(source[1:]), others) if others != 0 else None
    if is_input_axis and remainder is not None and exact_quotient(remainder, first) is None:
        return Condition(source[0], first) if not axes_in(others) & axes_in(source[0]) else None
    return None


def split_condition(node: ir.Node, dims: TracedDims) -> Condition | None:
    op = dims.op
    size = dims.shape(node.inputs[0])[op.attr(node, "axis")]
    parts = op.attr(node, "split") if axes_in(size) and is_formula(size) else None
    return Condition(size, sum(parts)) if parts else None


def expand_conditions(node: ir.Node, dims: TracedDims) -> dict[int, Condition]:
    """By entry of an Expand's target."""
    source, target = dims.shape(node.inputs[0]), dims.op.items(node.inputs[1])
    return {
        len(target) - back: Condition(size, number)
        for back, (size, number) in enumerate(zip(reversed(source), reversed(target), strict=False), 1)
        if axes_in(size) and is_formula(size) and isinstance(number, int) and number > 1 and not dims.was(size, 1)
    }


def resized_axes(node: ir.Node, dims: TracedDims) -> dict[int, Size]:
    op, rank = dims.op, dims.op.rank(node.inputs[0])
    entries = require(dims.items(require(op.input(node, "sizes"), "it has scales")), "it has scales")
    return {axis % rank: size for axis, size in zip(op.attr(node, "axes") or range(rank), entries, strict=False)}


def resize_conditions(node: ir.Node, dims: TracedDims) -> list[Condition]:
    """No model resamples its batch."""
    source, batch = dims.shape(node.inputs[0]), resized_axes(node, dims).get(0)
    is_baked = len(source) >= 4 and isinstance(batch, int) and source[0] in dims.dynamic()
    return [Condition(source[0], dims.number(batch or 0))] if is_baked else []


class Clash(NamedTuple):
    """An axis of one of a node's inputs that has a constant size, where another input has a dynamic one."""

    operand: int
    axis: int
    tie: Tie
    condition: Condition


@functools.lru_cache(maxsize=4096)
def _may_clash(op_type: str, shapes: tuple[Shape | None, ...]) -> bool:
    """A quick test that clears nearly every node of a healthy model."""
    known = [shape for shape in shapes if shape]
    if op_type == "MatMul" and len(known) == 2 and min(map(len, known)) > 1:
        known = [known[0][:-2] + known[0][-1:], known[1][:-1]]
    elif op_type not in BROADCASTING:
        return not all(isinstance(size, int) for shape in known for size in shape)
    columns = itertools.zip_longest(*map(reversed, known), fillvalue=1)
    return any(len({isinstance(size, int) for size in column if size != 1}) > 1 for column in columns)


def unequal_ties(node: ir.Node, op: Builder) -> list[Tie]:
    """Those whose sizes are not proved equal."""
    shapes = tuple(op.fact(value).shape if value else None for value in node.inputs)
    return [
        tie
        for tie in (ties_of(node, op) if _may_clash(node.op_type, shapes) else ())
        if len({(shapes[index] or ())[axis] for index, axis in tie.members} - ({1} if tie.broadcasts else set())) > 1
    ]


def clashes(node: ir.Node, dims: TracedDims) -> list[Clash]:
    found = []
    for tie in unequal_ties(node, dims.op):
        members = {(index, axis): dims.shape(node.inputs[index])[axis] for index, axis in tie.members}
        dynamic = [size for size in members.values() if axes_in(size) and is_formula(size)]
        for (index, axis), number in members.items() if dynamic else ():
            if isinstance(number, int) and number > tie.broadcasts and 0 not in dims.op.shape(node.inputs[index]):
                size = next((size for size in dynamic if dims.was(size, number)), dynamic[0])
                if not (tie.broadcasts and dims.was(size, 1)):
                    found.append(Clash(index, axis, tie, Condition(size, number)))
    return found


def may_be_meant(node: ir.Node, clash: Clash, op: Builder) -> bool:
    """Indices may be shorter than the data, but a scatter's updates must be as long as its indices."""
    if node.op_type == "ScatterElements" and clash.operand:
        return not axes_in(op.shape(node.inputs[3 - clash.operand])[clash.axis])
    return node.op_type in MAY_TAKE_A_PART


def _reshape_conditions(node: ir.Node, dims: TracedDims) -> Iterable[Condition | None]:
    yield reshape_condition(dims.shape(node.inputs[0]), target_of(node, dims), dims)


def _meeting_conditions(node: ir.Node, dims: TracedDims) -> Iterable[Condition]:
    """Many grids have the same number of cells, but stored coordinates show which it was."""
    for clash in (each for each in clashes(node, dims) if not may_be_meant(node, each, dims.op)):
        yield clash.condition
        operand, size = node.inputs[clash.operand], clash.condition.size
        if len(axes_in(size)) > 1 and not dims.is_traced(size) and dims.op.fact(operand).fixed:
            table = traced_contents(operand, dims).swapaxes(0, clash.axis)
            yield from itertools.starmap(Condition, sides_shown(table, size, dims))


_CONDITIONS: dict[str, Callable[[ir.Node, TracedDims], Iterable[Condition | None]]] = {
    **dict.fromkeys(MEETINGS, _meeting_conditions),
    "Expand": lambda node, dims: expand_conditions(node, dims).values(),
    "Reshape": _reshape_conditions,
    "Resize": resize_conditions,
    "Split": lambda node, dims: [split_condition(node, dims)],
}


def _may_demand(node: ir.Node, op: Builder) -> bool:
    if node.op_type == "Reshape":
        return not is_open_to_any_size(node, op)
    return node.op_type not in MEETINGS or op.passes(unequal_ties, node)


def demands(dims: TracedDims, traced: bool) -> dict[ir.Node, list[Condition]]:
    """The conditions on axes whose traced size is known, or unknown. Those in a branch may be what it is for."""
    found: dict[ir.Node, list[Condition]] = {}
    for node in dims.op.nodes(*_CONDITIONS):
        if dims.op.passes(_may_demand, node):
            with contextlib.suppress(Refusal):
                for condition in _CONDITIONS[operator_of(node)](node, dims):
                    if condition and dims.is_traced(condition.size) == traced:
                        found.setdefault(node, []).append(condition)
    return found
