"""The traced sizes of a model that declares dynamic axes, from the constants that hold them."""

import itertools
import operator
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from surgery.rulekit import MODEL, Axis, Builder, Size, axes_in, label_of, require

from .analysis.conditions import Condition, demands, target_of
from .analysis.layouts import factors_of
from .analysis.traced_dims import Shape, TracedDims
from .declaration import dynamic_rule

_LARGEST_SIZE = 4096
_MOST_COMBINATIONS = 20_000
_MOST_READINGS = 8
Assumed = Mapping[Axis, int]


@dynamic_rule("traced-size", root=MODEL)
def traced_size(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The inputs declare dynamic axes, but constants in the graph fit only certain sizes.

    Those are taken as the traced sizes, at which the original is the reference. Where several fit, that is a guess.
    """
    dims = TracedDims(op)
    open_demands = demands(model, dims, traced=False)
    require(open_demands, "no constant fits only certain sizes")
    conditions = list(dict.fromkeys([*itertools.chain(*open_demands.values()), *_declared_outputs(model, dims)]))
    reshapes = [
        (dims.shape(node.inputs[0]), target_of(node, dims)) for node in open_demands if node.op_type == "Reshape"
    ]
    axes = sorted({axis for condition in conditions for axis in axes_in(condition.size)} - set(op.traced))
    solutions = require(_solve(axes, conditions, dims), "the constants fit no one size")
    solutions.sort(key=lambda assumed: -_likelihood(assumed, reshapes, dims))
    options = {_in_words(assumed, dims): assumed for assumed in solutions[:_MOST_READINGS]}
    assumed = op.guess("At which sizes was the model traced?", options)
    first, sizes = label_of(next(iter(open_demands))), _in_words(assumed, dims)
    op.found(f"The inputs declare dynamic axes, but from {first} on the graph holds only for {sizes}.")
    for axis, number in assumed.items():
        op.set_traced(axis, number)
    yield model


def _in_words(assumed: Assumed, dims: TracedDims) -> str:
    return ", ".join(f"{dims.name_of(axis)} = {number}" for axis, number in assumed.items())


def _declared_outputs(model: ir.Model, dims: TracedDims) -> Iterator[Condition]:
    """An output that is declared with an input's name for a size, and has a constant there, shows what that was."""
    named = {dims.words(size): size for size in dims.dynamic()}
    for value in model.graph.outputs:
        for claim, size in zip(value.shape or (), dims.op.fact(value).shape or (), strict=False):
            if str(claim) in named and isinstance(size, int):
                yield Condition(named[str(claim)], size)


def _solve(axes: list[Axis], conditions: list[Condition], dims: TracedDims) -> list[Assumed]:
    choices = [_candidates(axis, conditions, dims) for axis in axes]
    combinations = itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS)
    assumptions = (dict(zip(axes, numbers, strict=True)) for numbers in combinations)
    return [each for each in assumptions if all(dims.number(size, each) == number for size, number in conditions)]


def _candidates(axis: Axis, conditions: list[Condition], dims: TracedDims) -> list[int]:
    """Sizes of one axis that the conditions leave possible. Of those that a stride makes alike, the roundest."""
    tests = [(part, number, part == size) for size, number in conditions for part in _parts_along(axis, size, dims)]
    largest = max(_LARGEST_SIZE, *(number for _, number, is_whole in tests if is_whole), 0)
    roundest: dict[tuple[int, ...], int] = {}
    for candidate in range(1, min(largest, 64 * _LARGEST_SIZE) + 1):
        numbers = []
        for part, number, is_whole in tests:
            numbers.append(found := dims.number(part, {axis: candidate}))
            if found <= 0 or (found != number if is_whole else number % found):
                break
        else:
            key = tuple(numbers) or (candidate,)
            roundest[key] = max(roundest.get(key, candidate), candidate, key=lambda size: size & -size)
    return list(roundest.values())


def _parts_along(axis: Axis, size: Size, dims: TracedDims) -> list[Size]:
    """The factors of a size that depend on no other unknown axis."""
    if axes_in(size) - set(dims.op.traced) == {axis}:
        return [size]
    return [part for part in factors_of(size) if axes_in(part) - set(dims.op.traced) == {axis}]


def _likelihood(assumed: Assumed, reshapes: list[tuple[Shape, Shape]], dims: TracedDims) -> float:
    """A Reshape splits and merges axes, so many of the products before and after it are the same."""
    score = 0.0
    for shapes in reshapes:
        before, after = ([dims.number(size, assumed) for size in shape] for shape in shapes)
        edges = [set(itertools.accumulate(numbers, operator.mul)) for numbers in (before, after)]
        score += len(edges[0] & edges[1]) + sum(a == b for a, b in zip(before, after, strict=False)) / 2
    is_square = len(set(assumed.values())) < len(assumed)
    return score + is_square / 4
