"""The function behind `surgery train`."""

from __future__ import annotations

import functools
import itertools
import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..commands import page_at
from ..engine import Finding, Severity
from ..errors import TrainingError, UsageError
from ..files import ModelLike, Places
from ..pipeline.job import for_report
from ..pipeline.options import Progress
from ..pipeline.results import Trained, Training
from ..text.encoding import TextReader
from ..text.tables import is_text
from ..words import some
from .data import Arrays, Batch, Batches, Data, Table
from .objective import TRAINING
from .program import trained_of
from .texts import Texts
from .trainer import Trainer
from .weights import spoiled

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Update:
    """Where a run is, for a progress bar. The first has no loss."""

    step: int
    steps: int
    loss: float | None
    validation_loss: float | None
    trained: list[Trained]


def train(
    model: ModelLike,
    data: Data | None = None,
    *,
    validation: Data | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    checkpoint: PathLike | None = None,
    checkpoint_every: int | None = None,
    checkpoint_on_interrupt: PathLike | None = None,
    resume: PathLike | None = None,
    strict: bool = False,
    report: PathLike | None = None,
    progress: Progress = logger.debug,
    on_step: Callable[[Update], None] = lambda update: None,
    **options: Any,
) -> Training:
    """Train for `steps` in all, or for `epochs`; by default for one epoch.

    The further keywords are `tokenizer` and `max_length` for text, `adapter` for a path, and those of `Trainer`.
    Validation and checkpoints come after each epoch and at the end. Ctrl-C ends the run early, with the work so far.
    """
    _require_sense(data, steps, epochs, checkpoint, checkpoint_every)
    tokenizer, max_length, adapter = (options.pop(name, None) for name in ("tokenizer", "max_length", "adapter"))
    places = Places(locals(), **options)
    page = page_at(report, [model], progress, places)
    if (saved_to := checkpoint if checkpoint is not None else checkpoint_on_interrupt) is not None:
        places.claim_checkpoint(saved_to)
    if adapter is not None:
        if not options.get("lora"):
            raise UsageError("--adapter needs --lora")
        places.require_file(adapter, "--adapter")
    if (tokenizer, max_length) != (None, None) and not (is_text(data) or is_text(validation)):
        raise UsageError("--tokenizer and --max-length are for text: a .jsonl, .csv or .tsv file")
    if options.get("decay", "none") != "none":
        options["steps"] = 0  # until the data tells
    with Trainer(model, progress=progress, **options) as trainer:
        trainer._document.places.adopt(places)
        document = trainer._document
        reader = functools.cache(lambda: TextReader(document.model, tokenizer, document.folder, max_length))
        run = _Run(trainer, checkpoint, on_step, reader)
        progress("Reading the data")
        if data is not None:
            run.plan(data, validation, batch_size, shuffle, steps, epochs, checkpoint_every)
        if resume is not None and (differences := trainer._resume(Path(resume))):
            run.report(f"The run does not resume exactly, since {', '.join(differences)} in {resume}.")
        try:
            run.go()
        except TrainingError as error:
            run.report(str(error), Severity.ERROR)
        except KeyboardInterrupt:
            if not trainer._session.close.alive:  # a second Ctrl-C did not wait for the step
                raise
            run.is_interrupted, run.checkpoint = True, checkpoint or checkpoint_on_interrupt
            run.report(f"Interrupted after step {trainer.steps} of {run.total}.")
        progress("Collecting the weights")
        run.save()
        training = run.result(strict)
        if adapter is not None and training.ok:
            trainer.save_adapter(adapter)
    if page:
        page.of_train(training)
    return training


def _require_sense(
    data: Data | None, steps: int | None, epochs: int | None, checkpoint: PathLike | None, every: int | None
) -> None:
    complaints = {
        "give --steps or --epochs, not both": steps is None or epochs is None,
        "--steps and --epochs must be zero or more": min(steps or 0, epochs or 0) >= 0,
        "give the training data with --data": data is not None or steps == 0,
        "--checkpoint-every needs --checkpoint, and a number from 1": every is None or (checkpoint and every >= 1),
    }
    if complaint := next((text for text, holds in complaints.items() if not holds), None):
        raise UsageError(complaint)


