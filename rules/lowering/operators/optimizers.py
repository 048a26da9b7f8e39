"""The optimizers of ONNX's training preview. Their inputs are a rate, a step count, and then runs of tensors."""

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ...common.nodes import operand
from ..registry import Decomposition, Outputs, decomposition

_OPSET = 13


def _adagrad(node: ir.Node, op: Builder, rate: ir.Value, step: ir.Value, *tensors: ir.Value) -> list[ir.Value]:
    x, gradient, squares = tensors
    rate = op.Div(rate, op.Add(op.Mul(step, op.attr(node, "decay_factor")), 1))
    squares = op.Add(squares, op.Mul(gradient, gradient))
    return [op.Sub(x, op.Mul(rate, _normalized(node, op, gradient, squares))), squares]


def _adam(node: ir.Node, op: Builder, rate: ir.Value, step: ir.Value, *tensors: ir.Value) -> list[ir.Value]:
    x, gradient, mean, squares = tensors
    alpha, beta = op.attr(node, "alpha"), op.attr(node, "beta")
    mean = op.Add(op.Mul(mean, alpha), op.Mul(gradient, 1 - alpha))
    squares = op.Add(op.Mul(squares, beta), op.Mul(op.Mul(gradient, gradient), 1 - beta))
    mean_weight, squares_weight = (op.Sub(1, op.Pow(op.constant(each, like=x), step)) for each in (alpha, beta))
    rate = op.Mul(rate, op.Where(op.Greater(step, 0), op.Div(op.Sqrt(squares_weight), mean_weight), 1))
    x = op.Sub(x, op.Mul(rate, _normalized(node, op, mean, squares)))
    return [op.Mul(x, 1 - op.attr(node, "norm_coefficient_post")), mean, squares]


def _momentum(node: ir.Node, op: Builder, rate: ir.Value, step: ir.Value, *tensors: ir.Value) -> list[ir.Value]:
    x, gradient, velocity = tensors
    alpha = op.attr(node, "alpha")
    beta = op.Where(op.Greater(step, 0), op.constant(op.attr(node, "beta"), like=x), 1)
    velocity = op.Add(op.Mul(velocity, alpha), op.Mul(gradient, beta))
    direction = op.Add(gradient, op.Mul(velocity, alpha)) if op.attr(node, "mode") == "nesterov" else velocity
    return [op.Sub(x, op.Mul(rate, direction)), velocity]


def _normalized(node: ir.Node, op: Builder, direction: ir.Value, squares: ir.Value) -> ir.Value:
    return op.Div(direction, op.Add(op.Sqrt(squares), op.attr(node, "epsilon")))


def _for_each_weight(update: Callable[..., list[ir.Value]], runs: int) -> Decomposition:
    def draft(node: ir.Node, op: Builder) -> Outputs:
        count, spare = divmod(len(node.inputs) - 2, runs)
        require(not spare, "its inputs do not come in equal runs")
        results = []
        with _standard_opset(op):
            for index in range(count):
                x, gradient, *state = (operand(node, 2 + run * count + index) for run in range(runs))
                rate, step = (op.cast(operand(node, place), op.dtype(x)) for place in (0, 1))
                gradient = op.Add(gradient, op.Mul(x, op.attr(node, "norm_coefficient")))
                results.append(update(node, op, rate, step, x, gradient, *state))
        return [value for run in zip(*results, strict=True) for value in run]

    return draft


def _standard_opset(op: Builder) -> contextlib.AbstractContextManager[None]:
    """A model that holds only an optimizer need not import the standard operators."""
    if "" in op.imports:
        return contextlib.nullcontext()
    op.set_opset("", _OPSET)
    return op.spelling(_OPSET)


for _name, _update, _runs in (("Adagrad", _adagrad, 3), ("Adam", _adam, 4), ("Momentum", _momentum, 3)):
    decomposition(f"ai.onnx.preview.training::{_name}", effect=ROUNDING)(_for_each_weight(_update, _runs))
