"""What a rule may ask about the model. Every question that has no proved answer is a refusal."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...errors import Refusal
from ...facts import Atom, Fact, Facts, Revision, Size, atoms_in, attribute, revision_of, substitute
from ...graph import label_of, operator_of
from ...runtime import Runner
from ...targets import GradientPath, Objection, Placement, Target, Why, place
from ..dispatch import Screening
from ..rule import Screen, require
from .calls import expansion
from .extract import probe
from .matching import Check, match
from .pattern import Pattern


class Reader:
    graph: ir.Graph
    """The graph that the rule is working in: the main graph, a subgraph or a function's body."""

    def __init__(self, model: ir.Model, facts: Facts, target: Target, runner: Runner) -> None:
        self.model, self.graph, self.target = model, model.graph, target
        self._facts, self._runner = facts, runner
        self._probe = functools.partial(probe, self, runner)
        self._spelling: int | None = None
        self._parameters: Mapping[str, str] = {}
        self._peaks: Callable[[], Mapping[str, float]] = dict
        self._as_declared: Callable[[Size], Size | None] | None = None
        self._placement: Placement | None = None
        self._gradient_path: GradientPath | None = None
        self._screening = Screening(self)

    @property
    def _outermost(self) -> ir.Graph:
        """The main graph, or the body of the function, that this graph lies in."""
        graph = self.graph
        while (owner := self._facts.owner(graph)) is not None and owner.graph is not None:
            graph = owner.graph
        return graph

    @property
    def imports(self) -> Mapping[str, int]:
        """The version of each domain in this graph."""
        if self.graph is self.model.graph:
            return self.graph.opset_imports
        root = self._outermost
        return root.opset_imports if root is self.model.graph else {**self.model.opset_imports, **root.opset_imports}

    @property
    def opset(self) -> int:
        """The version of the standard operators in which nodes are drafted."""
        return self._spelling or require(self.imports.get(""), "the model imports no standard opset")

    def opset_of(self, node: ir.Node) -> int:
        """The version of its domain that the node is written in."""
        if version := node.version or self.imports.get(node.domain):
            return version
        raise Refusal(f"the model imports no opset '{node.domain}'")

    def revision(self, node: ir.Node) -> Revision:
        revision = revision_of(node.op_type, self.opset_of(node), node.domain)
        return require(revision, f"opset {self.opset_of(node)} has no {operator_of(node)}")

    def objection(self, node: ir.Node) -> Objection | None:
        """Why the target does not take this node, or this draft."""
        if self.model.functions and node.op_identifier() in self.model.functions:
            return None
        return self.target.objection(node, self.opset_of(node), self._facts, self._probe)

    def passes(self, screen: Screen, node: ir.Node) -> bool:
        """A screen's answer for a node of the model. It stands until the node's inputs or their facts change."""
        return self._screening.passes(screen, node)

    def placement(self) -> Placement:
        """Where the nodes of the model, as it is now, run with optimizations off. Each step has it computed anew."""
        device = require(self.target.device, "the target has no device")
        if self._placement is None:
            self._placement = place(self.model, self._facts, device, self.target.kernels, expansion)
        return self._placement

    def gradient_path(self) -> GradientPath:
        """What lies between the trained weights and the outputs, as the model is now."""
        if self.target.trained is None:
            raise Refusal("the target is not ort-training")
        if self._gradient_path is None:
            self._gradient_path = GradientPath(self.model, self._facts, self.target.trained)
        return self._gradient_path

    def parameter_of(self, value: ir.Value | None) -> str | None:
        """The parameter whose numbers this value holds. Values with different answers would part in training."""
        found = self._parameters.get(value.name or "") if value else None
        return found if found and self._outermost is self.model.graph else None

    def peak(self, value: ir.Value | None) -> float | None:
        """The largest magnitude that runs have shown for a float, without overflow. The first question runs them."""
        return self._peaks().get(value.name or "") if value else None

    def off_device(self, node: ir.Node) -> Why | None:
        """Why this node, or this draft, has no CUDA kernel."""
        device = require(self.target.device, "the target has no device")
        if operator_of(node) == "Constant" or node.op_identifier() in self.model.functions:
            return None  # neither is ever placed
        answer = device.kernel_for(node, self.opset_of(node), self._facts)
        return answer if isinstance(answer, Why) else None

    def host_inputs(self, node: ir.Node) -> frozenset[int]:
        """The indices of the inputs that this node's CUDA kernel, if it has one, reads on the host."""
        answer = require(self.target.device, "the target has no device").kernel_for(
            node, self.opset_of(node), self._facts
        )
        return frozenset(() if isinstance(answer, Why) else answer.host_inputs)

    def fact(self, value: ir.Value | None) -> Fact:
        """All that is known of a value. Unlike the other questions, this one answers `None` for the unknown."""
        if value is None:
            raise Refusal("an input is left out")
        return self._facts.known.get(value) or self._facts[value]

    def dtype(self, value: ir.Value | None) -> ir.DataType:
        dtype: ir.DataType = self._known(value, "dtype", "has an unknown element type")
        return dtype

    def shape(self, value: ir.Value | None) -> tuple[Size, ...]:
        shape: tuple[Size, ...] = self._known(value, "shape", "has an unknown rank")
        return shape

    def declared_shape(self, value: ir.Value | None) -> tuple[Size, ...]:
        """The shape for inputs that are as the model declares them: axes with one name have one size."""
        if self._as_declared is None:
            self._as_declared = functools.cache(functools.partial(substitute, known=self._first_namesakes()))
        sizes = ((size, self._as_declared(size)) for size in self.shape(value))
        return tuple(size if declared is None else declared for size, declared in sizes)

    def _first_namesakes(self) -> dict[Atom, Size]:
        firsts: dict[str, Size] = {}
        return {
            atom: firsts.setdefault(declared.value, size)
            for value in self.model.graph.inputs
            for declared, size in zip(value.shape or (), self._facts[value].shape or (), strict=False)
            if isinstance(declared, ir.SymbolicDim) and declared.value not in (None, "", "?")
            for atom in atoms_in(size)
        }

    def rank(self, value: ir.Value | None) -> int:
        return len(self.shape(value))

    def items(self, value: ir.Value | None) -> tuple[Size, ...]:
        """The flat contents of a small integer tensor, as numbers or expressions of sizes."""
        items: tuple[Size, ...] = self._known(value, "items", "has unknown contents")
        return items

    def array(self, value: ir.Value | None) -> NDArray[Any]:
        """The contents of a constant. A weight is read from disk, so ask this last."""
        fact = self.fact(value)
        sizes, items = fact.shape or (), fact.items
        if fact.constant is None and fact.dtype and items is not None:
            numbers = [each for each in (*sizes, *items) if isinstance(each, int)]
            if len(numbers) == len(sizes) + len(items):
                return np.array(numbers[len(sizes) :], fact.dtype.numpy()).reshape(numbers[: len(sizes)])
        tensor: ir.TensorProtocol = self._known(value, "constant", "is not a constant")
        array: NDArray[Any] = tensor.numpy().view()
        array.flags.writeable = False  # it may be the model's own memory
        return array

    def number(self, value: ir.Value | None) -> float:
        """The contents of a constant of rank 0."""
        require(self.shape(value) == (), f"{value and value.name} is not a scalar")
        number: float = self.array(value).item()
        return number

    def _known(self, value: ir.Value | None, field: str, complaint: str) -> Any:
        answer = getattr(self.fact(value), field)
        if answer is None:
            raise Refusal(f"{value and value.name} {complaint}")
        return answer

    def input(self, node: ir.Node, name: str) -> ir.Value | None:
        """The input with this name in the operator's schema, or `None` if it is left out."""
        revision, inputs = revision_of(node.op_type, self.opset_of(node), node.domain), node.inputs
        index = revision._places.get(name, len(inputs)) if revision else len(inputs)
        return inputs[index] if index < len(inputs) else None

    def attr(self, node: ir.Node, name: str, default: Any = None) -> Any:
        """An attribute, else the schema's default, else `default`.

        A setting that this opset takes as an input, such as `axes`, is found too, and must be constant.
        """
        if given := node.attributes.data.get(name):
            require(not given.is_ref(), f"{name} of {label_of(node)} differs between calls of the function")
        elif value := self.input(node, name):
            fact = self._facts[value]
            is_list = fact.constant is not None and fact.dtype is ir.DataType.INT64 and len(fact.shape or ()) == 1
            return list(fact.items) if is_list and fact.items is not None else self.array(value).tolist()
        return attribute(node, name, self.opset_of(node), default)

    def producer(self, value: ir.Value | None, *operators: str, alone: bool = False) -> ir.Node:
        """The node that makes a value, which must be one of `operators` if any are given.

        With `alone`, the value must have one consumer and be no output, so that the node goes with that consumer.
        """
        node = value.producer() if value else None
        if value is None or node is None or (operators and operator_of(node) not in operators):
            raise Refusal(f"{value and value.name} does not come from {' or '.join(operators) or 'a node'}")
        if alone:
            require(len(value._uses) == 1 and not value.is_graph_output(), f"{value.name} is also used elsewhere")
            require(node.graph is self.graph, f"{value.name} comes from an outer graph")
        return node

    def match(self, subject: ir.Node | ir.Value | None, pattern: Pattern, check: Check | None = None) -> Any:
        """The pattern's variables, as a named tuple, where the pattern ends at this node or makes this value.

        If `check(match, op)` refuses, the search goes on: with operands swapped, or without an optional part.
        """
        return match(self, subject, pattern, check)

    def is_deterministic(self, node: ir.Node) -> bool:
        """Whether equal inputs are proved to give equal outputs."""
        return self._facts.is_deterministic(node)
