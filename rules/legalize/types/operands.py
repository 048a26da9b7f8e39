"""Operands that break ONNX's type rules. The graph has no meaning of its own there, so it gets its framework's."""

import functools

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import ANY, ERROR, EXACT, ROUNDING, Builder, Cause, Refusal, Slot, require, rule

from ...lowering.retyping import operands_by_variable, results, retyped, wider_types
from ..faults import illegal, objection

_T = DataType
_FIRST_OPERAND_WINS = {"Pad", "Scatter", "ScatterElements", "ScatterND"}
# PyTorch gives these an integer's result as a float.
_FLOAT_VALUED = {
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Expm1", "Log", "Log1p"),
    *("LogSoftmax", "Pow", "Reciprocal", "Sigmoid", "Sin", "Sinh", "Softmax", "Softplus", "Sqrt", "Tan", "Tanh"),
    *("AveragePool", "GlobalAveragePool", "Mean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean"),
}
# On booleans these count, and give int64. All others give booleans again, so that Add is Or and Mul is And.
_COUNTING = {"CumProd", "CumSum", "Div", "Einsum", "MatMul", "Neg", "ReduceProd", "ReduceSum", "Sub"}
_INDEXING = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}


@rule("boolean-index", root=("Gather", "GatherND", "ScatterND"), effect=EXACT, severity=ERROR)
def boolean_index(node: ir.Node, op: Builder) -> ir.Value:
    """This node has booleans for indices.

    A mask with the sizes of the axes that it covers selects, as `x[mask]` does. Any other looks up rows 0 and 1.
    """
    x, mask, *updates = node.inputs
    require(op.dtype(mask) == _T.BOOL, "its indices are not booleans")
    op.found(f"This {node.op_type} has booleans for indices.")
    if node.op_type != "Gather":
        require(not op.attr(node, "batch_dims") and _is_mask(node, 0, op), "they do not have the shape of a mask")
        return op.copy(node, x, op.Transpose(op.NonZero(mask)), *updates).outputs[0]
    axis, rank = op.attr(node, "axis") % op.rank(x), op.rank(mask)
    if not _is_mask(node, axis, op):
        return op.Gather(x, op.Cast(mask, to=_T.INT64), axis=axis)
    if rank == 1:
        return op.Compress(x, mask, axis=axis)
    require(axis == 0, "a mask of several axes must start at the first")
    return op.GatherND(x, op.Transpose(op.NonZero(mask)))


def _is_mask(node: ir.Node, axis: int, op: Builder) -> bool:
    sizes, covered = op.shape(node.inputs[1]), op.shape(node.inputs[0])[axis:]
    pairs = list(zip(sizes, covered, strict=False))
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    if differ or not 0 < len(sizes) <= len(covered):
        return False
    declared = node.outputs[0].shape
    if declared is not None and len(sizes) > 1 and node.op_type == "Gather":  # the two readings give different ranks
        return len(declared) == op.rank(node.inputs[0]) - len(sizes) + 1
    if covered[0] == 2 and sizes[0] != 2:
        return False
    is_alike = all(isinstance(a, int) == isinstance(b, int) for a, b in pairs) and covered[0] != 2
    return require(is_alike, "they could be a mask or the numbers 0 and 1; cast them or use nonzero() before exporting")


