"""Gemm, MatMul and CumProd."""

import functools

import onnx
import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, Builder, require

from ...common.nodes import operand, optional
from ..parts import fixed_size, picked, transposed, unsqueezed, widened
from ..registry import TYPE, Outputs, decomposition

_LARGEST_DETERMINANT = 4

# The input is seen as [before, along, after]. A leading 1 gives the exclusive product.
# Empty axes are padded too, because an empty tensor in Scan kills onnxruntime.
_RUNNING_PRODUCT = """
<domain: "local", opset_import: ["": 14]>
RunningProduct (x, given_axis) => (y) {{
    zero = Constant<value_ints=[0]>()
    one = Constant<value_ints=[1]>()
    end = Constant<value_ints=[9223372036854775807]>()
    shape = Shape(x)
    rank = Shape(shape)
    axis = Mod(given_axis, rank)
    next = Add(axis, one)
    sizes_before = Slice(shape, zero, axis)
    sizes_after = Slice(shape, next, end)
    before = ReduceProd(sizes_before)
    along = Gather(shape, axis)
    after = ReduceProd(sizes_after)
    box = Concat<axis=0>(before, along, after)
    boxed = Reshape<allowzero=1>(x, box)
    plane = Concat<axis=0>(before, after)
    filled_plane = Max(plane, one)
    lack = Sub(filled_plane, plane)
    lack_before, lack_after = Split(lack)
    pads = Concat<axis=0>(lack_before, {lead}, lack_after, zero, {trail}, zero)
    unit = Constant<value={dtype} {{1}}>()
    factors = Pad(boxed, pads, unit)
    ones = Expand(unit, filled_plane)
    total, products = Scan<
        num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
        scan_input_directions=[{reverse}], scan_output_directions=[{reverse}],
        body=step ({dtype}[?,?] so_far, {dtype}[?,?] factor) => ({dtype}[?,?] product, {dtype}[?,?] shown) {{
            product = Mul(so_far, factor)
            shown = Identity(product)
        }}
    >(ones, factors)
    start = Constant<value_ints=[0, {start}, 0]>()
    stop = Add(start, box)
    wanted = Slice(products, start, stop)
    y = Reshape<allowzero=1>(wanted, shape)
}}
"""


@decomposition("CumProd", effect=ROUNDING)
def _cumulative_product(node: ir.Node, op: Builder) -> Outputs:
    x, axis = widened(op, operand(node)), op.cast(operand(node, 1), ir.DataType.INT64)
    reverse, exclusive = (bool(op.attr(node, name)) for name in ("reverse", "exclusive"))
    text = _RUNNING_PRODUCT.format(
        dtype=op.dtype(x).name.lower(),
        lead="zero" if reverse else "one",
        trail="one" if reverse else "zero",
        reverse=int(reverse),
        start=int(reverse == exclusive),
    )
    (y,) = op.call(onnx.parser.parse_function(text), x, axis)
    return op.cast(y, op.dtype(operand(node)))


def gemm(node: ir.Node, op: Builder) -> ir.Value:
    a, b, c = widened(op, operand(node)), widened(op, operand(node, 1)), optional(node, 2)
    if op.attr(node, "transA") and (rank := op.rank(a)) > 1:
        a = transposed(op, a, [*range(rank - 2), rank - 1, rank - 2])
    if op.attr(node, "transB"):
        b = transposed(op, b, [1, 0])
    y = _scaled(op, op.MatMul(a, b), op.attr(node, "alpha", 1.0))
    if c and (beta := op.attr(node, "beta", 1.0)):
        y = op.Add(y, _scaled(op, widened(op, c), beta))
    return op.cast(y, op.dtype(operand(node)))


decomposition("Gemm", effect=ROUNDING)(gemm)


@decomposition("Gemm", effect=EXACT, serves=TYPE)
def _integer_gemm(node: ir.Node, op: Builder) -> Outputs:
    a = operand(node)
    require(op.dtype(a).is_integer() and op.rank(a) == 2, "it is not a product of integer matrices")
    require(op.attr(node, "alpha").is_integer() and op.attr(node, "beta").is_integer(), "alpha or beta is a fraction")
    return gemm(node, op)


def factors_apart(node: ir.Node, op: Builder) -> Outputs:
    y = op.Mul(op.copy(node, *node.inputs[:2], alpha=None, beta=None).outputs[0], op.attr(node, "alpha"))
    return op.Add(y, op.Mul(bias, op.attr(node, "beta"))) if (bias := optional(node, 2)) else y


def product_of_matrices(node: ir.Node, op: Builder) -> Outputs:
    a, b = operand(node), operand(node, 1)
    is_row, is_column = op.rank(a) == 1, op.rank(b) == 1
    y = op.MatMul(unsqueezed(op, a, [0] * is_row), unsqueezed(op, b, [1] * is_column))
    return op.Squeeze(y, axes=[op.rank(y) - 2] * is_row + [op.rank(y) - 1] * is_column)


def _scaled(op: Builder, x: ir.Value, factor: float) -> ir.Value:
    is_exact = op.dtype(x).is_floating_point() or (factor.is_integer() and (factor >= 0 or op.dtype(x).is_signed()))
    require(is_exact, f"ONNX does not say how {op.dtype(x).name} is scaled by {factor:g}")
    return x if factor == 1 else op.Mul(x, factor)


@decomposition("Det", effect=ROUNDING)
def _determinant(node: ir.Node, op: Builder) -> Outputs:
    """By expansion along the rows. It has no pivots, so it suits only small matrices."""
    x = widened(op, operand(node))
    size, rank = fixed_size(op, x, -1), op.rank(x)
    require(0 < size <= _LARGEST_DETERMINANT, f"its matrices are empty or have over {_LARGEST_DETERMINANT} rows")

    @functools.cache
    def entry(row: int, column: int) -> ir.Value:
        return picked(op, picked(op, x, rank - 2, row), rank - 2, column)

    @functools.cache
    def minor(columns: tuple[int, ...]) -> ir.Value:
        row = size - len(columns)
        if len(columns) == 1:
            return entry(row, columns[0])
        terms = [
            op.Mul(entry(row, each), minor((*columns[:at], *columns[at + 1 :]))) for at, each in enumerate(columns)
        ]
        return op.Sub(functools.reduce(op.Add, terms[::2]), functools.reduce(op.Add, terms[1::2]))

    return op.cast(minor(tuple(range(size))), op.dtype(operand(node)))
