"""A softmax, log-sum-exp or softplus that is spelt out in float16, with nothing to keep the exponent small."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, operator_of, reachable, require, rule, traits

from .mask_sources import before_moves
from .sums import MOST_NODES, is_float, widen

_GROWING = {"Add", "Clip", "CumSum", "Max", "Mul", "ReduceMean", "ReduceSum", "Sub", "Sum", "Where"}
_BOUNDED = ("Clip", "Log", "LogSoftmax", "Min", "Sigmoid", "Softmax", "Tanh")
_MAXIMA = ("Max", "ReduceLogSumExp", "ReduceMax")


@rule("float16-exp", root="Exp", effect=CORRECTIVE, keeps=Keeps.IN_RANGE, severity=WARNING)
def float16_exp(node: ir.Node, op: Builder) -> None:
    """This Exp of a spelt-out softmax, log-sum-exp or softplus is in float16, where it overflows from 11.1 up.

    It is computed in float32, which holds it up to 88, as far as the Div or Log that brings it back in range.
    """
    require(op.dtype(node.outputs[0]) == DataType.FLOAT16, "it is not in float16")
    require(not is_bounded(node.inputs[0], op), "its exponent is kept small")
    grown = _grown(node, op)
    ends = [consumer for each in grown for consumer in each.successors() if _comes_back(consumer, grown, op)]
    require(ends, "its result does not come back in range")
    op.found(float16_exp.summary)
    widen(list(reachable(ends, lambda end: [each for each in end.predecessors() if each in grown])), op)


def is_bounded(value: ir.Value | None, op: Builder) -> bool:
    match _origin(value):
        case "Sub", (_, shift):
            return _origin(shift)[0] in _MAXIMA
        case "Neg", (size,):
            return _origin(size)[0] in ("Abs", "Relu")
        case "Div" | "Mul", (x, factor) if (scale := op.fact(factor).constant) is not None:
            return _origin(x)[0] == "Sub" and bool((scale.numpy() > 0).all()) and is_bounded(x, op)
        case operator, _:
            return operator in _BOUNDED


def _origin(value: ir.Value | None) -> tuple[str | None, Sequence[ir.Value | None]]:
    """The operator and the inputs of the node that computes these elements, however they are moved afterwards."""
    node = before_moves(value, but=("Neg",)).producer() if value else None
    return (node.op_type, node.inputs) if node else (None, ())


def _grown(seed: ir.Node, op: Builder) -> list[ir.Node]:
    """The Exp, and the nodes whose results may be as large."""

    def grows(node: ir.Node) -> bool:
        return node.graph is op.graph and operator_of(node) in _GROWING | traits.CARRIES_ALL and is_float(node, op)

    return list(itertools.islice(reachable([seed], lambda node: filter(grows, node.successors())), MOST_NODES))


def _comes_back(node: ir.Node, grown: list[ir.Node], op: Builder) -> bool:
    """A logarithm, or a ratio of two large values. `1 / (1 + exp(x))` is right even if it overflows."""
    is_end = node.graph is op.graph and operator_of(node) in ("Div", "Log")
    return is_end and all(value and value.producer() in grown for value in node.inputs)
