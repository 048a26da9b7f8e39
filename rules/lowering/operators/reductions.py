"""Reductions, running sums, and the places of extremes."""

import functools

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, Refusal, operator_of, require, traits

from ...common.nodes import operand
from ..functions import reshaped
from ..gradient_parts import identity_matrix, indicator, is_finite, non_finite_part, times_matrix
from ..parts import END, WORD, int64_input, words_of
from ..registry import CUDA, GRADIENT, TYPE, Outputs, decomposition, formula
from ..retyping import results, retyped
from .layout import marked_axes, run_time_axes, without_axes

_MOST_FACTORS = 16
_SIGN_BIT = np.int64(-(2**63))


def reduced_axes(node: ir.Node, op: Builder) -> list[int]:
    rank = op.rank(operand(node))
    axes = op.attr(node, "axes") or ([] if op.attr(node, "noop_with_empty_axes") else range(rank))
    return [axis % rank for axis in axes]


def _dropped(node: ir.Node, op: Builder, y: ir.Value, axes: list[int]) -> ir.Value:
    return y if op.attr(node, "keepdims") or not axes else op.Squeeze(y, axes=axes)


def over_added_axis(node: ir.Node, op: Builder) -> Outputs:
    """For a reduction of no axis, which still squares, or takes the logarithm."""
    return op.node(node.op_type, op.Unsqueeze(operand(node), axes=[0]), axes=[0], keepdims=0).outputs[0]


def keeping_axes(node: ir.Node, op: Builder) -> Outputs:
    axes = reduced_axes(node, op)
    return _dropped(node, op, op.copy(node, *node.inputs, keepdims=1).outputs[0], axes)


def over_no_axes(node: ir.Node, op: Builder) -> Outputs:
    return op.Abs(operand(node)) if node.op_type == "ReduceL2" else operand(node)


def reduce_as_integers(node: ir.Node, op: Builder) -> Outputs:
    """Of no integers, the maximum is negative and the minimum positive."""
    return op.Greater(op.copy(node, op.cast(operand(node), ir.DataType.INT32), *node.inputs[1:]).outputs[0], 0)


@decomposition("ArgMax", "ArgMin", "Clip", "ReduceMax", "ReduceMin", "TopK", "Unique", effect=EXACT, serves=TYPE)
def _in_signed_order(node: ir.Node, op: Builder) -> list[ir.Value]:
    """Moving uint64 down by 2**63 keeps its order in int64."""
    require(op.dtype(node.inputs[0]) == ir.DataType.UINT64, "a wider type can stand in")
    variable = op.revision(node).input(0).variable
    twin = retyped(node, {variable: ir.DataType.INT64}, op, lambda x, to: op.Add(op.Cast(x, to=to), _SIGN_BIT))
    return results(twin, {variable: ir.DataType.UINT64}, op, lambda y, to: op.Cast(op.Add(y, _SIGN_BIT), to=to))


@decomposition("ArgMax", "ArgMin", effect=EXACT, serves=CUDA)
def _arg_extreme(node: ir.Node, op: Builder) -> Outputs:
    """The CUDA kernels lack integers and `select_last_index`. The last index is the first of the reversed axis."""
    x, axis = operand(node), op.attr(node, "axis")
    if not op.attr(node, "select_last_index"):
        return op.copy(node, _ranking(node, op, int64_input(node, op))).outputs[0]
    backwards = op.Slice(_ranking(node, op, x), [-1], [-END], [axis], [-1])
    last = op.Sub(op.scalar(op.dim(x, axis)), 1)
    index = op.Sub(last, op.copy(node, backwards, select_last_index=None).outputs[0])
    # Where all are infinite, cuDNN gives an index beyond the axis.
    return op.Where(op.Less(index, 0), last, index) if op.dtype(x).is_floating_point() else index


