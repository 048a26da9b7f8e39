"""The traced sizes of a model that declares dynamic axes, from the constants that hold them."""

import contextlib
import itertools
import operator
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from surgery.rulekit import (
    CORRECTIVE,
    MODEL,
    WARNING,
    Axis,
    Builder,
    Keeps,
    Refusal,
    Size,
    axes_in,
    label_of,
    operator_of,
    require,
    rule,
)

from .analysis.conditions import (
    MAY_TAKE_A_PART,
    Condition,
    clashes,
    expand_conditions,
    is_open_to_any_size,
    reshape_condition,
    resize_conditions,
    split_condition,
    target_of,
)
from .analysis.layouts import factors_of
from .analysis.ties import MEETINGS
from .analysis.traced_dims import Shape, Sizes

_LARGEST_SIZE = 4096
_MOST_COMBINATIONS = 20_000
_MOST_READINGS = 8
_DEMANDING = {"Expand", "Reshape", "Resize", "Split", *MEETINGS}
Assumed = Mapping[Axis, int]


@rule("traced-size", root=MODEL, effect=CORRECTIVE, keeps=Keeps.TRACED, default=False, severity=WARNING)
def traced_size(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The inputs declare dynamic axes, but constants in the graph fit only certain sizes.

    Those are taken as the traced sizes, at which the original is the reference. Where several fit, that is a guess.
    """
    sizes = Sizes(op)
    open_demands = demands(model, sizes, traced=False)
    require(open_demands, "no constant fits only certain sizes")
    conditions = list(dict.fromkeys([*itertools.chain(*open_demands.values()), *_declared_outputs(model, sizes)]))
    reshapes = [
        (sizes.shape(node.inputs[0]), target_of(node, sizes)) for node in open_demands if node.op_type == "Reshape"
    ]
    axes = sorted({axis for condition in conditions for axis in axes_in(condition.size)} - set(op.traced))
    solutions = require(_solve(axes, conditions, sizes), "the constants fit no one size")
    solutions.sort(key=lambda assumed: -_likelihood(assumed, reshapes, sizes))
    options = {_in_words(assumed, sizes): assumed for assumed in solutions[:_MOST_READINGS]}
    assumed = op.guess("At which sizes was the model traced?", options)
    first = label_of(next(iter(open_demands)))
    op.found(
        f"The inputs declare dynamic axes, but from {first} on the graph holds only for {_in_words(assumed, sizes)}."
    )
    for axis, number in assumed.items():
        op.set_traced(axis, number)
    yield model


def _in_words(assumed: Assumed, sizes: Sizes) -> str:
    return ", ".join(f"{sizes.name_of(axis)} = {number}" for axis, number in assumed.items())


def demands(model: ir.Model, sizes: Sizes, traced: bool) -> dict[ir.Node, list[Condition]]:
    """The conditions on axes whose traced size is known, or unknown. Those in a branch may be what it is for."""
    found: dict[ir.Node, list[Condition]] = {}
    for node in model.graph:
        if node.op_type in _DEMANDING:
            with contextlib.suppress(Refusal):
                for condition in _conditions_at(node, sizes):
                    if condition and sizes.is_traced(condition.size) == traced:
                        found.setdefault(node, []).append(condition)
    return found


def _declared_outputs(model: ir.Model, sizes: Sizes) -> Iterator[Condition]:
    """An output that is declared with an input's name for a size, and has a constant there, shows what that was."""
    named = {sizes.words(size): size for size in sizes.dynamic()}
    for value in model.graph.outputs:
        for claim, size in zip(value.shape or (), sizes.op.fact(value).shape or (), strict=False):
            if str(claim) in named and isinstance(size, int):
                yield Condition(named[str(claim)], size)


def _conditions_at(node: ir.Node, sizes: Sizes) -> list[Condition | None]:
    kind = operator_of(node)
    if kind == "Reshape" and not is_open_to_any_size(node, sizes.op):
        return [reshape_condition(sizes.shape(node.inputs[0]), target_of(node, sizes), sizes)]
    if kind == "Split":
        return [split_condition(node, sizes)]
    if kind == "Resize":
        return [*resize_conditions(node, sizes)]
    if kind == "Expand":
        return list(expand_conditions(node, sizes).values())
    is_binding = kind in MEETINGS and kind not in MAY_TAKE_A_PART
    return [clash.condition for clash in clashes(node, sizes)] if is_binding else []


def _solve(axes: list[Axis], conditions: list[Condition], sizes: Sizes) -> list[Assumed]:
    choices = [_candidates(axis, conditions, sizes) for axis in axes]
    combinations = itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS)
    assumptions = (dict(zip(axes, numbers, strict=True)) for numbers in combinations)
    return [each for each in assumptions if all(sizes.number(size, each) == number for size, number in conditions)]


def _candidates(axis: Axis, conditions: list[Condition], sizes: Sizes) -> list[int]:
    """Sizes of one axis that the conditions leave possible. Of those that a stride makes alike, the roundest."""
    tests = [(part, number, part == size) for size, number in conditions for part in _parts_along(axis, size, sizes)]
    largest = max(_LARGEST_SIZE, *(number for _, number, is_whole in tests if is_whole), 0)
    roundest: dict[tuple[int, ...], int] = {}
    for candidate in range(1, min(largest, 64 * _LARGEST_SIZE) + 1):
        numbers = []
        for part, number, is_whole in tests:
            numbers.append(found := sizes.number(part, {axis: candidate}))
            if found <= 0 or (found != number if is_whole else number % found):
                break
        else:
            key = tuple(numbers) or (candidate,)
            roundest[key] = max(roundest.get(key, candidate), candidate, key=lambda size: size & -size)
    return list(roundest.values())


def _parts_along(axis: Axis, size: Size, sizes: Sizes) -> list[Size]:
    """The factors of a size that depend on no other unknown axis."""
    if axes_in(size) - set(sizes.op.traced) == {axis}:
        return [size]
    return [part for part in factors_of(size) if axes_in(part) - set(sizes.op.traced) == {axis}]


def _likelihood(assumed: Assumed, reshapes: list[tuple[Shape, Shape]], sizes: Sizes) -> float:
    """A Reshape splits and merges axes, so many of the products before and after it are the same."""
    score = 0.0
    for shapes in reshapes:
        before, after = ([sizes.number(size, assumed) for size in shape] for shape in shapes)
        edges = [set(itertools.accumulate(numbers, operator.mul)) for numbers in (before, after)]
        score += len(edges[0] & edges[1]) + sum(a == b for a, b in zip(before, after, strict=False)) / 2
    is_square = len(set(assumed.values())) < len(assumed)
    return score + is_square / 4
