"""A function on a GraphSurgeon graph as a pass. It operates on a copy, and what it changed there becomes the plan."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
from onnx_graphsurgeon.ir.tensor import LazyValues

from ...errors import ModelError, Refusal
from ...files.model import protos
from ...files.model.decode import decode
from ...files.model.encode import encode
from ...files.tensors import describe, write_inline
from ...graph import in_order, nested
from ...graph.protos import all_of
from ..drafting.builder import Builder
from ..rule import Severity, require
from ..trace import Subject
from .drafting import code_of, dimensions, import_domains, refusal, source_of
from .graft import Graft


class Operation:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.originals, plain = [function], code_of(function)
        self.name = getattr(plain, "__name__", type(plain).__name__).strip("<>")
        self.doc = inspect.cleandoc(plain.__doc__ or "") or "A GraphSurgeon function changes the graph."

    def __call__(self, model: ir.Model, op: Builder) -> Iterator[Subject]:
        (function,) = self.originals
        loan = _Loan(op)
        # GraphSurgeon loses things on the way there and back, so the result is held against a copy that went along.
        before, interface = loan.take_back(loan.graph), _interface(loan.graph)
        returned = function(loan.graph)
        graph = returned if isinstance(returned, gs.Graph) else loan.graph
        try:
            require(not isinstance(returned, onnx.ModelProto), "it returns a ModelProto; return the graph, or nothing")
            _require_same_interface(interface, _interface(graph))
            require(not graph.functions, "it adds a local function")
            left = {tensor.name for node in graph.nodes for tensor in node.outputs}
            graph.cleanup(recurse_subgraphs=False, recurse_functions=False)
            after = loan.take_back(graph)
            import_domains(op, after.opset_imports.items())
            subject = Graft(op, before.graph, after.graph).plan(left)
        except ModelError as error:
            op.found("The function's changes were not taken.", Severity.WARNING)
            raise refusal(f"its graph is not valid: {error}", source_of(function)) from None
        except Refusal as unfit:
            op.found("The function's changes were not taken.", Severity.WARNING)
            raise refusal(str(unfit), source_of(function)) from None
        if subject is None:
            raise refusal("the function changes nothing", source_of(function))
        yield subject


def _interface(graph: Any) -> dict[str, Any]:
    return {
        "opset": graph.opset,
        "outputs": [(tensor.name, _element_type(tensor)) for tensor in graph.outputs],
        "inputs": [(each.name, _element_type(each), each.shape and list(each.shape)) for each in graph.inputs],
    }


def _element_type(tensor: Any) -> Any:
    return gs.exporters.onnx_exporter.dtype_to_onnx(tensor.dtype) if _is_plain(tensor.dtype) else None


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, int | type | np.dtype)


def _require_same_interface(before: dict[str, Any], after: dict[str, Any]) -> None:
    require(before["opset"] == after["opset"], "it changes the opset, which is for --opset to do")
    advice = "which a rule may not; `surgery edit` does that"
    require(all(each in before["inputs"] for each in after["inputs"]), f"it changes the inputs, {advice}")
    pairs = zip(before["outputs"], after["outputs"], strict=False)
    are_same = all(old[0] == new[0] and (old[1] == new[1] or not (old[1] and new[1])) for old, new in pairs)
    require(are_same and len(before["outputs"]) == len(after["outputs"]), f"it changes the outputs, {advice}")


class _Unread(LazyValues):  # type: ignore[misc]
    """A weight that stays on disk until the function, or GraphSurgeon's folding, asks for it."""

    def __init__(self, reference: onnx.TensorProto, loan: _Loan) -> None:
        self._loan = loan
        super().__init__(reference)

    @property
    def tensor(self) -> onnx.TensorProto:
        if not self._loan.is_out:
            return self._reference
        write_inline(self._loan.tensor_of(self._reference), proto := onnx.TensorProto())
        return proto

    @tensor.setter
    def tensor(self, reference: onnx.TensorProto) -> None:
        self._reference = reference

    def load(self) -> Any:
        return np.array(self._loan.tensor_of(self._reference).numpy())


