"""Norms and sums that leave float16's range on the way to a result that is within it."""

import enum
import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import (
    CORRECTIVE,
    WARNING,
    Builder,
    Keeps,
    ancestors,
    bounds,
    is_used,
    made_by,
    operator_of,
    reachable,
    require,
    rule,
    traits,
)

from .mask_sources import before_moves


class Kind(enum.Enum):
    SQUARES = enum.auto()
    SUM = enum.auto()
    ROOT = enum.auto()
    INVERSE = enum.auto()
    IN_RANGE = enum.auto()


_SHORTEST_RISKY_SUM = 64  # fewer terms overflow only if their mean is above 1,000
MOST_NODES = 48
_MOVING = traits.CARRIES_ALL
_KEEPING = ("Abs", "Add", "Clip", "Max", "Min", "Neg", "ReduceSum", "Relu", "Sub", "Sum", "Where")
_PRODUCTS = ("Einsum", "MatMul")
# These are mostly no part of a norm, so they count only between squares and a root.
_SUMMING = ("Add", "AveragePool", "GlobalAveragePool", "Sum", *_PRODUCTS)
# The inputs that may hold an epsilon.
_FLOORS = {"Add": slice(None), "Clip": slice(1, 2), "Max": slice(None), "Sum": slice(None)}
_EPSILON = 1e-30  # lost beside the square of any float16 but 0
_SQUARING = {"ReduceL2": Kind.ROOT, "ReduceSumSquare": Kind.SQUARES}
_UNSTASHED = ("InstanceNormalization", "LpNormalization", "MeanVarianceNormalization")
_STASHED = ("GroupNormalization", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")

Region = dict[ir.Node, Kind]
"""Nodes, each with what its output holds."""


def _may_sum_halves(node: ir.Node, op: Builder) -> bool:
    return node.op_type not in _SUMMING or op.dtype(node.outputs[0]) == DataType.FLOAT16


@rule(
    "float16-sum",
    root=("ReduceL1", "ReduceMean", "ReduceSum", *_SQUARING, *_SUMMING),
    effect=CORRECTIVE,
    keeps=Keeps.IN_RANGE,
    severity=WARNING,
    screen=_may_sum_halves,
)
def float16_sum(node: ir.Node, op: Builder) -> None:
    """This norm or mean is computed in float16, where a square overflows from 256 up, and a long sum soon after.

    It is computed in float32, from the squares to the division that brings the values back in range. On a CPU
    onnxruntime mostly does that by itself, so the fault shows only on a GPU, and often as zeros instead of NaN. An
    epsilon that float16 has rounded to 0 becomes 1e-30, so that a row of zeros gives zeros.
    """
    require(op.dtype(node.inputs[0]) in (DataType.FLOAT16, DataType.FLOAT), "it is not in float16")
    region = _leading_to_range(_grown(node, op))
    require(node in region, "its result does not come back in range")
    require(node.op_type not in _SUMMING or _has_root(region, op), "no root is taken of it")
    risky = (each for each, kind in region.items() if each is node or kind in (Kind.SQUARES, Kind.SUM))
    require(any(op.dtype(each.outputs[0]) == DataType.FLOAT16 for each in risky), "it is not in float16")
    lost = _lost_epsilons(region, op)
    op.found(float16_sum.summary + " Its epsilon is 0 in float16, so a row of zeros gives NaN." * bool(lost))
    widen(region, op, {zero: op.constant(np.full(op.array(zero).shape, _EPSILON, np.float32)) for zero in lost})


@rule("float16-norm", root=(*_UNSTASHED, *_STASHED), effect=CORRECTIVE, keeps=Keeps.IN_RANGE, severity=WARNING)
def float16_norm(node: ir.Node, op: Builder) -> ir.Node | None:
    """This normalization may take its statistics in float16, where a square overflows from 256 up.

    Its `stash_type` becomes float32. An operator that has none is computed in float32, between casts.
    """
    stash = op.attr(node, "stash_type", 1 if node.op_type == "SimplifiedLayerNormalization" else None)
    if stash is not None:
        require(stash == DataType.FLOAT16, "its stash_type is not float16")
        require(not any(map(is_used, node.outputs[1:])), "its statistics are used")
        return op.copy(node, *node.inputs, stash_type=int(DataType.FLOAT))
    require(op.dtype(node.inputs[0]) == DataType.FLOAT16, "it is not in float16")
    op.found(float16_norm.summary)
    widen([node], op)
    return None


def _grown(seed: ir.Node, op: Builder) -> Region:
    """The reduction, the squares under it, and what reads it for as long as the values may be out of range."""
    region = dict.fromkeys(_summed_squares(seed, op), Kind.SQUARES)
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
        for consumer in value.consumers() if region[node] is not Kind.IN_RANGE and len(region) < MOST_NODES else ():
            is_new = consumer not in region and consumer.graph is op.graph
            if is_new and (kind := _after(consumer, value, region[node], op)):
                region[consumer] = kind
                queue.append(consumer)
                if kind is Kind.SQUARES:  # the mean's square in E[x²] - E[x]²
                    region |= {each: kind for x in consumer.inputs for each in _squares(x, op) if each not in region}
                if consumer.op_type == "Div" and kind is Kind.IN_RANGE and consumer.inputs[1] is value:
                    dot = _dot(consumer.inputs[0], op, _PRODUCTS if region[node] is Kind.SQUARES else ())
                    region |= {each: Kind.SUM for each in dot if each not in region}
    return region


def _summed_squares(seed: ir.Node, op: Builder) -> list[ir.Node]:
    if seed.op_type not in _SUMMING:
        return _squares(seed.inputs[0], op)
    require(op.dtype(seed.outputs[0]) == DataType.FLOAT16, "it is not in float16")
    if seed.op_type in _PRODUCTS and len(seed.inputs) == 2 and len({x and before_moves(x) for x in seed.inputs}) == 1:
        return [seed]
    terms = [squares for operand in seed.inputs if (squares := _squares(operand, op))]
    require(len(terms) >= (2 if seed.op_type in ("Add", "Sum") else 1), "it adds up no squares")
    return [each for squares in terms for each in squares]


def _dot(value: ir.Value | None, op: Builder, products: Collection[str]) -> list[ir.Node]:
    """The nodes of a cosine's numerator, which is as large as the product of the norms however short it is."""
    node = value.producer() if value else None
    if node is None or node.graph is not op.graph or not is_float(node, op):
        return []
    if operator_of(node) in products:
        return [node]
    if operator_of(node) not in (*_MOVING, "ReduceSum"):
        return []
    behind = _dot(node.inputs[0], op, ("Mul",) if node.op_type == "ReduceSum" else products)
    return [*behind, node] if behind else []


def _has_root(region: Region, op: Builder) -> bool:
    return any(node.op_type == "Sqrt" or (node.op_type == "Pow" and _exponent(node, op) < 1) for node in region)


def _lost_epsilons(region: Region, op: Builder) -> list[ir.Value]:
    """The float16 zeros that are added to a divisor, or are its floor."""
    if any(node.op_type == "Log" for node in region) or not {Kind.INVERSE, Kind.IN_RANGE} & {*region.values()}:
        return []
    floors = (x for node in region if node.op_type in _FLOORS for x in node.inputs[_FLOORS[node.op_type]] if x)
    tensors = ((value, op.fact(value).constant) for value in floors)
    return [x for x, t in tensors if t is not None and t.dtype == DataType.FLOAT16 and t.size == 1 and not t.numpy()]


def _squares(value: ir.Value | None, op: Builder, depth: int = 4) -> list[ir.Node]:
    """The node that squares, and those between it and the value; or none."""
    node = value.producer() if value else None
    if node is None or node.graph is not op.graph or not depth or not is_float(node, op):
        return []
    operator = operator_of(node)
    if (operator == "Mul" and node.inputs[0] is node.inputs[1]) or (operator == "Pow" and _exponent(node, op) > 1):
        return [node]
    operands = node.inputs if operator in ("Add", "Mul") else node.inputs[: operator in (*_MOVING, "Div")]
    behind = [each for operand in operands for each in _squares(operand, op, depth - 1)]
    return [*behind, node] if behind else []


def is_float(node: ir.Node, op: Builder) -> bool:
    ends = (node.inputs[0], node.outputs[0]) if node.op_type in traits.CASTS else node.outputs[:1]
    return all(op.fact(value).dtype in (DataType.FLOAT16, DataType.FLOAT) for value in ends)


def _exponent(power: ir.Node, op: Builder) -> float:
    value = power.inputs[1]
    while value and (producer := value.producer()) and producer.op_type in traits.CASTS:
        value = producer.inputs[0]
    tensor = op.fact(value).constant
    return float(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else math.nan


def _terms(reduction: ir.Node, op: Builder) -> float:
    """How many values one sum may have."""
    shape = op.fact(reduction.inputs[0]).shape
    if shape is None:
        return math.inf
    return math.prod(bounds(shape[axis])[1] for axis in op.attr(reduction, "axes") or range(len(shape)))


def _after(consumer: ir.Node, value: ir.Value, kind: Kind, op: Builder) -> Kind | None:
    """What the consumer makes of a value of this kind, or `None` if it is no part of a norm or a mean."""
    operator, is_first = operator_of(consumer), consumer.inputs[0] is value
    if not is_float(consumer, op):
        return None
    is_mean_square = operator == "ReduceMean" and kind is Kind.SQUARES
    if operator in _KEEPING or (operator in _MOVING and is_first) or is_mean_square:
        return kind
    if operator in ("Mul", "Div"):
        return _after_product(operator, kind, is_first, op.fact(consumer.inputs[is_first]).fixed)
    exponent = _exponent(consumer, op) if operator == "Pow" and is_first else math.nan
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
    ends = (
        node
        for node, kind in region.items()
        if node.op_type not in _MOVING
        and (kind not in (Kind.SQUARES, Kind.SUM) or node.op_type in ("Div", "ReduceMean"))
    )
    return {node: region[node] for node in reachable(ends, lambda end: filter(region.__contains__, end.predecessors()))}


def widen(nodes: Collection[ir.Node], op: Builder, epsilons: Mapping[ir.Value, ir.Value] | None = None) -> None:
    """Compute these nodes in float32. `epsilons` take the place of zeros where those are a floor."""
    require("Cast" not in op.target.forbidden, "Cast is forbidden")
    wide: dict[ir.Value, ir.Value] = {}

    def widened(value: ir.Value | None) -> ir.Value | None:
        if value is not None and value not in wide and op.dtype(value) == DataType.FLOAT16:
            wide[value] = _before_cast(value, op) or op.Cast(value, to=DataType.FLOAT)
        return wide.get(value, value) if value else None

    outside = {value for node in nodes for value in node.inputs if value and value.producer() not in nodes}
    for node in ancestors([node.outputs[0] for node in nodes], outside):
        (old,) = node.outputs
        if node.op_type in traits.CASTS and is_float(node, op):
            new = require(widened(node.inputs[0]), "an input is left out")
        else:
            floors = epsilons if epsilons and node.op_type in _FLOORS else {}
            twin = op.copy(node, *(floors[x] if x and x in floors else widened(x) for x in node.inputs))
            require(op.objection(node) or not op.objection(twin), f"the target has no {node.op_type} in float32")
            new = twin.outputs[0]
        wide[old] = new
        if old.is_graph_output() or not set(old.consumers()).issubset(nodes):
            op.replace(old, op.Cast(new, to=DataType.FLOAT16) if op.dtype(old) == DataType.FLOAT16 else new)


def _before_cast(value: ir.Value, op: Builder) -> ir.Value | None:
    """The float32 behind a neighbour's result, or behind an epsilon that its cast may have turned into 0."""
    down = value.producer()
    if down is None or down.op_type not in traits.CASTS or op.fact(down.inputs[0]).dtype != DataType.FLOAT:
        return None
    is_own = made_by(down) in ("float16-exp", "float16-norm", "float16-overflow", "float16-sum")
    return down.inputs[0] if is_own or op.fact(down.inputs[0]).fixed else None
