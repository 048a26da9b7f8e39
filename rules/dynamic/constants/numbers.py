"""Sizes that tracing turned into plain numbers, as in `x.sum(1) / int(x.shape[1])`."""

import itertools
import math
from collections.abc import Callable

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Size, axes_in, product, require, rule

from ..analysis.layouts import ancestors
from ..analysis.traced_dims import Sizes, is_from_the_trace

_NEAR = 4
_SMALLEST_TELLING = 3
"""Smaller numbers are in every formula."""
_SCALING = ("Div", "Mul")
_COUNTING = ("Add", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Min", "Mod", "Sub")
# How a number may follow from a size: in words, the size that would give the number, and the nodes.
_Form = tuple[str, Callable[[float], float], Callable[[Builder, ir.Value], ir.Value]]
_ITSELF: _Form = "{}", lambda number: number, lambda op, size: size
_LAST: _Form = "{} - 1", lambda number: number + 1, lambda op, size: op.Sub(size, 1)
_SCALES: tuple[_Form, ...] = (
    _ITSELF,
    ("1 / ({})", lambda number: 1 / number, lambda op, size: op.Reciprocal(size)),
    ("sqrt({})", lambda number: number**2, lambda op, size: op.Sqrt(size)),
    ("1 / sqrt({})", lambda number: number**-2, lambda op, size: op.Reciprocal(op.Sqrt(size))),
)


@rule("baked-number", root=_SCALING + _COUNTING, effect=CORRECTIVE, keeps=Keeps.TRACED, default=False, severity=WARNING)
def baked_number(node: ir.Node, op: Builder) -> ir.Node:
    """This number equals the traced size of a dynamic axis, and may have been computed from it.

    `x / int(seq)` and `x / 8` export alike at length 8. So it stays a number, as a guess, and follows the size only if
    `--samples` or another check refutes that. Only where it divides a sum over an axis that `--shape` freed is the size
    tried first.
    """
    require(op.traced or node.op_type == "Div", "no axis was freed")
    fixed = [index for index, value in enumerate(node.inputs) if op.fact(value).fixed]
    require(len(node.inputs) == 2 and len(fixed) == 1 and is_from_the_trace(node), "it has no constant operand")
    constant, x = node.inputs[fixed[0]], node.inputs[1 - fixed[0]]
    require(product(op.shape(constant)) == 1 and op.fact(x).items is None, "it combines no data with a single number")
    sizes, number = Sizes(op), float(op.array(constant).item())
    require(0 < number < math.inf, "its number is no size")
    options = require(_meanings(node, x, number, sizes), "its number equals no traced size")
    question = f"What is the {number:g} in a {node.op_type}?"
    means = {words: each for words, each in options.items() if each and _is_a_mean(node, x, each, sizes)}
    meaning = op.guess(question, {**means, "that number": None, **options})
    size, (_, _, draft) = require(meaning, "its number is taken as it is")
    if not sizes.is_traced(size):
        op.set_traced(min(axes_in(size)), round(number))
    dtype = op.dtype(constant)
    value = draft(op, sizes.scalar(size, ir.DataType.FLOAT if dtype == ir.DataType.FLOAT16 else dtype))
    value = sizes.cast(value, dtype)
    if op.rank(constant) > op.rank(x):
        value = op.Unsqueeze(value, axes=list(range(op.rank(constant))))
    return op.copy(node, *(value if each is constant else each for each in node.inputs))


def _meanings(node: ir.Node, x: ir.Value | None, number: float, sizes: Sizes) -> dict[str, tuple[Size, _Form] | None]:
    op, summed = sizes.op, _summed_sizes(x, sizes)
    if op.dtype(x).is_floating_point():
        forms = _SCALES if node.op_type in _SCALING else ()
        forms += (_LAST,) if summed and node.op_type == "Div" else ()  # an unbiased variance
    else:
        forms = (_ITSELF, _LAST) if number >= _SMALLEST_TELLING else ()
    meanings: dict[str, tuple[Size, _Form] | None] = {}
    for size, form in itertools.product([*summed, *sizes.shape(x), *sizes.freed()], forms):
        words, inverse, _ = form
        if sizes.is_traced(size):
            traced = sizes.number(size)
            fits = math.isclose(inverse(number), traced, rel_tol=1e-5)
            is_telling = traced >= 2 if size in summed else traced >= _SMALLEST_TELLING and number not in (0.5, 2)
        else:  # only a sum that is divided hints at a traced size
            fits = size in summed and size in sizes.dynamic() and form is _ITSELF and node.op_type == "Div"
            is_telling = number.is_integer() and number >= 2
        if fits and is_telling:
            meanings[words.format(sizes.words(size))] = size, form
    return meanings


def _is_a_mean(node: ir.Node, x: ir.Value | None, meaning: tuple[Size, _Form], sizes: Sizes) -> bool:
    """A static export has no other way to divide a sum by the number of its terms."""
    size, form = meaning
    is_divided = node.op_type == "Div" and node.inputs[0] is x and form is _ITSELF
    return is_divided and sizes.was_fixed(size) and size in _summed_sizes(x, sizes)


def _summed_sizes(x: ir.Value | None, sizes: Sizes) -> list[Size]:
    """How many terms the sums have that lead directly to the value."""
    counts = []
    for value in itertools.islice(ancestors(x), _NEAR):
        if (node := value.producer()) and node.op_type in ("ReduceSum", "ReduceSumSquare", "ReduceL1"):
            shape = sizes.shape(node.inputs[0])
            counts.append(product(shape[axis] for axis in sizes.op.attr(node, "axes") or range(len(shape))))
    return [count for count in counts if axes_in(count)]
