"""Walk two traces from their outputs, to find the constants that play one part in both and yet differ."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..facts import Facts
from ..graph import label_of, operator_of, reachable
from ..rulekit import Contents, operands_of, signature_of
from .traces import MergeRefusal, TraceFile

_MOST_ELEMENTS = 64
Site = tuple[ir.Node, int]
"""A node and one of its inputs. Exporters share equal constants, so each use is matched on its own."""


class UnlikeError(Exception):
    """The traces do not have the same nodes. The message says where they part."""


@dataclass(frozen=True)
class Difference:
    site: Site
    values: NDArray[Any]
    """The constant in each trace, along the first axis."""

    def __str__(self) -> str:
        return f"input {self.site[1]} of {label_of(self.site[0])}"


def origin(value: ir.Value) -> ir.Value:
    """TorchScript passes a repeated constant through Identity."""
    while (node := value.producer()) is not None and operator_of(node) == "Identity" and node.inputs[0] is not None:
        value = node.inputs[0]
    return value


def differences(base: TraceFile, traces: Sequence[TraceFile]) -> list[Difference]:
    """The small constants of one shape that differ. Those whose shape differs are left to the dynamic rules."""
    contents, facts = Contents(), Facts(base.model)
    found = [_Walk(base, trace, facts, contents).constants() for trace in traces]
    result = []
    for site in found[traces.index(base)]:
        tensors = [each[site] for each in found if site in each]
        if len(tensors) < len(traces) or len({(tensor.dtype, *tensor.shape) for tensor in tensors}) > 1:
            continue
        if len({contents.key(tensor) for tensor in tensors}) > 1:
            dtype = tensors[0].dtype
            if tensors[0].size > _MOST_ELEMENTS or not (dtype.is_integer() or dtype.is_floating_point()):
                raise MergeRefusal(
                    f"The traces have different weights, such as input {site[1]} of {label_of(site[0])}. "
                    "Export them from one checkpoint; or, if they are two sides of a branch, give --when."
                )
            result.append(Difference(site, np.stack([tensor.numpy() for tensor in tensors])))
    return result


class _Walk:
    def __init__(self, base: TraceFile, other: TraceFile, facts: Facts, contents: Contents) -> None:
        self._base, self._other, self._contents = base, other, contents
        self._facts = facts, facts if other is base else Facts(other.model)
        self._constants: dict[Site, ir.TensorProtocol] = {}

    def constants(self) -> dict[Site, ir.TensorProtocol]:
        """What the other trace has where the base has a constant."""
        outputs = zip(self._base.model.graph.outputs, self._other.model.graph.outputs, strict=True)
        ends = filter(None, (self._producers(origin(a), origin(b), None) for a, b in outputs))
        for _ in reachable(ends, self._preceding):  # which notes the constants on its way
            pass
        return self._constants

    def _preceding(self, nodes: tuple[ir.Node, ir.Node]) -> Iterable[tuple[ir.Node, ir.Node]]:
        pairs = enumerate(zip(*map(operands_of, nodes), strict=True))
        return filter(None, (self._producers(origin(a), origin(b), (nodes[0], i)) for i, (a, b) in pairs if a and b))

    def _producers(self, a: ir.Value, b: ir.Value, site: Site | None) -> tuple[ir.Node, ir.Node] | None:
        """The two nodes, if there is further to go."""
        own, other = self._facts[0][a], self._facts[1][b]
        first, second = a.producer(), b.producer()
        if own.constant is not None and other.constant is not None:
            if site and site[1] < len(site[0].inputs):
                self._note(site, other.constant)
            return None
        if first and second and self._operation(first, a) == self._operation(second, b):
            return first, second
        is_one_input = a.is_graph_input() and b.is_graph_input() and a.name == b.name
        if is_one_input or (own.fixed and other.fixed):  # exporters fold a constant only up to some size
            return None
        theirs = "one with other inputs or attributes" if _words(a) == _words(b) else _words(b)
        raise UnlikeError(f"{self._base.label} has {_words(a)} where {self._other.label} has {theirs}")

    def _operation(self, node: ir.Node, value: ir.Value) -> Hashable:
        return signature_of(node, self._contents), node.outputs.index(value)

    def _note(self, site: Site, tensor: ir.TensorProtocol) -> None:
        earlier = self._constants.setdefault(site, tensor)
        if earlier is not tensor and self._contents.key(earlier) != self._contents.key(tensor):
            raise UnlikeError(f"{label_of(site[0])} of {self._base.label} stands for two nodes of {self._other.label}")


def _words(value: ir.Value) -> str:
    node = value.producer()
    return f"the {node.op_type} {label_of(node)}" if node else str(value.name)
