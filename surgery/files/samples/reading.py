"""The user's own inputs, with the outputs that they should give, checked against the model."""

import difflib
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from ...errors import SampleError
from .casts import Array, cast
from .formats import RawSample, read_path

_NAMES_SHOWN = 12


@dataclass
class Sample:
    """One set of inputs. `outputs` holds the expected values of some, all or none of the outputs."""

    label: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] = field(default_factory=dict)
    is_generated: bool = False


SampleSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sample


def read_samples(
    sources: SampleSource | Iterable[SampleSource], model: ir.Model, on_spare: Callable[[str], None] | None = None
) -> list[Sample]:
    """Reads .npz files, `test_data_set_N` folders, folders of either, and mappings of name to array.

    A name that the model lacks is an error. With `on_spare`, it is only passed to that if no input is missing.
    """
    listed = [sources] if isinstance(sources, str | os.PathLike | Mapping | Sample) else sources
    raws = _read(listed, model.graph)
    return [_checked(_without_spares(raw, model.graph, on_spare) if on_spare else raw, model.graph) for raw in raws]


def _without_spares(raw: RawSample, graph: ir.Graph, on_spare: Callable[[str], None]) -> RawSample:
    names = {value.name for value in graph.inputs}
    if not names - graph.initializers.keys() <= raw.named.keys():
        return raw
    for name in raw.named.keys() - names:
        on_spare(name)
    return RawSample(raw.label, {name: raw.named[name] for name in raw.named if name in names}, raw.expected)


def _read(sources: Iterable[SampleSource], graph: ir.Graph) -> Iterator[RawSample]:
    for number, source in enumerate(sources, start=1):
        if isinstance(source, Sample):
            yield RawSample(source.label, source.inputs, source.outputs)
        elif isinstance(source, Mapping):
            yield RawSample(f"sample {number}", dict(source), {})
        elif isinstance(source, str | os.PathLike):
            yield from read_path(Path(source), graph)
        else:
            raise SampleError(f"a sample is a path or a mapping of input names to arrays, not {type(source).__name__}")


def _checked(raw: RawSample, graph: ir.Graph) -> Sample:
    inputs = {value.name or "": value for value in graph.inputs}
    outputs = {value.name or "": value for value in graph.outputs}
    try:
        known = [_known_name(str(name), inputs, outputs) for name in raw.named]
        named = dict(zip(known, raw.named.values(), strict=True))
        if len(named) < len(known):
            raise SampleError(f"'{max(known, key=known.count)}' is there twice, spelt in two ways")
        _check_complete(named, inputs)
        fed = {name: _input(named[name], value) for name, value in inputs.items() if name in named}
        expected = {name: content for name, content in named.items() if name not in inputs} | raw.expected
        return Sample(raw.label, fed, {name: _output(content, outputs[name]) for name, content in expected.items()})
    except SampleError as error:
        raise SampleError(f"{raw.label}: {error}") from error


def _known_name(name: str, inputs: Mapping[str, ir.Value], outputs: Mapping[str, ir.Value]) -> str:
    if name in inputs or name in outputs:
        return name
    names = [*inputs, *outputs]
    for known in names:  # An accent can be typed as one character or as two.
        if unicodedata.normalize("NFC", known) == unicodedata.normalize("NFC", name):
            return known
    if name.startswith("arr_"):
        advice = f"name the arrays, as in numpy.savez(path, **feed). Its inputs are {_listed(inputs)}"
    elif close := difflib.get_close_matches(name, names, n=1):
        advice = f"did you mean '{close[0]}'?"
    else:
        advice = f"its inputs are {_listed(inputs)}"
    raise SampleError(f"the model has no input or output named '{name}'; {advice}")


def _check_complete(named: Mapping[str, Any], inputs: Mapping[str, ir.Value]) -> None:
    required = (
        name for name, v in inputs.items() if not v.is_initializer() and not isinstance(v.type, ir.OptionalType)
    )
    if missing := [name for name in required if name not in named]:
        raise SampleError(f"missing input{'s' if len(missing) > 1 else ''} {_listed(missing)}")


def _listed(names: Iterable[str]) -> str:
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:_NAMES_SHOWN] + ["..."] * (len(quoted) > _NAMES_SHOWN)) or "none"


def _input(content: Any, value: ir.Value) -> Any:
    return _conform(content, value.type, value.shape, f"input '{value.name}'")


def _output(content: Any, value: ir.Value) -> Any:
    # An output's declared shape may be the very fault under repair, so only the comparison judges the shape.
    return _conform(content, value.type, None, f"output '{value.name}'")


def _conform(content: Any, declared: ir.TypeProtocol | None, shape: ir.Shape | None, what: str) -> Any:
    if isinstance(declared, ir.OptionalType):
        return None if content is None else _conform(content, declared.elem_type, shape, what)
    if isinstance(declared, ir.SequenceType):
        if not isinstance(content, list | tuple):
            raise SampleError(f"{what} is a sequence: give a list of arrays, in a mapping or a test_data_set folder")
        # Exporters declare one element's shape for sequences whose elements differ.
        return [_conform(element, declared.elem_type, None, what) for element in content]
    if not isinstance(declared, ir.TensorType) or declared.dtype == ir.DataType.UNDEFINED:
        return content
    try:
        array = np.asarray(content)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SampleError(f"{what} is not an array: {error}") from error
    array = cast(array, declared.dtype, what)
    if shape is not None:
        if {array.shape, tuple(shape)} == {(), (1,)}:  # A number, and a list of one, stand for each other.
            array = array.reshape(shape.numpy())
        _check_shape(array, shape, what)
    return array


def _check_shape(array: Array, shape: ir.Shape, what: str) -> None:
    if array.ndim != len(shape):
        raise SampleError(
            f"{what} has rank {array.ndim} (shape {list(array.shape)}), but the model needs rank {len(shape)} ({shape})"
        )
    for axis, (size, declared) in enumerate(zip(array.shape, shape, strict=True)):
        if isinstance(declared, int) and declared >= 0 and size != declared:  # Some exporters write -1 for any size.
            raise SampleError(f"{what} has size {size} on axis {axis}, but the model needs {declared} ({shape})")
