"""The user's own model, from which the export came, as a source of expected outputs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import UsageError
from ..files import Sample, import_file
from ..signals import Stopped
from .difference import is_finite
from .verdict import Verification

ReferenceLike = Callable[..., Any] | str | os.PathLike[str]
_ANSWERS_PER_SIZE = 2


class Reference:
    def __init__(self, source: ReferenceLike) -> None:
        function = source if callable(source) else _named(str(source))
        torch = sys.modules.get("torch")  # whoever has a Module has imported it
        self._call = _on_tensors(function, torch) if torch and isinstance(function, torch.nn.Module) else function
        self._answered = 0
        self._refusal: str | None = None
        """Why it did not take the first input that it did not take."""

    def answers(self, model: ir.Model, candidates: Sequence[Sample]) -> list[Sample]:
        """The first of the samples that it takes, with its outputs."""
        names = [value.name or "" for value in model.graph.inputs if not value.is_initializer()]
        found: list[Sample] = []
        for sample in candidates:
            if len(found) == _ANSWERS_PER_SIZE or sample.inputs.keys() != set(names):
                continue
            try:
                with contextlib.redirect_stdout(sys.stderr):  # standard output may be a JSON document
                    returned = self._call(*(sample.inputs[name].copy() for name in names))
            except Stopped:
                raise
            except Exception as error:
                self._refusal = self._refusal or f"on [{sample.label}] it raised {type(error).__name__}: {error}"
                continue
            if is_finite(outputs := _by_name(returned, model.graph.outputs)):
                found.append(Sample(sample.label, sample.inputs, outputs))
            else:
                self._refusal = self._refusal or f"on [{sample.label}] its outputs are not finite"
        self._answered += len(found)
        return found

    def completed(self, model: ir.Model, sample: Sample) -> Sample:
        """One of the user's samples, with the reference's outputs if it has none of its own."""
        return sample if sample.outputs else next(iter(self.answers(model, [sample])), sample)

    def account(self, verification: Verification) -> None:
        if self._answered:
            refused = f" It does not take them all: {self._refusal}." if self._refusal else ""
            verification.checked.append(f"The reference gave the expected outputs of {self._answered} inputs.{refused}")
        else:
            why = self._refusal or "none could be generated"
            verification.cannot_check(f"the reference took no input: {why}. Give --samples that it takes.")


def _named(source: str) -> Any:
    path, colon, name = source.rpartition(":")
    if not colon or not path.endswith(".py"):
        raise UsageError(f"--reference {source}: write it as FILE.py:FUNCTION")
    with contextlib.redirect_stdout(sys.stderr):
        found = getattr(import_file(Path(path)), name, None)
    if not callable(found) or isinstance(found, type):
        raise UsageError(f"--reference: {path} has no function or module instance named '{name}'")
    return found


def _on_tensors(module: Any, torch: Any) -> Callable[..., Any]:
    """In evaluation mode, as the exporters run it. Afterwards each part has the mode that it had."""

    def call(*arrays: Any) -> Any:
        modes = {part: part.training for part in module.modules()}
        device = next((each.device for each in (*module.parameters(), *module.buffers())), "cpu")
        try:
            with torch.no_grad():
                return module.eval()(*(torch.as_tensor(array, device=device) for array in arrays))
        finally:
            for part, mode in modes.items():
                part.training = mode

    return call


def _by_name(returned: Any, outputs: Sequence[ir.Value]) -> dict[str, Any]:
    """A mapping whose keys are the outputs' names goes by name. All else is flattened in order, as an export does."""
    by_name = {value.name or "": value for value in outputs}
    if isinstance(returned, Mapping) and returned and by_name.keys() >= returned.keys():
        arrays = dict(returned)
    elif len(flat := list(_flattened(returned))) == len(outputs):
        arrays = dict(zip(by_name, flat, strict=True))
    else:
        raise UsageError(
            f"the reference returns {len(flat)} arrays, and the model has the outputs {', '.join(by_name)}. "
            "Return those in order, or some of them in a dict by name."
        )
    return {name: _as_array(each, by_name[name]) for name, each in arrays.items()}


def _flattened(returned: Any) -> Iterator[Any]:
    if isinstance(returned, Mapping | tuple | list):
        for part in returned.values() if isinstance(returned, Mapping) else returned:
            yield from _flattened(part)
    elif returned is not None:
        yield returned


def _as_array(returned: Any, output: ir.Value) -> Any:
    """numpy computes in float64 at the least excuse, so a float has the output's type."""
    array = np.array(returned.detach().cpu().numpy() if hasattr(returned, "detach") else returned)
    if array.dtype.kind == "O":
        raise UsageError(f"the reference returns a {type(returned).__name__} for {output.name}, and not an array")
    is_alike = output.dtype is not None and array.dtype.kind == output.dtype.numpy().kind
    return array.astype(output.dtype.numpy()) if output.dtype and is_alike else array
