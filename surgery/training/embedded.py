"""A model's own way to train, as ONNX's TrainingInfoProto states it."""

from __future__ import annotations

from collections.abc import Iterable

import onnx
import onnx_ir as ir

from ..autodiff.graph_builder import GraphBuilder
from ..engine import Finding, InterfaceBuilder, Severity
from ..errors import ModelError, TrainingError, UsageError
from ..files import Document
from ..graph import operator_of
from ..parameters import Parameter
from ..rulekit import Builder
from ..runtime import Failure, Runner
from ..workers import GRADIENT, NEXT
from .data import NO_LOSS, DataForm
from .draws import draw_from_pool
from .losses.catalogue import LossChoice
from .objective import LOSS, TRAINING, Objective
from .program import NORM, Program, norm_of


def trains_itself(document: Document, choice: LossChoice, settings: Iterable[object]) -> bool:
    """Whether its own algorithm is to run. `settings` are the user's, none of which may then be set."""
    if choice.loss is not None or not any(info.algorithm.node for info in document.training_infos):
        return False
    if choice != LossChoice(None) or any(settings):
        raise UsageError(
            "the model has a training algorithm of its own, which sets the loss, the optimizer and the weights. "
            "Give --loss to train it another way."
        )
    return True


class OwnTraining:
    """Each algorithm is a stage, from data and state to the next state."""

    def __init__(self, document: Document, runner: Runner, initialize: bool) -> None:
        infos = document.training_infos
        names = [binding.key for info in infos for binding in (*info.initialization_binding, *info.update_binding)]
        running = [info for info in infos if info.algorithm.node]
        self._stages = [_builder_for(document, info, names, runner) for info in running]
        state = {name: tensor for stage in self._stages for name, tensor in stage.fed.items()}
        if missing := [name for name in names if name not in state]:
            raise ModelError(f"the model's training info binds '{missing[0]}', which is not an initializer")
        self.gradients, *_ = map(_build_step, self._stages, running)
        """The first stage's output for each weight that has one."""
        fresh = {name: new for info in infos if initialize for name, new in _initial(document, info, runner).items()}
        self.state, stored = state | fresh, document.model.graph.initializers
        message = f"The model's own initialization reset {len(fresh)} tensors. --no-initialize keeps the stored ones."
        self.objective = Objective(
            self._stages[0],
            NO_LOSS,
            [Parameter(name, tuple(held.shape.numpy())) for name, held in self.state.items() if name in stored],
            {},
            [Finding(TRAINING, Severity.WARNING, "", message)] * bool(fresh),
        )
        for stage in self._stages:
            stage.fed = {name: self.state[name] for name in stage.fed}

    def program(self) -> Program:
        stages = [stage.fork() for stage in self._stages]
        for stage in stages:
            draw_from_pool(stage)
            stage.tidy()
        return Program(
            stages=[stage.model for stage in stages],
            updates=[],
            state=self.state,
            parameters=self.objective.parameters,
            gradients=self.gradients,
            evaluation=lambda: stages[0].model,
            form=DataForm([value for stage in self._stages for value in stage.data]),
            findings=self.objective.findings,
        )

    def as_one_step(self) -> GraphBuilder:
        """It gives the first stage's loss, and `NAME.next` for all of the state."""
        first, *later = self._stages
        step, own = first.fork(), first.inputs
        further = {name: value for stage in later for name, value in stage.inputs.items() if name not in own}

        def draft(op: InterfaceBuilder) -> dict[str, ir.Value]:
            values, made = dict(op.inputs), step.outputs
            for stage in (*later, None):
                values |= {name: made[name + NEXT] for name in self.state if name + NEXT in made}
                if stage:
                    results = op.inline(stage.model.graph, [values[name] for name in stage.inputs])
                    made = dict(zip(stage.outputs, results, strict=True))
            return {LOSS: step.outputs[LOSS]} | {name + NEXT: op.Identity(values[name]) for name in self.state}

        step.extend("stages", draft, [ir.Value(name=name, type=x.type, shape=x.shape) for name, x in further.items()])
        return step


