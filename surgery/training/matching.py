"""Which tensor of an on-device checkpoint is which of a model's, where two exports name and transpose them apart."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..engine.parameters import is_made_up
from ..errors import UsageError
from ..parameters import Parameter

RECORD = "surgery.parameters"
"""The checkpoint's property that holds each weight's label, and a corner of the numbers with which it began."""
_VERSION = 1
_CORNER = 64  # numbers
_NEAR = 0.5  # of the norm; unrelated weights lie 1.4 apart


@dataclass(frozen=True)
class _Tensor:
    name: str
    label: str
    shape: tuple[int, ...]
    corner: Any
    is_recorded: bool = False
    """The corner is from before training."""

    @property
    def known_as(self) -> str:
        return self.label or ("" if is_made_up(self.name) else self.name)


class Place(NamedTuple):
    source: str
    is_transposed: bool

    def take(self, tensors: Mapping[str, Any]) -> Any:
        return tensors[self.source].T if self.is_transposed else tensors[self.source]


class _Fit(NamedTuple):
    distance: float
    home: _Tensor
    is_transposed: bool


def record_of(model: ir.Model, parameters: Sequence[Parameter]) -> str:
    stored = model.graph.initializers
    entries = {each.name: [each.label, _corner(stored[each.name].const_value).tolist()] for each in parameters}
    return json.dumps({"version": _VERSION, "parameters": entries})


def match(
    tensors: Mapping[str, Any], record: str | None, model: ir.Model, parameters: Sequence[Parameter]
) -> tuple[dict[str, Place], list[str]]:
    """By the name of each initializer, where its new value is; and the tensors that have no place."""
    sources, homes = list(_sources(tensors, record)), list(_homes(model, parameters))
    prefixes = _prefixes(sources, homes)
    is_same_export = {(each.name, each.known_as) for each in sources} <= {(each.name, each.known_as) for each in homes}
    places: dict[str, Place] = {}
    spare = []
    for source in sources:
        fits = sorted(_fits(source, homes), key=lambda fit: fit.distance)
        fit = _choose(source, fits, prefixes, is_same_export)
        if fit is None:
            spare.append((source, fits))
        elif places.setdefault(fit.home.name, Place(source.name, fit.is_transposed)).source != source.name:
            raise UsageError(
                f"the checkpoint's {places[fit.home.name].source} and {source.name} both fit the model's "
                f"{fit.home.name}; it holds two networks, or the model is not the one that it was made from"
            )
    for source, fits in spare:
        _require_absent(source, [fit for fit in fits if fit.home.name not in places], prefixes)
    if not places:
        raise UsageError("no tensor of the checkpoint fits the model; give the model that it was made from")
    return places, [source.known_as or source.name for source, _ in spare]


def _corner(tensor: Any) -> Any:
    """That of a matrix is square, so that it can be held against a transposed copy."""
    array = np.asarray(tensor.numpy() if isinstance(tensor, ir.TensorProtocol) else tensor)
    side = int(_CORNER**0.5)
    return (array[:side, :side] if array.ndim == 2 else array.ravel()[:_CORNER]).astype(np.float32)


def _sources(tensors: Mapping[str, Any], record: str | None) -> Iterator[_Tensor]:
    try:
        document: Any = json.loads(record) if record else {"version": _VERSION, "parameters": {}}
        if document["version"] > _VERSION:
            raise UsageError(f"the checkpoint's record has version {document['version']}; upgrade onnx-surgery")
        for name, array in tensors.items():
            label, start = document["parameters"].get(name, ("", None))
            corner = _corner(array) if start is None else np.float32(start).reshape(_corner(array).shape)
            yield _Tensor(name, label, array.shape, corner, start is not None)
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"the checkpoint's property {RECORD} is damaged: {error}") from None


def _homes(model: ir.Model, parameters: Sequence[Parameter]) -> Iterator[_Tensor]:
    """Buffers too, since running statistics are trained, and `--train` can name any tensor."""
    labels = {each.name: each.label for each in parameters}
    copies = {copy.name for each in parameters for copy in each.copies}
    for name, value in model.graph.initializers.items():
        if (held := value.const_value) is not None and held.dtype.is_floating_point() and name not in copies:
            yield _Tensor(name, labels.get(name, ""), tuple(held.shape.numpy()), _corner(held))


def _prefixes(sources: Sequence[_Tensor], homes: Sequence[_Tensor]) -> tuple[str, str]:
    """What to take off the checkpoint's names and the model's, such as `encoder.`, so that most of them agree."""
    starts: defaultdict[str, list[tuple[str, _Tensor]]] = defaultdict(list)
    for home in homes:
        for prefix, rest in _splits(home.known_as):
            starts[rest].append((prefix, home))
    votes = Counter(
        (prefix, other)
        for source in sources
        for prefix, rest in _splits(source.known_as)
        for other, home in starts[rest]
        if sorted(home.shape) == sorted(source.shape) and not _holds_a_number(prefix + other)
    )
    return max(votes, key=lambda pair: (votes[pair], -len("".join(pair))), default=("", ""))


def _holds_a_number(prefix: str) -> bool:
    """One layer is never taken for another."""
    return any(part.isdigit() for part in prefix.split("."))


def _splits(name: str) -> list[tuple[str, str]]:
    cuts = [0, *(index + 1 for index, letter in enumerate(name) if letter == ".")] if name else []
    return [(name[:cut], name[cut:]) for cut in cuts]


def _fits(source: _Tensor, homes: Sequence[_Tensor]) -> Iterator[_Fit]:
    for home in homes:
        for is_transposed in (False, True)[: 1 + (len(source.shape) == 2)]:
            if home.shape == (source.shape[::-1] if is_transposed else source.shape):
                miss = np.linalg.norm((source.corner.T if is_transposed else source.corner) - home.corner)
                yield _Fit(float(miss) / (float(np.linalg.norm(home.corner)) or 1e-30), home, is_transposed)


def _is_namesake(source: _Tensor, home: _Tensor, prefixes: tuple[str, str]) -> bool:
    ours, theirs = prefixes
    return source.known_as.startswith(ours) and "" != home.known_as == theirs + source.known_as.removeprefix(ours)


def _choose(source: _Tensor, fits: list[_Fit], prefixes: tuple[str, str], is_same_export: bool) -> _Fit | None:
    """Equal first numbers count for more than names, and a name that an exporter made up proves little."""
    equal = [fit for fit in fits if not fit.distance]
    named = [fit for fit in fits if _is_namesake(source, fit.home, prefixes)]
    if source.is_recorded and len(equal) == 1 and np.ptp(source.corner):
        return equal[0]
    if is_same_export and (source.is_recorded or not is_made_up(source.name)):
        return next((fit for fit in fits if fit.home.name == source.name and not fit.is_transposed), None)
    if named and not is_made_up(source.name) and not is_made_up(named[0].home.name):
        return next((fit for fit in named if not fit.is_transposed), None)
    # The exporter may have computed it from several parameters, so the numbers must agree too.
    candidates = named or [fit for fit in fits if not _are_both_known(source, fit.home)]
    if not candidates or candidates[0].distance > (0 if source.is_recorded else _NEAR):
        return None
    is_clear = all(fit.distance > 2 * candidates[0].distance for fit in candidates[1:])
    return candidates[0] if is_clear else None


def _are_both_known(source: _Tensor, home: _Tensor) -> bool:
    return bool(source.known_as and home.known_as)


def _require_absent(source: _Tensor, free: list[_Fit], prefixes: tuple[str, str]) -> None:
    """A tensor is left out only where nothing suggests that the model has it."""
    for fit in free:
        is_equal = not fit.distance and np.ptp(source.corner)
        if is_equal or _is_namesake(source, fit.home, prefixes) or not _are_both_known(source, fit.home):
            raise UsageError(
                f"cannot tell whether the checkpoint's {source.known_as or source.name} is the model's "
                f"{fit.home.name}, as their numbers do not agree. Give the model as it was exported, "
                "from before training; if a BatchNorm is folded into it, export with do_constant_folding=False."
            )
