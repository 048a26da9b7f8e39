"""The way from the product of queries and keys to the Softmax, and on to the product with the values."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, label_of, operator_of, require, traits

from ...common.nodes import operand
from ..declaration import number_in, source_of
from .products import PRODUCTS, factor_of

_LONGEST = 24
# The inputs through which each operator may pass the scores on.
_PASSING = {
    **dict.fromkeys(("Cast", "Div", "Identity", "Sub", "Tanh", *sorted(traits.RESHAPES)), (0,)),
    **dict.fromkeys(("Add", "Max", "Mul"), (0, 1)),
    **{"Clip": (0,), "Where": (1, 2)},
}


class Hop(NamedTuple):
    node: ir.Node
    at: int
    """The index of the input that holds the scores."""


def way_to(softmax: ir.Node, op: Builder) -> tuple[ir.Node, list[Hop]]:
    """The first product and the nodes after it. Of several products that are summed, the others count as a bias."""
    ways = require(list(_ways(operand(softmax), op, _LONGEST)), "its scores are no product of two tensors")
    product, hops = min(ways, key=lambda way: _is_weight(way[0], op))
    require(not _is_weight(product, op), "its scores are a product with stored weights")
    for node, user in zip((product, *(hop.node for hop in hops)), (*(hop.node for hop in hops), softmax), strict=True):
        shift = [source_of(user.inputs[1], "ReduceMax")] if user.op_type == "Sub" else []
        _require_only(node.outputs[0], [user, *shift], "scores", op)
    return product, hops


def _ways(value: ir.Value, op: Builder, left: int) -> Iterator[tuple[ir.Node, list[Hop]]]:
    node = value.producer()
    if node is None or node.graph is not op.graph or not left:
        return
    if operator_of(node) in PRODUCTS:
        yield node, []
    for index in _PASSING.get(operator_of(node), ()):
        if index < len(node.inputs) and (way := next(_ways(operand(node, index), op, left - 1), None)):
            yield way[0], [*way[1], Hop(node, index)]


def _is_weight(product: ir.Node, op: Builder) -> bool:
    return op.fact(product.inputs[-1]).fixed


def way_from(softmax: ir.Node, op: Builder) -> tuple[ir.Node, ir.Value, bool]:
    """The second product, the weights as it reads them, and whether their NaN become zeros on the way."""
    weights, is_guarded = softmax.outputs[0], False
    while True:
        users = [user for user in weights.consumers() if operator_of(user) not in traits.MEASURES]
        tests = [user for user in users if operator_of(user) == "IsNaN"]
        user = require(next((each for each in users if each not in tests), None), "its weights multiply no values")
        _require_only(weights, [user, *tests[:1]], "weights", op)
        if tests:
            is_guard = operator_of(user) == "Where" and tuple(user.inputs[::2]) == (tests[0].outputs[0], weights)
            require(is_guard and number_in(user.inputs[1], op) == 0, "its weights are tested for NaN")
            _require_only(tests[0].outputs[0], [user], "weights", op)
            is_guarded = True
        elif operator_of(user) in PRODUCTS:
            return user, weights, is_guarded
        else:
            changed = f"{user.op_type} at {label_of(user)} changes its weights after the Softmax"
            require(operator_of(user) in ("Cast", "Identity", *traits.RESHAPES), changed)
        require(keeps_matrices(weights, user.outputs[0], op), "its weights are rearranged after the Softmax")
        weights = user.outputs[0]


def keeps_matrices(before: ir.Value, after: ir.Value, op: Builder) -> bool:
    is_float = op.dtype(after).is_floating_point()
    return is_float and op.declared_shape(before)[-2:] == op.declared_shape(after)[-2:]


def _require_only(value: ir.Value, users: list[ir.Node | None], what: str, op: Builder) -> None:
    """A Shape, as for `mask.expand_as(scores)`, is answered from the model's inputs."""
    require(not value.is_graph_output(), f"its {what} are also an output")
    for other in (each for each in value.consumers() if each not in users):
        is_shape = operator_of(other) == "Shape" and other.graph is op.graph
        require(is_shape, f"{other.op_type} at {label_of(other)} also reads its {what}")
        op.replace(other.outputs[0], op.dims(*map(op.dim_of, op.items(other.outputs[0]))))


def is_shift(hop: Hop, op: Builder) -> bool:
    """It subtracts the largest score of each row."""
    largest = source_of(hop.node.inputs[1], "ReduceMax") if hop.node.op_type == "Sub" else None
    if not largest or largest.inputs[0] is not hop.node.inputs[0]:
        return False
    is_by_row = list(op.attr(largest, "axes") or ()) in ([-1], [op.rank(largest.inputs[0]) - 1])
    return bool(require(is_by_row and op.attr(largest, "keepdims"), "it subtracts a maximum over another axis"))


def scale_of(hop: Hop, op: Builder) -> float | None:
    factor = factor_of(hop.node, op)
    return factor[1] if factor and factor[0] is hop.node.inputs[hop.at] else None
