"""The algebra of sizes, against Python's integers."""

import itertools
import math
import operator
import random

import pytest

from surgery.facts import Expr, bounds, evaluate, is_derived, product
from surgery.facts.symbolic.order import at_most, first_nonzero, maximum, minimum, truncate_divide
from surgery.facts.symbolic.sizes import axis, symbol
from surgery.facts.symbolic.substitution import broadcast, is_zero_whenever

A, B, C = (axis("x", index) for index in range(3))
POINTS = list(itertools.product((0, 1, 2, 5, 12), repeat=3))


def broadcast_numbers(a, b):
    return None if min(a, b) < 0 or (a != b and 1 not in (a, b)) else b if a == 1 else a


OPERATIONS = [
    *[(function, function) for function in (operator.add, operator.sub, operator.mul)],
    (operator.floordiv, lambda a, b: a // b if b else None),
    (truncate_divide, lambda a, b: math.trunc(a / b) if b else None),
    (minimum, min),
    (maximum, max),
    (first_nonzero, lambda a, b: a or b),
    (broadcast, broadcast_numbers),
]


def random_size(rng, depth):
    """A size, and its value at each point: None where a run would fail."""
    if not depth or rng.random() < 0.15:
        index = rng.randrange(5)
        if index < 3:
            return (A, B, C)[index], [point[index] for point in POINTS]
        number = rng.choice((-3, -1, 0, 1, 1, 2, 2, 3, 4, 8))
        return number, [number] * len(POINTS)
    while True:
        (a, left), (b, right) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
        symbolic, plain = rng.choice(OPERATIONS)
        values = [None if None in pair else plain(*pair) for pair in zip(left, right, strict=True)]
        if any(value is not None for value in values) and (size := symbolic(a, b)) is not None:
            return size, values


@pytest.mark.parametrize("seed", range(4))
def test_random_sizes_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(250):
        size, values = random_size(rng, 4)
        low, high = bounds(size)
        for point, value in rng.sample(list(zip(POINTS, values, strict=True)), 25):
            if value is not None:
                assert evaluate(size, {"x": point}) == value, (size, point)
                assert low <= value <= high, (size, point)


@pytest.mark.parametrize("seed", range(2))
def test_proved_relations_hold(seed):
    rng = random.Random(seed)
    for _ in range(1500):
        (a, left), (b, right) = random_size(rng, 2), random_size(rng, 2)
        pairs = [pair for pair in zip(left, right, strict=True) if None not in pair]
        assert not at_most(a, b) or all(x <= y for x, y in pairs), (a, b)
        assert not is_zero_whenever(a, b) or all(x == 0 for x, y in pairs if y == 0), (a, b)


def test_equal_sizes_have_one_form():
    assert (A + B) * (A - B) == A * A - B * B
    assert hash(A * B + 1) == hash(1 + B * A)
    assert type(A + 3 - A) is int
    assert product([A, 12, B + 1]) // (4 * B + 4) == 3 * A
    assert A // 2 // 4 == A // 8
    assert -(-A // 8) == (A + 7) // 8
    assert A // 2 * 2 != A


def test_text():
    assert [str(size) for size in (A * B, (B + 7) // 8, 2 * (A // 3) - 1)] == [
        "x[0]*x[1]",
        "(x[1]+7)//8",
        "2*(x[0]//3)-1",
    ]


def test_broadcast_is_commutative_and_idempotent():
    assert broadcast(A, B) == broadcast(B, A) == broadcast(broadcast(A, B), A)


def test_a_length_does_not_grow_from_layer_to_layer():
    def layer(length):
        return broadcast(length, broadcast(A, C) * broadcast(length, axis("mask", 1)) // A)

    assert layer(layer(B)) == layer(B)


def test_opaque_symbols_and_impossible_shapes_have_no_value():
    assert not is_derived(A + symbol(1))
    assert evaluate(A + symbol(1), {"x": (1,)}) is None
    assert evaluate(broadcast(A, B), {"x": (2, 3)}) is None
    assert evaluate(A // B, {"x": (2, 0)}) is None
    assert evaluate(C, {"x": (2, 0)}) is None


def test_a_product_too_large_to_expand_is_opaque():
    size = product(sum(axis(f"x{i}", j) for j in range(10)) for i in range(10))
    assert isinstance(size, Expr)
    assert not is_derived(size)


def test_symbols_are_ordered_by_number():
    ninth, tenth = symbol(9), symbol(10)
    assert str(tenth + ninth) == "?9+?10"
    assert str(maximum(tenth, ninth)) == "max(?9, ?10)"
