"""The type that PyTorch gives a result, and the casts that take the arguments there."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, require

from ...lowering.parts import HALVES
from .arguments import Argument, Kind, Parameter, plain

_PYTHON_NUMBERS = {bool: DataType.BOOL, int: DataType.INT64, float: DataType.FLOAT}


def types_for(arguments: Mapping[Parameter, Argument], op: Builder) -> tuple[DataType | None, DataType | None]:
    """The type to compute in, and the type of the result. Neither exists if there are no operands."""
    operands = {each: given for each, given in arguments.items() if each.kind in (Kind.REAL, Kind.NUMBER)}
    if not operands:
        return None, None
    result = _common_type([given for given in operands.values() if given is not None], op)
    if all(each.kind is Kind.NUMBER for each in operands):
        return result, result
    result = result if result.is_floating_point() else DataType.FLOAT
    # The frameworks' kernels round to 16 bits once, at the end. Squares and sums would overflow otherwise.
    return DataType.FLOAT if result in HALVES else result, result


def _common_type(operands: Sequence[Argument], op: Builder) -> DataType:
    """The highest category wins. Within it, a tensor with axes wins over one without, and that over a number."""
    dtypes = {op.dtype(each) if isinstance(each, ir.Value) else None for each in operands}
    if len(dtypes) == 1 and (only := dtypes.pop()):
        return only
    claims = [_claim(each, op) for each in operands]
    strongest = max(strength for strength, _ in claims)
    rivals = sorted({dtype for strength, dtype in claims if strength == strongest}, key=lambda dtype: dtype.bitwidth)
    is_ordered = len({dtype.bitwidth for dtype in rivals}) == len(rivals)
    require(is_ordered, f"its operands mix {' and '.join(dtype.name for dtype in rivals)}")
    return rivals[-1]


def _claim(operand: Argument, op: Builder) -> tuple[tuple[int, int], DataType]:
    if isinstance(operand, ir.Value) and not _is_python_number(operand, op):
        dtype, standing = op.dtype(operand), 2 if op.rank(operand) else 1
    else:
        dtype, standing = require(_PYTHON_NUMBERS.get(type(plain(operand, op))), "an operand is not a number"), 0
    return (2 if dtype.is_floating_point() else int(dtype is not DataType.BOOL), standing), dtype


def _is_python_number(value: ir.Value, op: Builder) -> bool:
    """The exporter writes those as 64-bit constants without axes."""
    fact = op.fact(value)
    return fact.constant is not None and fact.shape == () and fact.dtype in (DataType.DOUBLE, DataType.INT64)


def as_tensor(parameter: Parameter, given: Argument, dtype: DataType | None, op: Builder) -> ir.Value | None:
    """An argument as the replacement gets it. `dtype` is the type to compute in."""
    if given is None:
        return None
    if parameter.kind is Kind.TENSOR:
        tensor = require(given if isinstance(given, ir.Value) else None, f"its argument {parameter.name} is no tensor")
        op.dtype(tensor)  # refuses a sequence, and a tensor of unknown type
        return tensor
    dtype = DataType.INT64 if parameter.kind is Kind.INDEX else require(dtype, "it has no operand")
    if isinstance(given, ir.Value) and not _is_python_number(given, op):
        loses_fraction = op.dtype(given).is_floating_point() and not dtype.is_floating_point()
        require(not loses_fraction, f"its argument {parameter.name} is no integer")
        return op.cast(given, dtype)
    exact = np.asarray(plain(given, op))
    require(exact.dtype.kind in "biuf", f"its argument {parameter.name} is not a number")
    with np.errstate(all="ignore"):
        converted = exact.astype(dtype.numpy())
    fits = dtype.is_floating_point() or np.array_equal(converted, exact)
    require(fits, f"its argument {parameter.name} does not fit {dtype.name}")
    return op.constant(converted)
