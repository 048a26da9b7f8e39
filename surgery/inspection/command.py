"""The function behind `surgery info`."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import onnx_ir as ir

from ..errors import UsageError
from ..files import ModelLike, SampleSource, load, read_samples
from ..graph import graphs_of, nodes_of
from ..pipeline.job import operators_of
from ..pipeline.options import Options, Progress
from ..pipeline.results import Port
from ..runtime import TIME_LIMIT
from .profile import Profile, profile_of

logger = logging.getLogger(__name__)
_NUMBERS = {"value_float": ir.DataType.FLOAT, "value_int": ir.DataType.INT64}


@dataclass(frozen=True, kw_only=True)
class Info:
    """The outcome of `info`."""

    inputs: list[Port]
    outputs: list[Port]
    ir_version: int
    opsets: dict[str, int]
    producer: str
    parameters: dict[str, int]
    """How many numbers are stored, by type."""
    bytes: dict[str, int]
    """The room that those take."""
    operators: dict[str, int]
    """In all graphs and functions, the most frequent first."""
    profile: Profile | None

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return asdict(self)


def info(
    model: ModelLike,
    *,
    profile: bool = False,
    samples: SampleSource | Iterable[SampleSource] = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    time_limit: float = TIME_LIMIT,
    progress: Progress = logger.debug,
) -> Info:
    """Describe a model without reading its weights. With `profile`, also run it on one CPU thread."""
    options, whole, found = Options.among(locals()), load(model).model, None
    if profile:
        progress("Profiling")
        with options.runner() as runner:
            found = profile_of(whole, read_samples(options.samples, whole), runner)
    elif options.samples:
        raise UsageError("--samples is only for --profile")
    numbers, room = Counter[str](), Counter[str]()
    for tensor in _stored(whole):
        name = "string" if tensor.dtype == ir.DataType.STRING else tensor.dtype.numpy().name
        numbers[name] += tensor.size
        room[name] += tensor.nbytes
    return Info(
        inputs=list(map(Port.of, whole.graph.inputs)),
        outputs=list(map(Port.of, whole.graph.outputs)),
        ir_version=whole.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in whole.opset_imports.items()},
        producer=" ".join(filter(None, (whole.producer_name, whole.producer_version))),
        parameters={name: numbers[name] for name, _ in room.most_common()},
        bytes=dict(room.most_common()),
        operators=dict(operators_of(whole).most_common()),
        profile=found,
    )


def _stored(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    values = (value for graph in graphs_of(model) for value in graph.initializers.values())
    yield from (value.const_value for value in values if value.const_value is not None)
    attributes = (each for node in nodes_of(model) if node.op_type == "Constant" for each in node.attributes.values())
    for each in (each for each in attributes if not each.is_ref()):
        if each.type is ir.AttributeType.TENSOR:
            yield each.value
        elif dtype := _NUMBERS.get(each.name.removesuffix("s")):
            yield ir.tensor(each.value, dtype)
