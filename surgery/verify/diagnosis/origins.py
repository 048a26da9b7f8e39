"""Follow NaN or infinity back to the node that first made it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...files import Sample
from ...graph import protos, reachable, traits
from ...runtime import Backend, Failure
from ..difference import arrays_in, is_float
from ..snapshot import Snapshot
from ..survey import Health
from .causes import cause_of, range_of

# They give the right result for infinity where the true value is merely huge.
_SATURATING = traits.MEASURES | {"Erf", "Exp", "Relu", "Sigmoid", "Softmax", "Tanh", "Where"}


@dataclass(frozen=True)
class Origin:
    node: str
    account: str
    cause: str | None = None
    is_stored: bool = False
    """The node only passes on what an input or a constant holds."""


def health_of(value: Any) -> Health:
    arrays = [array for array in arrays_in(value) if is_float(array)]
    if any(np.isnan(array).any() for array in arrays):
        return Health.NAN
    return Health.INFINITE if any(np.isinf(array).any() for array in arrays) else Health.FINITE


def _saturates(node: onnx.NodeProto) -> bool:
    # A Clip with no upper limit turns infinity into 65504.
    return node.op_type in _SATURATING or (node.op_type == "Clip" and len(list(filter(None, node.input))) == 3)


class Origins:
    def __init__(
        self, snapshot: Snapshot, run: Snapshot, sample: Sample, backend: Backend, health: Mapping[str, Health]
    ) -> None:
        """`run` is the variant of `snapshot` on which `health` was surveyed."""
        self._snapshot, self._run, self._sample, self._backend = snapshot, run, sample, backend
        self._health = {**health, **{name: health_of(value) for name, value in sample.inputs.items()}}

    def start(self, names: Iterable[str], health: Health) -> str | None:
        """The earliest value that has this health, and passes it on to one of `names`."""

        def ailing(among: Iterable[str]) -> list[str]:
            return [name for name in among if self._health_of(name) is health]

        trail = list(reachable(ailing(names), lambda name: ailing(self._reads(name))))
        made = [name for name in trail if self._reads(name)]
        return min(made or trail, key=lambda name: (self._snapshot.positions.get(name, -1), name), default=None)

    def overflows(self) -> list[str]:
        """The float16 values that are the first to be infinite, where a consumer then loses the result."""
        half = [name for name, dtype in self._snapshot.types.items() if dtype == ir.DataType.FLOAT16]
        lost = [
            name
            for node in self._snapshot.proto.graph.node
            if not _saturates(node) and not any(map(self._health.get, node.output))
            for name in node.input
            if self._health.get(name) is Health.INFINITE
            and self._snapshot.types.get(node.output[0]) != ir.DataType.BOOL
        ]
        starts = {self.start([name], Health.INFINITE) for name in lost}
        return [name for name in half if name in starts and not self._stored_reads(name, Health.INFINITE)]

    def explain(self, name: str) -> Origin:
        health = self._health_of(name)
        word = "NaN" if health is Health.NAN else "infinity"
        node = self._snapshot.producer(name)
        if node is None or not self._reads(name):
            return Origin("", f"{name} is given or stored with {word}.", is_stored=True)
        values = self._fetch([*dict.fromkeys(filter(None, node.input)), name])
        inputs = [(each, values[each]) for each in node.input if isinstance(values.get(each), np.ndarray)]
        floats = [(each, array) for each, array in inputs if is_float(array)]
        account = f"this {node.op_type} is the first node to give {word}."
        stored, results, cause = self._stored_reads(name, health), arrays_in(values.get(name)), None
        if results and not stored:
            cause = cause_of(node.op_type, [array for _, array in floats], results[0], health is Health.NAN)
        account += f" It takes that from {stored[0]}." if stored else f" Likely cause: {cause}." if cause else ""
        if ranges := [f"{each} {range_of(array)}" for each, array in dict(floats).items()][:4]:
            account += f" Its inputs: {'; '.join(ranges)}."
        return Origin(protos.label_of(node), account, cause, bool(stored))

    def behind_nan(self, name: str) -> tuple[str | None, str]:
        """Where the infinity behind a NaN was computed, or else a sentence on the constant that holds it."""
        start = self.start(self._reads(name), Health.INFINITE)
        if start and (stored := self._stored_reads(start, Health.INFINITE) if self._reads(start) else [start]):
            return None, f" The infinity comes from {stored[0]}."
        return start, ""

    def _stored_reads(self, name: str, health: Health) -> list[str]:
        return [each for each in self._reads(name) if not self._reads(each) and self._health_of(each) is health]

    def _reads(self, name: str) -> list[str]:
        node = self._snapshot.producer(name)
        return [] if node is None or node.op_type == "ConstantOfShape" else list(protos.sources_of(node))

    def _health_of(self, name: str) -> Health:
        if name not in self._health and name in self._snapshot.positions:
            dtype = self._snapshot.types.get(name)
            if dtype is None or dtype.is_floating_point():  # the survey leaves out sequences and rare types
                self._health[name] = health_of(self._fetch([name]))
        return self._health.get(name, Health.FINITE)

    def _fetch(self, names: list[str]) -> dict[str, Any]:
        given = {name: self._sample.inputs[name] for name in names if name in self._sample.inputs}
        (values,) = self._run.probe([name for name in names if name not in given], [self._sample], self._backend)
        return given if isinstance(values, Failure) else given | values
