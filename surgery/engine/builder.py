"""The `op` that a rule receives. It drafts nodes and edits into a plan, and changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray

from ..facts import Facts
from ..runtime import Runner
from .copying import copy_node, copy_nodes
from .editor import Plan
from .evaluate import evaluate
from .reader import Reader, schema_of
from .rule import Refusal, require
from .walk import in_order, outer_reads


class Builder(Reader):
    """`op.Add(a, b)` drafts a node and returns its output. Lower-case methods read facts or plan other edits."""

    def __init__(self, model: ir.Model, facts: Facts, runner: Runner) -> None:
        self.model, self.graph = model, model.graph
        self._facts, self._runner = facts, runner
        self._draft: Plan | None = None
        self._fault: str | None = None

    @property
    def _plan(self) -> Plan:
        # Most tries are refused before they draft anything, so the plan is made on demand.
        if self._draft is None:
            self._draft = Plan(self.graph)
        return self._draft

    def _discard(self) -> None:
        plan, self._draft = self._draft, None
        if plan is not None:
            self._facts.forget(plan.nodes)
            for node in plan.nodes:
                for reader, index, _ in outer_reads(node):
                    reader.replace_input_with(index, None)
                node.graph = None

    def found(self, fault: str) -> None:
        """Say what is wrong here. If the rule then refuses, the fault is still reported, with the reason."""
        self._fault = fault

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        if not op_type[0].isupper():
            raise AttributeError(f"op has no method {op_type}")
        return functools.partial(self._first_output, op_type)

    def _first_output(self, op_type: str, /, *inputs: Any, **settings: Any) -> ir.Value:
        return self.node(op_type, *inputs, **settings).outputs[0]

    def node(self, op_type: str, /, *inputs: Any, outputs: int = 1, **settings: Any) -> ir.Node:
        """Draft a standard node. A setting becomes an attribute or an input, whichever this opset has."""
        schema = schema_of(op_type, self.opset)
        if schema is None or schema.deprecated:
            raise Refusal(f"opset {self.opset} has no {op_type}")
        operands, attributes = list(inputs), []
        names, declared = [each.name for each in schema.inputs], schema.attributes
        for name, setting in settings.items():
            if setting is None:
                continue
            if name in declared:
                attributes.append(
                    ir.convenience.convert_attribute(name, setting, ir.AttributeType(declared[name].type.value))
                )
            else:
                require(name in names, f"{op_type} has no {name} in opset {self.opset}")
                operands += [None] * (names.index(name) + 1 - len(operands))
                operands[names.index(name)] = setting
        require(len(operands) <= schema.max_input, f"{op_type} takes fewer inputs in opset {self.opset}")
        values = [self._operand(schema, operands, index) for index in range(len(operands))]
        return self._adopt(ir.Node("", op_type, values, attributes, num_outputs=outputs))

    def _operand(self, schema: onnx.defs.OpSchema, operands: list[Any], index: int) -> ir.Value | None:
        """A number or list takes the type of the operands that the schema ties it to."""
        operand = operands[index]
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        formal = schema.inputs
        kinds = [formal[min(position, len(formal) - 1)].type_str for position in range(len(operands))]
        for peer, kind in zip(operands, kinds, strict=True):
            if isinstance(peer, ir.Value) and kind == kinds[index]:
                return self.constant(operand, like=peer)
        return self.constant(operand)

    def copy(self, node: ir.Node, *inputs: ir.Value | None, **attributes: Any) -> ir.Node:
        """Draft the same operator on other inputs. Keywords change attributes, and `None` removes one."""
        twin = copy_node(node, inputs, {})
        for name in attributes:
            twin.attributes.pop(name, None)
        twin.attributes.update({each.name: each for each in ir.convenience.convert_attributes(attributes)})
        return self._adopt(twin)

    def _adopt(self, node: ir.Node) -> ir.Node:
        node.graph = self.graph  # so that facts can be asked about its outputs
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
        if isinstance(data, ir.TensorProtocol):
            tensor = data
        else:
            array = np.asarray(data, dtype.numpy() if dtype else None)
            if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
                array = array.astype(np.float32 if array.size else np.int64)
            tensor = ir.tensor(array)
        name = f"{named_after.name}_folded" if named_after is not None and named_after.name else None
        shape = ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
        self._plan.constants.append(value)
        return value

    def inline(self, body: ir.Graph, inputs: Sequence[ir.Value | None] = ()) -> list[ir.Value]:
        """Draft a copy of a subgraph's nodes, reading `inputs`. Returns what stands for its outputs."""
        values: dict[ir.Value | None, ir.Value | None] = dict(zip(body.inputs, inputs, strict=True))
        for value in body.initializers.values():
            tensor = require(self.fact(value).constant, f"{value.name} is sparse or trained")
            values[value] = self.constant(tensor, named_after=value)
        for node in copy_nodes(in_order(body), values):
            self._adopt(node)
        return [require(values.get(value, value), "an output is left out") for value in body.outputs]

    def evaluate(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> list[NDArray[Any]]:
        """Run nodes that read only constants and each other, on the runtime that will run the model."""
        return evaluate(self, self._runner, nodes, outputs)

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Plan that all readers of `old` read `new`. Returning values does this for the root's outputs."""
        self._plan.replacements[old] = new

    def remove(self, subject: ir.Node | ir.Value) -> None:
        """Plan to remove a node or an initializer that nothing uses."""
        self._plan.removals.append(subject)

    def reorder(self, nodes: Sequence[ir.Node]) -> None:
        """Plan a new order for all the nodes of this graph."""
        self._plan.order = list(nodes)
