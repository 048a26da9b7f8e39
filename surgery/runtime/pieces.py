"""Runs a model that is too large to hold at once, a few layers at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..graph import dependency_order, protos, reachable, traits
from .outcomes import Failure, Outcome

MOST_AT_ONCE, _PIECE = 1 << 31, 1 << 29  # bytes of weights
_CONTAINERS = (
    *("Optional", "SplitToSequence", "ZipMap"),
    *(f"Sequence{kind}" for kind in ("Construct", "Empty", "Erase", "Insert", "Map")),
)
_HAND_ON = ("Identity", "If", "Loop", "OptionalGetElement")
Feed = Mapping[str, Any]


def weight_bytes(model: onnx.ModelProto) -> int:
    """Of a frozen model, as far as the main graph holds them."""
    return _bytes_in([*model.graph.initializer, *_held_by(model.graph.node)])


def _held_by(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    return (each.t for node in nodes if node.op_type == "Constant" for each in node.attribute)


def _bytes_in(tensors: Iterable[onnx.TensorProto]) -> int:
    return sum(int(entry.value) for tensor in tensors for entry in tensor.external_data if entry.key == "length")


def run_in_pieces(
    model: onnx.ModelProto, feeds: Sequence[Feed], open_session: Callable[[onnx.ModelProto], Callable[[Feed], Outcome]]
) -> list[Outcome]:
    """All feeds pass through one piece before the next is loaded."""
    cutter, runs = _Cutter(model), list[Outcome](map(dict, feeds))
    for nodes, kept in cutter.pieces():
        if not (living := [values for values in runs if not isinstance(values, Failure)]):
            break
        piece = cutter.model_of(nodes, kept, living)
        run, names = open_session(piece), [value.name for value in piece.graph.input]
        for at, values in enumerate(runs):
            if not isinstance(values, Failure):
                made = run({name: values[name] for name in names if name in values})
                runs[at] = (
                    made if isinstance(made, Failure) else {k: v for k, v in (values | made).items() if k in kept}
                )
    names = [value.name for value in model.graph.output]
    return [run if isinstance(run, Failure) else {name: run[name] for name in names} for run in runs]


class _Cutter:
    """What follows from weights alone is never handed on, but computed in each piece that reads it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._fixed: dict[str, onnx.NodeProto] = {}
        self._moving: list[onnx.NodeProto] = []
        fed = {value.name for value in graph.input}
        nodes, makers = list(graph.node), protos.producers_in(graph.node)
        order = dependency_order(
            range(len(nodes)), lambda at: (makers[x] for x in _read_by([nodes[at]]) if x in makers)
        )
        for node in (nodes[at] for at in order):
            is_fixed = (x in self._fixed or (x in self._stored and x not in fed) for x in _read_by([node]))
            if all(is_fixed) and node.op_type not in traits.RANDOM and node.op_type != "Dropout":
                self._fixed.update(dict.fromkeys(node.output, node))
            else:
                self._moving.append(node)

    def _behind(self, names: Iterable[str]) -> list[str]:
        return list(reachable(names, lambda name: _read_by([self._fixed[name]]) if name in self._fixed else ()))

    def _weights_of(self, node: onnx.NodeProto) -> int:
        names = self._behind(_read_by([node]))
        held = _held_by(self._fixed[name] for name in names if name in self._fixed)
        return _bytes_in([*(self._stored[name] for name in names if name in self._stored), *held])

    def _beside_containers(self) -> set[int]:
        """The places at which a sequence or an optional may be live. Its value would not tell its type."""
        ports = self._model.graph.input
        made: dict[str, int | None] = {x.name: None for x in ports if not x.type.HasField("tensor_type")}
        in_functions, closed = any(_makes_containers(each.node) for each in self._model.functions), set[int]()
        made |= {name: None for name, node in self._fixed.items() if _makes_containers([node])}
        for at, node in enumerate(self._moving):
            read = [name for name in _read_by([node]) if name in made]
            closed.update(place for name in read if (first := made[name]) is not None for place in range(first, at + 1))
            if _makes_containers([node]) or (read and node.op_type in _HAND_ON) or (node.domain and in_functions):
                made |= dict.fromkeys(node.output, at + 1)
        return closed

    def pieces(self) -> Iterator[tuple[list[onnx.NodeProto], set[str]]]:
        """The nodes of each, and the names that are needed after it. A cut comes just before a node with weights."""
        starts, held, closed = [0], 0, self._beside_containers()
        for at, size in enumerate(map(self._weights_of, self._moving)):
            if held and size > _PIECE >> 10 and held + size > _PIECE and at not in closed:
                starts, held = [*starts, at], 0
            held += size
        outputs = {value.name for value in self._model.graph.output}
        for start, end in itertools.pairwise([*starts, len(self._moving)]):
            yield self._moving[start:end], outputs.union(_read_by(self._moving[end:]))

    def model_of(self, nodes: list[onnx.NodeProto], kept: set[str], runs: Sequence[Feed]) -> onnx.ModelProto:
        whole, made = self._model.graph, [name for node in nodes for name in node.output if name]
        still = (x.name for x in whole.output if x.name not in runs[0] and x.name in self._fixed.keys() | self._stored)
        outputs = [*(name for name in made if name in kept), *still] or made[-1:]
        needed = dict.fromkeys(self._behind([*_read_by(nodes), *outputs]))
        piece, declared = onnx.ModelProto(), {value.name: value for value in whole.input}
        piece.CopyFrom(self._model)
        piece.ir_version, graph = max(piece.ir_version, 4), piece.graph
        for field in ("node", "input", "output", "initializer"):
            graph.ClearField(field)
        fixed = (node for node in whole.node if any(x in needed and x in self._fixed for x in node.output))
        graph.node.extend([*fixed, *nodes])
        graph.initializer.extend(self._stored[name] for name in needed if name in self._stored)
        handed = runs[0].keys() - self._fixed.keys() - self._stored.keys()
        for name in (name for name in needed if name in declared or name in handed):
            graph.input.append(declared.get(name) or helper.make_value_info(name, _type_of([x[name] for x in runs])))
        typed = {value.name: value for value in whole.output}  # the runtime must hold them to their declared types
        graph.output.extend(typed.get(name) or onnx.ValueInfoProto(name=name) for name in outputs)
        return piece


def _read_by(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    return [name for node in nodes for name in protos.sources_of(node) if name]


def _makes_containers(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(
        node.op_type in _CONTAINERS or any(_makes_containers(body.node) for body in protos.bodies_of(node))
        for node in nodes
    )


def _type_of(values: Sequence[Any]) -> onnx.TypeProto:
    """With the sizes on which all runs agree, so that the optimizer knows at least what it would in the whole."""
    shapes = {np.shape(value) for value in values}
    sizes = [each[0] if len(set(each)) == 1 else None for each in zip(*shapes, strict=False)]
    dtype = helper.np_dtype_to_tensor_dtype(np.asarray(values[0]).dtype)
    return helper.make_tensor_type_proto(dtype, sizes if len(set(map(len, shapes))) == 1 else None)
