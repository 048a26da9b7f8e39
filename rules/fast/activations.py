"""Gelu and SiLU, known by the polynomials around their one other function."""

import math
from collections import defaultdict

import onnx_ir as ir

from surgery.rulekit import Builder, Term, Terms, operator_of, pattern, require

from ..common.nodes import operand
from .declaration import fast_rule, number_in, taken

Polynomial = dict[tuple[ir.Value, ...], float]
"""The coefficient of each product of values."""

_SLOPE = math.sqrt(2 / math.pi)
# The coefficients of each power of x inside, the operator's `approximate`, and onnxruntime's name for it.
_GELUS = {"Erf": ({1: math.sqrt(0.5)}, "none", "Gelu"), "Tanh": ({1: _SLOPE, 3: _SLOPE * 0.044715}, "tanh", "FastGelu")}
_ARITHMETIC = ("Add", "Div", "Mul", "Pow", "Sub")
_FIRST_WITH_GELU, _DEEPEST = 20, 6


@fast_rule("gelu", root=sorted(_GELUS))
def gelu(node: ir.Node, op: Builder) -> None:
    """This is a Gelu that is spelt out, in any order of its factors.

    It becomes one operator. onnxruntime does that by itself only for some spellings.
    """
    powers, approximate, name = _GELUS[node.op_type]
    inside, curve = _polynomial(operand(node), op), node.outputs[0]
    x = require(next((each[0] for each in inside if each), None), "its argument is constant")
    require(_is_near(inside, {(x,) * power: c for power, c in powers.items()}, op.dtype(x)), "its argument is another")
    y = curve
    for _ in range(_DEEPEST):
        require(_is_inner(y) and operator_of(y.consumers()[0]) in _ARITHMETIC, "it is not multiplied by its argument")
        y = y.consumers()[0].outputs[0]
        if _is_near(_polynomial(y, op, is_top=True), {(x,): 0.5, _sorted((x, curve)): 0.5}, op.dtype(x)):
            require(op.rank(y) == op.rank(x), "its constants add axes")
            is_standard = op.opset >= _FIRST_WITH_GELU
            fused = op.node("Gelu", x, approximate=approximate) if is_standard else op.node(f"com.microsoft::{name}", x)
            return op.replace(y, taken(fused, op).outputs[0])
    return None


def _is_inner(value: ir.Value) -> bool:
    return len(value.consumers()) == 1 and not value.is_graph_output()


def _polynomial(value: ir.Value, op: Builder, is_top: bool = False, depth: int = _DEEPEST) -> Polynomial:
    """A value that several nodes read, as x is, counts as a variable."""
    if (number := number_in(value, op)) is not None:
        return {(): number}
    node = value.producer()
    if not (depth and node and operator_of(node) in _ARITHMETIC and (is_top or _is_inner(value))):
        return {(value,): 1.0}
    a, b = (_polynomial(operand(node, index), op, depth=depth - 1) for index in (0, 1))
    number = b[()] if list(b) == [()] else None
    match node.op_type:
        case "Add" | "Sub":
            sign = 1 if node.op_type == "Add" else -1
            return {each: a.get(each, 0) + sign * b.get(each, 0) for each in a | b}
        case "Mul":
            return _times(a, b)
        case "Div" if number:
            return _times(a, {(): 1 / number})
        case "Pow" if number in (2, 3):
            return _times(a, _times(a, a) if number == 3 else a)
    return {(value,): 1.0}


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for left, c in a.items():
        for right, d in b.items():
            result[_sorted(left + right)] += c * d
    return result


def _sorted(values: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
    return tuple(sorted(values, key=id))


def _is_near(got: Polynomial, wanted: Polynomial, dtype: ir.DataType) -> bool:
    """As near as rounding the constants to the type leaves them."""
    slack = 4 * float(dtype.eps)
    return got.keys() == wanted.keys() and all(math.isclose(got[each], wanted[each], rel_tol=slack) for each in got)


@pattern
def _silu(p: Terms, x: Term) -> Term:
    below = 1 + p.Exp(-x | x * -1)
    return x / below | x * (1 / below | p.Reciprocal(below))


def _divides(node: ir.Node, op: Builder) -> bool:
    return any(each.op_type in ("Div", "Reciprocal") for each in (node, *node.predecessors()))


@fast_rule("silu", root=("Div", "Mul"), screen=_divides)
def silu(node: ir.Node, op: Builder) -> ir.Value:
    """This is a SiLU that is spelt out as `x / (1 + exp(-x))`.

    It becomes a product with Sigmoid, which onnxruntime fuses when it loads the model. Any other use of that formula
    stays, since Sigmoid's kernel loses the tiny values of the negative tail.
    """
    (x,) = op.match(node, _silu)
    return op.Mul(x, op.Sigmoid(x))


@pattern
def _hard_swish(p: Terms, x: Term) -> Term:
    gate = p.Clip(x + 3, 0, 6)
    return (x * gate) / 6 | x * (gate / 6)


def _gates(node: ir.Node, op: Builder) -> bool:
    return any(each.op_type == "Clip" for source in node.predecessors() for each in source.predecessors())


@fast_rule("hard-swish", root=("Div", "Mul"), screen=_gates)
def hard_swish(node: ir.Node, op: Builder) -> ir.Value:
    """This is a hard swish that is spelt out as `x * clip(x + 3, 0, 6) / 6`, as Paddle exports it.

    It becomes a product with HardSigmoid, which takes two passes over the data instead of four.
    """
    (x,) = op.match(node, _hard_swish)
    require(op.dtype(x).is_floating_point(), "it divides integers")
    return op.Mul(x, taken(op.node("HardSigmoid", x, alpha=1 / 6, beta=0.5), op).outputs[0])
