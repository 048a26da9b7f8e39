"""The traced sizes of a model that declares dynamic axes, from the constants that hold them."""

import heapq
import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import MODEL, Atom, Axis, Builder, Size, axes_in, from_atom, label_of, require, terms_of

from .analysis.conditions import Condition, demands, target_of
from .analysis.layouts import factors_of
from .analysis.sweeps import swept
from .analysis.traced_dims import Shape, TracedDims
from .declaration import dynamic_rule

_LARGEST_SIZE = 4096
_MOST_COMBINATIONS = 2**21
_MOST_SOLUTIONS = 20_000
_MOST_WEIGHED = 400
_MOST_READINGS = 8
Assumed = Mapping[Axis, int]


@dynamic_rule("traced-size", root=MODEL)
def traced_size(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The inputs declare dynamic axes, but constants in the graph fit only certain sizes.

    Those are taken as the traced sizes, at which the original is the reference. Where several fit, that is a guess.
    """
    dims = TracedDims(op)
    open_demands = demands(dims, traced=False)
    require(open_demands, "no constant fits only certain sizes")
    conditions = list(dict.fromkeys([*itertools.chain(*open_demands.values()), *_declared_outputs(model, dims)]))
    reshapes = [
        (dims.shape(node.inputs[0]), target_of(node, dims)) for node in open_demands if node.op_type == "Reshape"
    ]
    axes = sorted({axis for condition in conditions for axis in axes_in(condition.size)} - set(op.traced))
    solutions = require(_solve(axes, conditions, dims), "the constants fit no one size")
    solutions = heapq.nlargest(_MOST_WEIGHED, solutions, key=lambda assumed: _plausibility(assumed, model))
    solutions.sort(key=lambda assumed: -_plausibility(assumed, model) - _likelihood(assumed, reshapes, dims))
    options = {_in_words(assumed, dims): assumed for assumed in solutions[:_MOST_READINGS]}
    # It has no `outcome`: the repairs that follow from two answers may agree or differ at any size.
    assumed = op.guess("At which sizes was the model traced?", options, along=axes)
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
    while math.prod(map(len, choices)) > _MOST_COMBINATIONS:
        longest = max(choices, key=len)
        del longest[len(longest) // 2 :]
    grids = dict(zip(axes, np.ix_(*(np.array(each, np.int64) for each in choices)), strict=True))
    holds = np.ones(list(map(len, choices)), bool)
    for size, number in conditions:
        holds &= _numbers(size, grids, dims) == number
    places = np.argwhere(holds)[:_MOST_SOLUTIONS]
    return [{axis: each[at] for axis, each, at in zip(axes, choices, place, strict=True)} for place in places]


def _numbers(size: Size, grids: Mapping[Axis, NDArray[np.int64]], dims: TracedDims) -> Any:
    def lengths_of(atom: Atom) -> Any:
        return grids[atom.source] if atom.source and atom.source in grids else dims.number(from_atom(atom))

    return swept(size, lengths_of)


def _candidates(axis: Axis, conditions: list[Condition], dims: TracedDims) -> list[int]:
    """Sizes of one axis that the conditions leave possible. Of those that a stride makes alike, the roundest."""
    tests = [(part, number, part == size) for size, number in conditions for part in _parts_along(axis, size, dims)]
    largest = max(_LARGEST_SIZE, *(number for _, number, is_whole in tests if is_whole), 0)
    sizes = np.arange(1, min(largest, 64 * _LARGEST_SIZE) + 1, dtype=np.int64)
    for part, number, is_whole in tests:
        found = _numbers(part, {axis: sizes}, dims)
        sizes = sizes[(found > 0) & (found == number if is_whole else number % np.maximum(found, 1) == 0)]
    shown = dict.fromkeys(part for size, _ in conditions for part in _shown_along(axis, size))
    keys = zip(*(_numbers(part, {axis: sizes}, dims).tolist() for part in shown), strict=True)
    roundest: dict[tuple[int, ...], int] = {}
    for candidate, key in zip(sizes.tolist(), keys, strict=True):
        roundest[key] = max(roundest.get(key, candidate), candidate, key=lambda size: size & -size)
    return list(roundest.values())


def _shown_along(axis: Axis, size: Size) -> Iterator[Size]:
    """All that a size shows of an axis: its largest atoms that follow no other."""
    for atom in (atom for atoms, _ in terms_of(size) for atom in atoms):
        if axes_in(from_atom(atom)) == {axis}:
            yield from_atom(atom)
        else:
            yield from (part for operand in atom.operands for part in _shown_along(axis, operand))


def _parts_along(axis: Axis, size: Size, dims: TracedDims) -> list[Size]:
    """The factors of a size that depend on no other unknown axis."""
    if axes_in(size) - set(dims.op.traced) == {axis}:
        return [size]
    return [part for part in factors_of(size) if axes_in(part) - set(dims.op.traced) == {axis}]


def _plausibility(assumed: Assumed, model: ir.Model) -> float:
    """People trace with a small batch, and with images that are round in size and about square, or else wide."""
    ranks = {value.name: len(value.shape or ()) for value in model.graph.inputs}
    batches = [number for (name, index), number in assumed.items() if index == 0 and ranks[name] > 1]
    sides = [number for (name, index), number in assumed.items() if index > 0 and ranks[name] >= 4][-2:]
    score = -sum(max(math.log2(number) - 2, 0) for number in batches) / 8
    if len(sides) == 2:
        height, width = sides
        roundness = sum(min(math.log2(side & -side), 5) for side in sides)
        score += roundness / 64 + (width >= height) / 32 - abs(math.log2(height / width)) / 4
    return score


def _likelihood(assumed: Assumed, reshapes: list[tuple[Shape, Shape]], dims: TracedDims) -> float:
    """A Reshape splits and merges axes, so many of the products before and after it are the same."""
    score = 0.0
    for shapes in reshapes:
        before, after = ([dims.number(size, assumed) for size in shape] for shape in shapes)
        edges = [set(itertools.accumulate(numbers, operator.mul)) for numbers in (before, after)]
        score += len(edges[0] & edges[1]) + sum(a == b for a, b in zip(before, after, strict=False)) / 2
    is_square = len(set(assumed.values())) < len(assumed)
    return score + is_square / 4
