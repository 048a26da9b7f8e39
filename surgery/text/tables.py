"""Reads the rows of a JSONL or CSV file."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SampleError

_SUFFIXES = (".csv", ".jsonl", ".tsv")
# The longer kinds come first, since they may have the columns of the shorter.
KINDS = (("first", "second", "label"), ("prompt", "completion"), ("text", "label"), ("first", "second"), ("text",))
_COLUMNS = {
    **{name: name for kind in KINDS for name in kind},
    **dict.fromkeys(("sentence1", "sentence_1", "text1", "text_1", "text_a"), "first"),
    **dict.fromkeys(("sentence2", "sentence_2", "text2", "text_2", "text_b"), "second"),
    **dict.fromkeys(("labels", "score", "similarity", "target"), "label"),
    "sentence": "text",
}
_WANTED = "text; prompt and completion; text and label; or sentence1, sentence2 and score"
_DELIMITERS = ",;\t"


@dataclass(frozen=True)
class Row:
    place: str
    """The file and the line."""
    fields: dict[str, Any]


def is_text(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _SUFFIXES


def read_rows(path: Path) -> list[Row]:
    """All have the same columns, which are one of the `KINDS`."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise SampleError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise SampleError(f"{path}, line {line}, is not in UTF-8. Save the file so, as with 'CSV UTF-8'.") from None
    records = list(_json_lines(path, text) if path.suffix.lower() == ".jsonl" else _csv_lines(path, text))
    if not records:
        raise SampleError(f"{path} has no rows")
    kind = _kind_of(records[0].fields)
    if not kind:
        columns = ", ".join(map(ascii, records[0].fields)) or "no keys"
        raise SampleError(f"{records[0].place} has {columns}; it needs {_WANTED}")
    return [Row(each.place, {name: _field(each, name) for name in kind}) for each in records]


def _column(name: str) -> str:
    return _COLUMNS.get(name.strip().lower().replace(" ", "_"), name)


def _kind_of(fields: Mapping[str, Any] | list[str]) -> tuple[str, ...]:
    return next((kind for kind in KINDS if set(fields) >= set(kind)), ())


def _field(row: Row, name: str) -> Any:
    value = row.fields.get(name)
    if value is None or (name != "prompt" and not str(value).strip()):
        raise SampleError(f"{row.place} has no {name}{' sentence' * (name in ('first', 'second'))}")
    if not isinstance(value, str | int | float if name == "label" else str):
        raise SampleError(f"{row.place}: its {name} is {json.dumps(value)[:40]}, which is no text")
    return value


def _json_lines(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.strip():
            try:
                record = json.loads(line)
            except ValueError as error:
                raise SampleError(f"{path}, line {number}, is no JSON: {getattr(error, 'msg', error)}") from None
            if not isinstance(record, dict):
                raise SampleError(f"{path}, line {number}, is no JSON object")
            yield Row(f"{path}, line {number}", {_column(name): value for name, value in record.items()})


def _csv_lines(path: Path, text: str) -> Iterator[Row]:
    """The header is the first row that has known columns. It shows the delimiter, and a title may stand above it."""
    lines = list(io.StringIO(text, newline=None))
    headers = (
        (at, mark, [*map(_column, next(csv.reader([line], delimiter=mark), []))])
        for at, line in enumerate(lines[:20])
        for mark in _DELIMITERS
    )
    start, delimiter, header = next((each for each in headers if _kind_of(each[2])), (0, "", []))
    if not header:
        raise SampleError(f"{path} needs a header with these columns: {_WANTED}")
    if twice := [name for name in _kind_of(header) if header.count(name) > 1]:
        raise SampleError(f"{path}, line {start + 1}, has two columns for the {twice[0]}")
    is_spaced = f"{delimiter} " in lines[start]  # else a space may be meant, as before a completion
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    place = f"{path}, line {start + 2}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise SampleError(f"{place} has more cells than the header. Quote a text that holds {delimiter!a}.")
            if any(cell.strip() for cell in cells):
                yield Row(place, dict(zip(header, cells, strict=False)))
            place = f"{path}, line {start + 2 + reader.line_num}"
    except csv.Error as error:
        raise SampleError(f"{place} is no CSV: {error}") from None
