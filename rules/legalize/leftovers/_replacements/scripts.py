"""The formulas, in onnxscript. They hold for any float type, and `op.call` takes them to the model's opset."""

import functools
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir
from onnxscript import opset20 as op
from onnxscript import script
from onnxscript.onnx_types import TensorType as Tensor

from surgery.rulekit import Builder

from ....lowering.functions import one_node_function


class Formula:
    """An onnxscript function that is compiled on first use. Calling it drafts its body."""

    def __init__(self, source: Callable[..., Any]) -> None:
        self._source = source

    @functools.cached_property
    def _proto(self) -> onnx.FunctionProto:
        return script(default_opset=op)(self._source).to_function_proto()

    def outputs(self, builder: Builder, /, *inputs: ir.Value | None, **attributes: Any) -> list[ir.Value]:
        return builder.call(self._proto, *inputs, **attributes)

    def __call__(self, builder: Builder, /, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.outputs(builder, *inputs, **attributes)[0]


def converted(op_type: str, **fixed: Any) -> Callable[..., ir.Value]:
    """An operator as opset 20 has it. The model's opset may lack it, or give it another meaning."""

    def draft(builder: Builder, *inputs: ir.Value | None, **settings: Any) -> ir.Value:
        attributes = ir.convenience.convert_attributes(fixed | settings)
        return builder.call(one_node_function(op_type, len(inputs), 1, attributes, {"": op.version}), *inputs)[0]

    return draft


# Arithmetic


@Formula
def add(x: Tensor, y: Tensor, alpha: Tensor) -> Tensor:
    return x + y * alpha


@Formula
def sub(x: Tensor, y: Tensor, alpha: Tensor) -> Tensor:
    return x - y * alpha


@Formula
def rsub(x: Tensor, y: Tensor, alpha: Tensor) -> Tensor:
    return y - x * alpha


@Formula
def square(x: Tensor) -> Tensor:
    return x * x


@Formula
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * difference


@Formula
def rsqrt(x: Tensor) -> Tensor:
    return op.Reciprocal(op.Sqrt(x))


@Formula
def expm1(x: Tensor) -> Tensor:
    # Nothing cancels in this form, so a small x keeps its digits.
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


@Formula
def atan2(y: Tensor, x: Tensor) -> Tensor:
    slope = op.Where(op.Abs(y) == op.Abs(x), op.Sign(y) * op.Sign(x), y / x)  # 0/0 and inf/inf have an angle too
    # v + 1/v has the sign of v, even where v is a signed zero.
    half_turn = op.Sign(y + op.Reciprocal(y)) * 3.141592653589793
    angle = op.Atan(slope)
    return op.Where(x + op.Reciprocal(x) < 0, angle + half_turn, angle)


@Formula
def erfc_from_scaled(x: Tensor, scaled: Tensor) -> Tensor:
    tail = scaled * op.Exp(-(x * x))
    return op.Where(x < 0, 2 - tail, tail)


@Formula
def divide_or_zero(x: Tensor, y: Tensor) -> Tensor:
    return op.Where(y == 0, 0, x / y)


@Formula
def affine(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return x * alpha + beta


# Activations


@Formula
def silu(x: Tensor) -> Tensor:
    return x * op.Sigmoid(x)


@Formula
def relu6(x: Tensor) -> Tensor:
    return op.Clip(x, 0, 6)


@Formula
def celu(x: Tensor, alpha: Tensor) -> Tensor:
    return op.Where(x > 0, x, alpha * (op.Exp(x / alpha) - 1))


@Formula
def softplus(x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    scaled = x * beta
    return op.Where(scaled > threshold, x, op.Softplus(scaled) / beta)


@Formula
def parametric_softplus(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return op.Softplus(x * beta) * alpha


@Formula
def scaled_tanh(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return op.Tanh(x * beta) * alpha


@Formula
def log_sigmoid(x: Tensor) -> Tensor:
    return -op.Softplus(-x)


@Formula
def glu(x: Tensor, dim: int) -> Tensor:
    value, gate = op.Split(x, axis=dim, num_outputs=2)
    return value * op.Sigmoid(gate)


@Formula
def threshold(x: Tensor, limit: Tensor, value: Tensor) -> Tensor:
    return op.Where(x <= limit, value, x)


@Formula
def hardshrink(x: Tensor, limit: Tensor) -> Tensor:
    return op.Where(op.Abs(x) <= limit, 0, x)


@Formula
def softshrink(x: Tensor, limit: Tensor) -> Tensor:
    return x - op.Clip(x, -limit, limit)


# Losses, before their reduction


@Formula
def absolute_difference(x: Tensor, target: Tensor) -> Tensor:
    return op.Abs(x - target)


@Formula
def smooth_l1(x: Tensor, target: Tensor, beta: Tensor) -> Tensor:
    error = op.Abs(x - target)
    return op.Where(error < beta, error * error * 0.5 / beta, error - beta * 0.5)


@Formula
def huber(x: Tensor, target: Tensor, delta: Tensor) -> Tensor:
    error = op.Abs(x - target)
    return op.Where(error < delta, error * error * 0.5, (error - delta * 0.5) * delta)


@Formula
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    # PyTorch stops each logarithm at -100, so that a certain mistake has a finite loss.
    return ((target - 1) * op.Max(op.Log(1 - x), -100.0) - target * op.Max(op.Log(x), -100.0)) * weight


@Formula
def binary_cross_entropy_with_logits(x: Tensor, target: Tensor, weight: Tensor, positive_weight: Tensor) -> Tensor:
    return ((1 - target) * op.Softplus(x) + target * positive_weight * op.Softplus(-x)) * weight


@Formula
def divergence(x: Tensor, target: Tensor) -> Tensor:
    return op.Where(target == 0, 0, target * op.Log(target)) - target * x


@Formula
def divergence_of_logs(x: Tensor, target: Tensor) -> Tensor:
    return op.Exp(target) * (target - x)


@Formula
def soft_margin(x: Tensor, target: Tensor) -> Tensor:
    return op.Softplus(-(x * target))


@Formula
def margin_ranking(x: Tensor, y: Tensor, target: Tensor, margin: Tensor) -> Tensor:
    return op.Relu(margin - target * (x - y))


@Formula
def hinge_embedding(x: Tensor, target: Tensor, margin: Tensor) -> Tensor:
    return op.Where(target == 1, 0, op.Relu(margin - x)) + op.Where(target == -1, 0, x)


@Formula
def label_loss(logs: Tensor, target: Tensor, weights: Tensor, ignored: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The classes are on the last axis. Gives each loss, its weight, and whether it is ignored."""
    is_ignored = target == ignored
    label = op.Where(is_ignored, 0, target)
    picked = op.Squeeze(op.GatherElements(logs, op.Unsqueeze(label, [-1]), axis=-1), [-1])
    weight = op.Gather(weights, label)
    return op.Where(is_ignored, 0, -picked * weight), op.Where(is_ignored, 0, weight), is_ignored


@Formula
def smoothed_label_loss(loss: Tensor, logs: Tensor, weights: Tensor, is_ignored: Tensor, share: Tensor) -> Tensor:
    uniform = op.Where(is_ignored, 0, -op.ReduceMean(logs * weights, [-1], keepdims=0))
    return loss * (1 - share) + uniform * share


@Formula
def distribution_loss(logs: Tensor, target: Tensor, weights: Tensor, share: Tensor) -> Tensor:
    smoothed = target * (1 - share) + share / op.CastLike(op.Size(weights), logs)
    return -op.ReduceSum(logs * smoothed * weights, [-1], keepdims=0)


@Formula
def mean(x: Tensor) -> Tensor:
    # The mean of nothing is NaN, which ReduceMean leaves undefined.
    return op.ReduceSum(x, keepdims=0) / op.CastLike(op.Size(x), x)


# Indexing


@Formula
def bag_slots(bounds: Tensor) -> tuple[Tensor, Tensor]:
    """A row for each bag, as long as the longest: the positions of its members, and which slots are filled."""
    starts = op.Unsqueeze(op.Slice(bounds, [0], [-1]), [1])
    ends = op.Unsqueeze(op.Slice(bounds, [1], [9223372036854775807]), [1])
    lengths = op.Concat(op.Squeeze(ends - starts, [1]), [0], axis=0)
    positions = starts + op.Range(0, op.ReduceMax(lengths, keepdims=0), 1)
    is_filled = positions < ends
    return op.Where(is_filled, positions, 0), is_filled


@Formula
def bag_sizes(rows: Tensor, is_filled: Tensor) -> Tensor:
    return op.ReduceSum(op.CastLike(is_filled, rows), [1])


@Formula
def bag_sum(rows: Tensor, is_filled: Tensor) -> Tensor:
    return op.ReduceSum(op.Where(op.Unsqueeze(is_filled, [2]), rows, 0), [1], keepdims=0)


@Formula
def bag_max(rows: Tensor, is_filled: Tensor, sizes: Tensor, lowest: Tensor) -> Tensor:
    largest = op.ReduceMax(op.Where(op.Unsqueeze(is_filled, [2]), rows, lowest), [1], keepdims=0)
    return op.Where(sizes > 0, largest, 0)
