"""What the facts show, without a run, to take more time or memory than any machine has to spare."""

import math

import onnx_ir as ir

from ..facts import Facts, bounds
from ..graph import label_of, operator_of

_MOST_TRIPS = 10**8
_LARGEST_RESULT = 1 << 33
_WIDEST_UNPACKING = 16  # from four bits to float64


def excess_of(model: ir.Model, facts: Facts) -> str | None:
    """Why no input can make a run of the main graph end soon and in memory, if that is so."""
    weights = (value.const_value for value in model.graph.initializers.values())
    room = _LARGEST_RESULT + _WIDEST_UNPACKING * max((each.nbytes for each in weights if each is not None), default=0)
    for node in model.graph:
        if operator_of(node) == "Loop" and (trips := _least_trips(node, facts)) > _MOST_TRIPS:
            how_long = "never ends" if trips == math.inf else f"runs at least {trips:,} times"
            return f"the Loop {label_of(node)!r} {how_long}"
        for value in node.outputs:
            if (size := _least_bytes(value, facts)) > room:
                return f"the value {value.name!r} takes at least {min(size, 2**63) >> 30:,} GB"
    return None


def _least_trips(loop: ir.Node, facts: Facts) -> float:
    body = loop.attributes.get("body")
    if body is None or not isinstance(body.value, ir.Graph) or len(body.value.inputs) < 2 or not loop.inputs:
        return 0
    if facts[body.value.inputs[1]].items != (1,):  # the condition, in every iteration
        return 0
    if (limit := loop.inputs[0]) is None:
        return math.inf
    return bounds((facts[limit].items or (0,))[0])[0]


def _least_bytes(value: ir.Value, facts: Facts) -> int:
    fact = facts[value]
    if fact.shape is None or fact.dtype is None or fact.dtype == ir.DataType.STRING:
        return 0
    return math.prod(int(max(bounds(size)[0], 0)) for size in fact.shape) * fact.dtype.bitwidth // 8
