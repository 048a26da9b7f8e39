"""Changes to a model that are no rewrites, since it then takes, stores or gives other things."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from ..errors import ModelError, Refusal, SurgeryError
from ..facts import Facts
from .drafting.builder import Builder
from .drafting.extract import declared
from .drafting.plan import Interface
from .driver import Engine
from .editor import Editor
from .rule import require
from .sizing import Sizing


@contextlib.contextmanager
def rebuilding(
    model: ir.Model, stamp: str, engine: Engine | None = None, failure: type[SurgeryError] = ModelError
) -> Iterator[InterfaceBuilder]:
    """Carry out all that the block plans, or raise `failure` and leave the model as it was. No trace records it.

    `engine` is a new one for this model. It lends its runtime and its kept values, and is out of date afterwards.
    """
    op = InterfaceBuilder(model, engine._op if engine else None)
    try:
        yield op
        if plans := list(op._plans.values()):
            (engine._editor if engine else Editor(model, ())).carry_out(plans, None, stamp, must_change=False)
            op._move_on()
    except Refusal as refusal:
        raise failure(f"cannot build the {stamp}: {refusal}") from refusal
    finally:
        op._discard()


class InterfaceBuilder(Builder):
    """The `op` that can also plan inputs, named initializers and outputs. No rule ever receives one."""

    def __init__(self, model: ir.Model, lender: Builder | None) -> None:
        """Without a builder that lends its runtime, it cannot `evaluate`, `call` or `lower`, and has no target."""
        if lender:
            super().__init__(model, lender._facts, lender.target, lender._runner, lender._legalize, lender._sizing)
        else:
            absent: Any = None
            super().__init__(model, absent, absent, absent, absent, Sizing({}))
            del self._facts

    @functools.cached_property
    def _facts(self) -> Facts:  # type: ignore[override]
        return Facts(self.model)  # on demand, since mere wiring needs none

    @property
    def _interface(self) -> Interface:
        plan = self._plan
        plan.interface = plan.interface or Interface(list(self.graph.inputs), list(self.graph.outputs))
        return plan.interface

    @property
    def inputs(self) -> dict[str, ir.Value]:
        """As planned so far."""
        return {value.name or "": value for value in self._interface.inputs}

    @property
    def removals(self) -> Sequence[object]:
        """What is planned to go."""
        return self._plan.removals

    def add_input(self, value: ir.Value) -> None:
        """Plan an input: a new value with a name and a type, or an initializer, which then stops being one."""
        if value.const_value is None:
            self._introduce(value)
        else:
            self.annotate(value, value.const_value.dtype, value.const_value.shape.numpy())
            self._interface.initializers[value] = None
        if not value.is_graph_input():
            self._interface.inputs.append(value)

    def remove_input(self, value: ir.Value) -> None:
        """It must be an initializer by then, or have no consumer that the outputs need."""
        self._interface.inputs.remove(value)

    def add_initializer(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        """Plan to store a tensor under the name of an input or a new value. Drafts do not take it for a constant."""
        self.annotate(value, tensor.dtype, tensor.shape.numpy())
        self._interface.initializers[value] = tensor
        if value.graph is None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            self._introduce(value)

    def _introduce(self, value: ir.Value) -> None:
        self._interface.names[value] = require(value.name, "a new input or initializer needs a name")
        self._facts.declare(value)

    def set_outputs(self, outputs: Mapping[str, ir.Value]) -> None:
        """Plan these as all the outputs. Nodes that only the former ones needed are left to `dead-node`."""
        self._interface.outputs = []
        for name, value in outputs.items():
            port, output = declared(name, self.fact(value)), self.Identity(value)
            output.type, output.shape = port.type, port.shape
            self._interface.names[output] = name
            self._interface.outputs.append(output)

    def rewire(self, node: ir.Node, index: int, value: ir.Value) -> None:
        """Plan that one input of a node, in this graph or a subgraph, is another value."""
        self._interface.rewirings[node, index] = value

    def supersede(self, old: ir.Value, new: ir.Value) -> None:
        """Plan that `old`, of any graph, goes. `new` gets its consumers, and its name unless it has one.

        Unlike `replace`, this takes inputs and stored outputs, and a value of this graph for one of a subgraph.
        """
        self._interface.names[new] = new.name or old.name or ""
        if new.type is None:
            new.type, new.shape = old.type, old.shape
        for use in old.uses():
            self._interface.rewirings.setdefault(use, new)
        if old in self._interface.inputs:
            self.remove_input(old)
        self.remove(old)
        if old.is_graph_output():
            assert old.graph is not None
            outer, self.graph = self.graph, old.graph
            if self.graph is not outer:  # a subgraph must compute what it returns
                new = self.Identity(new)
                new.type, new.shape = old.type, old.shape
            self._swap_output(old, new)
            self.graph = outer

    def _swap_output(self, old: ir.Value, new: ir.Value) -> None:
        self._interface.outputs = [new if value is old else value for value in self._interface.outputs]

    def retype(self, port: ir.Value, old: ir.DataType, new: ir.DataType) -> None:
        """Plan another element type for an input or an output, with a Cast between it and the nodes."""
        is_input = port in self._interface.inputs
        with self.naming(port.name or ""):
            cast = self.Cast(port, to=old if is_input else new)
        cast.type, cast.shape = ir.TensorType(old if is_input else new), port.shape
        if is_input:
            self.replace(port, cast)
            self._plan.assignments.append((port, "type", ir.TensorType(new)))
        else:
            cast.doc_string = port.doc_string
            cast.metadata_props.update(port.metadata_props)
            self._interface.names[cast] = port.name or ""
            self._swap_output(port, cast)
        self._plan.renames[cast if is_input else port] = f"{port.name}/{old.numpy().name}"
