"""Hides padding that was added to a Longformer's inputs from everything after its last layer."""

import functools

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, bodies_of, downstream, label_of, require, sources_of

from ..analysis.probes import at_length
from ..analysis.walks import reads_elements
from .layers import Longformer, lineage


def cropped(op: Builder, value: ir.Value, axis: int, length: ir.Value) -> ir.Value:
    return op.Slice(value, op.constant([0]), length, op.constant([axis]))


def crop_after_encoder(op: Builder, model: Longformer, length: ir.Value) -> None:
    """Cropping only the outputs would let a head that pools over the tokens see the padding."""
    encoder = lineage(last_residual(op, model), through_shapes=True)
    redrafted: dict[ir.Value | None, ir.Value] = {}

    @functools.cache
    def unpadded(value: ir.Value | None) -> ir.Value | None:
        # Drafts are not rewired, so one that reads an input gets it without the padding.
        if value is None or value not in encoder or (node := value.producer()) is None:
            return redrafted.get(value, value)
        if (items := op.fact(value).items) is not None and any(_counts_tokens(item, model) for item in items):
            return op.copy(node, *map(unpadded, node.inputs)).outputs[value.index() or 0]
        for axis, size in enumerate(op.shape(value)):
            if _counts_tokens(size, model):
                is_length = at_length(size, 3 * model.window) == 3 * model.window
                require(is_length, f"the padding cannot be cut off {value.name}, which is read outside the encoder")
                value = cropped(op, value, axis, length)
        return value

    padded = {name for name, _ in model.axes}
    for node in [node for node in op.graph if encoder.isdisjoint(node.outputs)]:
        if any(value.name in padded or unpadded(value) is not value for value in sources_of(node)):
            require(not bodies_of(node), f"the padding cannot be hidden from the subgraph of {label_of(node)}")
            for old, new in zip(node.outputs, op.copy(node, *map(unpadded, node.inputs)).outputs, strict=True):
                redrafted[old] = new
                op.replace(old, new)
    for value in op.graph.outputs:
        if value in encoder and (short := unpadded(value)) is not None and short is not value:
            op.replace(value, short, readers=False)


def _counts_tokens(size: Size, model: Longformer) -> bool:
    return not axes_in(size).isdisjoint(model.axes)


def last_residual(op: Builder, model: Longformer) -> ir.Value:
    """The sum of the last attention's output and its input. From there on, each token is on its own."""
    before, after = lineage(model.scores[-1]), set(downstream(model.scores[-1:], reads_elements))
    for node in (node for node in op.graph if node.op_type == "Add" and node in after):
        if any(value in before and op.rank(value) == 3 and not op.fact(value).fixed for value in node.inputs):
            return node.outputs[0]
    return require(None, "the end of its last layer is not recognized")
