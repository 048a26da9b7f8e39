"""What each input is for: judged by the nodes that read it, and by its name where they do not say."""

import re
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from ...errors import SampleError
from ...graph import traits
from .settings import SETTINGS
from .uses import SHAPE_KEEPERS, Use, comes_from, int_attribute, numbers, sources, stored, uses_of

_MOST_AXES = 32  # numpy broadcasts no more
_DEEPEST_TYPE = 3


class Role(Enum):
    DATA = auto()
    OPERAND = auto()  # Data that some operator is defined on only if it is positive.
    SCALE = auto()
    FRACTION = auto()
    COUNT = auto()
    SAMPLE_RATE = auto()
    SETTING = auto()  # A shape, axis or the like, whose valid values depend on the operator.
    FLAG = auto()
    INDEX = auto()
    POSITIONS = auto()
    LENGTHS = auto()
    MASK = auto()
    ADDITIVE_MASK = auto()
    CACHE = auto()
    USE_CACHE = auto()


@dataclass(frozen=True)
class Input:
    value: ir.Value
    name: str
    dtype: ir.DataType
    role: Role
    uses: list[Use]


def _slots(text: str) -> set[tuple[str, int]]:
    return {(op_type, int(slot)) for op_type, slots in re.findall(r"(\w+):(\d+)", text) for slot in slots}


INDEXING = _slots(
    "Gather:1 GatherElements:1 GatherND:1 GatherBlockQuantized:1 Scatter:1 ScatterElements:1 ScatterND:1 OneHot:0 "
    "SoftmaxCrossEntropyLoss:1 NegativeLogLikelihoodLoss:1 EmbedLayerNormalization:018 RotaryEmbedding:13 "
    "RoiAlign:2 MaxUnpool:1 TensorScatter:2"
)
MEASURING = _slots("LSTM:4 GRU:4 RNN:4 ReverseSequence:1 Attention:6")
MASKING = _slots("Attention:3 MultiHeadAttention:4 EmbedLayerNormalization:7 Where:0")
CACHING = _slots("Attention:45 MultiHeadAttention:67 GroupQueryAttention:34")
SCALING = _slots(
    "QuantizeLinear:1 DequantizeLinear:1 QLinearConv:146 QLinearMatMul:146 BatchNormalization:4 Range:2 Acosh:0"
)
FRACTIONAL = _slots("Dropout:1 NonMaxSuppression:34 Bernoulli:0")
RESTRICTING = _slots("Log:0 Sqrt:0 Reciprocal:0 Div:1 Mod:1 Pow:0 Asin:0 Acos:0 Atanh:0 ReduceLogSum:0 BitShift:1")
COUNTING = _slots(
    "Loop:0 ConstantOfShape:0 Tile:1 OneHot:1 Range:1 Trilu:1 NonMaxSuppression:2 CenterCropPad:1 DFT:1 STFT:1 "
    "HannWindow:0 HammingWindow:0 BlackmanWindow:0 AffineGrid:1 Pow:1"
)
ORDERINGS = traits.COMPARISONS - {"Equal"}

INTEGER_NAMES = {
    r"mask": Role.MASK,
    r"position|(^|_)pos(_|$)": Role.POSITIONS,
    r"len(gth)?s?(_|$)": Role.LENGTHS,
    r"^sr$|sampl\w*rate": Role.SAMPLE_RATE,
    r"ids?(_|$)|token|label|target|ind(ex|ices)|type|segment": Role.INDEX,
}
SCALAR_NAMES = {
    r"top_?p|(^|_)ratio|prob|dropout|threshold": Role.FRACTION,
    r"scale|speed|temp|rate|pace|sigma|std|eps|penalty|duration": Role.SCALE,
}


def describe(model: ir.Model, value: ir.Value) -> Input:
    dtype = value.const_value.dtype if value.dtype is None and value.const_value is not None else value.dtype
    if dtype is None or dtype == ir.DataType.UNDEFINED or isinstance(value.type, ir.SparseTensorType):
        raise SampleError(
            f"Input {value.name!r} cannot be generated: it is a map, a sparse tensor or of an unknown element type"
        )
    if len(value.shape or ()) > _MOST_AXES or _nesting(value.type) > _DEEPEST_TYPE:
        raise SampleError(f"Input {value.name!r} cannot be generated: it has too many axes or nested types")
    name, uses = value.name or "", uses_of(model, value)
    if dtype == ir.DataType.BOOL:
        role = _boolean_role(value, name.lower(), uses)
    elif dtype.is_integer():
        role = _integer_role(value, name.lower(), uses)
    else:
        role = _float_role(value, name.lower(), uses) if dtype.is_floating_point() else Role.DATA
    return Input(value, name, dtype, role, uses)


