"""SGD, Adam and AdamW as standard operators, which move the weights as PyTorch's do."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from ..errors import UsageError
from ..rulekit import Builder
from ..workers import GRADIENT, NEXT

STEP, TOTAL_STEPS = "optimizer.step", "optimizer.total_steps"
"""The state that counts the steps taken, and the one that says where a decay ends."""
_SLOTS = {"sgd": (".sum",), "adam": (".sum", ".squares"), "adamw": (".sum", ".squares")}
_DECAYS = ("none", "linear", "cosine")
_CLIP_GUARD = 1e-6  # PyTorch adds this to the norm
_FACTORS = _SIZE, _FLOOR, _CLIPPING, _SHRINK = "optimizer.size", "optimizer.floor", "optimizer.clip", "optimizer.shrink"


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

    @property
    def decay_of_weights(self) -> float:
        return (0.01 if self.optimizer == "adamw" else 0) if self.weight_decay is None else self.weight_decay

    def advance(self, op: Builder, state: Mapping[str, ir.Value], norm: ir.Value) -> dict[str, ir.Value]:
        """The next counts, and the factors that `move` needs, in float64.

        Each pass over the weights costs as much as any other, so scalars are combined first.
        """
        steps = op.Add(state[STEP], 1)
        count = op.Cast(steps, to=ir.DataType.DOUBLE)
        rate = self._rate(op, op.Sub(count, 1), state.get(TOTAL_STEPS))
        new = {STEP + NEXT: steps} | ({TOTAL_STEPS + NEXT: state[TOTAL_STEPS]} if TOTAL_STEPS in state else {})
        new |= {_SIZE: rate} if self.optimizer == "sgd" else self._adam_factors(op, rate, count)
        if self.clip:
            new[_CLIPPING] = op.Min(op.Div(self.clip, op.Add(norm, _CLIP_GUARD)), 1)
        if self.decay_of_weights and self.optimizer == "adamw":
            new[_SHRINK] = op.Sub(1, op.Mul(rate, self.decay_of_weights))
        return new

    def move(
        self, op: Builder, name: str, values: Mapping[str, ir.Value], factors: Mapping[str, ir.Value]
    ) -> dict[str, ir.Value]:
        """The next value of one weight and of its slots, entry by entry."""
        weight, gradient = values[name], values[name + GRADIENT]
        slots = [values[name + slot] for slot in self.slots]
        factor = {key: op.Cast(value, to=op.dtype(weight)) for key, value in factors.items()}
        if self.clip:
            gradient = op.Mul(gradient, factor[_CLIPPING])
        if _SHRINK in factor:
            weight = op.Mul(weight, factor[_SHRINK])
        elif self.decay_of_weights:
            gradient = op.Add(gradient, op.Mul(weight, self.decay_of_weights))
        if self.optimizer == "sgd":
            slots = [op.Add(op.Mul(each, self.momentum), gradient) for each in slots]
            direction = slots[0] if slots else gradient
        else:
            terms = zip(slots, self.betas, (gradient, op.Mul(gradient, gradient)), strict=True)
            slots = [op.Add(op.Mul(old, beta), term) for old, beta, term in terms]
            direction = op.Div(slots[0], op.Add(op.Sqrt(slots[1]), factor[_FLOOR]))
        new = [op.Sub(weight, op.Mul(direction, factor[_SIZE])), *slots]
        return {name + ending + NEXT: value for ending, value in zip(("", *self.slots), new, strict=True)}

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

    def _adam_factors(self, op: Builder, rate: ir.Value, count: ir.Value) -> dict[str, ir.Value]:
        """The state holds decayed sums, which are PyTorch's averages divided by 1 - beta. That saves two passes."""
        first, second = (op.Div(1 - beta, op.Sub(1, _power(op, beta, count))) for beta in self.betas)
        root = op.Sqrt(second)
        return {_SIZE: op.Div(op.Mul(rate, first), root), _FLOOR: op.Div(self.eps, root)}


def _power(op: Builder, base: float, exponent: ir.Value) -> ir.Value:
    return op.Pow(op.constant(base, like=exponent), exponent)


def factors_in(values: Mapping[str, ir.Value]) -> dict[str, ir.Value]:
    return {name: value for name, value in values.items() if name in _FACTORS}
