"""Longformer pads its inputs to whole windows, and cuts the padding off again. Both are under an `if`."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import GRAPH, Builder, Size, axes_in, is_derived, require

from ..analysis.probes import at_length, note_traced
from ..declaration import dynamic_rule
from .cropping import crop_after_encoder, cropped
from .layers import Longformer, longformer_in

_MASKED = -1e4  # only its sign is read


@dynamic_rule("missing-padding", root=GRAPH, last=True)
def missing_padding(graph: ir.Graph, op: Builder) -> Iterator[ir.Graph]:
    """This Longformer was traced at a length that needed no padding, so it takes only whole windows.

    The inputs are padded to the largest window and masked there, and the padding is cut off after the last layer.
    """
    model = longformer_in(graph, op)
    seen = at_length(model.length, model.window + 1)
    require(seen % model.window, "it pads its inputs")
    op.found(f"This Longformer was traced without padding, so it takes only multiples of {model.window} tokens.")
    require(seen == model.window + 1, "its layers see another length than the inputs")
    require(op.opset >= 11, "padding needs opset 11; add `--opset 11`")
    length = model.draft_length(op)
    extra = op.Mod(op.Neg(length), model.window)
    for value, axis in model.token_inputs(op):
        op.replace(value, _padded(op, value, axis, extra, _filler(op, value)))
    # Without an input for the mask, the model would make one that takes the padding for tokens.
    op.replace(model.mask, _padded(op, cropped(op, model.mask, 1, length), 1, extra, _MASKED))
    crop_after_encoder(op, model, length)
    note_traced(op, model.length, model.window)
    yield graph


def _filler(op: Builder, value: ir.Value) -> int:
    """The padding's id, for the input that is compared with it to count positions; else 0."""
    tests = (consumer for consumer in value.consumers() if consumer.op_type == "Equal")
    ids = (op.fact(other).items or () for test in tests for other in test.inputs if other is not value)
    return next((items[0] for items in ids if len(items) == 1 and isinstance(items[0], int)), 0)


def _padded(op: Builder, value: ir.Value, axis: int, extra: ir.Value, filler: float) -> ir.Value:
    rank = op.rank(value)
    pads = op.Mul(extra, [int(place == rank + axis) for place in range(2 * rank)])
    return op.Pad(value, pads, op.constant(filler, like=value))


@dynamic_rule("wrong-unpadding", root=GRAPH)
def wrong_unpadding(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This Slice should cut off a Longformer's padding, but at some lengths it cuts off tokens, or all of them.

    It keeps as many entries as the input has tokens.
    """
    model = longformer_in(graph, op)
    for node in [node for node in graph if node.op_type == "Slice" and len(node.inputs) > 3]:
        starts, ends = (op.fact(value).items or () for value in node.inputs[1:3])
        if starts == (0,) and len(ends) == 1 and _miscounts_padding(ends[0], model):
            right = op.copy(node, *node.inputs[:2], model.draft_length(op), *node.inputs[3:])
            op.replace(node.outputs[0], right.outputs[0])
            yield node


def _miscounts_padding(end: Size, model: Longformer) -> bool:
    """Whether it is `-padding`, which is 0 for whole windows, or `length - padding` where none was added."""
    if not axes_in(end) or not is_derived(end) or not axes_in(end) <= set(model.axes):
        return False
    lengths = [3 * model.window + rest for rest in (0, 1, model.window - 1)]
    with_padding = [at_length(end, length) + -length % model.window for length in lengths]
    return with_padding in ([0] * len(lengths), lengths)
