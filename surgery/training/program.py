"""A training step as graphs, and the state that goes from one step to the next."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ..autodiff import NoDerivative, backward
from ..autodiff.graph_builder import GraphBuilder, tensor
from ..engine import Finding, InterfaceBuilder
from ..errors import TrainingError
from ..graph import sources_of, upstream
from ..parameters import Parameter
from ..pipeline.results import Trained
from ..rulekit import Builder
from ..runtime import Runner
from ..words import some
from ..workers import GRADIENT, NEXT, PIECE, SO_FAR
from .data import DataForm
from .draws import POOL, draw_from_pool
from .objective import LOSS, Objective
from .optimizers import STEP, TOTAL_STEPS, Optimizer, factors_in

NORM, SHARE = "gradient_norm", "gradient_share"


class Zeros(ir.LazyTensor):
    """State that takes no memory here, since the worker can make it."""

    def __init__(self, dtype: ir.DataType, shape: ir.Shape) -> None:
        super().__init__(lambda: ir.Tensor(np.zeros(shape.numpy(), dtype.numpy())), dtype, shape)


State = Mapping[str, ir.TensorProtocol]


@dataclass
class Program:
    stages: Sequence[ir.Model]
    """Run in turn. Each reads data and state, and gives `loss`, a norm, and `NAME.next` for state that it renews."""
    updates: Sequence[tuple[ir.Model, list[str]]]
    """Each renews some weights and their slots, piece by piece, from the last stage's outputs if those are finite."""
    state: State
    parameters: list[Parameter]
    """What goes back into the user's model."""
    gradients: dict[str, str]
    """The first stage's output for each weight whose gradient can be checked."""
    evaluation: Callable[[], ir.Model]
    form: DataForm
    frozen: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    forward: ir.Model | None = None
    """The first stage's loss without its gradients, where that draws nothing."""


def differentiate(
    objective: Objective, builder: GraphBuilder, optimizer: Optimizer | None = None, accumulates: bool = False
) -> list[str]:
    """Give the objective's graph, or a fork of it, the gradients as outputs. Returns the weights that have one.

    With `optimizer`, the graph also counts the step and gives its factors. If it `accumulates`, each gradient is
    that so far plus a share of this batch's.
    """
    weights = {parameter.name: builder.inputs[parameter.name] for parameter in objective.parameters}

    def draft(op: InterfaceBuilder) -> dict[str, ir.Value]:
        loss = builder.outputs[LOSS]
        try:
            found = backward(
                op,
                {loss: op.cast(op.inputs[SHARE], op.dtype(loss)) if accumulates else op.constant(1, like=loss)},
                dict.fromkeys(weights.values()),
            )
        except NoDerivative as error:
            if not error.node.domain:
                builder.require_loadable()
            raise TrainingError(f"{error}. {_how_to_avoid(error.node, weights)}") from None
        gradients = {name + GRADIENT: found[value] for name, value in weights.items() if value in found}
        if accumulates:
            gradients = {
                name: op.Add(value, op.inputs[name.removesuffix(GRADIENT) + SO_FAR])
                for name, value in gradients.items()
            }
        norm = norm_of(op, list(gradients.values()))
        advanced = optimizer.advance(op, op.inputs, norm) if optimizer else {}
        return builder.outputs | gradients | {NORM: norm} | advanced

    inputs = inputs_for(optimizer_state(optimizer, [], {})) if optimizer else []
    if accumulates:
        inputs += [
            tensor(SHARE, ir.DataType.DOUBLE, ()),
            *inputs_for({name + SO_FAR: builder.fed[name] for name in weights}),
        ]
    builder.extend("gradients", draft, inputs)
    builder.tidy()
    outputs = builder.outputs
    objective.keep({name for name in weights if name + GRADIENT in outputs})
    if idle := [name + SO_FAR for name in weights if accumulates and name + GRADIENT not in outputs]:
        builder.drop_inputs(idle)
    return [parameter.name for parameter in objective.parameters]


