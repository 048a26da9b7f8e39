"""Rows as token ids, and batches of those as all the inputs of a model."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import SampleError, UsageError
from ..verify.inputs.hints import longest_sequence
from ..verify.inputs.roles import Input, Role, describe
from ..words import some
from .tables import Row

_USUAL_LENGTH = 512
_TYPES = re.compile("type|segment", re.IGNORECASE)


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    types: list[int]
    given: int = 0
    """How many of the ids are a prompt."""
    is_cut: bool = False


class TextReader:
    def __init__(
        self, model: ir.Model, tokenizer: str | os.PathLike[str] | None, beside: Path | None, most: int | None = None
    ) -> None:
        """Without a `tokenizer`, that in the folder `beside` serves. `most` is the longest row, in tokens."""
        if most is not None and most < 2:
            raise UsageError("--max-length must be at least 2")
        self._inputs = [describe(model, value) for value in model.graph.inputs if not value.is_initializer()]
        ids = (x for x in self._inputs if x.role is Role.INDEX and not _TYPES.search(x.name))
        if not (found := next(ids, None)):
            raise UsageError("the data is text, but the model takes no token ids")
        self._ids, self._path = found, _tokenizer_file(tokenizer, beside)
        self._fixed = next((size for size in (found.value.shape or ())[1:2] if isinstance(size, int)), None)
        limit = self._fixed or longest_sequence(model, self._inputs) or math.inf
        self.most = int(min(most or _USUAL_LENGTH, limit))
        self.classes: dict[str, int] = {}
        """The number of each label that is a word."""

    @functools.cached_property
    def _tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise UsageError("text needs the tokenizers library. Run `pip install 'onnx-surgery[text]'`.") from None
        try:
            return Tokenizer.from_file(str(self._path)).compile()
        except Exception as error:  # it raises no narrower class
            raise UsageError(f"cannot read the tokenizer {self._path}: {error}") from None

    def _setting(self, file: str, key: str) -> Any:
        try:
            return json.loads(self._path.with_name(file).read_bytes()).get(key)
        except (OSError, ValueError):
            return None

    def _special(self, key: str) -> list[int]:
        token = self._setting("tokenizer_config.json", key)
        found = token and self._tokenizer.token_to_id(token["content"] if isinstance(token, dict) else token)
        return [] if found is None else [found]

    def encode(self, *texts: str) -> Encoded:
        """One text, or a pair as one sequence."""
        encode = functools.partial(self._tokenizer.encode, texts if texts[1:] else texts[0], padding=None)
        found = encode(truncation=None)
        if is_cut := len(found.ids) > self.most:
            from tokenizers import Truncation

            found = encode(truncation=Truncation(self.most))  # which keeps the special tokens
        return Encoded(list(found.ids), list(found.type_ids), is_cut=is_cut)

    def encode_row(self, row: Row, generates: bool = False) -> Encoded:
        """If the model `generates`, the tokenizer's end token follows, so that it learns to stop."""
        fields = row.fields
        first = self.encode(*(fields[name] for name in ("text", "prompt", "first", "second") if name in fields))
        rest = self._tokenizer.encode(
            fields.get("completion", ""), add_special_tokens=False, padding=None, truncation=None
        ).ids
        end = self._end if generates and first.ids[-1:] != self._end else []
        ids, given = [*first.ids, *rest, *end], len(first.ids) * ("prompt" in fields)
        types = [*first.types, *[0] * (len(rest) + len(end))]
        return Encoded(ids[: self.most], types[: self.most], given, first.is_cut or len(ids) > self.most)

    @functools.cached_property
    def _end(self) -> list[int]:
        return self._special("eos_token")

    @functools.cached_property
    def _padding(self) -> int:
        return (self._special("pad_token") or [0])[0]

    def padded(self, rows: Sequence[Sequence[int]], filling: int) -> np.typing.NDArray[np.int64]:
        """On the right, to the longest row."""
        array = np.full((len(rows), self._fixed or max(1, *map(len, rows))), filling, np.int64)
        for line, row in zip(array, rows, strict=True):
            line[: len(row)] = row
        return array

    def feed(self, rows: Sequence[Encoded]) -> dict[str, Any]:
        mask = self.padded([[1] * len(row.ids) for row in rows], 0)
        return {x.name: np.asarray(self._filled(x, rows, mask), x.dtype.numpy()) for x in self._inputs}

    def _filled(self, x: Input, rows: Sequence[Encoded], mask: Any) -> Any:
        sizes = x.value.shape or ()
        if x is self._ids:
            return self.padded([row.ids for row in rows], self._padding)
        if x.role in (Role.INDEX, Role.DATA) and _TYPES.search(x.name):
            return self.padded([row.types for row in rows], 0)
        if x.role is Role.MASK and len(sizes) == 2:
            return mask
        if x.role is Role.POSITIONS:
            positions = np.arange(mask.shape[1])
            return positions if len(sizes) == 1 else np.tile(positions, (len(rows), 1))
        if (empty := without_past(x, len(rows))) is not None:
            return empty
        raise UsageError(f"text does not tell what the input '{x.name}' is. Give the data as arrays, in an .npz.")

    def labels(self, rows: Sequence[Row], are_classes: bool) -> np.typing.NDArray[Any]:
        """Words are numbered as the model's config.json has them, else in their sorted order in the first file."""
        words = [str(row.fields["label"]).strip() for row in rows]
        if not self.classes and are_classes and not all(re.fullmatch(r"-?\d+([.,]0+)?", word) for word in words):
            known = self._setting("config.json", "label2id") or {}
            self.classes = (
                known if known.keys() >= set(words) else {word: at for at, word in enumerate(sorted(set(words)))}
            )
        return np.array(
            [self._label(row, word) for row, word in zip(rows, words, strict=True)], np.int64 if are_classes else None
        )

    def _label(self, row: Row, word: str) -> float:
        if self.classes:
            if word not in self.classes:
                raise SampleError(f"{row.place} has the label {word!a}, which is none of {some([*self.classes], 8)}")
            return self.classes[word]
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", word) or not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", word):
            raise SampleError(f"{row.place} has the score {word!a}; write it as a plain number, such as 0.75")
        return float(word.replace(",", "."))


def without_past(x: Input, rows: int) -> np.typing.NDArray[Any] | None:
    """An empty cache, or the flag that says so. `None` for any other input."""
    sizes = [size if isinstance(size, int) else 0 for size in x.value.shape or ()]
    if x.role is Role.CACHE and 0 in sizes[1:]:
        return np.zeros([rows, *sizes[1:]], x.dtype.numpy())
    return np.zeros([size or 1 for size in sizes], x.dtype.numpy()) if x.role is Role.USE_CACHE else None


def _tokenizer_file(given: str | os.PathLike[str] | None, beside: Path | None) -> Path:
    """Exports often keep the model in a folder `onnx`, under the tokenizer."""
    if given is not None:
        path = Path(given, "tokenizer.json") if Path(given).is_dir() else Path(given)
        if not path.is_file():
            raise UsageError(f"--tokenizer: there is no file {path}")
        return path
    folders = [] if beside is None else [beside, *[beside.parent] * (beside.name == "onnx")]
    if not (found := next((each for folder in folders if (each := folder / "tokenizer.json").is_file()), None)):
        raise UsageError("the data is text, and there is no tokenizer.json beside the model. Give --tokenizer.")
    return found
