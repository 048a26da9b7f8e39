"""Masks that are made by multiplying with infinity, and so are NaN wherever they should be 0."""

from collections.abc import Callable, Iterator
from functools import partial

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, downstream, operator_of, require, rule, traits

from ..common.nodes import operand_orders
from .mask_consumers import RANKING, SINKS, callers_of, function_of, reaches_nan_test
from .mask_sources import ADDING, CARRYING, SMALLEST_MASK, Sources, before_moves, sizes_of, tensor_of

_MASKING = {*ADDING, *SINKS, "Gemm"}
_PASSING = {*CARRYING, "Div", "Mul"} - {"Min", "Where"}
# Whether these pass a NaN on depends on the kernel.
_SWALLOWING = {*RANKING, "HardSigmoid", "Min", "Relu", "Sigmoid", "Tanh"}
_QUICK_TO_READ = 4096  # numbers
_NO_SWITCH, _NO_MASK = "it is no product of a switch with infinity", "the product is not used as a mask"


def _lacks_small_factor(node: ir.Node, op: Builder) -> bool:
    """A stored factor that is never 0 is no switch, and if it is small it is no mask either."""
    stored = (tensor for value in node.inputs if (tensor := op.fact(value).constant) is not None)
    sizes = (sizes_of(tensor) for tensor in stored if tensor.size <= _QUICK_TO_READ)
    return not any(least > 0 and most < SMALLEST_MASK for least, most in sizes)


_product_rule = partial(rule, root="Mul", effect=CORRECTIVE, severity=WARNING, last=True, screen=_lacks_small_factor)


@_product_rule("mask-product", keeps=Keeps.FINITE)
def mask_product(node: ir.Node, op: Builder) -> ir.Value:
    """This mask is a product with infinity, so every position that is kept is `0 * inf`, which is NaN.

    Those positions become 0, and the infinity stays at the others. This is for the masks that `infinite-mask` leaves.
    """
    switch = _switch(node, op)
    require(not _is_hidden(node, op), "a later node may turn the NaN into a number")
    return _selected(node, switch, op)


@_product_rule("hidden-mask-product", keeps=Keeps.NOTHING)
def hidden_mask_product(node: ir.Node, op: Builder) -> ir.Value:
    """This mask is `0 * inf` at every position that is kept, and a later node may turn that NaN into a wrong number.

    Those positions become 0, as with `mask-product`. Outputs that were finite may change.
    """
    switch = _switch(node, op)
    require(_is_hidden(node, op), "nothing hides the NaN")
    return _selected(node, switch, op)


def _selected(product: ir.Node, switch: ir.Value, op: Builder) -> ir.Value:
    return op.Where(op.Cast(switch, to=ir.DataType.BOOL), op.Mul(*product.inputs), switch)


def _switch(product: ir.Node, op: Builder) -> ir.Value:
    """The factor that turns an infinite mask on and off."""
    pairs = [(a, b) for a, b in operand_orders(product) if a and b and _may_switch(a, b, op)]
    # Stored factors first: most products are with a weight, and following a computed one may take hundreds of nodes.
    require(any(not op.fact(b).constant or _is_infinite(b, op) for _, b in pairs), _NO_SWITCH)
    ends = [node for node in _downstream(product, lambda each: each in _PASSING) if operator_of(node) not in _PASSING]
    require(not any(node.op_type in ("Equal", "IsNaN") for node in ends), "the model tests the product itself")
    is_masking = any(operator_of(node) in _MASKING for node in ends)
    is_handed_on = not ends or any(node.op_identifier() in op.model.functions for node in ends)
    require(is_masking or is_handed_on, _NO_MASK)
    switch = require(next((a for a, b in pairs if _is_infinite(b, op)), None), _NO_SWITCH)
    require(is_masking or _is_binary(switch, op), _NO_MASK)
    return switch


def _may_switch(factor: ir.Value, other: ir.Value, op: Builder) -> bool:
    """A mask that is merely scaled has a factor that is never 0."""
    if (tensor := tensor_of(before_moves(factor), op)) is not None:
        return op.fact(other).fixed and tensor.size < 2**24 and sizes_of(tensor)[0] == 0 and _is_filled(other, op)
    return _is_binary(factor, op) or (op.fact(factor).shape != () and _is_filled(other, op))


def _is_filled(value: ir.Value, op: Builder) -> bool:
    """Whether it is one constant everywhere."""
    tensors = (tensor_of(before_moves(each, but=("Trilu",)), op) for each in _arguments(value, op))
    return any(tensor is not None and tensor.size == 1 for tensor in tensors)


def _is_binary(value: ir.Value, op: Builder) -> bool:
    """Whether it is made from truth values, or as `1 - keep`."""
    value = before_moves(value)
    producer = value.producer()
    if producer is None or operator_of(producer) != "Sub":
        return op.fact(value).dtype == ir.DataType.BOOL
    tensors = (tensor_of(before_moves(each), op) for x in producer.inputs if x for each in _arguments(x, op))
    return any(tensor is not None and tensor.size == 1 and tensor.numpy().item() == 1 for tensor in tensors)


def _is_infinite(value: ir.Value, op: Builder) -> bool:
    routes = (route for each in _arguments(value, op) for route in Sources(op).read_by(None, each).values())
    return any(route.is_infinite and not route.on_scores and not route.gate for route in routes)


def _arguments(value: ir.Value, op: Builder) -> list[ir.Value]:
    """What the calls pass for an input of a local function. Any other value stands for itself."""
    function = function_of(value.graph, op) if value.is_graph_input() else None
    if function is None:
        return [value]
    slot = list(function.inputs).index(value)
    return [each for call in callers_of(value.graph, op) for each in call.inputs[slot : slot + 1] if each]


def _downstream(start: ir.Node, passes: Callable[[str], bool]) -> Iterator[ir.Node]:
    """The nodes that get its elements, and not only its shape."""
    nodes = downstream(start.outputs, lambda node: node.op_type not in traits.MEASURES and passes(operator_of(node)))
    return (node for node in nodes if node.op_type not in traits.MEASURES)


def _is_hidden(product: ir.Node, op: Builder) -> bool:
    before_softmax = _downstream(product, lambda operator: operator not in SINKS)
    return any(map(_swallows, before_softmax)) or reaches_nan_test([product], op)


def _swallows(node: ir.Node) -> bool:
    """A maximum that is only subtracted from the scores leaves their NaN in place."""
    is_shift = node.op_type == "ReduceMax" and {consumer.op_type for consumer in node.successors()} == {"Sub"}
    return node.op_type in _SWALLOWING and not is_shift
