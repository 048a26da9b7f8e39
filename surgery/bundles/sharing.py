"""Options that name inputs or weights go to the models that have them. One that fits no model is an error."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import onnx_ir as ir

from ..engine import declared_as, read_shapes
from ..errors import SampleError, SurgeryError, UsageError
from ..files import SampleSource, read_samples, sample_paths
from ..parameters import Watch
from ..pipeline.options import Options
from ..targets import find_target
from ..text.encoding import Encoded, TextReader
from ..text.tables import is_text

Models = Mapping[str, ir.Model]
T = TypeVar("T")
_REASONS = 3


def share_out(options: Options, models: Models, folders: Mapping[str, Path]) -> dict[str, Options]:
    if options.reference is not None and len(models) > 1:
        raise UsageError("--reference stands for one model; fix each model with its own")
    shares: dict[str, dict[str, Any]] = {name: {} for name in models}

    def share(key: str, items: Iterable[T], attempt: Callable[[T, str], object]) -> None:
        takers = [(item, _takers(key, item, models, attempt)) for item in items]
        for name in models:
            shares[name][key] = [item for item, names in takers if name in names]

    def try_sample(sample: SampleSource, name: str) -> None:
        graph = models[name].graph
        if is_text(sample):
            TextReader(models[name], options.tokenizer, folders[name]).feed([Encoded([0], [0])])
            return
        with declared_as(graph, read_shapes(shares[name]["shapes"], graph)):
            read_samples([sample], models[name])

    shapes = list(_single_shapes(options.shapes))
    share("shapes", shapes, lambda shape, name: read_shapes([shape], models[name].graph))
    for name, model in models.items():
        # A model that has the input must take the shape: another rank is an error there, and no reason to skip it.
        inputs = {value.name for value in model.graph.inputs}
        with about(name):
            read_shapes([shape for shape in shapes if _input_of(shape) in inputs], model.graph)
    if not find_target(options.target)._trains:  # There a model without a glob would train every weight.
        share("train", options.train, lambda glob, name: Watch(models[name], [glob]))
    share("samples", _single_samples(options.samples), try_sample)
    return {name: replace(options, **own) for name, own in shares.items()}


def _takers(key: str, item: T, models: Models, attempt: Callable[[T, str], object]) -> list[str]:
    refusals: dict[str, SurgeryError] = {}
    for name in models:
        try:
            attempt(item, name)
        except (UsageError, SampleError) as error:
            refusals[name] = error
    if len(refusals) < len(models):
        return [name for name in models if name not in refusals]
    reasons = {str(error): name for name, error in reversed(refusals.items())}
    told = [f"{name}: {reason.rstrip('.')}." for reason, name in reversed(reasons.items())][:_REASONS]
    kind = SampleError if key == "samples" else UsageError
    raise kind(f"this fits none of the models. {' '.join(told)}")


def _single_shapes(given: Iterable[Any]) -> Iterator[Any]:
    for entry in given:
        yield from ({name: sizes} for name, sizes in entry.items()) if isinstance(entry, Mapping) else [entry]


def _input_of(shape: str | Mapping[str, Any]) -> str:
    return shape.rpartition("=")[0] if isinstance(shape, str) else next(iter(shape))


def _single_samples(given: Iterable[SampleSource]) -> Iterator[SampleSource]:
    for source in given:
        yield from sample_paths(Path(source)) if isinstance(source, str | os.PathLike) else [source]


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """Errors say which model they are about."""
    try:
        yield
    except SurgeryError as error:
        raise type(error)(f"{name}: {error}") from error
