"""The user's model with its loss, as one graph from data and weights to a number."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..autodiff.graph_builder import GraphBuilder
from ..engine import Finding, InterfaceBuilder, Severity, select
from ..engine.parameters import STATISTICS, keeps_statistics, running_statistics
from ..errors import SampleError, TrainingError
from ..graph import ancestors, label_of, nested, operator_of
from ..lora import Adapters, Lora, attach_trainable
from ..parameters import Parameter, Parameters, recover, tie
from ..rulekit import CORRECTIVE, Builder, require, rule
from ..runtime import Runner
from ..verify import generate
from ..words import some
from ..workers import NEXT
from .data import Batch, Data, DataForm
from .fusions import FUSIONS
from .losses.catalogue import LossChoice, choose_loss
from .losses.form import TARGET, Loss
from .quantized import SMOOTHING

LOSS, TRAINING = "loss", "training"


@dataclass
class Objective:
    builder: GraphBuilder
    """Its outputs are the loss and the next running statistics."""
    loss: Loss
    parameters: list[Parameter]
    frozen: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    adapters: Adapters | None = None
    no_batches: str = "no batch could be made up"

    @property
    def form(self) -> DataForm:
        return DataForm(self.builder.data, self.loss, self.builder.model)

    def batches(self, given: Data | None) -> Iterator[Batch]:
        """The user's batch; without one, some that are made up and may not run."""
        if given is not None:
            yield self.form.read(given)
            return
        builder = self.builder.fork()
        builder.store(builder.fed)
        try:
            for sample in itertools.chain.from_iterable(generate(builder.model)):
                if (target := sample.inputs.get(TARGET)) is not None and target.dtype.kind == "i":
                    sample.inputs[TARGET] = target % 2  # labels that any classifier has
                yield sample.inputs
        except SampleError as error:
            self.no_batches = str(error)

    def keep(self, reached: Collection[str]) -> None:
        """Freeze the parameters on which the loss does not depend."""
        if not reached:
            raise TrainingError("the loss depends on none of the weights that are to be trained")
        if idle := [each.name for each in self.parameters if each.name not in reached]:
            self.frozen |= dict.fromkeys(idle, "the loss does not depend on it")
            message = f"The loss does not depend on {some(idle)}, so training leaves that as it is."
            self.findings.append(Finding(TRAINING, Severity.WARNING, "", message))
        self.parameters = [each for each in self.parameters if each.name in reached]

    def for_evaluation(self) -> GraphBuilder:
        """The loss alone, with dropout off and with the running statistics in use."""
        builder = self.builder.fork()
        builder.keep_outputs("loss", lambda name: name == LOSS)
        builder.apply([_use_running_statistics, *select(["dropout-off", "dead-node"], ["all"])])
        return builder


