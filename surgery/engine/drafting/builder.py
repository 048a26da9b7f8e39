"""The `op` that a rule receives. It drafts nodes and edits into a plan, and changes nothing."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ...errors import Refusal
from ...facts import Facts, Size, axes_in
from ...facts import evaluate as size_at
from ...graph import (
    Substitutes,
    bind,
    bodies_of,
    copy_nodes,
    graphs_of,
    in_order,
    label_of,
    nested,
    nodes_of,
    operator_of,
    origin_of,
)
from ...runtime import Runner
from ...targets import Target
from ..limits import LIMITS_KEY, Limit, in_metadata, with_limit
from ..rule import Severity, require
from ..sizing import Axis, InputSizes, Shapes, Sizing, name_of, namesakes
from .calls import call_as_model, function_of
from .extract import evaluate
from .guesses import Guesses, Question
from .nodes import Drafter

T = TypeVar("T")


class Builder(Drafter):
    """`op.Add(a, b)` drafts a node and returns its output. Lower-case methods read facts or plan other edits."""

    def __init__(
        self,
        model: ir.Model,
        facts: Facts,
        target: Target,
        runner: Runner,
        legalize: Callable[[ir.Model, int, Collection[str]], None],
        sizing: Sizing,
    ) -> None:
        """`legalize` takes another model to an opset, and tries to rid it of some operators."""
        super().__init__(model, facts, target, runner)
        self._sizing = sizing
        self._guesses: Guesses | None = None
        self._node: ir.Node | None = None
        self._legalize = legalize
        self._rehearse: Callable[[], list[ir.Node]] = list
        self._is_flat: Callable[[], bool] = bool
        """Whether the model is known to have one graph, which saves looking into each node."""
        self._places: dict[ir.Graph, defaultdict[str, list[tuple[int, ir.Node]]]] = {}
        self._fault: str | None = None
        self._severity: Severity | None = None

    @functools.cached_property
    def _nodes(self) -> list[ir.Node]:
        return list(self.model.graph) if self._is_flat() else nodes_of(self.model)

    @functools.cached_property
    def _graphs(self) -> list[ir.Graph]:
        return [self.model.graph] if self._is_flat() else graphs_of(self.model)

    def nodes(self, *operators: str) -> list[ir.Node]:
        """For a pass: the nodes of this graph that have one of these operators, in order."""
        if self.graph not in self._places:
            places = self._places[self.graph] = defaultdict(list)
            for place in enumerate(self.graph):
                places[operator_of(place[1])].append(place)
        places = self._places[self.graph]
        return [node for _, node in sorted(place for each in {*operators} for place in places.get(each, ()))]

    def _move_on(self) -> None:
        """The plans were carried out, so what was computed of the whole model no longer holds."""
        self._plans.clear()
        self._placement = self._gradient_path = None
        self._places.clear()
        vars(self).pop("_nodes", None)
        vars(self).pop("_graphs", None)

    def graphs(self) -> Iterator[ir.Graph]:
        """For a pass over the model: work in each graph in turn, inner ones before those that hold them."""
        for graph in reversed(self._graphs):
            self.graph = graph
            yield graph

    def found(self, fault: str, severity: Severity | None = None) -> None:
        """Say what is wrong here. If the rule then refuses, the fault is still reported, with the reason."""
        self._fault, self._severity = fault, severity

    def inline(
        self, body: ir.Graph, inputs: Sequence[ir.Value | None] = (), attributes: Mapping[str, ir.Attr] | None = None
    ) -> list[ir.Value]:
        """Draft a copy of a subgraph's or a local function's nodes. Returns what stands for its outputs."""
        values: Substitutes = dict(itertools.zip_longest(body.inputs, inputs))
        for value in body.initializers.values():
            tensor = require(self.fact(value).constant, f"{value.name} is sparse or trained")
            values[value] = self.constant(tensor, named_after=value)
        for node in copy_nodes(in_order(body), values):
            if attributes is not None:
                bind(node, attributes)
            self._adopt(node)
        return [require(values.get(value, value), "an output is left out") for value in body.outputs]

    def call(self, function: onnx.FunctionProto, *inputs: ir.Value | None, **attributes: Any) -> list[ir.Value]:
        """Draft the body of an ONNX or onnxscript function, converted from its opset to this graph's."""
        given = ir.convenience.convert_attributes(attributes)
        arguments = [self.fact(value) if value else None for value in inputs]
        model = call_as_model(function, arguments, {each.name: ir.serde.serialize_attribute(each) for each in given})
        self._legalize(model, self.opset, ())
        return self.inline(model.graph, [value for value in inputs if value is not None])

    def lower(self, node: ir.Node) -> list[ir.Value | None]:
        """Draft a node in other operators, as `--forbid` would have it. Returns what stands for each output."""
        if function := self.model.functions.get(node.op_identifier()):
            defaults = {name: each for name, each in function.attributes.items() if each.value is not None}
            return list(self.inline(function.graph, node.inputs, defaults | dict(node.attributes))[: len(node.outputs)])
        require(not bodies_of(node), "no rule writes it in other operators")
        arguments = [self.fact(value) if value else None for value in node.inputs]
        model = call_as_model(function_of(node, {"": self.opset, node.domain: self.opset_of(node)}), arguments, {})
        self._legalize(model, self.opset, [operator_of(node)])
        require(operator_of(node) not in map(operator_of, nested(model.graph)), "no rule writes it in other operators")
        results = iter(self.inline(model.graph, [value for value in node.inputs if value is not None]))
        return [None if value.name == "" else next(results) for value in node.outputs]

    def calls_hiding_faults(self) -> list[ir.Node]:
        """The calls of local functions after whose inlining a repair would apply. Ask once no other repair does."""
        return self._rehearse()

    def with_outputs(self, node: ir.Node, count: int) -> ir.Node:
        """The node with its first `count` outputs present. If that takes a new node, drafts will read that one too."""
        if len(node.outputs) >= count and all(value.name != "" for value in node.outputs[:count]):
            return node
        if node not in self._plan.nodes:
            original, node = node, self.copy(node, *node.inputs)
            self._plan.replacements.update(zip(original.outputs, node.outputs, strict=True))
            self._plan.in_drafts_too.update(original.outputs)
        self._facts.forget([node])
        node.resize_outputs(max(count, len(node.outputs)))
        for value in node.outputs[:count]:
            value.name = value.name or None
        return node

    def evaluate(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> list[NDArray[Any]]:
        """Run nodes that read only constants and each other, on the runtime that will run the model."""
        return evaluate(self, self._runner, nodes, outputs)

    def replace(self, old: ir.Value, new: ir.Value, readers: bool = True) -> None:
        """Plan that `new` stands for `old`; without `readers`, only as the graph's output.

        Returning values does this for the root's outputs.
        """
        self._plan.replacements[old] = new
        if not readers:
            self._plan.as_output_only.add(old)

    def remove(self, subject: ir.Node | ir.Value | ir.Function) -> None:
        """Plan to remove a node, an initializer or a local function, if nothing uses it any more."""
        self._plan.removals.append(subject)

    def reorder(self, nodes: Sequence[ir.Node]) -> None:
        """Plan a new order for all the nodes of this graph."""
        self._plan.order = list(nodes)

    def rename(self, subject: ir.Node | ir.Value) -> None:
        """Plan to give a node or an inner value a name that nothing else has."""
        self._plan.renames[subject] = label_of(subject)

    def annotate(self, value: ir.Value, dtype: ir.DataType | None, shape: Sequence[int | str | None] | None) -> None:
        """Plan what the file declares of a tensor. With no `dtype` it declares nothing."""
        self._plan.assignments.append((value, "type", ir.TensorType(dtype) if dtype else None))
        self._plan.assignments.append((value, "shape", None if shape is None or not dtype else ir.Shape(shape)))

    def set_opset(self, domain: str, version: int | None) -> None:
        """Plan a domain's version for the model and its functions; `None` drops the import. Nodes stay as they are."""
        self._plan.opsets[domain] = version

    def set_ir_version(self, version: int) -> None:
        self._plan.assignments.append((self.model, "ir_version", version))

    @property
    def shapes(self) -> Shapes:
        """What `--shape` asks for, by input."""
        return self._sizing.shapes

    @property
    def declared_outputs(self) -> Mapping[str, tuple[int | str | None, ...]]:
        """The outputs' shapes in the original file, before any rule corrected them."""
        return self._sizing.declared_outputs

    @property
    def wants_dynamic(self) -> bool:
        """Whether the user asked for dynamic axes, with `--dynamic` or with a name in `--shape`."""
        return self._sizing.wants_dynamic

    @property
    def traced(self) -> Mapping[Axis, int]:
        """The sizes of input axes at which the original is right, as far as earlier steps have found them."""
        return self._sizing.traced

    def traced_size(self, size: Size) -> int:
        """What a size is when the inputs have their traced sizes."""
        shapes: dict[str, list[int]] = {}
        for name, axis in axes_in(size):
            require((name, axis) in self.traced, f"the traced size of axis {axis} of {name} is unknown")
            sizes = shapes.setdefault(name, [])
            sizes += [0] * (axis + 1 - len(sizes))
            sizes[axis] = self.traced[name, axis]
        number = size_at(size, shapes)
        if number is None:
            raise Refusal(f"the size {size} does not follow from the inputs' sizes")
        return number

    def set_traced(self, axis: Axis, size: int) -> None:
        """Plan to note that the original is right where this input axis, and those with its name, have this size."""
        traced = {**self._planned("traced"), **dict.fromkeys(namesakes(axis, self.model.graph), size)}
        self._plan.assignments.append((self._sizing, "traced", traced))

    @property
    def right_at(self) -> Mapping[Axis, int]:
        """The sizes from `set_traced` and from `set_right_at`."""
        return self._sizing.reference

    def set_right_at(self, axis: Axis, size: int) -> None:
        """Like `set_traced`, but without making other rules look for this size in the graph's constants."""
        sizes = {**self._planned("right_at"), **dict.fromkeys(namesakes(axis, self.model.graph), size)}
        self._plan.assignments.append((self._sizing, "right_at", sizes))

    @property
    def limits(self) -> Sequence[Limit]:
        return self._sizing.limits

    def limit(
        self,
        axis: Axis,
        most: int | None,
        why: str,
        *,
        least: int = 0,
        multiple_of: int = 1,
        remainders: Iterable[int] = (0,),
    ) -> None:
        """Plan to state, in the report and in the model's metadata, which sizes an input axis may have.

        With `multiple_of`, a division by that must leave one of the `remainders`.
        """
        graph = self.model.graph
        plain = Limit(namesakes(axis, graph)[0], why, name=name_of(axis, graph))
        parts = (
            dataclasses.replace(plain, most=plain.most if most is None else most),
            dataclasses.replace(plain, least=least),
            dataclasses.replace(plain, multiple_of=multiple_of, remainders=tuple(sorted(remainders))),
        )
        self._state(part for part in parts if not plain.implies(part))

    def _state(self, new: Iterable[Limit]) -> None:
        limits = before = self._planned("limits")
        for limit in new:
            limits = with_limit(limits, limit, namesakes(limit.axis, self.model.graph))
        if limits != before:
            self._plan.assignments.append((self._sizing, "limits", limits))
            self._plan.metadata[LIMITS_KEY] = in_metadata(limits)

    def _planned(self, name: str) -> Any:
        planned = (
            value for target, key, value in reversed(self._plan.assignments) if (target, key) == (self._sizing, name)
        )
        return next(planned, getattr(self._sizing, name))

    def guess(
        self,
        question: str,
        options: Mapping[str, T],
        *,
        along: Iterable[Axis] | None = None,
        outcome: Callable[[T, InputSizes], Hashable] | None = None,
        is_doubt: bool = True,
    ) -> T:
        """Choose among readings that the file does not tell apart, the likeliest first. The keys say each in words.

        If the result is refuted, the rules run again with another. The verdict is `unchecked` until expected outputs
        show each rival wrong, at sizes where `outcome(option, sizes)` differs, and have moved each input axis in
        `along`, by default all. One question gets one answer throughout the model, so word it alike in each layer.
        """
        if len(require(options, "no reading fits")) == 1:
            return next(iter(options.values()))
        amounts_to = (lambda words, sizes: outcome(options[words], sizes)) if outcome else None
        return options[self._ask(question, list(options), None, along, amounts_to, is_doubt)]

    def doubt(
        self,
        question: str,
        taken: str,
        *,
        along: Iterable[Axis] | None = None,
        node: ir.Node | None = None,
        beyond: int = 0,
    ) -> None:
        """Note a guess that has no rival which a rule could draft. `taken` says in words what the result assumes."""
        self._ask(question, [taken], node, along, None, True, beyond)

    def vouch(self, nodes: Iterable[ir.Node]) -> None:
        """Withdraw the guesses about nodes whose constants this rule knows to be right at every size."""
        if self._guesses:
            self._guesses.vouch(nodes)

    def _ask(
        self, text: str, options: list[str], node: ir.Node | None, along: Iterable[Axis] | None, *rest: Any
    ) -> str:
        node, axes = node or self._node, None if along is None else frozenset(along)
        question = Question(text, label_of(node) if node else "", node and origin_of(node), options, axes, *rest)
        return self._guesses.answer(question) if self._guesses else options[0]
