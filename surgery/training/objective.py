"""The user's model with its loss, as one graph from data and weights to a number."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..autodiff.graph_builder import GraphBuilder
from ..engine import Finding, Severity, select
from ..engine.parameters import STATISTICS, keeps_statistics, running_statistics
from ..errors import SampleError, TrainingError
from ..graph import ancestors, label_of, operator_of
from ..parameters import Parameter, recover, tie
from ..rulekit import Builder
from ..runtime import Runner
from ..verify import generate
from ..words import some
from ..workers import NEXT
from .data import Batch, Data, DataForm
from .fusions import FUSIONS
from .losses.catalogue import LossChoice, choose_loss
from .losses.form import TARGET, Loss

LOSS, TRAINING = "loss", "training"


@dataclass
class Objective:
    shop: GraphBuilder
    """Its outputs are the loss and the next running statistics."""
    loss: Loss
    parameters: list[Parameter]
    frozen: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    no_batches: str = "no batch could be made up"

    @property
    def form(self) -> DataForm:
        return DataForm(self.shop.data, self.loss.check if self.loss.inputs else None)

    def batches(self, given: Data | None) -> Iterator[Batch]:
        """The user's batch; without one, some that are made up and may not run."""
        if given is not None:
            yield self.form.read(given)
            return
        shop = self.shop.fork()
        shop.store(shop.fed)
        try:
            for sample in itertools.chain.from_iterable(generate(shop.model)):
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
        shop = self.shop.fork()
        shop.extend("loss", lambda _: {LOSS: shop.outputs[LOSS]})
        for node in reversed(list(filter(keeps_statistics, shop.model.graph))):
            for renewed, old in zip(node.outputs[1:], node.inputs[STATISTICS], strict=False):
                renewed.replace_all_uses_with(old or renewed)
            del node.attributes["training_mode"]
            node.resize_outputs(1)
        shop.apply(select(["dropout-off", "dead-node"], ["all"]))
        return shop


def build_objective(
    model: ir.Model,
    runner: Runner,
    choice: LossChoice,
    train: Sequence[str],
    freeze: Sequence[str],
    predicts: bool = False,
) -> Objective:
    """`model` gains an initializer for each parameter that lacked one of its own, and is otherwise left as it is.

    With `predicts`, the outputs that the loss reads stay outputs.
    """
    parameters = recover(model, train, freeze)
    shop = GraphBuilder(model, runner)
    tie(shop.model, parameters)
    if shop.model.functions:  # their dropout and their statistics must be within reach
        InlinePass()(shop.model)
    shop.feed(parameter.name for parameter in parameters.trained)
    _read_statistics_directly(shop.model.graph)
    shop.feed(running_statistics(shop.model.graph), widen=False)
    shop.drop_inputs([name for name, value in shop.inputs.items() if value.is_initializer()])
    shop.tidy()
    shop.apply(FUSIONS)
    _name_axes(shop.data)
    loss = choose_loss(choice, shop)

    def draft(op: Builder) -> dict[str, ir.Value]:
        value = loss.draft(op)
        nodes = ancestors([value])
        read = {name: y for name, y in shop.outputs.items() if predicts and name != LOSS and y.producer() in nodes}
        return {LOSS: value} | read | _renewed(nodes, shop)

    shop.extend("loss", draft, loss.inputs)
    shop.drop_inputs(loss.replaced)
    return Objective(shop, loss, parameters.trained, parameters.frozen, [*parameters.findings, *_modes(shop)])


def _read_statistics_directly(graph: ir.Graph) -> None:
    for node in filter(keeps_statistics, graph):
        for index in range(STATISTICS.start, STATISTICS.stop):
            while (value := node.inputs[index]) and (alias := value.producer()) and operator_of(alias) == "Identity":
                node.replace_input_with(index, alias.inputs[0])


def _name_axes(inputs: Sequence[ir.Value]) -> None:
    """So that a target can say which axis each of its own must match."""
    for value in (value for value in inputs if value.shape is not None):
        sizes = enumerate(value.shape or ())
        value.shape = ir.Shape(
            [size if size != ir.SymbolicDim(None) else f"{value.name}_dim_{axis}" for axis, size in sizes]
        )


def _renewed(nodes: Sequence[ir.Node], shop: GraphBuilder) -> dict[str, ir.Value]:
    """A layer that is used twice renews its statistics twice, the second time from the first one's result."""
    latest: dict[str, ir.Value] = {}
    for node in filter(keeps_statistics, nodes):
        for index, renewed in enumerate(node.outputs[1:3], start=STATISTICS.start):
            if (old := node.inputs[index]) and old.name in shop.fed and renewed.name != "":
                node.replace_input_with(index, latest.get(old.name, old))
                latest[old.name] = renewed
    return {name + NEXT: value for name, value in latest.items()}


def _modes(shop: GraphBuilder) -> list[Finding]:
    model, messages = shop.model, []
    if any(operator_of(node) == "Dropout" for node in model.graph.all_nodes()):  # tidying removed the idle ones
        messages.append(
            "The model was exported in training mode, so its dropout is still on in the trained model. "
            "`surgery fix --rule dropout-off` turns it off."
        )
    if norms := list(filter(keeps_statistics, model.graph.all_nodes())):
        stale = [label_of(node) for node in norms if not _is_kept(node, shop)]
        messages.append(
            "The model's BatchNormalization is in training mode, so the trained model still normalizes by each batch. "
            + (
                f"The statistics of {some(stale)} cannot be renewed."
                if stale
                else "Its statistics are kept up to date."
            )
        )
    return [Finding(TRAINING, Severity.WARNING, "", message) for message in messages]


def _is_kept(norm: ir.Node, shop: GraphBuilder) -> bool:
    """Not inside a body, nor where the statistics are computed from the stored ones."""
    return norm.graph is shop.model.graph and all(
        value.is_graph_output() or value.uses() for value in norm.outputs[1:3]
    )