def _how_to_avoid(node: ir.Node, weights: Mapping[str, ir.Value]) -> str:
    read = {value for each in (node, *upstream(sources_of(node))) for value in sources_of(each)}
    before = [name for name, value in weights.items() if value in read]
    if len(before) == len(weights):
        return "Every trained weight lies before it, so no --freeze can avoid it."
    return f"Use --freeze on the weights that lie before it: {some(before)}."


def norm_of(op: Builder, values: Sequence[ir.Value]) -> ir.Value:
    squares = [op.Cast(op.ReduceSumSquare(value, keepdims=0), to=ir.DataType.DOUBLE) for value in values]
    return op.Sqrt(op.Sum(*squares)) if squares else op.constant(np.float64(0))


def optimizer_state(optimizer: Optimizer, weights: Sequence[str], fed: State) -> State:
    zeros = {name: Zeros(fed[name].dtype, ir.Shape(fed[name].shape.numpy())) for name in weights}
    ending = {TOTAL_STEPS: ir.tensor(np.array(optimizer.steps, np.int64))} if optimizer.decay != "none" else {}
    slots = {name + slot: zeros[name] for name in weights for slot in optimizer.slots}
    return {STEP: Zeros(ir.DataType.INT64, ir.Shape([])), **ending, **slots}


def trained_of(parameters: Iterable[Parameter]) -> list[Trained]:
    return [
        Trained(each.name, each.shape, each.label or each.name, [copy.name for copy in each.copies])
        for each in parameters
    ]


def inputs_for(state: State) -> list[ir.Value]:
    return [tensor(name, held.dtype, held.shape.numpy()) for name, held in state.items()]


def add_update(builder: GraphBuilder, optimizer: Optimizer, weights: Sequence[str], inputs: Sequence[ir.Value]) -> None:
    """The gradients and their norm are among the builder's outputs. The next state replaces the gradients."""

    def draft(op: InterfaceBuilder) -> dict[str, ir.Value]:
        values = op.inputs | builder.outputs
        advanced = optimizer.advance(op, values, values[NORM])
        new = {name: value for name, value in builder.outputs.items() if not name.endswith(GRADIENT)}
        new |= {name: value for name, value in advanced.items() if name.endswith(NEXT)}
        for name in weights:
            with op.naming(f"{name}/update"):
                new |= optimizer.move(op, name, values, factors_in(advanced))
        return new

    builder.extend("optimizer", draft, inputs)


def _piece_update(optimizer: Optimizer, dtype: ir.DataType, factors: Iterable[str], runner: Runner) -> ir.Model:
    builder = GraphBuilder(None, runner)
    inputs = [tensor(PIECE + ending, dtype, ["entries"]) for ending in ("", GRADIENT, *optimizer.slots)]
    inputs += [tensor(name, ir.DataType.DOUBLE, ()) for name in factors]
    builder.extend("optimizer", lambda op: optimizer.move(op, PIECE, op.inputs, factors_in(op.inputs)), inputs)
    return builder.model


def build_program(objective: Objective, optimizer: Optimizer, runner: Runner, accumulates: bool = False) -> Program:
    builder = objective.builder.fork()
    draw_from_pool(builder)
    weights = differentiate(objective, builder, optimizer, accumulates)
    trained, slots = {name: builder.fed[name] for name in weights}, optimizer_state(optimizer, weights, builder.fed)
    by_type: dict[ir.DataType, list[str]] = {}
    for name, held in trained.items():
        by_type.setdefault(held.dtype, []).append(name)
    factors = factors_in(builder.outputs)

    @functools.cache
    def evaluation() -> ir.Model:
        draw_from_pool(evaluating := objective.for_evaluation())
        return evaluating.model

    return Program(
        stages=[builder.model],
        updates=[(_piece_update(optimizer, dtype, factors, runner), names) for dtype, names in by_type.items()],
        state={**builder.fed, **slots},
        parameters=objective.parameters,
        gradients={name: name + GRADIENT for name in weights},
        evaluation=evaluation,
        form=objective.form,
        frozen=objective.frozen,
        findings=objective.findings,
        forward=None if POOL in builder.inputs else objective.builder.model,
    )
