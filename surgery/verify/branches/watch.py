"""Which branches a run takes. Each body hands a vector up, with a count for every branch under it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import helper

from ...files import Sample
from ...runtime import Backend, Failure, Runner
from ..splice import Splice
from .tree import Body, Branch, Hop, Tree

Taken = frozenset[Branch] | Failure
# Where the first carried value stands: among the inputs, the body's outputs and the node's outputs.
_CARRIED = {"Loop": (2, 1, 0), "Scan": (0, 0, 0)}
_FIRST_PLAIN_SCAN = 9


class Watch:
    def __init__(self, proto: onnx.ModelProto, runner: Runner) -> None:
        self.tree, self._runner = Tree(proto), runner
        self._seen: dict[tuple[Backend, int], tuple[Sample, Taken]] = {}  # a stored sample keeps its id

    @functools.cached_property
    def _counting(self) -> onnx.ModelProto:
        return _Counters(copy.deepcopy(self.tree.proto)).model

    def each(self, samples: Sequence[Sample], backend: Backend, seconds: float = np.inf) -> list[Taken]:
        if not self.tree.branches:
            return [frozenset()] * len(samples)
        new = [sample for sample in samples if (backend, id(sample)) not in self._seen]
        runs = self._runner.run(self._counting, [sample.inputs for sample in new], backend, seconds=seconds)
        for sample, run in zip(new, runs, strict=True):
            self._seen[backend, id(sample)] = sample, run if isinstance(run, Failure) else self._read(*run.values())
        return [self._seen[backend, id(sample)][1] for sample in samples]

    def taken(self, samples: Sequence[Sample], backend: Backend) -> set[Branch]:
        """By any of the samples."""
        return {branch for run in self.each(samples, backend) if not isinstance(run, Failure) for branch in run}

    def forget(self, samples: Iterable[Sample], backend: Backend) -> None:
        for sample in samples:
            self._seen.pop((backend, id(sample)), None)

    def _read(self, counts: np.typing.NDArray[np.float32]) -> Taken:
        return frozenset(self.tree.branches[index] for index in np.flatnonzero(counts))


class _Counters:
    """Changes a model in place, so that its only output is the counts, in the order of the tree."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self._tree = model, Tree(model)
        self._opset = next((each for each in model.opset_import if each.domain in ("", "ai.onnx")), None)
        self._done: set[tuple[str, str, str]] = set()
        counts = self._of_body(model.graph)
        del model.graph.output[:]
        model.graph.output.append(_vector(counts))

    def _size(self, nodes: Sequence[onnx.NodeProto]) -> int:
        return sum(1 for _ in self._tree.branches_under(nodes))

    def _of_body(self, body: Body, before: Sequence[int] = (), after: Sequence[int] = ()) -> str:
        parts = [self._of_node(node, body, size) for node in list(body.node) if (size := self._size([node]))]
        first, last = ([_constant(body, numbers)] if numbers else [] for numbers in (before, after))
        return Splice(body).Concat(*first, *parts, *last, axis=0)

    def _of_node(self, node: onnx.NodeProto, outer: Body, size: int) -> str:
        hops, splice = self._tree.hops(node), Splice(outer)
        body, counts = hops[0].body, splice.fresh()
        if isinstance(body, onnx.FunctionProto):
            self._count_in_function(body)
            node.output.insert(0, counts)
        elif hops[0].side:
            self._count_in_branches(*hops)
            node.output.insert(0, counts)
        elif self._carries(node):
            into, back, out = _CARRIED[node.op_type]
            so_far = splice.fresh()
            node.input.extend([""] * (into - len(node.input)))
            node.input.insert(into, _constant(outer, [0] * size))
            body.input.insert(into, _vector(so_far, size))
            body.output.insert(back, _vector(Splice(body).Add(so_far, self._of_body(body)), size))
            node.output.insert(out, counts)
        elif node.op_type == "SequenceMap" and not node.domain:
            body.output.insert(0, _vector(self._of_body(body), size))
            node.output.insert(0, counts)
            rows = splice.SequenceInsert(counts, _constant(outer, [0] * size))
            return splice.Einsum(splice.ConcatFromSequence(rows, axis=0, new_axis=1), equation="ij->j")
        else:
            return _constant(outer, [0] * size)  # its bodies have a fixed interface, so nothing is known to have run
        return counts

    def _carries(self, node: onnx.NodeProto) -> bool:
        is_old = node.op_type == "Scan" and self._opset is not None and self._opset.version < _FIRST_PLAIN_SCAN
        return node.op_type in _CARRIED and not node.domain and not is_old

    def _count_in_branches(self, then: Hop, otherwise: Hop) -> None:
        first, second = ([0] * (1 + self._size(hop.body.node)) for hop in (then, otherwise))
        for hop, before, after in ((then, [1], second), (otherwise, [*first, 1], [])):
            assert isinstance(hop.body, onnx.GraphProto)
            hop.body.output.insert(0, _vector(self._of_body(hop.body, before, after), len(first) + len(second)))

    def _count_in_function(self, function: onnx.FunctionProto) -> None:
        if (key := (function.domain, function.name, function.overload)) not in self._done:
            self._done.add(key)
            function.output.insert(0, self._of_body(function))
            if self._opset and all(each.domain != self._opset.domain for each in function.opset_import):
                function.opset_import.append(self._opset)


def _constant(body: Body, numbers: Sequence[int]) -> str:
    return Splice(body).first_constant(np.array(numbers, np.float32))


def _vector(name: str, size: int | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [size])
