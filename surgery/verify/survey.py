"""One run that tells which inner values are finite and how large they are, without keeping any of them."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from ..files import Sample
from ..runtime import Backend, Failure, Outputs
from .snapshot import Snapshot
from .splice import Splice, spliced

_T = ir.DataType
_MEASURED = (_T.FLOAT16, _T.FLOAT, _T.DOUBLE)


class Health(enum.IntEnum):
    FINITE = 0
    INFINITE = 1
    NAN = 2


@dataclass(frozen=True)
class Survey:
    outputs: Outputs
    health: dict[str, Health]
    """Of each float that a node of the main graph makes, in their order."""
    bytes: dict[str, int]


def survey(snapshot: Snapshot, samples: Sequence[Sample], backend: Backend) -> list[Survey | Failure]:
    taps: dict[str, tuple[str, str]] = {}

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        def tapped(name: str, raw: str) -> str:
            if (dtype := snapshot.types.get(name)) not in _MEASURED:
                return raw
            # In float64 no sum of float32 overflows, so the sum is infinite or NaN only if a value is.
            total = splice.ReduceL1(splice.Cast(raw, to=int(_T.DOUBLE)), keepdims=0)
            count = splice.Cast(splice.Size(raw), to=int(_T.DOUBLE))
            taps[name] = total, count
            # The consumers wait for a zero made of both. Otherwise the runtime measures last, and holds every tensor.
            both = splice.Cast(splice.Add(total, count), to=int(_T.FLOAT))
            return splice.Sub(raw, splice.Cast(splice.Less(both, both), to=int(dtype)))

        splice.keep(node, tapped)

    tapped = snapshot.variant(spliced(snapshot.proto, visit))
    outputs = [value.name for value in snapshot.proto.graph.output]
    return [
        run
        if isinstance(run, Failure)
        else Survey(
            {name: run[name] for name in outputs},
            {name: _health(float(run[total])) for name, (total, _) in taps.items()},
            {name: int(run[count] * snapshot.types[name].itemsize) for name, (_, count) in taps.items()},
        )
        for run in tapped.probe([*outputs, *(name for tap in taps.values() for name in tap)], samples, backend)
    ]


def _health(total: float) -> Health:
    return Health.NAN if math.isnan(total) else Health.INFINITE if math.isinf(total) else Health.FINITE
