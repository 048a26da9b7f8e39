"""Sums, products and casts."""

from ...engine.drafting.builder import Builder
from ...graph import traits
from ..table import ZERO, Gradients, Site, derivative


@derivative("Identity", since=7)
def identity(op: Builder, s: Site) -> Gradients:
    return s.g


@derivative(*traits.CASTS, since=7)
def cast(op: Builder, s: Site) -> Gradients:
    return [op.Cast(s.g, to=s.dtype), ZERO]


@derivative("Neg", since=7)
def negate(op: Builder, s: Site) -> Gradients:
    return op.Neg(s.g)


@derivative("Add", "Sum", since=7)
def add(op: Builder, s: Site) -> Gradients:
    return s.elementwise(*[s.g] * len(s.node.inputs))


@derivative("Mean", since=7)
def mean(op: Builder, s: Site) -> Gradients:
    count = len(s.node.inputs)
    return s.elementwise(*[op.Div(s.g, count)] * count)


@derivative("Sub", since=7)
def subtract(op: Builder, s: Site) -> Gradients:
    return [lambda: s.unbroadcast(s.g, s.x), lambda: op.Neg(s.unbroadcast(s.g, s.input(1)))]


@derivative("Mul", since=7)
def multiply(op: Builder, s: Site) -> Gradients:
    return s.elementwise(op.Mul(s.g, s.input(1)), op.Mul(s.g, s.x))


@derivative("Div", since=7)
def divide(op: Builder, s: Site) -> Gradients:
    divisor = s.input(1)
    scaled = op.Div(s.g, divisor)
    return [lambda: s.unbroadcast(scaled, s.x), lambda: op.Neg(s.unbroadcast(op.Mul(scaled, s.y), divisor))]
