"""Summaries of inner values, from the main graph and from the bodies of If and Loop."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import helper

from ..files import Sample
from ..graph import protos
from ..runtime import Failure
from .snapshot import Snapshot
from .splice import Splice, spliced

FIRST_OPSET = 11
Summary = Callable[[Splice, str], str]
"""Appends nodes that reduce a float32 value to a vector."""
Readings = dict[str, NDArray[np.float32]]
_HALF, _FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


def tapped(snapshot: Snapshot, summaries: Mapping[str, Summary], samples: Sequence[Sample]) -> Iterator[Readings]:
    """For each sample, by name, the summaries of the values that its run computed. A Loop's trips are concatenated."""
    proto = copy.deepcopy(snapshot.proto)
    taps = _tap(proto.graph, summaries)
    del proto.graph.output[:]
    proto.graph.output.extend(_vector(vector) for _, vector in taps)
    run = snapshot.runner.session(proto)
    for sample in samples:
        outcome, readings = run(sample.inputs) if taps else {}, Readings()
        for name, vector in () if isinstance(outcome, Failure) else taps:
            assert not isinstance(outcome, Failure)
            if outcome[vector].size:
                readings[name] = np.concatenate([readings.get(name, np.zeros(0, np.float32)), outcome[vector]])
        yield readings


def _tap(graph: onnx.GraphProto, summaries: Mapping[str, Summary]) -> list[tuple[str, str]]:
    """The name of each value that is tapped, with that of its summary in this graph."""
    splice, nodes = Splice(graph), list(graph.node)
    names = [*protos.names_of(graph.input), *(name for node in nodes for name in node.output)]
    taps = [(name, summaries[name](splice, splice.Cast(name, to=_FLOAT))) for name in names if name in summaries]
    for node in nodes:
        if not node.domain and node.op_type in _LIFTS:
            taps += _LIFTS[node.op_type](node, graph, summaries)
    return taps


def _out_of_branches(
    node: onnx.NodeProto, outer: onnx.GraphProto, summaries: Mapping[str, Summary]
) -> Iterator[tuple[str, str]]:
    bodies = protos.bodies_of(node)
    for body, taps in [(body, _tap(body, summaries)) for body in bodies]:
        for name, vector in taps:
            for each in bodies:
                each.output.insert(0, _vector(vector if each is body else _empty(each)))
            node.output.insert(0, lifted := Splice(outer).fresh())
            yield name, lifted


def _out_of_loop(
    node: onnx.NodeProto, outer: onnx.GraphProto, summaries: Mapping[str, Summary]
) -> Iterator[tuple[str, str]]:
    (body,) = protos.bodies_of(node)
    splice = Splice(body)
    for name, vector in _tap(body, summaries):
        node.input.extend([""] * (2 - len(node.input)))
        node.input.insert(2, _empty(outer))
        body.input.insert(2, _vector(so_far := splice.fresh()))
        body.output.insert(1, _vector(splice.Concat(so_far, vector, axis=0)))
        node.output.insert(0, lifted := splice.fresh())
        yield name, lifted


_LIFTS = {"If": _out_of_branches, "Loop": _out_of_loop}


def _empty(graph: onnx.GraphProto) -> str:
    return Splice(graph).first_constant(np.zeros(0, np.float32))


def _vector(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _FLOAT, [None])


def flat(splice: Splice, value: str) -> str:
    return splice.Reshape(value, splice.constant(np.array([-1], np.int64)))


def peaks_of(snapshot: Snapshot, samples: Sequence[Sample]) -> dict[str, float]:
    """The largest magnitude of each float, as it would be if nothing overflowed float16."""

    def peak(splice: Splice, value: str) -> str:
        return splice.ReduceMax(
            splice.Concat(splice.constant(np.zeros(1, np.float32)), flat(splice, splice.Abs(value)), axis=0)
        )

    floats = [name for name, dtype in snapshot.all_types.items() if dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)]
    peaks: dict[str, float] = {}
    wide = [Sample(each.label, {name: _widened(value) for name, value in each.inputs.items()}) for each in samples]
    for readings in tapped(in_float32(snapshot), dict.fromkeys(floats, peak), wide):
        peaks |= {name: max(float(np.fmax.reduce(found)), peaks.get(name, 0.0)) for name, found in readings.items()}
    return peaks


def _widened(value: object) -> object:
    return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype == np.float16 else value


def in_float32(snapshot: Snapshot) -> Snapshot:
    """With float32 in the place of float16, inputs and outputs included."""

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype", "stash_type") and attribute.i == _HALF:
                attribute.i = _FLOAT
        holds_half = any(attribute.t.data_type == _HALF for attribute in node.attribute)
        splice.keep(node, (lambda name, raw: splice.Cast(raw, to=_FLOAT)) if holds_half else None)

    proto = spliced(snapshot.proto, visit, in_bodies=True, in_functions=True)
    for graph in protos.all_of(onnx.GraphProto, proto):
        del graph.value_info[:]
        renamed = {}
        for tensor in (each for each in graph.initializer if each.data_type == _HALF):
            name, tensor.name = tensor.name, Splice(graph).fresh()
            renamed[name] = tensor.name
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=_FLOAT))
        for port in (*graph.input, *graph.output):
            if port in graph.input and port.name in renamed:
                port.name = renamed[port.name]
            elif port.type.tensor_type.elem_type == _HALF:
                port.type.tensor_type.elem_type = _FLOAT
    return snapshot.variant(proto)
