"""The rules that fuse attention."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import MODEL, Builder, Refusal, made_by, operator_of, require

from ...lowering.opsets.conversion import convert
from ..declaration import fast_rule
from .description import Attention, describe
from .writers import FIRST_WITH_ATTENTION, Writer, as_multi_head, as_onnx, as_products, written


@fast_rule("attention", root="Softmax")
def attention(node: ir.Node, op: Builder) -> None:
    """This Softmax and the two products around it are an attention.

    They become onnxruntime's MultiHeadAttention, or with a soft cap ONNX's Attention. Where the target has neither,
    standard operators do the same with fewer passes over the scores, and with no copy of the keys for each group.
    A Softmax that stays gets a finding with the reason.
    """
    try:
        require(made_by(node) != "attention", "the target has no fused operator for it")
        _fuse(node, op)
    except Refusal:
        op.found("This Softmax is not fused into an attention.")
        raise


def _fuse(node: ir.Node, op: Builder) -> None:
    found, reasons = describe(node, op), []
    for writer in _writers(found.attention, op):
        try:
            y = written(found.attention, writer, op)
        except Refusal as refusal:
            reasons.append(str(refusal))
        else:
            return op.replace(found.result, op.Transpose(y, perm=found.order) if found.order else y)
    raise Refusal("; ".join(dict.fromkeys(reasons)))


def _writers(it: Attention, op: Builder) -> list[Writer]:
    """A GPU gains nothing from standard operators, and `attention-opset` must still find the Softmax."""
    is_wasteful = it.kept_rows or op.declared_shape(it.k)[:-2] != it.scores[:-2]
    return [as_multi_head, as_onnx, *[as_products] * bool(is_wasteful and not op.target.device)]


@fast_rule("attention-opset", root=MODEL, last=True)
def attention_opset(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """On a GPU, only ONNX's Attention can fuse an attention with a soft cap, and that needs opset 23.

    Unless --opset is given, the model is raised to it.
    """
    require(op.target.device and op.target.opset is None and op.opset < FIRST_WITH_ATTENTION, "the opset stays")
    softmaxes = (node for graph in op.graphs() for node in graph if operator_of(node) == "Softmax")
    require(any(_fuses_later(node, op) for node in softmaxes), "no attention needs it")
    convert(model, op, FIRST_WITH_ATTENTION)
    yield model


def _fuses_later(softmax: ir.Node, op: Builder) -> bool:
    try:
        with op.trial():
            it = describe(softmax, op).attention
            with op.spelling(FIRST_WITH_ATTENTION):
                written(it, as_onnx, op)
    except Refusal:
        return False
    return True
