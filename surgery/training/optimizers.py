"""SGD, Adam and AdamW as standard operators, which move the weights as PyTorch's do."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from ..errors import UsageError
from ..rulekit import Builder
from ..workers import NEXT

STEP, TOTAL_STEPS = "optimizer.step", "optimizer.total_steps"
"""The state that counts the steps taken, and the one that says where a decay ends."""
_SLOTS = {"sgd": (".sum",), "adam": (".sum", ".squares"), "adamw": (".sum", ".squares")}
_DECAYS = ("none", "linear", "cosine")
_CLIP_GUARD = 1e-6  # PyTorch adds this to the norm

Scalar = Callable[[ir.DataType], ir.Value]
"""A number that is computed once in float64, in the type of a weight."""


@dataclass(frozen=True)
class Optimizer:
    optimizer: str = "adamw"
    lr: float = 1e-3
    momentum: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float | None = None
    clip: float | None = None
    warmup: int = 0
    decay: str = "none"
    steps: int | None = None
    """Where the decay ends."""

    def __post_init__(self) -> None:
        complaints = {
            f"there is no optimizer '{self.optimizer}'; give {', '.join(_SLOTS)}": self.optimizer in _SLOTS,
            f"there is no decay '{self.decay}'; give {', '.join(_DECAYS)}": self.decay in _DECAYS,
            "--lr must be zero or more, and finite": 0 <= self.lr < math.inf,
            "--momentum must be from 0 to below 1": 0 <= self.momentum < 1,
            "--momentum is for sgd; Adam has --betas": not self.momentum or self.optimizer == "sgd",
            "--betas are two numbers from 0 to below 1": len(self.betas) == 2 and all(0 <= b < 1 for b in self.betas),
            "--eps must be above zero, and finite": 0 < self.eps < math.inf,
            "--weight-decay must be zero or more, and finite": 0 <= (self.weight_decay or 0) < math.inf,
            "--clip must be above zero": self.clip is None or self.clip > 0,
            "--warmup must be zero or more": self.warmup >= 0,
            "--decay needs --steps, to know where it ends": self.decay == "none" or self.steps is not None,
        }
        if complaint := next((text for text, holds in complaints.items() if not holds), None):
            raise UsageError(complaint)

    @property
    def slots(self) -> tuple[str, ...]:
        """The endings of each weight's further state, which starts as zeros."""
        return () if self.optimizer == "sgd" and not self.momentum else _SLOTS[self.optimizer]

    def draft(
        self, op: Builder, state: Mapping[str, ir.Value], gradients: Mapping[str, ir.Value], norm: ir.Value
    ) -> dict[str, ir.Value]:
        """The next state. Each pass over the weights costs as much as any other, so scalars are combined first."""
        steps = op.Add(state[STEP], 1)
        count = op.Cast(steps, to=ir.DataType.DOUBLE)
        rate = self._rate(op, op.Sub(count, 1), state.get(TOTAL_STEPS))
        decay = (0.01 if self.optimizer == "adamw" else 0) if self.weight_decay is None else self.weight_decay
        move = self._sgd(op, rate) if self.optimizer == "sgd" else self._adam(op, rate, count)
        shrink = _scalar(op, op.Sub(1, op.Mul(rate, decay)))
        clipping = _scalar(op, op.Min(op.Div(self.clip or 1, op.Add(norm, _CLIP_GUARD)), 1))
        new = {STEP: steps} | ({TOTAL_STEPS: state[TOTAL_STEPS]} if TOTAL_STEPS in state else {})
        for name, gradient in gradients.items():
            with op.naming(f"{name}/update"):
                weight, dtype = state[name], op.dtype(state[name])
                if self.clip:
                    gradient = op.Mul(gradient, clipping(dtype))
                if decay and self.optimizer == "adamw":
                    weight = op.Mul(weight, shrink(dtype))
                elif decay:
                    gradient = op.Add(gradient, op.Mul(weight, decay))
                change, *slots = move(dtype, gradient, *(state[name + slot] for slot in self.slots))
                new |= {name: op.Sub(weight, change)} | {name + s: v for s, v in zip(self.slots, slots, strict=True)}
        return {name + NEXT: value for name, value in new.items()}

    def _rate(self, op: Builder, taken: ir.Value, total: ir.Value | None) -> ir.Value:
        """As in transformers' schedules, a warm-up starts at zero."""
        factor = op.constant(1, like=taken)
        if total is not None:
            length = op.Max(op.Sub(op.Cast(total, to=ir.DataType.DOUBLE), self.warmup), 1)
            progress = op.Min(op.Div(op.Sub(taken, self.warmup), length), 1)
            factor = op.Sub(1, progress)
            if self.decay == "cosine":  # in float32, for which every runtime has a kernel
                wave = op.Cos(op.Cast(op.Mul(progress, math.pi / 2), to=ir.DataType.FLOAT))
                factor = op.Cast(op.Mul(wave, wave), to=ir.DataType.DOUBLE)
        if self.warmup:
            factor = op.Where(op.Less(taken, self.warmup), op.Div(taken, self.warmup), factor)
        return op.Mul(factor, self.lr)

    def _sgd(self, op: Builder, rate: ir.Value) -> Callable[..., list[ir.Value]]:
        size = _scalar(op, rate)

        def move(dtype: ir.DataType, gradient: ir.Value, *sums: ir.Value) -> list[ir.Value]:
            new = [op.Add(op.Mul(each, self.momentum), gradient) for each in sums]
            return [op.Mul(new[0] if new else gradient, size(dtype)), *new]

        return move

    def _adam(self, op: Builder, rate: ir.Value, count: ir.Value) -> Callable[..., list[ir.Value]]:
        """The state holds decayed sums, which are PyTorch's averages divided by 1 - beta. That saves two passes."""
        first, second = (op.Div(1 - beta, op.Sub(1, _power(op, beta, count))) for beta in self.betas)
        root = op.Sqrt(second)
        size, floor = _scalar(op, op.Div(op.Mul(rate, first), root)), _scalar(op, op.Div(self.eps, root))

        def move(dtype: ir.DataType, gradient: ir.Value, total: ir.Value, squares: ir.Value) -> list[ir.Value]:
            total = op.Add(op.Mul(total, self.betas[0]), gradient)
            squares = op.Add(op.Mul(squares, self.betas[1]), op.Mul(gradient, gradient))
            return [op.Mul(op.Div(total, op.Add(op.Sqrt(squares), floor(dtype))), size(dtype)), total, squares]

        return move


def _power(op: Builder, base: float, exponent: ir.Value) -> ir.Value:
    return op.Pow(op.constant(base, like=exponent), exponent)


def _scalar(op: Builder, value: ir.Value) -> Scalar:
    return functools.cache(lambda dtype: op.Cast(value, to=dtype))
