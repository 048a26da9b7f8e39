"""Builds a new model out of a private copy of another: weights become inputs, and drafts become outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

import onnx_ir as ir

from ..engine import Engine, InterfaceBuilder, Rule, Severity, pinned_values, rebuilding, select
from ..errors import TrainingError
from ..facts import Fact, Facts
from ..runtime import Runner
from ..targets import make_target

OPSET = 21
"""Older models are converted to this, the last opset for which onnxruntime has every kernel."""
_IR_VERSION = 10
# These only report, or serve targets that are not ours here.
_SKIPPED = ("dynamic", "placement", "trainable", "dropout-off", "opset-not-reached")

Draft = Callable[[InterfaceBuilder], Mapping[str, ir.Value]]


class GraphBuilder:
    def __init__(self, model: ir.Model | None, runner: Runner) -> None:
        """The model is cloned. `None` starts an empty one."""
        if model is None:
            model = ir.Model(
                ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="update"), ir_version=_IR_VERSION
            )
        self.model, self._runner = model.clone(), runner
        self.model.ir_version = max(self.model.ir_version, 4)
        self.fed: dict[str, ir.TensorProtocol] = {}
        """The inputs that were initializers, and what they held."""
        self.pinned: Collection[str] = ()
        """The values that the graph refers to by name."""

    def fork(self) -> GraphBuilder:
        twin = GraphBuilder(self.model, self._runner)
        twin.fed = self.fed
        return twin

    @property
    def inputs(self) -> dict[str, ir.Value]:
        return {value.name or "": value for value in self.model.graph.inputs}

    @property
    def data(self) -> list[ir.Value]:
        """The inputs that were never initializers."""
        return [value for name, value in self.inputs.items() if name not in self.fed]

    @property
    def outputs(self) -> dict[str, ir.Value]:
        return {value.name or "": value for value in self.model.graph.outputs}

    def output_facts(self) -> dict[str, Fact]:
        facts = Facts(self.model)
        return {name: facts[value] for name, value in self.outputs.items()}

    def rebuilding(self, stamp: str, engine: Engine | None = None) -> AbstractContextManager[InterfaceBuilder]:
        return rebuilding(self.model, stamp, engine, TrainingError)

    def feed(self, names: Iterable[str], widen: bool = True) -> None:
        """Turn initializers into inputs. With `widen`, 16-bit floats are fed as float32."""
        with self.rebuilding("inputs") as op:
            for name in names:
                op.add_input(value := self.model.graph.initializers[name])
                assert value.const_value is not None
                self.fed[name] = tensor = value.const_value
                if widen and tensor.dtype.is_floating_point() and tensor.dtype.bitwidth < 32:
                    op.retype(value, tensor.dtype, ir.DataType.FLOAT)
                    self.fed[name] = ir.tensor(tensor.numpy().astype("float32"))

    def store(self, names: Iterable[str], overridable: bool = False) -> None:
        """Make inputs that `feed` made initializers again."""
        inputs = self.inputs
        with self.rebuilding("initializers") as op:
            for name in names:
                op.add_initializer(inputs[name], self.fed[name])
                if not overridable:
                    op.remove_input(inputs[name])

    def declare_like_inputs(self, *endings: str) -> None:
        """An output `NAME` + ending has the shape of the input `NAME`, whether or not the facts prove it."""
        outputs = self.outputs
        for (name, value), ending in itertools.product(self.inputs.items(), endings):
            if output := outputs.get(name + ending):
                output.type, output.shape = value.type, value.shape

    def drop_inputs(self, names: Iterable[str]) -> None:
        """They must be initializers, or be read only by nodes that the outputs do not need."""
        inputs = self.inputs
        with self.rebuilding("inputs") as op:
            for name in names:
                op.remove_input(inputs[name])
        self.apply(select(["dead-node"], ["all"]))

    def keep_outputs(self, stamp: str, is_kept: Callable[[str], bool]) -> None:
        self.extend(stamp, lambda _: {name: value for name, value in self.outputs.items() if is_kept(name)})

    def tidy(self, only: str | None = None, opset: int = OPSET) -> None:
        """Make it run and make it lean, at an opset that has what gradients need."""
        is_old = self.model.opset_imports.get("", 0) < opset
        rules = select([only], ["all", *_SKIPPED]) if only else select((), _SKIPPED, for_training=True)
        self.apply(rules, opset if is_old else None)

    def apply(self, rules: Sequence[Rule], opset: int | None = None) -> None:
        engine = self._engine(rules, opset)
        for _ in engine.run():
            pass
        if error := next((finding for finding in engine.findings if finding.severity is Severity.ERROR), None):
            raise TrainingError(f"{error.message} (at {error.node})" if error.node else error.message)

    def extend(self, stamp: str, draft: Draft, inputs: Sequence[ir.Value] = ()) -> None:
        """Add inputs, and make what `draft` returns the outputs."""
        try:
            with self.rebuilding(stamp, self._engine(select(["legalize"], ["all", *_SKIPPED]))) as op:
                for value in inputs:
                    op.add_input(value)
                op.set_outputs(draft(op))
        except (IndexError, ValueError):
            self.require_loadable()
            raise

    def require_loadable(self) -> None:
        """For when a formula fails. It trusts a node's axes and ranks, which a broken export gets wrong."""
        if failure := self._runner.load(self._runner.stage.freeze(self.model)):
            raise TrainingError(f"onnxruntime does not load the model: {failure.reason}") from None

    def _engine(self, rules: Sequence[Rule], opset: int | None = None) -> Engine:
        target, kept = make_target("cpu", opset, (), self._runner), pinned_values(self.model, self.pinned)
        return Engine(self.model, rules, target, self._runner, kept)


def tensor(name: str, dtype: ir.DataType, shape: Sequence[int | str | None] | None) -> ir.Value:
    """A declaration of an input."""
    return ir.Value(name=name, type=ir.TensorType(dtype), shape=None if shape is None else ir.Shape(shape))