def _ranking(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """Floats with their extremes in the same places. TopK takes int64, but on the GPU it breaks ties otherwise."""
    if op.dtype(x).is_floating_point():
        return x
    require(op.dtype(x) != ir.DataType.UINT64, "no float and no signed type holds UINT64")
    if _fits_float64(x, op):
        return op.cast(x, ir.DataType.DOUBLE)
    high, low = words_of(op, x)
    axes = [op.attr(node, "axis")]
    if node.op_type == "ArgMax":
        return op.Where(op.Less(high, op.ReduceMax(high, axes=axes)), -1, low)
    return op.Where(op.Greater(high, op.ReduceMin(high, axes=axes)), WORD, low)


def _fits_float64(x: ir.Value, op: Builder) -> bool:
    producer = x.producer()
    source = op.fact(producer.inputs[0]).dtype if producer and operator_of(producer) == "Cast" else None
    is_whole = source and (source.is_integer() or source == ir.DataType.BOOL)
    return op.dtype(x).bitwidth <= 32 or bool(source and is_whole and source.bitwidth <= 32)


@decomposition("ReduceProd", effect=EXACT, serves=CUDA)
def _int64_product(node: ir.Node, op: Builder) -> Outputs:
    x = int64_input(node, op)
    shape, axes = op.shape(x), op.attr(node, "axes")
    require(axes or not op.attr(node, "noop_with_empty_axes"), "it reduces nothing")
    axes = axes or list(range(len(shape)))
    for axis in axes:
        if not isinstance(count := shape[axis], int) or not 0 < count <= _MOST_FACTORS:
            raise Refusal(f"axis {axis} is not proved to have from 1 to {_MOST_FACTORS} factors")
        x = functools.reduce(op.Mul, (op.Gather(x, [index], axis=axis) for index in range(count)))
    return _dropped(node, op, x, axes)


@formula("ReduceProd", serves=GRADIENT)
def _product(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """By logarithms in float64. Zeros are kept apart, and a lone one still has a gradient."""
    if not (axes := reduced_axes(node, op)):
        return x
    x = op.cast(x, ir.DataType.DOUBLE)
    total, is_zero = functools.partial(op.ReduceSum, axes=axes), op.Equal(x, 0)
    size = op.Exp(total(op.Log(op.Where(is_zero, 1, op.Abs(x)))))
    side = op.Sub(1, op.Mul(op.Mod(total(indicator(op, op.Less(x, 0), x)), 2, fmod=1), 2))
    zeros = total(indicator(op, is_zero, x))
    lone_zero = op.Mul(total(op.Where(is_zero, x, 0)), indicator(op, op.Equal(zeros, 1), x))
    return _dropped(node, op, op.Mul(size, op.Where(op.Equal(zeros, 0), side, op.Mul(side, lone_zero))), axes)


@formula("ReduceMax", "ReduceMin", serves=GRADIENT)
def _extreme(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """Elements that tie share the gradient evenly: the mean of their distances from the first, which is 0, is added."""
    if not (axes := reduced_axes(node, op)):
        return x
    first = first_extreme(op, x, axes, node.op_type == "ReduceMax")
    distances = op.Sub(x, first)
    ties = op.Equal(distances, 0)  # not so between infinities
    count = op.Max(op.ReduceSum(indicator(op, ties, x), axes=axes), 1)
    return _dropped(node, op, op.Add(first, op.Div(op.ReduceSum(op.Where(ties, distances, 0), axes=axes), count)), axes)


def first_extreme(op: Builder, x: ir.Value, axes: list[int], is_largest: bool = True) -> ir.Value:
    require(all(op.shape(x)[axis] != 0 for axis in axes), "it reduces an empty axis")
    for axis in reversed(axes):
        x = op.GatherElements(x, (op.ArgMax if is_largest else op.ArgMin)(x, axis=axis), axis=axis)
    return x


@formula("CumSum", serves=GRADIENT)
def _running_sum(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """A product with a triangle of ones. Infinities go around it, or its zeros would make NaN of them."""
    axis = op.array(operand(node, 1)).item() % op.rank(x)
    triangle = op.cast(op.copy(node, identity_matrix(op, x, axis), op.constant(1)).outputs[0], op.dtype(x))
    sums = times_matrix(op, op.Where(is_finite(op, x), x, 0), axis, triangle)
    return op.Add(sums, op.copy(node, non_finite_part(op, x), operand(node, 1)).outputs[0])


@decomposition(*sorted(traits.REDUCTIONS - {"ArgMax", "ArgMin"}), effect=EXACT)
def _over_constant_axes(node: ir.Node, op: Builder) -> Outputs:
    """Each axis becomes two, one of them of size 1. Its elements lie along the second if it is to be reduced."""
    x, (axes, count) = operand(node), run_time_axes(node, op)
    rank = require(op.rank(x), "its input is a scalar")
    require(op.dtype(x) != ir.DataType.BOOL, "onnxruntime cannot reduce an empty tensor of booleans")
    marks = marked_axes(op, axes, rank)
    pairs = op.Where(
        op.Equal(op.Reshape(marks, [rank, 1]), np.arange(2, dtype=np.int32)), op.Reshape(op.Shape(x), [rank, 1]), 1
    )
    paired = reshaped(op, x, op.Reshape(pairs, [2 * rank]))
    y = op.copy(node, paired, op.constant(np.arange(1, 2 * rank, 2)), keepdims=0).outputs[0]
    return y if op.attr(node, "keepdims") else without_axes(op, y, marks, count)
