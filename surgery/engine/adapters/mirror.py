"""The model as an onnxscript rule sees it: copies, made as the rule looks around.

They carry what is proved in place of the file's annotations, and whatever the rule does to them stays with them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir._core import Usage

from ...errors import Refusal
from ..drafting.builder import Builder
from .drafting import dimensions

_EMPTY = ir.Graph((), (), nodes=())


class Mirror:
    def __init__(self, op: Builder) -> None:
        self.op = op
        self._images: dict[object, Any] = {}

    def __getitem__(self, real: ir.Value | ir.Node | ir.Graph | None) -> Any:
        if real is not None and real not in self._images:
            kind = Value if isinstance(real, ir.Value) else Node if isinstance(real, ir.Node) else Graph
            self._images[real] = kind(self, real)  # type: ignore[arg-type]
        return self._images.get(real)

    def model(self) -> ir.Model:
        return ir.Model(self[self.op.model.graph], ir_version=self.op.model.ir_version)


class Value(ir.Value):
    def __init__(self, mirror: Mirror, real: ir.Value) -> None:
        self._mirror, self.real = mirror, real
        fact = mirror.op.fact(real)
        shape = dimensions(fact)
        super().__init__(
            name=real.name,
            type=ir.TensorType(fact.dtype) if fact.dtype else None,
            shape=None if shape is None else ir.Shape(shape),
            const_value=_contents(mirror.op, real),
            metadata_props=dict(real.metadata_props),
        )

    @property
    def graph(self) -> Any:
        return self._mirror[self.real.graph]

    def producer(self) -> Any:
        return self._mirror[self.real.producer()]

    def index(self) -> int | None:
        return self.real.index()

    def uses(self) -> Sequence[Usage]:
        return tuple(Usage(self._mirror[node], index) for node, index in self.real.uses())

    def consumers(self) -> Sequence[ir.Node]:
        return tuple(self._mirror[node] for node in self.real.consumers())

    def is_graph_input(self) -> bool:
        return self.real.is_graph_input()

    def is_graph_output(self) -> bool:
        return self.real.is_graph_output()

    def is_initializer(self) -> bool:
        return self.real.is_initializer() and self.const_value is not None


def _contents(op: Builder, value: ir.Value) -> ir.TensorProtocol | None:
    """A weight stays unread. One in memory is lent as `op.array` lends it, which is not for writing."""
    fact = op.fact(value)
    if isinstance(fact.constant, ir.Tensor) or (fact.constant is None and fact.items is not None):
        with contextlib.suppress(Refusal):
            return ir.Tensor(op.array(value), fact.dtype, name=value.name)
    return fact.constant


class Node(ir.Node):
    def __init__(self, mirror: Mirror, real: ir.Node) -> None:
        self._mirror, self.real = mirror, real
        attributes, notes = list(real.attributes.values()), dict(real.metadata_props)
        super().__init__(real.domain, real.op_type, (), attributes, num_outputs=0, name=real.name, metadata_props=notes)
        self.overload = real.overload

    @property  # type: ignore[misc]
    def inputs(self) -> Any:  # type: ignore[override]
        return tuple(self._mirror[value] for value in self.real.inputs)

    @property  # type: ignore[misc]
    def outputs(self) -> Any:  # type: ignore[override]
        return tuple(self._mirror[value] for value in self.real.outputs)

    @property  # type: ignore[misc]
    def graph(self) -> Any:
        return self._mirror[self.real.graph]


class Graph(ir.Graph):
    def __init__(self, mirror: Mirror, real: ir.Graph) -> None:
        self._mirror, self.real = mirror, _EMPTY  # or the constructor would have every initializer mirrored
        super().__init__((), (), nodes=(), name=real.name, opset_imports=dict(mirror.op.imports))
        self.real = real

    def __iter__(self) -> Iterator[ir.Node]:
        return (self._mirror[node] for node in self.real)

    def __len__(self) -> int:
        return len(self.real)

    @property
    def inputs(self) -> Any:  # type: ignore[override]
        return [self._mirror[value] for value in self.real.inputs]

    @property
    def outputs(self) -> Any:  # type: ignore[override]
        return [self._mirror[value] for value in self.real.outputs]

    @property
    def initializers(self) -> Any:  # type: ignore[override]
        images = (self._mirror[value] for value in self.real.initializers.values())
        return {image.name: image for image in images if image.is_initializer()}
