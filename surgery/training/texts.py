"""A file of text as batches for a loss."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import SampleError
from ..text.encoding import TextReader
from ..text.tables import read_rows
from ..words import counted
from .data import Batch, DataForm
from .losses.form import TARGET
from .losses.pairs import SIDES


class Texts:
    """Each batch is padded to its own longest row."""

    def __init__(self, reader: TextReader, path: str | os.PathLike[str], form: DataForm) -> None:
        self._reader, self._form, rows = reader, form, read_rows(Path(path))
        fields, generates = rows[0].fields, form.loss.ignored is not None and form.loss.shifts
        has_sides = any(
            name.endswith(SIDES[1]) and name[: -len(SIDES[1])] + SIDES[0] in form.inputs for name in form.inputs
        )
        if has_sides and "second" not in fields:
            raise SampleError(f"{path} has no pairs, which this loss needs: sentence1, sentence2 and score")
        if has_sides:
            self._sides = {
                side: [reader.encode(row.fields[key]) for row in rows]
                for side, key in zip(SIDES, ("first", "second"), strict=True)
            }
        else:
            self._sides = {"": [reader.encode_row(row, generates) for row in rows]}
        self._labels = None
        if TARGET in form.inputs and not generates:
            if "label" not in fields:
                raise SampleError(
                    f"{path} has no column label or score. To learn the text itself, use --loss next-token."
                )
            self._labels = reader.labels(rows, are_classes=form.loss.ignored is not None)
        self.rows, self.notes = len(rows), list[str]()
        if cut := [row for at, row in enumerate(rows) if any(side[at].is_cut for side in self._sides.values())]:
            share = f"{counted(len(cut), 'row')} of {len(rows)}"
            self.notes.append(
                f"{share} had over {reader.most} tokens and lost the rest, first {cut[0].place}. See --max-length."
            )
        if self._labels is not None:  # a wrong label is told before the first step
            form.loss.check(self._labels)

    def take(self, rows: Sequence[int]) -> Batch:
        batch: Batch = {}
        for side, encoded in self._sides.items():
            batch |= {name + side: array for name, array in self._reader.feed([encoded[at] for at in rows]).items()}
        if self._labels is not None:
            batch[TARGET] = self._labels[np.asarray(rows)]
        elif (ignored := self._form.loss.ignored) is not None:
            chosen = (self._sides[""][at] for at in rows)
            batch[TARGET] = self._reader.padded(
                [([ignored] * x.given + x.ids[x.given :])[: len(x.ids)] for x in chosen], ignored
            )
        return self._form.read({name: array for name, array in batch.items() if name in self._form.inputs})
