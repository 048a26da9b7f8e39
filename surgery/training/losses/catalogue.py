"""The losses. Each drafts one number from the model's outputs, and says what further data it reads."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...autodiff.graph_builder import GraphBuilder, tensor
from ...autodiff.shapes import reshape_like
from ...errors import SampleError, UsageError
from ...facts import Fact
from ...graph import operator_of, traits
from ...rulekit import Builder
from .form import TARGET, Loss, Prediction, mean
from .own import own_loss
from .pairs import cosine

_FIRST_IMAGE_RANK = 4
_FIRST_ONE_AXIS_SOFTMAX = 13


@dataclass(frozen=True)
class LossChoice:
    loss: Any
    """A name, an output of the model, a path, a model or an onnxscript function."""
    prediction: str | None = None
    ignore_label: int = -100
    class_axis: int | None = None

    def __str__(self) -> str:
        return str(self.loss) if isinstance(self.loss, str | os.PathLike) else "the given function"


def choose_loss(choice: LossChoice, builder: GraphBuilder) -> Loss:
    facts = builder.output_facts()
    if choice.loss is None and "loss" not in facts:
        raise UsageError(f"say what to minimise with --loss: {_options(facts)}")
    loss = "loss" if choice.loss is None else choice.loss
    name = choice.prediction or next(iter(facts))
    if name not in facts:
        raise UsageError(f"--prediction: the model has no output '{name}'; it has {', '.join(facts)}")
    if loss not in ("cross-entropy", "next-token") or loss in facts:
        _require_no_classes(choice)
    if isinstance(loss, str) and loss in facts:  # an output's name wins, as the user cannot rename it
        Prediction(builder, loss, facts[loss]).require_floats()
        return Loss(lambda op: mean(op, builder.outputs[loss]))
    prediction = Prediction(builder, name, facts[name])
    prediction.require_floats()
    if isinstance(loss, str) and loss in _LOSSES:
        return _LOSSES[loss](prediction, choice)
    if isinstance(loss, str) and "." not in loss:
        raise UsageError(f"there is no loss '{loss}'; give {_options(facts)}")
    return own_loss(loss, prediction)


def _require_no_classes(choice: LossChoice) -> None:
    if choice.class_axis is not None or choice.ignore_label != LossChoice.ignore_label:
        option = "--ignore-label" if choice.class_axis is None else "--class-axis"
        raise UsageError(f"{option} is only for --loss cross-entropy; this loss would not use it")


def _options(outputs: dict[str, Fact]) -> str:
    return f"{', '.join(_LOSSES)}, an output ({', '.join(list(outputs)[:4])}), FILE.onnx or FILE.py:FUNCTION"


def _pointwise(formula: Callable[..., ir.Value], prediction: Prediction, _: LossChoice) -> Loss:
    target = tensor(TARGET, prediction.wide_dtype, prediction.dims)

    def draft(op: Builder) -> ir.Value:
        # The Reshape fails where the target would be broadcast along an axis that has no name.
        return mean(op, formula(op, prediction.value(op), reshape_like(op, target, prediction.value(op))))

    return Loss(draft, [target])


def _squared_error(op: Builder, y: ir.Value, target: ir.Value) -> ir.Value:
    error = op.Sub(y, target)
    return op.Mul(error, error)


def _binary_cross_entropy(prediction: Prediction, choice: LossChoice) -> Loss:
    def formula(op: Builder, y: ir.Value, target: ir.Value) -> ir.Value:
        logits = reshape_like(op, _behind(op, y, "Sigmoid", traits.RESHAPES), y)
        return op.Sub(op.Softplus(logits), op.Mul(logits, target))

    def check(target: Any) -> None:
        if not ((target >= 0) & (target <= 1)).all():
            raise SampleError(f"bce needs a '{TARGET}' from 0 to 1, not from {target.min()} to {target.max()}")

    loss = _pointwise(formula, prediction, choice)
    return Loss(loss.draft, loss.inputs, check)


def _behind(op: Builder, y: ir.Value, activation: str, passing: Collection[str] = ()) -> ir.Value:
    """The logits, if the model turns them into probabilities itself. A second activation would blunt the loss."""
    node = _activation_of(y, activation, passing)
    return op.Cast(node.inputs[0], to=op.dtype(y)) if node else y


def _activation_of(y: ir.Value, activation: str, passing: Collection[str] = ()) -> ir.Node | None:
    node = y.producer()
    while node and operator_of(node) in ("Cast", "Identity", *passing) and node.inputs[0]:
        node = node.inputs[0].producer()
    return node if node and operator_of(node) == activation else None


def _class_axis(prediction: Prediction, rank: int, given: int | None) -> int:
    """Where the model ends in a Softmax, that says which axis has the classes."""
    if given is not None and not -rank <= given < rank:
        raise UsageError(f"--class-axis {given}: '{prediction.name}' has {rank} axes")
    softmax = _activation_of(prediction.builder.outputs[prediction.name], "Softmax")
    if softmax is None:
        return (1 if rank >= _FIRST_IMAGE_RANK else rank - 1) if given is None else given % rank
    is_old = prediction.builder.model.opset_imports[""] < _FIRST_ONE_AXIS_SOFTMAX
    own = softmax.attributes.get_int("axis", 1 if is_old else -1) % rank
    if is_old and any(size != 1 for size in (prediction.dims or ())[own + 1 :]):
        raise UsageError(f"'{prediction.name}' is a Softmax over several axes, so it has no one axis of classes")
    if given is not None and given % rank != own:
        raise UsageError(f"--class-axis {given}: '{prediction.name}' is a Softmax along axis {own}")
    return own


def _cross_entropy(prediction: Prediction, choice: LossChoice, shifts: bool = False) -> Loss:
    dims, ignored = prediction.dims, choice.ignore_label
    if dims is None or len(dims) < 2:
        raise UsageError(f"cross-entropy needs a batch of scores for each class, which '{prediction.name}' is not")
    if shifts and len(dims) != 3:
        raise UsageError(f"next-token needs logits for each row and position, which '{prediction.name}' is not")
    rank = len(dims)
    axis = _class_axis(prediction, rank, choice.class_axis)
    classes, others = dims[axis], [index for index in range(rank) if index != axis]
    if classes == 1:
        raise UsageError(f"'{prediction.name}' has one class on axis {axis}; use --loss bce, or --class-axis")
    target = tensor(TARGET, ir.DataType.INT64, [dims[index] for index in others])

    def draft(op: Builder) -> ir.Value:
        logits = _behind(op, prediction.value(op), "Softmax")
        wanted = op.Pad(op.Slice(target, [1], [2**62], [1]), [0, 0, 0, 1], ignored) if shifts else target
        rows, labels = op.Flatten(op.Transpose(logits, perm=[*others, axis]), axis=rank - 1), op.Reshape(wanted, [-1])
        labels = op.Reshape(labels, op.Slice(op.Shape(rows), [0], [1]))  # fails unless each row has a label
        total = op.SoftmaxCrossEntropyLoss(rows, labels, reduction="sum", ignore_index=ignored)
        counted = op.ReduceSum(op.Cast(op.Not(op.Equal(labels, ignored)), to=op.dtype(rows)), keepdims=0)
        return op.Div(total, op.Max(counted, 1))

    def check(labels: Any) -> None:
        wrong = (labels != ignored) & ((labels < 0) | (labels >= (classes if isinstance(classes, int) else np.inf)))
        if wrong.any():
            raise SampleError(
                f"'{TARGET}' holds the label {labels[wrong].flat[0]}, but axis {axis} of '{prediction.name}' has "
                f"{classes or 'its'} classes from 0, and the ignored label is {ignored}"
            )

    return Loss(draft, [target], check, ignored=ignored, shifts=shifts)


_LOSSES: dict[str, Callable[[Prediction, LossChoice], Loss]] = {
    "mse": functools.partial(_pointwise, _squared_error),
    "l1": functools.partial(_pointwise, lambda op, y, target: op.Abs(op.Sub(y, target))),
    "cross-entropy": _cross_entropy,
    "next-token": functools.partial(_cross_entropy, shifts=True),
    "bce": _binary_cross_entropy,
    "binary-cross-entropy": _binary_cross_entropy,
    "cosine": lambda prediction, _: cosine(prediction),
}
