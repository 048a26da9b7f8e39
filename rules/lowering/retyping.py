"""Running a node in other element types."""

import itertools
from collections.abc import Callable, Iterator, Mapping

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, Revision, require, traits

Convert = Callable[[ir.Value, DataType], ir.Value]
Types = Mapping[str, DataType]
"""By the schema's type variable."""

_T = DataType
_WIDER = {
    _T.BOOL: (_T.UINT8, _T.INT32, _T.INT64),
    _T.INT8: (_T.INT32, _T.INT64),
    _T.UINT8: (_T.INT32, _T.INT64),
    _T.INT16: (_T.INT32, _T.INT64),
    _T.UINT16: (_T.INT32, _T.INT64),
    _T.INT32: (_T.INT64,),
    _T.UINT32: (_T.INT64,),
    _T.FLOAT16: (_T.FLOAT,),
    _T.BFLOAT16: (_T.FLOAT,),
    _T.FLOAT: (_T.DOUBLE,),
}
# These only move elements, so any type that tells the values apart will do.
_MOVING = traits.MOVES_DATA | {"EyeLike", "OneHot", "Pad", "Trilu", "Where"}
_ORDERING = {"ArgMax", "ArgMin", "Clip", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "TopK", "Unique"}
# These also compare them, but make no new ones. So they never overflow, and a float that holds the integers will do.
CHOOSING = _MOVING | traits.COMPARISONS | _ORDERING
# Sums and products wrap alike in int64 and uint64.
_WRAPPING = _MOVING | {"Add", "CumSum", "Einsum", "Equal", "MatMul", "Mul", "ReduceProd", "ReduceSum", "Sub"}
# Here the type is part of the meaning: it sets a range to saturate to, a width in bits, or the draws.
_TYPE_BOUND = (
    *("Bernoulli", "BitCast", "BitShift", "Cast", "ConvInteger", "MatMulInteger", "Optional", "Pack", "QLinear"),
    *("QuantizeLinear", "Random", "Sequence", "SplitToSequence", "Unpack"),
)


def wider_types(dtype: DataType, node: ir.Node) -> tuple[DataType, ...]:
    if dtype == _T.UINT64:
        return (_T.INT64,) if node.op_type in _WRAPPING else ()
    if dtype.is_floating_point():
        return _WIDER.get(dtype, ())
    if node.op_type in CHOOSING and dtype in _WIDER:
        return (*_WIDER[dtype], *((_T.FLOAT,) if dtype.bitwidth <= 16 else ()), _T.DOUBLE)
    is_saturating = node.op_type in ("Resize", "GridSample") and node.attributes.get_string("mode") == "cubic"
    return () if is_saturating else _WIDER.get(dtype, ())


def choices(
    node: ir.Node, op: Builder, others: Callable[[DataType], tuple[DataType, ...]]
) -> Iterator[tuple[Types, Types]]:
    """Types to try, each with the node's own: those that change fewest variables first."""
    operands = operands_by_variable(node, op.revision(node))
    own = {variable: op.dtype(values[0]) for variable, values in operands.items()}
    for variable, values in operands.items():
        require(all(op.dtype(value) == own[variable] for value in values), "its operands differ in type")
    # Of an operator that is bound to its integer types, only the floats may change.
    is_bound = node.op_type.startswith(_TYPE_BOUND)
    is_free = node.op_type in ("QuantizeLinear", "QLinearMatMul")
    options = [
        (dtype, *(others(dtype) if not is_bound or (is_free and dtype.is_floating_point()) else ()))
        for dtype in own.values()
    ]
    changes = (
        {v: new for v, new in zip(own, choice, strict=True) if new != own[v]} for choice in itertools.product(*options)
    )
    for change in sorted(filter(None, changes), key=len):
        yield change, {variable: own[variable] for variable in change}


def operands_by_variable(node: ir.Node, revision: Revision) -> dict[str, list[ir.Value]]:
    operands: dict[str, list[ir.Value]] = {}
    for index, value in enumerate(node.inputs):
        if value is not None and (variable := revision.input(index).variable):
            operands.setdefault(variable, []).append(value)
    return operands


def retyped(node: ir.Node, types: Types, op: Builder, convert: Convert | None = None) -> ir.Node:
    """Draft the node with its operands cast."""
    revision, inputs = op.revision(node), list(node.inputs)
    for index, value in enumerate(inputs):
        if value is not None and (dtype := types.get(revision.input(index).variable)):
            inputs[index] = (convert or op.cast)(value, dtype)
    return op.copy(node, *inputs)


def results(twin: ir.Node, types: Types, op: Builder, convert: Convert | None = None) -> list[ir.Value]:
    """The outputs of a draft, cast."""
    revision, outputs = op.revision(twin), list(twin.outputs)
    for index, value in enumerate(outputs):
        if value.name != "" and (dtype := types.get(revision.output(index).variable)):
            outputs[index] = (convert or op.cast)(value, dtype)
    return outputs
