"""The part of `op` that drafts nodes, constants and arithmetic on sizes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from ...facts import Facts, Revision, Size, revision_of
from ...files import off_memory
from ...graph import copy_node, copy_nodes, detach
from ...runtime import Runner
from ...targets import Target
from ..rule import require
from .dims import Dim, DimLike, FindAxis, computed, extreme, vector
from .plan import Plan
from .reader import Reader

_LONGEST_STORED_RANGE = 1024
_PLAIN_DATA = np.ndarray, list, int, float  # a test for a protocol takes 0.1 ms


class Drafter(Reader):
    def __init__(self, model: ir.Model, facts: Facts, target: Target, runner: Runner) -> None:
        super().__init__(model, facts, target, runner)
        self._plans: dict[ir.Graph, Plan] = {}

    @property
    def _plan(self) -> Plan:
        # Most tries are refused before they draft anything, so plans are made on demand.
        if self.graph not in self._plans:
            self._plans[self.graph] = Plan(self.graph)
        return self._plans[self.graph]

    def _discard(self) -> None:
        while self._plans:
            _, plan = self._plans.popitem()
            self._facts.forget(plan.nodes)
            for node in plan.nodes:
                detach(node)

    @contextlib.contextmanager
    def spelling(self, opset: int) -> Iterator[None]:
        """Draft for another opset: to try whether that works, or because the same step calls `set_opset`."""
        outer, self._spelling = self._spelling, opset
        try:
            yield
        finally:
            self._spelling = outer

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Draft only to ask about the drafts. They are dropped at the end, and no longer count as consumers."""
        plans, graph, self._plans = self._plans, self.graph, {}
        try:
            yield
        finally:
            self._discard()
            self._plans, self.graph = plans, graph

    @contextlib.contextmanager
    def subgraph(self, name: str, inputs: Sequence[ir.Value] = ()) -> Iterator[ir.Graph]:
        """Draft the body of an If, Loop or Scan: the nodes drafted meanwhile go into it. Append its outputs.

        Nothing is known of its inputs until the node that holds it is drafted. Constants stay outside.
        """
        body, drafts = ir.Graph(inputs, [], nodes=[], name=name), self._plan.nodes
        outside = len(drafts)
        yield body
        inside, drafts[outside:] = drafts[outside:], []
        self._facts.forget(inside)
        for node in inside:
            node.graph = None
        body.extend(inside)

    @contextlib.contextmanager
    def naming(self, stem: str) -> Iterator[None]:
        """Name the nodes that are drafted meanwhile `stem/Operator`, and not after the node that they replace."""
        drafts = self._plan.nodes
        earlier = len(drafts)
        yield
        for node in drafts[earlier:]:
            node.name = node.name or f"{stem}/{node.op_type}"

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        if not op_type[0].isupper():
            raise AttributeError(f"op has no method {op_type}")
        return functools.partial(self._first_output, op_type)

    def _first_output(self, op_type: str, /, *inputs: Any, **settings: Any) -> ir.Value:
        return self.node(op_type, *inputs, **settings).outputs[0]

    def node(self, op_type: str, /, *inputs: Any, outputs: int = 1, **settings: Any) -> ir.Node:
        """Draft a node, such as `Relu` or `com.microsoft::Gelu`. The model imports the domain if it does not yet.

        A setting becomes an attribute or an input, whichever this opset has.
        """
        domain, _, name = op_type.rpartition("::")
        operands = [each.value if isinstance(each, Dim) else each for each in inputs]
        revision = revision_of(name, self._version_of(domain), domain)
        if revision:
            return self._adopt(self._by_schema(revision, operands, outputs, settings))
        require(domain or self.target.kernels.is_runtimes_own(name), f"opset {self.opset} has no {op_type}")
        # onnx has no schema for it, so every setting is an attribute, and a number has its default type.
        values = [each if each is None or isinstance(each, ir.Value) else self.constant(each) for each in operands]
        return self._adopt(
            ir.Node(domain, name, values, ir.convenience.convert_attributes(settings), num_outputs=outputs)
        )

    def _version_of(self, domain: str) -> int:
        """For a domain that is not imported yet, that which the step asks for, else the first."""
        return self.opset if not domain else self._plan.opsets.get(domain) or self.imports.get(domain, 1)

    def _by_schema(self, revision: Revision, operands: list[Any], outputs: int, settings: Mapping[str, Any]) -> ir.Node:
        schema, op_type, attributes = revision.schema, revision.schema.name, []
        names = [slot.name for slot in revision.inputs]
        for name, setting in settings.items():
            if setting is None:
                continue
            if kind := revision.attributes.get(name):
                attributes.append(ir.convenience.convert_attribute(name, setting, kind))
            else:
                require(name in names, f"{op_type} has no {name} in opset {self.opset}")
                operands += [None] * (names.index(name) + 1 - len(operands))
                operands[names.index(name)] = setting.value if isinstance(setting, Dim) else setting
        require(len(operands) <= schema.max_input, f"{op_type} takes fewer inputs in opset {self.opset}")
        values = [self._operand(revision, operands, index) for index in range(len(operands))]
        return ir.Node(schema.domain, op_type, values, attributes, num_outputs=outputs)

    def _operand(self, revision: Revision, operands: list[Any], index: int) -> ir.Value | None:
        """A number or list takes the type of the operands that the schema ties it to."""
        operand = operands[index]
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        slot = revision.input(index)
        for position, peer in enumerate(operands):
            if isinstance(peer, ir.Value) and slot.variable and revision.input(position).variable == slot.variable:
                return self.constant(operand, like=peer)
        return self.constant(operand, dtype=min(slot.dtypes) if len(slot.dtypes) == 1 else None)

    def copy(self, node: ir.Node, *inputs: ir.Value | None, **attributes: Any) -> ir.Node:
        """Draft the same operator on other inputs. Keywords change attributes, and `None` removes one."""
        twin = copy_node(node, inputs, {})
        for name in attributes:
            twin.attributes.pop(name, None)
        twin.attributes.update({each.name: each for each in ir.convenience.convert_attributes(attributes)})
        return self._adopt(twin)

    def clone(self, node: ir.Node, values: Mapping[ir.Value, ir.Value]) -> ir.Node:
        """Draft a node again. `values` says what it, and its bodies, read in place of what."""
        return self._adopt(next(copy_nodes([node], dict(values.items()))))

    def _adopt(self, node: ir.Node) -> ir.Node:
        node.graph = self.graph  # so that facts can be asked about its outputs
        if not node.domain:
            node.version = self._spelling
        else:  # a version asks the editor for the import, which a function needs even if the model has it
            node.version = None if node.domain in self._outermost.opset_imports else self._version_of(node.domain)
        self._plan.nodes.append(node)
        return node

    def constant(
        self,
        data: ArrayLike | ir.TensorProtocol,
        *,
        like: ir.Value | None = None,
        dtype: ir.DataType | None = None,
        named_after: ir.Value | None = None,
    ) -> ir.Value:
        """Draft a constant. Without `like` or `dtype`, Python's numbers are int64 and float32."""
        dtype = self.dtype(like) if like is not None else dtype
        if not isinstance(data, _PLAIN_DATA) and isinstance(data, ir.TensorProtocol):
            tensor = data
        else:
            array = np.asarray(data, dtype.numpy() if dtype else None)
            if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
                array = array.astype(np.float32 if array.size else np.int64)
            tensor = off_memory(ir.Tensor(array) if array.dtype.kind in "biuf" else ir.tensor(array))
        name = f"{named_after.name}_folded" if named_after is not None and named_after.name else None
        shape = ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
        self._plan.constants.append(value)
        return value

    def _shared_constant(self, data: ArrayLike | ir.TensorProtocol, name: str) -> ir.Value:
        """Draft a constant in the main graph, so that later steps in any subgraph can read it too."""
        inner, self.graph = self.graph, self.model.graph
        value = self.constant(data)
        value.name = name
        if inner is not self.graph:
            self._plan.for_bodies.add(value)
            self._plans = {self.graph: self._plan, **self._plans}  # it is carried out first
        self.graph = inner
        return value

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """The value in this type. Nothing is drafted if it has the type already."""
        return value if self.fact(value).dtype == dtype else self.Cast(value, to=dtype)

    def dim(self, value: ir.Value | None, axis: int) -> DimLike:
        """The size of an axis: a number if that is proved, else a `Dim`."""
        shape = self.fact(value).shape
        require(shape is None or -len(shape) <= axis < len(shape), f"{value and value.name} has no axis {axis}")
        if shape is not None and isinstance(size := shape[axis], int):
            return size
        return Dim(self, self.Gather(self.Shape(value), [axis if shape is None else axis % len(shape)]), True)

    def dims(self, *entries: DimLike | ir.Value) -> ir.Value:
        """One int64 vector, such as a Reshape's target, of numbers, `Dim`s and other int64 vectors."""
        return vector(self, entries)

    def entry(self, integers: ir.Value, index: int) -> DimLike:
        """One element of an integer vector, for arithmetic with sizes."""
        shape, items = self.fact(integers).shape, self.fact(integers).items
        require(items is None or -len(items) <= index < len(items), f"{integers.name} has no entry {index}")
        if items is not None and isinstance(item := items[index], int):
            return item
        require(shape is None or len(shape) == 1, f"{integers.name} is not a vector")
        wide = self.cast(integers, ir.DataType.INT64)
        return Dim(self, wide if shape == (1,) else self.Gather(wide, [index]))

    def dim_of(self, size: Size, find: FindAxis | None = None) -> DimLike:
        """Compute a symbolic size from the inputs' shapes. `find(size)` may name a nearer tensor and its axis."""

        def measurable(size: Size) -> tuple[ir.Value, int] | None:
            shapes = ((value, self.fact(value).shape or ()) for value in self.model.graph.inputs)
            axes = ((value, shape.index(size)) for value, shape in shapes if size in shape)
            return (find and find(size)) or next(axes, None)

        return computed(self, size, measurable)

    def min_dim(self, a: DimLike, b: DimLike) -> DimLike:
        return extreme(self, "min", a, b)

    def max_dim(self, a: DimLike, b: DimLike) -> DimLike:
        return extreme(self, "max", a, b)

    def scalar(self, dim: DimLike, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        """A size as a tensor of rank 0."""
        if isinstance(dim, Dim):
            return self.cast(self.Squeeze(dim, axes=[0]), dtype)
        return self.constant(dim, dtype=dtype)

    def arange(self, count: DimLike) -> ir.Value:
        """0, 1, ... up to `count`, as int64."""
        if isinstance(count, int) and count <= _LONGEST_STORED_RANGE:
            return self.constant(np.arange(count))
        return self.Range(0, self.scalar(count), 1)
