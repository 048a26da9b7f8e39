"""Stretches of a float16 model whose values, as runs show, leave float16's range."""

from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, bodies_of, operator_of, require, rule, traits

from .sums import is_float, widen

_LARGEST = 65504.0
_NEAR, _SAFE = _LARGEST / 2, _LARGEST / 4  # other inputs may go further than those that were run
_GROWING = sorted({*traits.PRODUCTS, "Add", "Mul", "Sub", "Sum"})
_WIDENED = {*traits.ELEMENTWISE, *traits.MOVES_DATA, *traits.NORMALIZATIONS, *traits.PRODUCTS, *traits.REDUCTIONS}
_WIDENED |= {*traits.SOFTMAXES, "AveragePool", "BatchNormalization", "GlobalAveragePool", "MaxPool", "Pad"}
_WIDENED |= {"SimplifiedLayerNormalization"}


def _is_half(node: ir.Node, op: Builder) -> bool:
    return op.fact(node.outputs[0]).dtype == DataType.FLOAT16


@rule(
    "float16-overflow",
    root=_GROWING,
    effect=CORRECTIVE,
    keeps=Keeps.IN_RANGE,
    severity=WARNING,
    last=True,
    screen=_is_half,
)
def float16_overflow(node: ir.Node, op: Builder) -> None:
    """This float16 node's results pass 65504, or come near it, as in the feed-forward layers of T5 and Llama.

    It is computed in float32, and so is what follows until the values are small again. The ranges come from runs on the
    samples and on generated inputs, so `--no-verify` leaves the fault. The weights stay float16 in the file.
    """
    require(_is_half(node, op), "it is not in float16")
    peak = require(op.peak(node.outputs[0]), "no run has shown its range")
    require(peak > _NEAR, "its results are well within range")
    floats = (value for value in node.inputs if value and op.dtype(value) == DataType.FLOAT16)
    require(not any(_is_mask(value, op) for value in floats), "it applies a mask")
    op.found(
        f"This float16 {node.op_type} reaches {peak:.3g}, and float16 ends at 65504. A CPU hides that; a GPU does not."
    )
    widen(dict.fromkeys(_stretch(node, op)), op)


def _is_mask(value: ir.Value, op: Builder, depth: int = 12) -> bool:
    """Its large values come from a constant, and not from arithmetic."""
    if op.fact(value).constant is not None:
        return bool(abs(op.array(value).astype(float)).max(initial=0) > _SAFE)
    node = value.producer()
    peak = op.peak(value)  # a value that a rule has just made has none
    if node is None or not depth or (peak is not None and peak <= _SAFE):
        return False
    floats = [each for each in node.inputs if each and op.fact(each).dtype in (DataType.FLOAT, DataType.FLOAT16)]
    return not floats or any(_is_mask(each, op, depth - 1) for each in floats)


def _stretch(seed: ir.Node, op: Builder) -> Iterator[ir.Node]:
    """The node, and all that read a large value that it leads to."""
    found = [seed]
    for node in found:
        yield node
        if (op.peak(node.outputs[0]) or 0) > _SAFE and is_float(node, op):
            for consumer in node.outputs[0].consumers():
                if consumer not in found and consumer.op_type not in traits.MEASURES:
                    is_plain = consumer.graph is op.graph and not bodies_of(consumer) and len(consumer.outputs) == 1
                    is_known = is_plain and operator_of(consumer) in _WIDENED
                    require(
                        is_known or (op.peak(node.outputs[0]) or 0) < _LARGEST, f"a {consumer.op_type} reads the values"
                    )
                    found += [consumer] * is_known
            is_lost = node.outputs[0].is_graph_output() and _is_half(node, op)
            require(not is_lost or (op.peak(node.outputs[0]) or 0) < _LARGEST, "the values are a float16 output")
