"""Sizes that tracing turned into plain numbers, as in `x.sum(1) / int(x.shape[1])`."""

import itertools
import math
from collections.abc import Callable

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, product, require, traits

from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..analysis.walks import nearest
from ..declaration import dynamic_rule

_NEAR = 4
_SMALLEST_TELLING = 3
"""Smaller numbers are in every formula."""
_SCALING = ("Div", "Mul")
_COUNTING = tuple(sorted(traits.COMPARISONS | {"Add", "Min", "Mod", "Sub"}))
# How a number may follow from a size: in words, the size that would give the number, and the nodes.
_Form = tuple[str, Callable[[float], float], Callable[[Builder, ir.Value], ir.Value]]
_Meaning = tuple[Size, _Form]
_ITSELF: _Form = "{}", lambda number: number, lambda op, size: size
_LAST: _Form = "{} - 1", lambda number: number + 1, lambda op, size: op.Sub(size, 1)
_SCALES: tuple[_Form, ...] = (
    _ITSELF,
    ("1 / ({})", lambda number: 1 / number, lambda op, size: op.Reciprocal(size)),
    ("sqrt({})", lambda number: number**2, lambda op, size: op.Sqrt(size)),
    ("1 / sqrt({})", lambda number: number**-2, lambda op, size: op.Reciprocal(op.Sqrt(size))),
)


@dynamic_rule("baked-number", root=_SCALING + _COUNTING)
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
    dims, number = TracedDims(op), float(op.array(constant).item())
    require(0 < number < math.inf, "its number is no size")
    options = require(_meanings(node, x, number, dims), "its number equals no traced size")
    question = f"What is the {number:g} in a {node.op_type}?"
    means = {words: each for words, each in options.items() if each and _is_a_mean(node, x, each, dims)}
    meaning = op.guess(question, {**means, "that number": None, **options})
    size, (_, _, draft) = require(meaning, "its number is taken as it is")
    if not dims.is_traced(size):
        op.set_traced(min(axes_in(size)), round(number))
    dtype = op.dtype(constant)
    value = draft(op, dims.scalar(size, ir.DataType.FLOAT if dtype == ir.DataType.FLOAT16 else dtype))
    value = op.cast(value, dtype)
    if op.rank(constant) > op.rank(x):
        value = op.Unsqueeze(value, axes=list(range(op.rank(constant))))
    return op.copy(node, *(value if each is constant else each for each in node.inputs))


def _meanings(node: ir.Node, x: ir.Value | None, number: float, dims: TracedDims) -> dict[str, _Meaning | None]:
    op, summed = dims.op, _summed_sizes(x, dims)
    if op.dtype(x).is_floating_point():
        forms = _SCALES if node.op_type in _SCALING else ()
        forms += (_LAST,) if summed and node.op_type == "Div" else ()  # an unbiased variance
    else:
        forms = (_ITSELF, _LAST) if number >= _SMALLEST_TELLING else ()
    meanings: dict[str, _Meaning | None] = {}
    for size, form in itertools.product([*summed, *dims.shape(x), *dims.freed()], forms):
        words, inverse, _ = form
        if dims.is_traced(size):
            traced = dims.number(size)
            fits = math.isclose(inverse(number), traced, rel_tol=1e-5)
            is_telling = traced >= 2 if size in summed else traced >= _SMALLEST_TELLING and number not in (0.5, 2)
        else:  # only a sum that is divided hints at a traced size
            fits = size in summed and size in dims.dynamic() and form is _ITSELF and node.op_type == "Div"
            is_telling = number.is_integer() and number >= 2
        if fits and is_telling:
            meanings[words.format(dims.words(size))] = size, form
    return meanings


def _is_a_mean(node: ir.Node, x: ir.Value | None, meaning: _Meaning, dims: TracedDims) -> bool:
    """A static export has no other way to divide a sum by the number of its terms."""
    size, form = meaning
    is_divided = node.op_type == "Div" and node.inputs[0] is x and form is _ITSELF
    return is_divided and dims.was_fixed(size) and size in _summed_sizes(x, dims)


def _summed_sizes(x: ir.Value | None, dims: TracedDims) -> list[Size]:
    """How many terms the sums have that lead directly to the value."""
    counts = []
    for node in nearest(x, _NEAR):
        if node.op_type in ("ReduceSum", "ReduceSumSquare", "ReduceL1"):
            shape = dims.shape(node.inputs[0])
            counts.append(product(shape[axis] for axis in dims.op.attr(node, "axes") or range(len(shape))))
    return [count for count in counts if axes_in(count)]
