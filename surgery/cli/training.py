"""What `train`, `grad` and `artifacts` show."""

from __future__ import annotations

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..pipeline.results import Artifacts, Gradients, Restored, Trained, Training, state_path
from ..training import Update
from ..words import counted, some
from .lines import Indented, Lines, Table, text
from .summary import of_product
from .terminal import Terminal

_ROWS = 24
_SECONDS_BETWEEN_LINES = 10  # in a log, which has no bar


class Bar:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._logged_at = terminal, time.monotonic()
        self._bar = Progress(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}"))

    def __call__(self, update: Update) -> None:
        if update.loss is None:
            self._terminal.note(of_trained(update.trained))
            self._task = self._bar.add_task("checking the gradient", total=update.steps, completed=update.step)
            self._terminal.display(self._bar.get_renderable())
            return
        losses = f"loss {update.loss:.4g}"
        losses += "" if update.validation_loss is None else f", validation {update.validation_loss:.4g}"
        self._bar.update(self._task, completed=update.step, description=losses)
        is_shown = self._terminal.display(self._bar.get_renderable())
        if not is_shown and time.monotonic() > self._logged_at + _SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            self._terminal.note([text(f"Step {update.step} of {update.steps}: {losses}")])


def of_trained(trained: Sequence[Trained]) -> Lines:
    """Layers that differ only in their numbers share a row."""
    groups: defaultdict[str, list[Trained]] = defaultdict(list)
    for weight in trained:
        groups[re.sub(r"(?<=[./_])\d+(?=[./_]|$)", "*", weight.label)].append(weight)
    size = sum(math.prod(weight.shape) for weight in trained)
    yield text(f"Training {counted(len(trained), 'tensor')} with {size:,} numbers:", "bold")
    rows = (
        (
            text(str(len(alike)), "bold"),
            text(pattern if alike[1:] else alike[0].label, "cyan"),
            text(_shapes(alike), "dim"),
        )
        for pattern, alike in list(groups.items())[:_ROWS]
    )
    yield Indented(Table(rows))
    if len(groups) > _ROWS:
        yield Indented(text(f"and {len(groups) - _ROWS} more kinds; --json lists all", "dim"))


def _shapes(weights: Sequence[Trained]) -> str:
    return some([str(list(shape)) for shape in dict.fromkeys(weight.shape for weight in weights)])


def _frozen(frozen: Mapping[str, str]) -> Lines:
    if frozen:
        yield text("Frozen: " + ", ".join(f"{count} ({why})" for why, count in Counter(frozen.values()).items()))


def of_training(training: Training, written: str | None) -> Lines:
    yield from _frozen(training.frozen)
    ends = [*training.losses[:1], *training.losses[1:][-1:]]
    course = f": loss {' -> '.join(f'{loss:.4g}' for loss in ends)}" if ends else ""
    yield text(f"{counted(training.steps, 'step')} on {training.device}{course}", "bold")
    if training.validation_losses:
        yield text("Validation loss: " + ", ".join(f"{loss:.4g}" for _, loss in training.validation_losses[-8:]))
    yield from of_product(training, written)
    if training.checkpoint:
        yield text(f"To go on, add --resume {training.checkpoint}")


def of_gradients(gradients: Gradients, written: str | None) -> Lines:
    yield from of_trained(gradients.trained)
    yield from _frozen(gradients.frozen)
    yield from of_product(gradients, written)
    if written and gradients.state is not None:
        yield text(f"Wrote {state_path(written)}")


def of_artifacts(product: Artifacts | Restored, written: str | None) -> Lines:
    if isinstance(product, Restored):
        renamed = [f"{source} -> {name}" for name, source in product.restored.items() if name != source]
        yield text(f"Took {counted(len(product.restored), 'tensor')} from the checkpoint.", "bold")
        if renamed:
            yield Indented(text(some(renamed), "dim"))
    else:
        yield from of_trained(product.trained)
        yield from _frozen(product.frozen)
        yield text(f"The Module takes, in this order: {', '.join(product.inputs)}")
    yield from of_product(product, written)
