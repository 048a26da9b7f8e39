"""The activations of LSTM, GRU and RNN, as the operators that the table can differentiate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....engine.rule import require
from ....errors import Refusal
from ...tape import backward

_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_PARAMETERS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Affine": {"alpha": None, "beta": None},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": None, "beta": None},
    "ThresholdedRelu": {"alpha": None},
}
"""With the defaults on which the specification and onnxruntime agree."""
_NAMES = {name.lower(): name for name in _PARAMETERS}


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: Mapping[str, float]
    clip: float | None

    def __call__(self, op: Builder, x: ir.Value) -> tuple[ir.Value, Callable[[ir.Value], ir.Value]]:
        """Its value, and a function that multiplies by its slope."""
        y = self._of(op, x if self.clip is None else op.Clip(x, min=-self.clip, max=self.clip))
        return y, lambda factor: backward(op, {y: factor}, [x])[x]

    def _of(self, op: Builder, x: ir.Value) -> ir.Value:
        if self.name == "Affine":
            return op.Add(op.Mul(x, self.parameters["alpha"]), self.parameters["beta"])
        if self.name == "ScaledTanh":
            return op.Mul(op.Tanh(op.Mul(x, self.parameters["beta"])), self.parameters["alpha"])
        return op.node(self.name, x, outputs=1, **self.parameters).outputs[0]


def activations(op: Builder, node: ir.Node, directions: int) -> list[list[Activation]]:
    """Those of each direction."""
    usual = _USUAL[node.op_type]
    names = op.attr(node, "activations") or usual * directions
    require(len(names) >= len(usual) * directions, "it names too few activations")
    given = {key: list(op.attr(node, f"activation_{key}") or ()) for key in ("alpha", "beta")}
    taken = dict.fromkeys(given, 0)
    found = []
    for index, spelling in enumerate(names[: len(usual) * directions]):
        name, parameters = require(_NAMES.get(spelling.lower()), f"its activation {spelling} is unknown"), {}
        for key, default in _PARAMETERS[name].items():
            value = given[key][taken[key]] if taken[key] < len(given[key]) else default
            # onnxruntime's RNN takes these by direction and has no defaults, against the specification.
            is_agreed = node.op_type != "RNN" or taken[key] == index < len(given[key])
            if value is None or not is_agreed:
                raise Refusal(f"runtimes differ on the {key} of its activation {name}")
            parameters[key], taken[key] = value, taken[key] + 1
        found.append(Activation(name, parameters, op.attr(node, "clip")))
    return [found[start : start + len(usual)] for start in range(0, len(found), len(usual))]