def _builder_for(document: Document, info: onnx.TrainingInfoProto, state: list[str], runner: Runner) -> GraphBuilder:
    joined = document.joined_with(info.algorithm)
    builder = GraphBuilder(joined.model, runner)
    builder.pinned = joined.pinned
    builder.feed([name for name in dict.fromkeys(state) if name in builder.model.graph.initializers], widen=False)
    return builder


def _build_step(builder: GraphBuilder, info: onnx.TrainingInfoProto) -> dict[str, str]:
    """Returns the outputs that hold the loss's gradients, by weight."""
    graph, outputs = builder.model.graph, builder.outputs
    if missing := [binding.value for binding in info.update_binding if binding.value not in outputs]:
        raise ModelError(f"the model's training info binds '{missing[0]}', which is not an output")
    renewed = {binding.key + NEXT: outputs[binding.value] for binding in info.update_binding}
    loss, gradients = _loss_and_gradients(builder)

    def draft(op: Builder) -> dict[str, ir.Value]:
        floats = [
            value for name, value in renewed.items() if builder.fed[name.removesuffix(NEXT)].dtype.is_floating_point()
        ]
        # The Gradient node finds its loss by name, so that value must not be renamed, as one called `loss` would be.
        return renewed | gradients | {"reported": op.ReduceSum(loss, keepdims=0), NORM: norm_of(op, floats)}

    def finish(op: Builder) -> dict[str, ir.Value]:
        return {LOSS if name == "reported" else name: value for name, value in builder.outputs.items()}

    for value in (*graph.outputs, *renewed.values()):
        value.shape = None  # a declared shape may be wrong, and nothing here needs it
    for value, weight in zip(gradients.values(), gradients, strict=True):
        value.type = builder.inputs[weight.removesuffix(GRADIENT)].type
    builder.extend("training step", draft)
    builder.drop_inputs([name for name, value in builder.inputs.items() if value.is_initializer()])
    builder.tidy()
    builder.pinned = ()
    builder.extend("training step", finish)
    return {name.removesuffix(GRADIENT): name for name in gradients}


def _loss_and_gradients(builder: GraphBuilder) -> tuple[ir.Value, dict[str, ir.Value]]:
    """The loss is what the first Gradient node differentiates, or else a scalar output."""
    graph = builder.model.graph
    values = {value.name: value for node in graph for value in node.outputs}
    for node in graph:
        if operator_of(node) == "ai.onnx.preview.training::Gradient":
            xs, zs = (list(node.attributes.get_strings(name, ())) for name in ("xs", "zs"))
            is_plain = [value and value.name for value in node.inputs] == xs + zs
            pairs = zip(xs, node.outputs, strict=False) if is_plain else ()
            if loss := values.get(node.attributes.get_string("y")):
                return loss, {x + GRADIENT: value for x, value in pairs if x in builder.fed and value.name}
    scalars = [
        name
        for name, fact in builder.output_facts().items()
        if fact.shape == () and fact.dtype and fact.dtype.is_floating_point()
    ]
    if name := next((name for name in builder.outputs if "loss" in name.lower()), scalars[0] if scalars else None):
        return builder.outputs[name], {}
    raise TrainingError("the model's training algorithm has no Gradient node, and no output that is a loss")


def _initial(document: Document, info: onnx.TrainingInfoProto, runner: Runner) -> dict[str, ir.TensorProtocol]:
    if not info.initialization_binding:
        return {}
    joined = document.joined_with(info.initialization)
    builder, graph = GraphBuilder(joined.model, runner), joined.model.graph
    if missing := [each.value for each in info.initialization_binding if each.value not in builder.outputs]:
        raise ModelError(f"the model's initialization binds '{missing[0]}', which is not an output")
    bound = {each.key + NEXT: builder.outputs[each.value] for each in info.initialization_binding}
    builder.extend("initialization", lambda _: bound)
    builder.drop_inputs([value.name or "" for value in graph.inputs])
    builder.tidy()
    (outcome,) = runner.run(runner.stage.freeze(builder.model), [{}])
    if isinstance(outcome, Failure):
        raise TrainingError(f"the model's initialization fails: {outcome.reason}")
    return {name.removesuffix(NEXT): ir.tensor(array) for name, array in outcome.items()}