@rule("use-running-statistics", root="BatchNormalization", effect=CORRECTIVE)
def _use_running_statistics(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This node normalizes by the statistics of each batch."""
    require(keeps_statistics(node) and op.graph is op.model.graph, "a step does not renew its statistics")
    return [op.BatchNormalization(*node.inputs, epsilon=op.attr(node, "epsilon")), *node.inputs[STATISTICS]]


def build_objective(
    model: ir.Model,
    runner: Runner,
    choice: LossChoice,
    train: Sequence[str],
    freeze: Sequence[str],
    predicts: bool = False,
    lora: Lora | None = None,
) -> Objective:
    """`model` gains an initializer for each parameter that lacked one of its own, and is otherwise left as it is.

    With `predicts`, the outputs that the loss reads stay outputs. With `lora`, the globs choose projections.
    """
    adapters = attach_trainable(model := model.clone(), lora, train, freeze) if lora else None
    parameters = _parameters_of(adapters) if adapters else recover(model, train, freeze)
    builder = GraphBuilder(model, runner)
    tie(builder.model, parameters)
    if builder.model.functions:  # their dropout and their statistics must be within reach
        InlinePass()(builder.model)
    builder.feed(parameter.name for parameter in parameters.trained)
    _read_statistics_directly(builder)
    builder.feed(running_statistics(builder.model.graph), widen=False)
    builder.drop_inputs([name for name, value in builder.inputs.items() if value.is_initializer()])
    builder.tidy()
    builder.apply([*FUSIONS, *SMOOTHING])
    _name_axes(builder)
    loss = choose_loss(choice, builder)

    def draft(op: InterfaceBuilder) -> dict[str, ir.Value]:
        value = loss.draft(op)
        nodes = ancestors([value])
        read = {name: y for name, y in builder.outputs.items() if predicts and name != LOSS and y.producer() in nodes}
        return {LOSS: value} | read | _renewed(op, nodes, builder.fed)

    builder.extend("loss", draft, loss.inputs)
    builder.drop_inputs(loss.replaced)
    findings = [*parameters.findings, *_modes(builder)]
    return Objective(builder, loss, parameters.trained, parameters.frozen, findings, adapters)


def _parameters_of(adapters: Adapters) -> Parameters:
    trained = [Parameter(name=name, shape=array.shape, label=name) for name, array in adapters.tensors.items()]
    return Parameters(trained, {}, [])


def _read_statistics_directly(builder: GraphBuilder) -> None:
    with builder.rebuilding("statistics") as op:
        for node in filter(keeps_statistics, op.graph):
            for index, value in enumerate(node.inputs[STATISTICS], start=STATISTICS.start):
                while value and (alias := value.producer()) and operator_of(alias) == "Identity":
                    if value := alias.inputs[0]:
                        op.rewire(node, index, value)


def _name_axes(builder: GraphBuilder) -> None:
    """So that a target can say which axis each of its own must match."""
    with builder.rebuilding("inputs") as op:
        for value in builder.data:
            if value.shape is not None and isinstance(value.type, ir.TensorType):
                dims = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
                named = [f"{value.name}_dim_{axis}" if dim is None else dim for axis, dim in enumerate(dims)]
                op.annotate(value, value.dtype, named)


def _renewed(op: InterfaceBuilder, nodes: Sequence[ir.Node], fed: Collection[str]) -> dict[str, ir.Value]:
    """A layer that is used twice renews its statistics twice, the second time from the first one's result."""
    latest: dict[ir.Value, ir.Value] = {}
    for node in filter(keeps_statistics, nodes):
        for index, renewed in enumerate(node.outputs[1:3], start=STATISTICS.start):
            if (old := node.inputs[index]) and old.name in fed and renewed.name != "":
                op.rewire(node, index, latest.get(old, old))
                latest[old] = renewed
    return {f"{old.name}{NEXT}": value for old, value in latest.items()}


def _modes(builder: GraphBuilder) -> list[Finding]:
    model, messages = builder.model, []
    if any(operator_of(node) == "Dropout" for node in nested(model.graph)):  # tidying removed the idle ones
        messages.append(
            "The model was exported in training mode, so its dropout is still on in the trained model. "
            "`surgery fix --rule dropout-off` turns it off."
        )
    if norms := list(filter(keeps_statistics, nested(model.graph))):
        stale = [label_of(node) for node in norms if not _is_kept(node, builder)]
        fate = f"The statistics of {some(stale)} cannot be renewed." if stale else "Its statistics are kept up to date."
        messages.append(
            "The model's BatchNormalization is in training mode, so the trained model still normalizes by each batch. "
            + fate
        )
    return [Finding(TRAINING, Severity.WARNING, "", message) for message in messages]


def _is_kept(norm: ir.Node, builder: GraphBuilder) -> bool:
    """Not inside a subgraph, nor where the statistics are computed from the stored ones."""
    return norm.graph is builder.model.graph and all(
        value.is_graph_output() or value.uses() for value in norm.outputs[1:3]
    )