def _nesting(declared: ir.TypeProtocol | None) -> int:
    return 1 + _nesting(declared.elem_type) if isinstance(declared, ir.SequenceType | ir.OptionalType) else 0


def is_scalar(value: ir.Value, at_most: int = 1) -> bool:
    return value.shape is not None and len(value.shape) <= 1 and all(n in range(at_most + 1) for n in value.shape)


def _boolean_role(value: ir.Value, name: str, uses: list[Use]) -> Role:
    if is_scalar(value) or any(use.key == ("If", 0) for use in uses):
        return Role.USE_CACHE if re.search(r"use_(cache|past)", name) else Role.FLAG
    return Role.MASK if "mask" in name or any(use.key in MASKING for use in uses) else Role.DATA


def _integer_role(value: ir.Value, name: str, uses: list[Use]) -> Role:
    keys, named = {use.key for use in uses}, _by_name(name, INTEGER_NAMES)
    if keys & MEASURING:
        return Role.LENGTHS
    if keys & INDEXING:
        return Role.POSITIONS if named is Role.POSITIONS else Role.INDEX
    if named is Role.LENGTHS and len(value.shape or ()) <= 2 and not re.search(r"max|min", name):
        return Role.LENGTHS
    if keys & (COUNTING | SCALING):
        return Role.COUNT
    if keys & SETTINGS.keys():
        return Role.SETTING
    if len(value.shape or ()) == 1 and any(map(_is_compared_with_positions, uses)):
        return Role.LENGTHS
    if keys & MASKING or ("If", 0) in keys or any(map(_is_turned_into_penalty, uses)):
        return Role.FLAG if is_scalar(value) else Role.MASK
    if keys & RESTRICTING - {("Pow", 0)}:
        return Role.COUNT
    if named is not None and named is not Role.LENGTHS:
        return named
    return Role.COUNT if is_scalar(value) else Role.DATA


def _float_role(value: ir.Value, name: str, uses: list[Use]) -> Role:
    keys = {use.key for use in uses}
    if keys & INDEXING - {("RotaryEmbedding", 1)}:
        return Role.INDEX
    for slots, role in ((SETTINGS.keys(), Role.SETTING), (SCALING, Role.SCALE), (FRACTIONAL, Role.FRACTION)):
        if keys & slots:
            return role
    if keys & COUNTING - {("Pow", 1)}:
        return Role.COUNT
    if any(map(_is_turned_into_penalty, uses)):
        return Role.MASK
    if ("Attention", 3) in keys:
        return Role.ADDITIVE_MASK
    if len(value.shape or ()) >= 3 and (keys & CACHING or _is_extended(value) or re.search(r"past|cache", name)):
        return Role.CACHE
    if any(map(_restricts, uses)):
        return Role.SCALE if is_scalar(value) and not keys & _slots("Asin:0 Acos:0 Atanh:0") else Role.OPERAND
    if "mask" in name:
        return Role.ADDITIVE_MASK if keys & _slots("Add:01") and not keys & _slots("Mul:01 Sub:1") else Role.MASK
    return (_by_name(name, SCALAR_NAMES) if is_scalar(value, at_most=4) else None) or Role.DATA


def _by_name(name: str, table: dict[str, Role]) -> Role | None:
    return next((role for pattern, role in table.items() if re.search(pattern, name)), None)


def _restricts(use: Use) -> bool:
    exponents = numbers(use.operand(1)) if use.key == ("Pow", 0) else []
    return use.key in RESTRICTING and not (exponents and all(x >= 0 and x % 1 == 0 for x in exponents))


def _is_compared_with_positions(use: Use) -> bool:
    return use.node.op_type in ORDERINGS and comes_from(use.operand(1 - use.slot), {"Range"})


def _is_turned_into_penalty(use: Use) -> bool:
    """`(1 - mask) * -10000`, or the same with a Where."""
    if use.key != ("Sub", 1) or numbers(use.operand(0)) != [1]:
        return False
    results = [*use.node.outputs, *(y for node in use.node.successors() for y in node.outputs)]
    consumers = (node for result in results for node in result.consumers() if node.op_type in ("Mul", "Where"))
    return any(min(numbers(x), default=0) <= -1000 for node in consumers for x in node.inputs)


def _is_extended(value: ir.Value) -> bool:
    """The model appends something that it computed, and hands the result back for the next call."""
    return any(
        node.op_type == "Concat"
        and slot == 0
        and any(output.is_graph_output() for output in node.outputs)
        and stored(node.inputs[-1]) is None
        and not any(source.is_graph_input() for source in sources(node.inputs[-1], SHAPE_KEEPERS))
        and int_attribute(node, "axis", 0) in (2, -2)
        for node, slot in value.uses()
    )
