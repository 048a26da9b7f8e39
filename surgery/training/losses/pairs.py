"""`--loss cosine`: one encoder reads both sentences of a pair, and their similarity is held to the target."""

from __future__ import annotations

import onnx_ir as ir

from ...autodiff.graph_builder import tensor
from ...autodiff.shapes import reshape_like
from ...errors import UsageError
from ...graph import ancestors
from ...rulekit import Builder
from .form import TARGET, Loss, Prediction, mean

SIDES = ("_1", "_2")
_FEWEST_TOKENS, _SHORTEST = 1e-9, 1e-8  # as sentence-transformers and PyTorch clamp them


def cosine(prediction: Prediction) -> Loss:
    rank = len(prediction.fact.shape or ())
    data = {value.name or "": value for value in prediction.builder.data}
    masks = [name for name in data if "mask" in name.lower()]
    if rank not in (2, 3):
        raise UsageError(
            f"cosine needs a vector for each token or sentence, which '{prediction.name}' is not. "
            "Choose another output with --prediction; if it is the similarity already, use --loss mse."
        )
    if rank == 3 and len(masks) > 1:
        masks = [name for name in masks if name == "attention_mask"]
        if not masks:
            raise UsageError("cosine pools by the attention mask, but several inputs are masks and none has that name")
    sides = [{value: _for_side(value, side) for value in data.values()} for side in SIDES]
    target = tensor(TARGET, prediction.wide_dtype, (prediction.dims or [])[:1])

    def embedding(op: Builder, inputs: dict[ir.Value, ir.Value]) -> ir.Value:
        values, output = dict(inputs), prediction.builder.outputs[prediction.name]
        for node in ancestors([output]):
            values |= zip(node.outputs, op.clone(node, values).outputs, strict=True)
        vectors = op.Cast(values[output], to=prediction.wide_dtype)
        if rank == 3:
            vectors = _pooled(op, vectors, inputs[data[masks[0]]] if masks else None)
        return op.Div(vectors, op.Max(op.ReduceL2(vectors, axes=[1]), _SHORTEST))

    def draft(op: Builder) -> ir.Value:
        similarity = op.ReduceSum(op.Mul(*(embedding(op, side) for side in sides)), axes=[1], keepdims=0)
        error = op.Sub(similarity, reshape_like(op, target, similarity))
        return mean(op, op.Mul(error, error))

    return Loss(draft, [*(value for side in sides for value in side.values()), target], replaced=list(data))


def _for_side(value: ir.Value, side: str) -> ir.Value:
    """The two sentences may differ in length, so each side names its sizes apart."""
    dims = None
    if value.shape is not None:
        names = (each if isinstance(each, int) else each.value for each in value.shape)
        dims = ir.Shape(
            [f"{each}{side}" if axis and isinstance(each, str) else each for axis, each in enumerate(names)]
        )
    return ir.Value(name=f"{value.name}{side}", type=value.type, shape=dims)


def _pooled(op: Builder, tokens: ir.Value, mask: ir.Value | None) -> ir.Value:
    if mask is None:
        return op.ReduceMean(tokens, axes=[1], keepdims=0)
    weights = op.Unsqueeze(op.Cast(mask, to=op.dtype(tokens)), axes=[1])
    return op.Squeeze(
        op.Div(op.MatMul(weights, tokens), op.Max(op.ReduceSum(weights, axes=[2]), _FEWEST_TOKENS)), axes=[1]
    )
