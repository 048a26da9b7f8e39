"""A softmax, log-sum-exp or softplus that is spelt out in float16, with nothing to keep the exponent small."""

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, operator_of, require, rule

from .mask_sources import before_moves
from .sums import MOST_NODES, MOVING, is_float, widen

_GROWING = (*MOVING, "Add", "Clip", "CumSum", "Max", "Mul", "ReduceMean", "ReduceSum", "Sub", "Sum", "Where")
_BOUNDED = ("Clip", "Log", "LogSoftmax", "Min", "Sigmoid", "Softmax", "Tanh")
_MAXIMA = ("Max", "ReduceLogSumExp", "ReduceMax")


@rule("float16-exp", root="Exp", effect=CORRECTIVE, keeps=Keeps.IN_RANGE, severity=WARNING)
def float16_exp(node: ir.Node, op: Builder) -> None:
    """This Exp of a spelt-out softmax, log-sum-exp or softplus is in float16, where it overflows from 11.1 up.

    It is computed in float32, which holds it up to 88, as far as the Div or Log that brings it back in range.
    """
    require(op.dtype(node.outputs[0]) == DataType.FLOAT16, "it is not in float16")
    require(not _is_bounded(node.inputs[0], op), "its exponent is kept small")
    grown = _grown(node, op)
    ends = [reader for each in grown for reader in each.successors() if _comes_back(reader, grown, op)]
    require(ends, "its result does not come back in range")
    op.found(float16_exp.summary)
    region = dict.fromkeys(ends)
    for end in ends:
        earlier = [each for each in end.predecessors() if each in grown and each not in region]
        region |= dict.fromkeys(earlier)
        ends += earlier
    widen(region, op)


def _is_bounded(value: ir.Value | None, op: Builder) -> bool:
    maker = _maker(value)
    if maker is None:
        return False
    if maker.op_type == "Sub":
        return (shift := _maker(maker.inputs[1])) is not None and shift.op_type in _MAXIMA
    if maker.op_type == "Neg":
        return (size := _maker(maker.inputs[0])) is not None and size.op_type in ("Abs", "Relu")
    if maker.op_type in ("Div", "Mul") and (scale := op.fact(maker.inputs[1]).constant) is not None:
        return (first := _maker(maker.inputs[0])) is not None and (
            first.op_type == "Sub" and bool((scale.numpy() > 0).all()) and _is_bounded(maker.inputs[0], op)
        )
    return maker.op_type in _BOUNDED


def _maker(value: ir.Value | None) -> ir.Node | None:
    return before_moves(value, but=("Neg",)).producer() if value else None


def _grown(seed: ir.Node, op: Builder) -> list[ir.Node]:
    """The Exp, and the nodes whose results may be as large."""
    nodes = [seed]
    for node in nodes:
        for reader in node.successors() if len(nodes) < MOST_NODES else ():
            if reader not in nodes and reader.graph is op.graph and operator_of(reader) in _GROWING:
                nodes += [reader] * is_float(reader, op)
    return nodes


def _comes_back(node: ir.Node, grown: list[ir.Node], op: Builder) -> bool:
    """A logarithm, or a ratio of two large values. `1 / (1 + exp(x))` is right even if it overflows."""
    is_end = node.graph is op.graph and operator_of(node) in ("Div", "Log")
    return is_end and all(value and value.producer() in grown for value in node.inputs)