@rule("operand-types", root=ANY, effect=EXACT, severity=ERROR, screen=objection)
def operand_types(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This node's operands differ in type, or have a type that the operator does not take.

    They are promoted as PyTorch would: booleans to integers to floats, small types to large ones, and a scalar does
    not widen a tensor of its own kind. An input whose type is fixed, such as Resize's scales, is cast to that. Where
    the file declares the result's type, as after a float16 conversion, the result is cast back to it.
    """
    fault, revision = illegal(node, op, Cause.TYPES), op.revision(node)
    slots = {slot.variable: slot for slot in revision.inputs}
    computed, returned = {}, {}
    for variable, operands in operands_by_variable(node, revision).items():
        if all(op.fact(value).dtype is None for value in operands):
            continue
        result, wide = _promote(node, operands, op)
        if wide not in slots[variable].dtypes:
            result, wide = _admit(node, slots[variable], result, op)
        if any(op.dtype(value) != wide for value in operands):
            computed[variable] = wide
            returned[variable] = _declared(node, variable, operands, op) or result
    require(computed, "no cast makes its operands legal")
    op.found(fault.message)
    return results(retyped(node, computed, op), returned, op)


def _gives_integer(node: ir.Node, op: Builder) -> bool:
    return op.dtype(node.outputs[0]).is_integer()


@rule("float-result", root=("Div", "Pow"), effect=EXACT, severity=ERROR, screen=_gives_integer)
def float_result(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This Div or Pow of integers truncates, though the graph takes its result for a float, as in `d ** -0.5`.

    It is computed in that float type, as PyTorch does.
    """
    (x, other), y = node.inputs, node.outputs[0]
    require(op.dtype(x).is_integer() and op.dtype(y).is_integer(), "it does not give an integer")
    dtype = y.dtype
    if not (dtype and dtype.is_floating_point()):
        dtype = op.dtype(other)
        require(node.op_type == "Pow" and dtype.is_floating_point(), "its result is not declared a float")
        faults = (op.objection(consumer) for consumer in y.consumers())
        require(any(each and each.cause is Cause.TYPES for each in faults), "its consumers take an integer")
    return list(retyped(node, {op.revision(node).input(0).variable: dtype}, op).outputs)


@rule("float-remainder", root="Mod", effect=ROUNDING, severity=ERROR)
def float_remainder(node: ir.Node, op: Builder) -> ir.Value:
    """This Mod takes floats without `fmod=1`, so the model loads and then fails when it runs.

    It becomes the remainder with the divisor's sign, as `%` gives in PyTorch and numpy.
    """
    x, divisor = node.inputs
    is_undefined = not op.attr(node, "fmod") and op.opset < 28 and op.dtype(x).is_floating_point()
    require(is_undefined and op.dtype(x) == op.dtype(divisor), "it is not a remainder of floats before opset 28")
    rest = op.Mod(x, divisor, fmod=1)
    return op.Where(op.Less(op.Mul(op.Sign(rest), op.Sign(divisor)), 0), op.Add(rest, divisor), rest)


def _kind(dtype: DataType) -> int:
    require(dtype == _T.BOOL or dtype.is_integer() or dtype.is_floating_point(), f"{dtype.name} is not a number")
    return 2 if dtype.is_floating_point() else int(dtype.is_integer())


def promoted(a: DataType, b: DataType) -> DataType:
    if a == b or _kind(a) != _kind(b):
        return a if a == b else max(a, b, key=_kind)
    if a.is_floating_point():
        return _T.DOUBLE if _T.DOUBLE in (a, b) else _T.FLOAT
    joined = DataType.from_numpy(np.promote_types(a.numpy(), b.numpy()))
    require(joined.is_integer(), f"no integer holds both {a.name} and {b.name}")
    return joined


def _promote(node: ir.Node, operands: list[ir.Value], op: Builder) -> tuple[DataType, DataType]:
    """The result's type, and the type to compute it in."""
    if node.op_type in _FIRST_OPERAND_WINS:
        return op.dtype(operands[0]), op.dtype(operands[0])
    widest = functools.reduce(promoted, map(op.dtype, operands))
    tensors = [op.dtype(value) for value in operands if op.fact(value).shape != ()]
    result = functools.reduce(promoted, tensors) if tensors else widest
    scalars = [value for value in operands if op.fact(value).shape == () and op.dtype(value) != result]
    if node.outputs[0].dtype == result and result.is_integer() and all(_fits(each, result, op) for each in scalars):
        return result, result  # whole bounds, as in Clip, must not take an int64 through float
    if result == widest or _kind(result) != _kind(widest):
        return widest, widest
    return result, result if all(_fits(value, result, op) for value in scalars) else widest


def _fits(scalar: ir.Value, dtype: DataType, op: Builder) -> bool:
    """A mask constant must not turn infinite, nor an epsilon into zero."""
    if op.fact(scalar).constant is None:
        return False
    number = op.array(scalar)
    with np.errstate(all="ignore"):
        rounded = number.astype(dtype.numpy()).astype(number.dtype)
    return bool(np.isclose(rounded, number, rtol=2**-8 if dtype.is_floating_point() else 0, atol=0))


def _admit(node: ir.Node, slot: Slot, dtype: DataType, op: Builder) -> tuple[DataType, DataType]:
    """The result's type and the type to compute it in, for operands that the slot does not take."""
    allowed = slot.dtypes
    if allowed == {_T.BOOL}:
        return _T.BOOL, _T.BOOL
    if allowed and allowed <= {_T.INT32, _T.INT64}:  # indices, sizes and counts
        require(
            dtype != _T.BOOL or node.op_type not in _INDEXING or node.op_type.endswith("Elements"), "a mask is no index"
        )
        return max(allowed), max(allowed)
    if dtype.is_floating_point():
        return dtype, require(_T.FLOAT if _T.FLOAT in allowed else None, f"{slot.name} takes no float")
    if node.op_type in _FLOAT_VALUED or (allowed == {_T.FLOAT} and slot is not op.revision(node).inputs[0]):
        return _T.FLOAT, _T.FLOAT
    if dtype == _T.BOOL and node.op_type in _COUNTING and _T.INT64 in allowed:
        return _T.INT64, _T.INT64
    for wider in wider_types(dtype, node):
        if wider in allowed and wider.bitwidth >= 32:
            return dtype, wider
    raise Refusal(f"{slot.name} takes no type that holds {dtype.name}")


def _declared(node: ir.Node, variable: str, operands: list[ir.Value], op: Builder) -> DataType | None:
    """The result's type as the file has it, where that settles a doubt: between floats, or for sums of booleans."""
    declared = node.outputs[0].dtype if op.revision(node).output(0).variable == variable else None
    dtypes = {op.dtype(value) for value in operands}
    is_float_choice = declared in dtypes and declared is not None and declared.is_floating_point()
    return declared if is_float_choice or (dtypes == {_T.BOOL} and declared != _T.BOOL) else None
