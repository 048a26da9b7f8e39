"""Which of the inputs that are declared with no axes are taken to be scalars.

onnxruntime checks no shape for such an input, and some writers declare an unknown shape in this way. So the declaration
counts only where the graph bears it out.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ..graph import bodies_of, downstream, operator_of, reachable, traits

PROVED = "surgery.proved"
"""A key in the `meta` of an input whose declaration was made from facts."""

# These work along the axes of their first input, so nobody applies them to a scalar.
_ALONG_AXES = {
    *(traits.MEASURES | traits.REDUCTIONS | traits.SOFTMAXES | traits.NORMALIZATIONS),
    *("ArgMax", "ArgMin", "CumSum", "Flatten", "NonZero", "Slice", "Squeeze", "Tile", "Transpose", "Unique"),
}
# The inputs that hold one number.
_NUMBERS = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "If", "Range"), slice(None)),
    **dict.fromkeys(("Clip", "CumProd", "CumSum", "DFT", "Dropout", "Pad", "SequenceAt", "Slice"), slice(1, None)),
    **dict.fromkeys(("DequantizeLinear", "OneHot", "QuantizeLinear", "STFT", "TopK", "Trilu"), slice(1, None)),
    "Concat": slice(None),  # as one entry of a shape
    "Loop": slice(2),
    "ai.onnx.preview.training::Gradient": slice(None),  # No runtime has it, so no caller counts on another rank.
}


def doubtful_scalars(model: ir.Model) -> set[ir.Value]:
    """The inputs that are declared with no axes, but may be meant to have some."""
    inputs = model.graph.inputs
    scalars = [value for value in inputs if value.shape is not None and not value.shape.rank()]
    if not (claimed := [value for value in scalars if not value.meta.get(PROVED)]):
        return set()
    tensors = {value for value in inputs if value not in scalars}
    tensors.update([value for node in downstream(tensors) for value in node.outputs])
    return {value for value in claimed if not _serves_as_number(value, tensors, model)}


def _serves_as_number(start: ir.Value, tensors: set[ir.Value], model: ir.Model) -> bool:
    """Whether it ends up as a setting, or beside one of the `tensors`, and nothing works along its axes before that."""

    def ends_at(node: ir.Node, value: ir.Value) -> bool:
        is_setting = value in node.inputs[_NUMBERS.get(operator_of(node), slice(0))]
        if operator_of(node) == "Einsum":  # whose equation gives the rank
            terms = (node.attributes.get_string("equation") or "").replace(" ", "").partition("->")[0].split(",")
            is_setting = any(each is value and not term for each, term in zip(node.inputs, terms, strict=False))
        return is_setting or not tensors.isdisjoint(node.inputs)

    def results(value: ir.Value) -> Iterator[ir.Value]:
        for node, index in value.uses():
            if not ends_at(node, value):
                function = model.functions.get(node.op_identifier())
                yield from node.outputs
                for body in bodies_of(node) if function is None else [function.graph]:
                    yield from body.inputs[index : index + 1]

    uses = [(node, value) for value in reachable([start], results) for node in value.consumers()]
    is_measured = any(operator_of(node) in _ALONG_AXES and node.inputs[0] is value for node, value in uses)
    return not is_measured and any(ends_at(*use) for use in uses)
