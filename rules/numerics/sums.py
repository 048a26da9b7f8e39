"""Norms and sums that leave float16's range on the way to a result that is within it."""

import enum
import graphlib
import math

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, bounds, is_used, made_by, operator_of, require, rule


class Kind(enum.Enum):
    SQUARES = enum.auto()
    SUM = enum.auto()
    ROOT = enum.auto()
    INVERSE = enum.auto()
    IN_RANGE = enum.auto()


_SHORTEST_RISKY_SUM = 64  # fewer terms overflow only if their mean is above 1,000
_MOST_NODES = 48
_CASTS = ("Cast", "CastLike")
_MOVING = (*_CASTS, "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
_KEEPING = ("Abs", "Add", "Clip", "Max", "Min", "Neg", "ReduceSum", "Relu", "Sub")
_SQUARING = {"ReduceL2": Kind.ROOT, "ReduceSumSquare": Kind.SQUARES}
_UNSTASHED = ("InstanceNormalization", "LpNormalization", "MeanVarianceNormalization")
_STASHED = ("GroupNormalization", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")

Region = dict[ir.Node, Kind]
"""Nodes, each with what its output holds."""


@rule(
    "float16-sum",
    root=("ReduceL1", "ReduceMean", "ReduceSum", *_SQUARING),
    effect=CORRECTIVE,
    keeps=Keeps.IN_RANGE,
    severity=WARNING,
)
def float16_sum(node: ir.Node, op: Builder) -> None:
    """This norm or mean is computed in float16, where a square overflows from 256 up, and a long sum soon after.

    It is computed in float32, from the squares to the division that brings the values back in range. On a CPU
    onnxruntime mostly does that by itself, so the fault shows only on a GPU, and often as zeros instead of NaN.
    """
    require(op.dtype(node.inputs[0]) in (DataType.FLOAT16, DataType.FLOAT), "it is not in float16")
    region = _leading_to_range(_grown(node, op))
    require(node in region, "its result does not come back in range")
    risky = (each for each, kind in region.items() if each is node or kind in (Kind.SQUARES, Kind.SUM))
    require(any(op.dtype(each.outputs[0]) == DataType.FLOAT16 for each in risky), "it is not in float16")
    op.found(float16_sum.summary)
    order = graphlib.TopologicalSorter({each: each.predecessors() for each in region}).static_order()
    _widen([each for each in order if each in region], op)


@rule("float16-norm", root=(*_UNSTASHED, *_STASHED), effect=CORRECTIVE, keeps=Keeps.IN_RANGE, severity=WARNING)
def float16_norm(node: ir.Node, op: Builder) -> ir.Node | None:
    """This normalization may take its statistics in float16, where a square overflows from 256 up.

    Its `stash_type` becomes float32. An operator that has none is computed in float32, between casts.
    """
    if (
        stash := op.attr(node, "stash_type", 1 if node.op_type == "SimplifiedLayerNormalization" else None)
    ) is not None:
        require(stash == DataType.FLOAT16, "its stash_type is not float16")
        require(not any(map(is_used, node.outputs[1:])), "its statistics are used")
        return op.copy(node, *node.inputs, stash_type=int(DataType.FLOAT))
    require(op.dtype(node.inputs[0]) == DataType.FLOAT16, "it is not in float16")
    op.found(float16_norm.summary)
    _widen([node], op)
    return None


def _grown(seed: ir.Node, op: Builder) -> Region:
    """The reduction, the squares under it, and what reads it for as long as the values may be out of range."""
    region = dict.fromkeys(_squares(seed.inputs[0], op), Kind.SQUARES)
    if not region and seed.op_type not in _SQUARING:
        require(seed.op_type != "ReduceMean", "a mean of values in range is in range")
        require(_terms(seed, op) >= _SHORTEST_RISKY_SUM, "it adds up only a few values")
        # Two values that are in range may have a product that is not, as in a cosine.
        product = seed.inputs[0].producer() if seed.inputs[0] else None
        region = {product: Kind.SUM} if product and product.op_type == "Mul" and product.graph is op.graph else {}
    region[seed] = _SQUARING.get(seed.op_type, Kind.SQUARES if Kind.SQUARES in region.values() else Kind.SUM)
    queue = [seed]
    for node in queue:
        value = node.outputs[0]
        for reader in value.consumers() if region[node] is not Kind.IN_RANGE and len(region) < _MOST_NODES else ():
            if reader not in region and reader.graph is op.graph and (kind := _after(reader, value, region[node], op)):
                region[reader] = kind
                queue.append(reader)
                if kind is Kind.SQUARES:  # the mean's square in E[x²] - E[x]²
                    region |= {each: kind for x in reader.inputs for each in _squares(x, op) if each not in region}
    return region


def _squares(value: ir.Value | None, op: Builder, depth: int = 4) -> list[ir.Node]:
    """The node that squares, and those between it and the value; or none."""
    node = value.producer() if value else None
    if node is None or node.graph is not op.graph or not depth or not _is_float(node, op):
        return []
    operator = operator_of(node)
    if (operator == "Mul" and node.inputs[0] is node.inputs[1]) or (operator == "Pow" and _exponent(node, op) > 1):
        return [node]
    operands = node.inputs if operator in ("Add", "Mul") else node.inputs[: operator in (*_MOVING, "Div")]
    behind = [each for operand in operands for each in _squares(operand, op, depth - 1)]
    return [*behind, node] if behind else []


def _is_float(node: ir.Node, op: Builder) -> bool:
    ends = (node.inputs[0], node.outputs[0]) if node.op_type in _CASTS else node.outputs[:1]
    return all(op.fact(value).dtype in (DataType.FLOAT16, DataType.FLOAT) for value in ends)


def _exponent(power: ir.Node, op: Builder) -> float:
    value = power.inputs[1]
    while value and (maker := value.producer()) and maker.op_type in _CASTS:
        value = maker.inputs[0]
    tensor = op.fact(value).constant
    return float(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else math.nan


def _terms(reduction: ir.Node, op: Builder) -> float:
    """How many values one sum may have."""
    shape = op.fact(reduction.inputs[0]).shape
    if shape is None:
        return math.inf
    return math.prod(bounds(shape[axis])[1] for axis in op.attr(reduction, "axes") or range(len(shape)))


def _after(reader: ir.Node, value: ir.Value, kind: Kind, op: Builder) -> Kind | None:
    """What the reader makes of a value of this kind, or `None` if it is no part of a norm or a mean."""
    operator, is_first = operator_of(reader), reader.inputs[0] is value
    if not _is_float(reader, op):
        return None
    if (
        operator in _KEEPING
        or (operator in _MOVING and is_first)
        or (operator == "ReduceMean" and kind is Kind.SQUARES)
    ):
        return kind
    if operator in ("Mul", "Div"):
        return _after_product(operator, kind, is_first, op.fact(reader.inputs[is_first]).fixed)
    exponent = _exponent(reader, op) if operator == "Pow" and is_first else math.nan
    if operator == "Reciprocal" or exponent < 0:
        return Kind.ROOT if kind is Kind.INVERSE else Kind.INVERSE
    if operator == "Sqrt" or exponent < 1:
        return kind if kind is Kind.INVERSE else Kind.ROOT
    return Kind.IN_RANGE if operator == "Log" else None


def _after_product(operator: str, kind: Kind, is_first: bool, other_is_fixed: bool) -> Kind:
    if operator == "Div" and not is_first:
        return Kind.INVERSE if other_is_fixed else Kind.IN_RANGE
    if kind is Kind.INVERSE:
        return kind if other_is_fixed else Kind.IN_RANGE
    if kind is Kind.SUM:
        return Kind.IN_RANGE  # scaled by the count, or by its inverse
    return Kind.SQUARES if operator == "Mul" and not other_is_fixed else kind


def _leading_to_range(region: Region) -> Region:
    """Without the nodes after the last at which float32 can make a difference."""
    stack = [
        node
        for node, kind in region.items()
        if node.op_type not in _MOVING
        and (kind not in (Kind.SQUARES, Kind.SUM) or node.op_type in ("Div", "ReduceMean"))
    ]
    kept: Region = {}
    while stack:
        node = stack.pop()
        if node in region and node not in kept:
            kept[node] = region[node]
            stack += node.predecessors()
    return kept


def _widen(nodes: list[ir.Node], op: Builder) -> None:
    require("Cast" not in op.target.forbidden, "Cast is forbidden")
    wide: dict[ir.Value, ir.Value] = {}

    def widened(value: ir.Value | None) -> ir.Value | None:
        if value is not None and value not in wide and op.dtype(value) == DataType.FLOAT16:
            wide[value] = _before_cast(value, op) or op.Cast(value, to=DataType.FLOAT)
        return wide.get(value, value) if value else None

    for node in nodes:
        (old,) = node.outputs
        if node.op_type in _CASTS:
            new = require(widened(node.inputs[0]), "an input is left out")
        else:
            twin = op.copy(node, *map(widened, node.inputs))
            require(op.objection(node) or not op.objection(twin), f"the target has no {node.op_type} in float32")
            new = twin.outputs[0]
        wide[old] = new
        if old.is_graph_output() or not set(old.consumers()).issubset(nodes):
            op.replace(old, new if op.dtype(old) == DataType.FLOAT else op.Cast(new, to=DataType.FLOAT16))


def _before_cast(value: ir.Value, op: Builder) -> ir.Value | None:
    """The float32 behind a neighbour's result, or behind an epsilon that its cast may have turned into 0."""
    down = value.producer()
    if down is None or down.op_type not in _CASTS or op.fact(down.inputs[0]).dtype != DataType.FLOAT:
        return None
    is_own = made_by(down) in ("float16-sum", "float16-norm")
    return down.inputs[0] if is_own or op.fact(down.inputs[0]).fixed else None