class _Run:
    def __init__(
        self,
        trainer: Trainer,
        checkpoint: PathLike | None,
        on_step: Callable[[Update], None],
        reader: Callable[[], TextReader],
    ) -> None:
        self._reader = reader
        self._trainer, self.checkpoint, self._on_step = trainer, checkpoint, on_step
        self._findings: list[Finding] = []
        self._trained = trained_of(trainer._program.parameters)
        self._saved_at: int | None = None
        self.total, self.is_interrupted = 0, False

    def report(self, message: str, severity: Severity = Severity.WARNING) -> None:
        self._findings.append(Finding(TRAINING, severity, "", message))

    def plan(
        self,
        data: Data,
        validation: Data | None,
        size: int | None,
        shuffle: bool,
        steps: int | None,
        epochs: int | None,
        every: int | None,
    ) -> None:
        trainer, form = self._trainer, self._trainer._form
        size = form.batch_size(size)
        self._batches = batches = Batches(
            form, self._table(data), size, trainer._seed if shuffle else None, trainer._parts
        )
        self._validation = None if validation is None else Batches(form, self._table(validation), size, None)
        self.total = batches.per_epoch * (1 if epochs is None else epochs) if steps is None else steps
        self._every = every or batches.per_epoch
        trainer._end_decay_at(self.total)
        trainer._progress.settings |= {"batch_size": size * trainer._parts, "shuffle": shuffle, "rows": batches.rows}
        if left := batches.left_over:
            self.report(
                f"The model takes only batches of {size}, so each epoch leaves out {left} of {batches.rows} rows."
            )

    def _table(self, data: Data) -> Table:
        form = self._trainer._form
        if isinstance(data, str | os.PathLike) and is_text(data):
            table: Table = Texts(self._reader(), data, form)
            if classes := ", ".join(f"{word} is {number}" for word, number in self._reader().classes.items()):
                self.report(f"Of the labels, {classes}.", Severity.INFO)
        else:
            table = Arrays(form, form.read(data))
        for note in table.notes:
            self.report(note)
        return table

    def go(self) -> None:
        trainer = self._trainer
        if trainer.steps >= self.total:
            if self.total:
                self.report(
                    f"No step was taken: the checkpoint is at step {trainer.steps}, and the run has {self.total}."
                )
            return
        self._tell(None)
        for batches in itertools.islice(self._batches.after(trainer.steps), self.total - trainer.steps):
            loss = trainer._step(batches)
            if self._validation and (trainer.steps % self._batches.per_epoch == 0 or trainer.steps == self.total):
                self._validate(self._validation)
            if trainer.steps % self._every == 0:
                self.save()
            self._tell(loss)
        self._try_last_update(batches[-1][0])

    def _try_last_update(self, batch: Batch) -> None:
        """Every other update is tried by the step after it."""
        loss, _ = self._trainer._session.compute(0, self._trainer._with_draws(batch))
        if not math.isfinite(loss):
            self.report(f"After the last step, the loss on its batch is {loss}. Try a lower --lr.")

    def _validate(self, batches: Batches) -> None:
        """Records the mean of the batches' losses, weighted by their rows."""
        trainer, epoch = self._trainer, itertools.islice(batches.after(0), batches.per_epoch)
        loss = sum(trainer.evaluate(batch) * rows for ((batch, rows),) in epoch) / (batches.rows - batches.left_over)
        if math.isfinite(loss):
            trainer._progress.validation_losses.append((trainer.steps, loss))
        else:
            self.report(f"A validation loss was {loss}, and is left out. Look for such numbers in the validation data.")

    def _tell(self, loss: float | None) -> None:
        trainer = self._trainer
        validated = next((loss for _, loss in reversed(trainer._progress.validation_losses)), None)
        self._on_step(Update(trainer.steps, self.total, loss, validated, self._trained))

    def save(self) -> None:
        if self.checkpoint is not None and self._saved_at != self._trainer.steps:
            self._trainer.save_checkpoint(self.checkpoint)
            self._saved_at = self._trainer.steps

    def result(self, strict: bool) -> Training:
        trainer = self._trainer
        verification, document = trainer._verification, trainer._stored()
        if names := spoiled(document, trainer._program.state):
            self.report(f"Training left numbers that are not finite in {some(names)}.", Severity.ERROR)
        if trainer._is_check_due and not verification.findings:
            verification.cannot_check("no gradient was checked.")
        return Training(
            findings=for_report(dict.fromkeys([*self._findings, *trainer.findings])),
            verdict=verification.verdict,
            checked=verification.checked,
            trained=self._trained,
            frozen=trainer._program.frozen,
            steps=trainer.steps,
            losses=trainer._progress.losses,
            validation_losses=[(step, loss) for step, loss in trainer._progress.validation_losses],
            device=trainer._session.device,
            interrupted=self.is_interrupted,
            checkpoint=None if self.checkpoint is None else str(self.checkpoint),
            _document=document,
            _strict=strict,
        )
