"""Training data: checked against the model, and cut into batches."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from ..errors import SampleError, UsageError
from ..files import read_samples
from ..text.encoding import without_past
from ..verify.inputs.roles import describe
from .losses.form import TARGET, Loss, is_named

Data: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
Batch: TypeAlias = dict[str, Any]
_USUAL_BATCH_SIZE = 32
_FLAG = "use_cache_branch"  # a merged decoder has one for the whole batch
NO_LOSS = Loss(lambda op: op.constant(0.0))
logger = logging.getLogger(__name__)


class DataForm:
    """What a step reads from its caller."""

    def __init__(self, inputs: Sequence[ir.Value], loss: Loss = NO_LOSS, model: ir.Model | None = None) -> None:
        self.inputs, self.loss = {value.name or "": value for value in inputs}, loss
        described = (describe(model, value) for value in inputs if model and loss.shifts and value.name != TARGET)
        self._pasts = [x for x in described if without_past(x, 1) is not None]
        """For a language model, the inputs that tell of earlier tokens."""
        self._target = TARGET if self.loss.inputs else None
        self._spares: set[str] = set()
        self.axes = {
            name: _batch_axis(value)
            for name, value in self.inputs.items()
            if value.shape != ir.Shape([]) and name != _FLAG
        }
        """Along which each array has its rows. A scalar is the same for every batch."""
        sizes = (self.inputs[name].shape or [None] for name in self.axes)
        fixed = (shape[axis] for shape, axis in zip(sizes, self.axes.values(), strict=True))
        self.fixed_size = next((size for size in fixed if isinstance(size, int) and size > 0), None)

    def read(self, data: Data) -> Batch:
        """Any number of rows. The files of a folder are joined."""
        parts = self._parts(data)
        arrays = {name: self._joined(name, [part[name] for part in parts]) for name in self.inputs}
        if self._target and TARGET in arrays:
            arrays[TARGET] = self._fitted_target(arrays)
            self.loss.check(arrays[TARGET])
        return arrays

    def _parts(self, data: Data) -> list[Batch]:
        """For a language model, the labels and an empty cache need not be given."""
        optional = [TARGET, *(x.name for x in self._pasts)] if self.loss.shifts else []
        free = [self._with_any_rows(name, value) for name, value in self.inputs.items()]
        for value in free:
            value.const_value = ir.tensor(np.zeros(0, np.float32)) if value.name in optional else None
        model = ir.Model(
            ir.Graph(free, [], nodes=[], initializers=[x for x in free if x.const_value is not None]), ir_version=10
        )
        parts = [sample.inputs for sample in read_samples(data, model, self._note_spare)]
        return [self._completed(part) for part in parts] if optional else parts

    def _completed(self, part: Batch) -> Batch:
        if (ids := self.tokens_in(part)) is None:
            raise SampleError("next-token needs an input of token ids, such as input_ids")
        part = {x.name: without_past(x, len(ids)) for x in self._pasts} | part
        labels, mask = part.get(TARGET, ids).astype(np.int64), part.get("attention_mask")
        if mask is not None and labels.shape == ids.shape and mask.ndim == 2:
            labels[mask[:, -ids.shape[1] :] == 0] = self.loss.ignored
        return part | {TARGET: labels}

    def tokens_in(self, batch: Batch) -> Any:
        names = (
            name for name, array in batch.items() if name != TARGET and array.ndim == 2 and array.dtype.kind == "i"
        )
        return next((batch[name] for name in names if not re.search("mask|position|type", name)), None)

    def _note_spare(self, name: str) -> None:
        """A tokenizer gives arrays that the model does not take, and an exporter drops the inputs that go unused."""
        if name not in self._spares:
            self._spares.add(name)
            logger.warning("the data has %a, which neither the model nor the loss reads", name)

    def _with_any_rows(self, name: str, value: ir.Value) -> ir.Value:
        if value.shape is None or name == self._target:
            return ir.Value(name=name, type=value.type)
        sizes = [None if axis == self.axes.get(name) else size for axis, size in enumerate(value.shape)]
        return ir.Value(name=name, type=value.type, shape=ir.Shape(sizes))

    def _joined(self, name: str, parts: list[Any]) -> Any:
        if name not in self.axes and any(part != parts[0] for part in parts[1:]):
            raise SampleError(f"the files give '{name}' different values, but a scalar is the same for every batch")
        try:
            return np.concatenate(parts, self.axes[name]) if len(parts) > 1 and name in self.axes else parts[0]
        except ValueError:
            raise SampleError(f"the files give '{name}' different shapes; pad them to one") from None

    def _fitted_target(self, arrays: Batch) -> Any:
        """A column and a vector stand for each other. Any other misfit might be broadcast, so it is refused here."""
        target, shape = arrays[TARGET], self.inputs[TARGET].shape
        if shape is None:
            return target
        if target.ndim == len(shape) + 1 and target.shape[-1] == 1:
            target = target[..., 0]
        elif target.ndim == len(shape) - 1 and shape[-1] == 1:
            target = target[..., None]
        others = [(value.shape or (), arrays[name].shape) for name, value in self.inputs.items() if name != TARGET]
        named = {str(size): given for pair in others for size, given in zip(*pair, strict=False) if is_named(size)}
        needed = [named.get(str(size), size) for size in shape]
        if self.fixed_size and TARGET in self.axes and target.ndim == len(shape):  # all batches are here at once
            needed[self.axes[TARGET]] = target.shape[self.axes[TARGET]]
        pairs = zip(target.shape, needed, strict=False)
        if target.ndim != len(shape) or any(isinstance(size, int) and size != given for given, size in pairs):
            raise SampleError(f"'{TARGET}' has shape {list(target.shape)}, but the loss needs {ir.Shape(needed)}")
        return target

    def batch_size(self, asked: int | None) -> int:
        if asked is not None and asked < 1:
            raise UsageError("--batch-size must be at least 1")
        if self.fixed_size and asked not in (None, self.fixed_size):
            raise UsageError(
                f"the model takes only batches of {self.fixed_size}; use --batch-size {self.fixed_size}, "
                "or free that axis first with `surgery fix --shape`"
            )
        return asked or self.fixed_size or _USUAL_BATCH_SIZE


def _batch_axis(value: ir.Value) -> int:
    """The first, unless the file calls another one `batch`, as that of a recurrent network may."""
    return next(
        (axis for axis, size in enumerate(value.shape or ()) if str(size).lower() in ("batch", "batch_size")), 0
    )


class Table(Protocol):
    rows: int
    notes: list[str]
    """What the user should know about it."""

    def take(self, rows: Sequence[int]) -> Batch: ...


class Arrays:
    def __init__(self, form: DataForm, arrays: Batch) -> None:
        self._arrays, self._axes = arrays, {name: axis for name, axis in form.axes.items() if arrays[name].ndim}
        counts = {name: arrays[name].shape[axis] for name, axis in self._axes.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise SampleError(f"the arrays differ in their number of rows: {listed}")
        self.rows, self.notes = max(counts.values(), default=1), list[str]()
        ids, labels = form.tokens_in(arrays), arrays.get(TARGET)
        if (
            form.loss.ignored is not None
            and not form.loss.shifts
            and labels is not None
            and np.shape(ids) == labels.shape
        ):
            counted = labels != form.loss.ignored
            if counted.any() and (labels == ids)[counted].all():
                self.notes.append(
                    "The labels equal the input, which teaches copying. For a language model, use --loss next-token."
                )

    def take(self, rows: Sequence[int]) -> Batch:
        return self._arrays | {name: self._arrays[name].take(rows, axis) for name, axis in self._axes.items()}


@dataclass
class Batches:
    form: DataForm
    table: Table
    size: int
    seed: int | None
    """`None` keeps the order of the rows."""
    parts: int = 1
    """So many batches make one step."""

    def __post_init__(self) -> None:
        self.rows = self.table.rows
        self.left_over = self.rows % self.size if self.form.fixed_size else 0
        """The rows that each epoch leaves out, because the model takes no short batch."""
        if self.rows == self.left_over:
            raise SampleError(f"the data has {self.rows} rows, which is too few for a batch of {self.size}")
        self.per_epoch = -((self.left_over - self.rows) // (self.size * self.parts))

    def after(self, steps: int) -> Iterator[list[tuple[Batch, int]]]:
        """For each step without end, its batches with their numbers of rows.

        The order follows from the seed alone, so a run can resume.
        """
        (epoch, skipped), whole = divmod(steps, self.per_epoch), self.size * self.parts
        while True:
            order = np.arange(self.rows)
            if self.seed is not None:
                np.random.default_rng([self.seed, 0, epoch]).shuffle(order)
            for index in range(skipped, self.per_epoch):
                # A target may have a column for each row, as a matrix of similarities has.
                rows = sorted(order[: self.rows - self.left_over][index * whole : (index + 1) * whole])
                parts = [rows[start : start + self.size] for start in range(0, len(rows), self.size)]
                yield [(self.table.take(part), len(part)) for part in parts]
            epoch, skipped = epoch + 1, 0
