"""The keywords of `check` and `fix`, as one object."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..engine import RuleLike
from ..errors import UsageError
from ..files import Document, Sample, read_samples
from ..runtime import TIME_LIMIT, Runner
from ..targets import TargetSpec
from ..text.tables import is_text, read_rows
from ..verify import ReferenceLike, Tolerance

logger = logging.getLogger("surgery")
Progress = Callable[[str], None]
PathLike = str | os.PathLike[str]
_MOST_ROWS, _LONGEST_SAMPLE = 32, 256
MAX_ERRORS = {"float16": 0.02, "int8": 0.04, "int4": 0.12}


@dataclass(frozen=True, kw_only=True)
class Options:
    """A keyword whose default is `()` takes one item or any iterable, and holds a list."""

    target: str | TargetSpec = "cpu"
    opset: int | None = None
    forbid: Iterable[str] = ()
    ops_libraries: Iterable[PathLike] = ()
    dynamic: bool = False
    fast: bool = False
    precision: str | None = None
    max_error: float | None = None
    shapes: Iterable[Any] = ()
    rules: Iterable[str | RuleLike] = ()
    rule_files: Iterable[PathLike] = ()
    skip: Iterable[str] = ()
    train: Iterable[str] = ()
    freeze: Iterable[str] = ()
    samples: Iterable[Any] = ()
    tokenizer: PathLike | None = None
    reference: ReferenceLike | None = None
    verify: bool = True
    training_python: PathLike | None = None
    strict: bool = False
    rtol: float | None = None
    atol: float | None = None
    time_limit: float = TIME_LIMIT
    report: PathLike | None = None
    progress: Progress = logger.debug

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.default == ():
                object.__setattr__(self, field.name, listed(getattr(self, field.name)))
        for name, number in (("rtol", self.rtol), ("atol", self.atol)):
            if number is not None and not 0 <= number < math.inf:
                raise UsageError(f"{name} must be zero or more, and finite, not {number}")
        if self.precision not in (None, *MAX_ERRORS):
            raise UsageError(f"the precision must be one of {', '.join(MAX_ERRORS)}, not {self.precision}")
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise UsageError(f"the largest error must be above zero and finite, not {self.max_error}")
        if self.max_error is not None and not self.verify:
            raise UsageError("--max-error needs runs of the model, which --no-verify rules out")
        if not 0 < self.time_limit <= 1e6:
            raise UsageError(f"the time limit must be above zero and at most a million seconds, not {self.time_limit}")

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Options:
        """From the `locals()` of a public function, which spells its keywords out for its users."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.rtol, self.atol)

    def shape_texts(self) -> Iterator[str]:
        for entry in self.shapes:
            yield from [entry] if isinstance(entry, str) else (f"{k}={','.join(map(str, v))}" for k, v in entry.items())

    def flags(self) -> list[tuple[str, ...]]:
        """Those that decide the result, as on the command line, each with its value if it takes one."""
        settings: dict[str, Any] = {
            "--target": [getattr(self.target, "name", self.target)] * (self.target != Options.target),
            "--opset": [self.opset] * (self.opset is not None),
            "--precision": [self.precision] * (self.precision is not None),
            "--max-error": [self.max_error] * (self.max_error is not None),
            "--forbid": self.forbid,
            "--shape": self.shape_texts(),
            "--train": self.train,
            "--freeze": self.freeze,
            "--rules": map(os.fspath, self.rule_files),
            "--skip": self.skip,
            "--rule": [rule for rule in self.rules if isinstance(rule, str)],
        }
        valued = [(option, str(each)) for option, given in settings.items() for each in given]
        return [*valued, *[("--dynamic",)] * self.dynamic, *[("--fast",)] * self.fast]

    def checking_flags(self) -> list[tuple[str, ...]]:
        """In the same way those that decide the verdict, as far as they are paths or numbers."""
        settings = [
            *(("--samples", each) for each in self.samples),
            *(("--ops-library", each) for each in self.ops_libraries),
            ("--tokenizer", self.tokenizer),
            ("--reference", self.reference),
            ("--training-python", self.training_python),
            ("--rtol", self.rtol),
            ("--atol", self.atol),
            ("--time-limit", None if self.time_limit == TIME_LIMIT else self.time_limit),
        ]
        valued = [(option, str(each)) for option, each in settings if isinstance(each, str | float | int | os.PathLike)]
        return [*valued, *[("--strict",)] * self.strict]

    def samples_for(self, document: Document) -> list[Sample]:
        """Each row of a text file is one."""
        sources, texts = [each for each in self.samples if not is_text(each)], list(filter(is_text, self.samples))
        if texts:
            from ..text.encoding import TextReader  # only text pays for the import

            reader = TextReader(document.model, self.tokenizer, document.folder, _LONGEST_SAMPLE)
            rows = [row for path in texts for row in read_rows(Path(path))]
            chosen = [(row, reader.encode_row(row)) for row in rows[:: -(-len(rows) // _MOST_ROWS)]]
            if len(chosen) < len(rows) or any(encoded.is_cut for _, encoded in chosen):
                logger.warning("--samples: %d of %d rows are run, to %d tokens", len(chosen), len(rows), reader.most)
            sources += [Sample(row.place, reader.feed([encoded])) for row, encoded in chosen]
        return read_samples(sources, document.model)

    def runner(self) -> Runner:
        return Runner(self.time_limit, self.ops_libraries)


def listed(items: object) -> list[Any]:
    """One path, feed or id stands for a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]
