"""The losses that classify. Labels are scattered, since a one-hot tensor would be as large as the scores."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ..shapes import zeros_like
from ..table import ZERO, Gradients, Site, derivative
from ._precision import widen


class _Labels:
    """What each label adds to the loss. The tensors have the scores' shape, with a single class."""

    def __init__(self, op: Builder, s: Site, g: ir.Value) -> None:
        self._op, self._site, self._reduction = op, s, op.attr(s.node, "reduction")
        labels, ignored = op.Unsqueeze(s.input(1), axes=[1]), op.attr(s.node, "ignore_index")
        self._is_ignored = None if ignored is None else op.Equal(labels, ignored)
        self.classes = self._masked(labels)
        g = widen(op, op.Unsqueeze(g, axes=[1]) if self._reduction == "none" else g)
        table = s.optional(2)
        ones = op.Expand(op.constant(1, like=g), op.Shape(labels))
        weights = self._masked(op.Gather(widen(op, table), self.classes) if table else ones)
        self._each = op.Div(g, op.ReduceSum(weights, keepdims=0)) if self._reduction == "mean" else g
        # Masked last: if every label is ignored, the mean divides by 0 but the gradient is still 0.
        self.shares = op.cast(self._masked(op.Mul(weights, self._each)), s.dtype)

    def _masked(self, value: ir.Value) -> ir.Value:
        return self._op.Where(self._is_ignored, 0, value) if self._is_ignored else value

    def of_weights(self, logarithms: ir.Value) -> ir.Value:
        op, s = self._op, self._site
        losses = op.Neg(widen(op, op.GatherElements(logarithms, self.classes, axis=1)))
        if self._reduction == "mean":
            losses = op.Sub(losses, widen(op, s.y))
        terms = op.Reshape(self._masked(op.Mul(losses, self._each)), [-1])
        zeros = zeros_like(op, widen(op, s.input(2)))
        return op.cast(op.ScatterElements(zeros, op.Reshape(self.classes, [-1]), terms, reduction="add"), s.dtype)


@derivative("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(op: Builder, s: Site) -> Gradients:
    labels = _Labels(op, s, s.g)
    of_scores = op.ScatterElements(zeros_like(op, s.x), labels.classes, op.Neg(labels.shares), axis=1)
    return [of_scores, ZERO, lambda: labels.of_weights(s.x)]


@derivative("SoftmaxCrossEntropyLoss", since=12, outputs=2)
def cross_entropy(op: Builder, s: Site) -> Gradients:
    labels, logarithms = _Labels(op, s, s.gradient(0)), s.node.outputs[1]
    probabilities = op.Exp(logarithms)
    spread = op.Mul(probabilities, labels.shares)
    at_labels = op.Sub(op.GatherElements(spread, labels.classes, axis=1), labels.shares)
    of_scores = op.ScatterElements(spread, labels.classes, at_labels, axis=1)
    if g := s.gradients[1]:
        of_scores = op.Add(of_scores, op.Sub(g, op.Mul(probabilities, op.ReduceSum(g, axes=[1], keepdims=1))))
    return [of_scores, ZERO, lambda: labels.of_weights(logarithms)]