class _Loan:
    """The main graph in GraphSurgeon's form. Calls of local functions are plain nodes in it."""

    def __init__(self, op: Builder) -> None:
        self._op, self._tensors, self.is_out = op, list[ir.TensorProtocol](), False
        proto = encode(op.model, self._lend)
        del proto.functions[:]
        _sort(proto.graph, op.model.graph)
        self._hide_variables(proto.graph)
        self.graph = gs.import_onnx(proto)
        self._annotate()
        for tensor in _tensors_in(self.graph):
            values: Any = getattr(tensor, "_values", None)
            if type(values) is LazyValues and protos.is_external(values.tensor):
                tensor.values, tensor.data_location = _Unread(values.tensor, self), None

    def _lend(self, tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
        describe(tensor, proto)
        protos.Reference(str(len(self._tensors)), 0, None).write(proto)
        self._tensors.append(tensor)

    def tensor_of(self, reference: onnx.TensorProto) -> ir.TensorProtocol:
        location = protos.Reference.of(reference).location
        if not location.isdecimal():
            raise ModelError(f"the external data of tensor '{reference.name}' was not loaded")
        return self._tensors[int(location)]

    def _hide_variables(self, graph: onnx.GraphProto) -> None:
        """An initializer that can be overridden or is trained appears as an input, so that nothing folds it."""
        stored = self._op.model.graph.initializers
        facts = {name: fact for name, value in stored.items() if (fact := self._op.fact(value)).constant is None}
        constants = [tensor for tensor in graph.initializer if tensor.name not in facts]
        inputs = [info for info in graph.input if info.name not in stored]
        for name, fact in facts.items():
            inputs.append(onnx.helper.make_tensor_value_info(name, fact.dtype or 0, dimensions(fact)))
        del graph.initializer[:], graph.sparse_initializer[:], graph.input[:], graph.value_info[:]
        graph.initializer.extend(constants)
        graph.input.extend(inputs)

    def _annotate(self) -> None:
        """With what is proved, since the file's annotations may be stale."""
        made = [value for node in nested(self._op.model.graph) for value in node.outputs]
        counts = Counter(value.name for value in made)
        facts = {value.name: self._op.fact(value) for value in made if counts[value.name] == 1}
        for tensor in _tensors_in(self.graph):
            if isinstance(tensor, gs.Variable) and tensor.inputs and tensor.name:
                fact = facts.get(tensor.name)
                tensor.shape = dimensions(fact) if fact else None
                if fact and fact.dtype:
                    tensor.dtype, tensor.type = fact.dtype.numpy(), "tensor_type"

    def take_back(self, graph: Any) -> ir.Model:
        self.is_out = False
        proto = gs.export_onnx(graph, do_type_check=False)
        self.is_out = True
        _hoist(proto.graph, set(self._op.model.graph.initializers))
        return decode(proto, self.tensor_of)


def _sort(proto: onnx.GraphProto, graph: ir.Graph) -> None:
    """GraphSurgeon does not connect a body to a value that is made further down."""
    if (order := in_order(graph)) != list(graph):
        protos_by_node = dict(zip(graph, proto.node, strict=True))
        del proto.node[:]
        proto.node.extend(protos_by_node[node] for node in order)


def _tensors_in(graph: Any) -> Iterator[Any]:
    for each in (graph, *graph.subgraphs(recursive=True)):
        yield from each.outputs
        for node in each.nodes:
            yield from (*node.inputs, *node.outputs)
            yield from (setting for setting in node.attrs.values() if isinstance(setting, gs.Tensor))


def _hoist(main: onnx.GraphProto, outer: set[str]) -> None:
    """GraphSurgeon writes a constant into each body that reads it. Those of the main graph go back there."""
    present = {tensor.name: tensor for tensor in main.initializer}
    for body in all_of(onnx.GraphProto, main)[1:]:
        for index, tensor in reversed(list(enumerate(body.initializer))):
            if tensor.name in outer and tensor.name not in present:
                main.initializer.append(tensor)
                present[tensor.name] = main.initializer[-1]
            if tensor.name in present and present[tensor.name] == tensor:
                del body.initializer[index]
