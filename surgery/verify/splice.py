"""Copies of a frozen model with further nodes before or after its own."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..graph import protos

_SERIAL = itertools.count()  # shared, since a spliced model may be spliced again


class Splice:
    """Rebuilds one graph. `splice.Add(a, b)` appends a node and gives the name of its output."""

    def __init__(self, graph: onnx.GraphProto | onnx.FunctionProto) -> None:
        self._graph = graph
        self._numbers: dict[float, str] = {}

    def fresh(self) -> str:
        return f"(spliced {next(_SERIAL)})"

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        def append(*inputs: str, **attributes: Any) -> str:
            self._graph.node.append(helper.make_node(op_type, inputs, [name := self.fresh()], **attributes))
            return name

        return append

    def constant(self, array: Any) -> str:
        return self.Constant(value=numpy_helper.from_array(array))

    def number(self, number: float) -> str:
        """A float32 scalar, which all that ask for it share."""
        if number not in self._numbers:
            self._numbers[number] = self.constant(np.array(number, np.float32))
        return self._numbers[number]

    def first_constant(self, array: Any) -> str:
        """At the start of the graph, where any node may read it."""
        name = self.constant(array)
        self._graph.node.insert(0, self._graph.node.pop())
        return name

    def keep(self, node: onnx.NodeProto, change: Callable[[str, str], str] | None = None) -> None:
        """Append one of the model's own nodes.

        `change` takes each output's name and a stand-in that holds its value. It returns the stand-in, or the output of
        the node that it appended last, and that is what the consumers get.
        """
        self._graph.node.append(node)
        kept = self._graph.node[-1]
        for index, name in enumerate(node.output):
            if change and name:
                kept.output[index] = raw = self.fresh()
                if change(name, raw) == raw:
                    kept.output[index] = name
                else:
                    self._graph.node[-1].output[0] = name


Visit = Callable[[Splice, onnx.NodeProto], None]


def spliced(
    proto: onnx.ModelProto, visit: Visit, in_bodies: bool = False, in_functions: bool = False
) -> onnx.ModelProto:
    """A copy that has, for each node, what `visit` appends."""
    model = copy.deepcopy(proto)

    def rebuild(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
        nodes = onnx.GraphProto(node=graph.node).node
        del graph.node[:]
        splice = Splice(graph)
        for node in nodes:
            for body in protos.bodies_of(node) if in_bodies else ():
                rebuild(body)
            visit(splice, node)

    rebuild(model.graph)
    for function in model.functions if in_functions else ():
        rebuild(function)
    return model
