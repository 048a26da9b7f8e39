"""Reductions, running sums and products, in operators that onnxruntime-training differentiates."""

import functools

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand, optional
from ..legalize.decompose_elementwise import Formula, of_floats
from ..legalize.decompose_parts import Outputs, Way, cast, unsqueezed
from .ways_parts import identity_matrix, indicator, is_finite, non_finite_part, times_matrix


def _axes(node: ir.Node, op: Builder) -> list[int]:
    rank = op.rank(operand(node))
    axes = op.attr(node, "axes") or ([] if op.attr(node, "noop_with_empty_axes") else range(rank))
    return [axis % rank for axis in axes]


def _dropped(node: ir.Node, op: Builder, y: ir.Value, axes: list[int]) -> ir.Value:
    return y if op.attr(node, "keepdims") or not axes else op.Squeeze(y, axes=axes)


def _first_extreme(op: Builder, x: ir.Value, axes: list[int], is_largest: bool = True) -> ir.Value:
    require(all(op.shape(x)[axis] != 0 for axis in axes), "it reduces an empty axis")
    for axis in reversed(axes):
        x = op.GatherElements(x, (op.ArgMax if is_largest else op.ArgMin)(x, axis=axis), axis=axis)
    return x


def _extreme(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """Elements that tie share the gradient evenly: the mean of their distances from the first, which is 0, is added."""
    if not (axes := _axes(node, op)):
        return x
    first = _first_extreme(op, x, axes, node.op_type == "ReduceMax")
    distances = op.Sub(x, first)
    ties = op.Equal(distances, 0)  # not so between infinities
    count = op.Max(op.ReduceSum(indicator(op, ties, x), axes=axes), 1)
    return _dropped(node, op, op.Add(first, op.Div(op.ReduceSum(op.Where(ties, distances, 0), axes=axes), count)), axes)


def _product(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """By logarithms in float64. Zeros are kept apart, and a lone one still has a gradient."""
    if not (axes := _axes(node, op)):
        return x
    x = cast(op, x, ir.DataType.DOUBLE)
    total, is_zero = functools.partial(op.ReduceSum, axes=axes), op.Equal(x, 0)
    size = op.Exp(total(op.Log(op.Where(is_zero, 1, op.Abs(x)))))
    side = op.Sub(1, op.Mul(op.Mod(total(indicator(op, op.Less(x, 0), x)), 2, fmod=1), 2))
    zeros = total(indicator(op, is_zero, x))
    lone_zero = op.Mul(total(op.Where(is_zero, x, 0)), indicator(op, op.Equal(zeros, 1), x))
    return _dropped(node, op, op.Mul(size, op.Where(op.Equal(zeros, 0), side, op.Mul(side, lone_zero))), axes)


def _running_sum(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """A product with a triangle of ones. Infinities go around it, or its zeros would make NaN of them."""
    axis = op.array(operand(node, 1)).item() % op.rank(x)
    triangle = cast(op, op.copy(node, identity_matrix(op, x, axis), op.constant(1)).outputs[0], op.dtype(x))
    sums = times_matrix(op, op.Where(is_finite(op, x), x, 0), axis, triangle)
    return op.Add(sums, op.copy(node, non_finite_part(op, x), operand(node, 1)).outputs[0])


def _lp_normalized(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    axes = [op.attr(node, "axis") % op.rank(x)]
    norm = op.ReduceSum(op.Abs(x), axes=axes) if op.attr(node, "p") == 1 else op.ReduceL2(x, axes=axes)
    return op.Div(x, op.Where(op.Equal(norm, 0), 1, norm))


def _standardized(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """Like onnxruntime's kernel, and unlike ONNX's function body, it has no epsilon."""
    centred = op.Sub(x, op.ReduceMean(x, axes=_axes(node, op)))
    return op.Div(centred, op.Sqrt(op.ReduceMean(op.Mul(centred, centred), axes=_axes(node, op))))


def keeping_axes(node: ir.Node, op: Builder) -> Outputs:
    axes = _axes(node, op)
    return _dropped(node, op, op.copy(node, operand(node), keepdims=1).outputs[0], axes)


def over_no_axes(node: ir.Node, op: Builder) -> Outputs:
    return op.Abs(operand(node)) if node.op_type == "ReduceL2" else operand(node)


def product_of_matrices(node: ir.Node, op: Builder) -> Outputs:
    a, b = operand(node), operand(node, 1)
    is_row, is_column = op.rank(a) == 1, op.rank(b) == 1
    y = op.MatMul(unsqueezed(op, a, [0] * is_row), unsqueezed(op, b, [1] * is_column))
    return op.Squeeze(y, axes=[op.rank(y) - 2] * is_row + [op.rank(y) - 1] * is_column)


def factors_apart(node: ir.Node, op: Builder) -> Outputs:
    y = op.Mul(op.copy(node, *node.inputs[:2], alpha=None, beta=None).outputs[0], op.attr(node, "alpha"))
    return op.Add(y, op.Mul(bias, op.attr(node, "beta"))) if (bias := optional(node, 2)) else y


_FORMULAS: dict[str, Formula] = {
    "CumSum": _running_sum,
    "GlobalMaxPool": lambda node, op, x: _first_extreme(op, x, list(range(2, op.rank(x)))),
    "LpNormalization": _lp_normalized,
    "MeanVarianceNormalization": _standardized,
    "ReduceMax": _extreme,
    "ReduceMin": _extreme,
    "ReduceProd": _product,
}
REDUCTIONS: dict[str, Way] = {name: of_floats(formula) for name, formula in _FORMULAS.items()}
