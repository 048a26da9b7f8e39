"""`Trainer`, for people who write their own loop."""

from __future__ import annotations

import contextlib
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from ..engine import Finding
from ..errors import TrainingError, UsageError
from ..files import Document, ModelLike, Places, load, write_whole
from ..lora import Adapters, Lora, apply_adapters
from ..lora.files import encode_adapters
from ..pipeline import options
from ..pipeline.job import for_report
from ..pipeline.options import listed
from ..runtime import Runner
from ..signals import uninterrupted
from ..verify import Verdict, Verification
from ..words import some
from .checkpoints import Progress, read_checkpoint, write_checkpoint
from .checks import explain_not_finite
from .data import Arrays, Batch
from .draws import POOL, pool
from .embedded import OwnTraining, trains_itself
from .losses.catalogue import LossChoice
from .losses.form import TARGET
from .objective import build_objective
from .optimizers import STEP, TOTAL_STEPS, Optimizer
from .program import SHARE, build_program
from .session import Session
from .weights import store

logger = logging.getLogger(__name__)


class Trainer:
    """Holds a model's weights and its optimizer's state in the runtime. Use it in a `with` block, or `close` it.

    The further keywords set the optimizer: `optimizer`, `lr`, `momentum`, `betas`, `eps`, `weight_decay`, `clip`,
    `warmup`, `decay`, `accumulate`, and `steps` for where the decay ends. With `lora` and `lora_alpha` it moves only
    adapters. Without `loss`, a model that has a training algorithm of its own runs that.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        loss: Any = None,
        prediction: str | None = None,
        ignore_label: int = -100,
        class_axis: int | None = None,
        train: Iterable[str] = (),
        freeze: Iterable[str] = (),
        seed: int = 0,
        initialize: bool = True,
        verify: bool = True,
        device: str = "auto",
        threads: int = 0,
        ops_libraries: Iterable[str | os.PathLike[str]] = (),
        progress: options.Progress = logger.debug,
        **optimizer: Any,
    ) -> None:
        lora = Lora.asked(optimizer.pop("lora", None), optimizer.pop("lora_alpha", None), seed)
        self._parts = optimizer.pop("accumulate", 1)
        if seed < 0:
            raise UsageError("--seed must be zero or more")
        if self._parts < 1:
            raise UsageError("--accumulate must be at least 1")
        self._adapters: Adapters | None = None
        choice, method = LossChoice(loss, prediction, ignore_label, class_axis), Optimizer(**optimizer)
        self._seed, self._is_check_due, self._verification = seed, verify, Verification()
        self._progress = Progress(
            settings={"loss": str(choice), "seed": seed, **asdict(method), "betas": [*method.betas]}
        )
        with contextlib.ExitStack() as stack:
            self._runner = stack.enter_context(Runner(libraries=listed(ops_libraries)))
            self._session = Session(self._runner, device, threads)
            stack.callback(self._session.close)
            progress("Reading the model")
            self._document = load(model, Places(locals()))
            progress("Differentiating")
            document, globs = self._document, (listed(train), listed(freeze))
            if trains_itself(document, choice, [method != Optimizer(), *globs, lora, self._parts > 1]):
                self._program = OwnTraining(document, self._runner, initialize).program()
            else:
                objective = build_objective(document.model, self._runner, choice, *globs, lora=lora)
                self._program = build_program(objective, method, self._runner, self._parts > 1)
                self._adapters = objective.adapters
                self._progress.settings |= {"lora_alpha": lora.alpha} if lora else {}
            progress("Loading on onnxruntime")
            self._session.load(self._program)
            self._resources = stack.pop_all()
        self._form = self._program.form
        self._draws = any(value.name == POOL for stage in self._program.stages for value in stage.graph.inputs)
        if not verify:
            self._verification.cannot_check("the check of the gradient was turned off.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the runtime, and with it the weights that were not saved."""
        self._resources.close()

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """The weights that are trained, and their shapes."""
        return {parameter.name: parameter.shape for parameter in self._program.parameters}

    @property
    def findings(self) -> list[Finding]:
        return for_report([*self._program.findings, *self._verification.findings])

    @property
    def steps(self) -> int:
        """How many have been taken, including those of a checkpoint."""
        return self._progress.steps

    def step(self, batch: Mapping[str, Any]) -> float:
        """Train on one batch, and return its loss before the update. After a `TrainingError` nothing has changed."""
        table = Arrays(self._form, whole := self._form.read(batch))
        parts = np.array_split(range(table.rows), min(self._parts, max(table.rows, 1)))
        return self._step([(table.take(list(rows)), len(rows)) for rows in parts] if self._parts > 1 else [(whole, 1)])

    def _step(self, batches: Sequence[tuple[Batch, int]]) -> float:
        """Each batch comes with its number of rows, and counts by its terms of the loss."""
        counts = [self._form.loss.count(batch[TARGET]) if TARGET in batch else None for batch, _ in batches]
        terms = np.array([rows if count is None else count for count, (_, rows) in zip(counts, batches, strict=True)])
        shares = terms / terms.sum() if terms.any() else np.full(len(terms), 1 / len(terms))
        if self._parts > 1:
            self._session.carry(starts=True)
        known = None
        if self._is_check_due and self._program.gradients:
            first = self._compute(0, feed := self._with_draws(batches[int(shares.argmax())][0]))
            self._check(feed)
            known = first if self._parts == 1 else None  # the check leaves its gradient in the runtime
        with uninterrupted():
            loss = 0.0
            for part, (share, (batch, _)) in enumerate(zip(shares, batches, strict=True)):
                if part:
                    self._session.carry()
                feed = self._with_draws(batch, part, share)
                loss += float(share) * (self._compute(0, feed) if known is None else known)
            self._session.commit()
            for stage in range(1, len(self._program.stages)):
                self._compute(stage, feed)
                self._session.commit()
            self._progress.steps += 1
            self._progress.losses.append(loss)
        return loss

    def _with_draws(self, batch: Batch, part: int = 0, share: float = 1.0) -> Batch:
        draws = {POOL: pool(self._seed, self.steps * self._parts + part)} if self._draws else {}
        return batch | draws | ({SHARE: np.array(share)} if self._parts > 1 else {})

    def _compute(self, stage: int, feed: Batch) -> float:
        loss, norm = self._session.compute(stage, feed)
        if not (math.isfinite(loss) and math.isfinite(norm)):
            model = self._program.stages[stage]
            names = [value.name or "" for value in model.graph.inputs]
            given = {name: feed[name] if name in feed else self._session.get(name) for name in names}
            raise TrainingError(explain_not_finite(model, given, self._runner, self.steps + 1, loss))
        return loss

    def _check(self, feed: Batch) -> None:
        self._verification = self._session.check_gradient(feed)
        if self._verification.verdict is Verdict.FAILED:
            raise TrainingError(self._verification.findings[0].message)
        self._is_check_due = False

    def evaluate(self, batch: Mapping[str, Any]) -> float:
        """The loss on a batch, with dropout off. Nothing changes."""
        return self._session.evaluate(self._with_draws(self._form.read(batch)))

    @property
    def model(self) -> Any:
        """The model that was given, of the same kind, with the weights as they are now."""
        return self._stored().export()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model that was given, with the weights as they are now."""
        self._stored().save(path)

    def save_adapter(self, path: str | os.PathLike[str]) -> None:
        """Write the adapters of `lora` alone, as safetensors."""
        if not self._adapters:
            raise UsageError("--adapter needs --lora")
        self._document.places.require_file(path, "--adapter")
        write_whole(Path(path), encode_adapters(self._trained(self._adapters)))

    def _trained(self, first: Adapters) -> Adapters:
        now = {name: self._session.get(name) for name in first.tensors if name in self._program.gradients}
        return replace(first, tensors={**first.tensors, **now})

    def _stored(self) -> Document:
        if self._adapters:
            apply_adapters(adapted := self._document.model.clone(), self._trained(self._adapters))
            return self._document.with_model(adapted)
        store(self._document, self._program.parameters, self._program.state, self._session.get)
        return self._document

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        self._document.places.claim_checkpoint(path)
        write_checkpoint(Path(path), {name: self._session.get(name) for name in self._program.state}, self._progress)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Go on from a checkpoint, or from the state of a step that `grad` wrote. The settings stay this trainer's."""
        self._resume(Path(path))
        self._document.places.add(resume=path)

    def _resume(self, path: Path) -> list[str]:
        """Returns the settings that differ from the checkpoint's."""
        state, saved = read_checkpoint(path)
        wanted = {name: _form_of(held) for name, held in self._program.state.items() if name != TOTAL_STEPS}
        state.pop(TOTAL_STEPS, None)
        if misfits := [
            name for name in wanted | state if name not in state or wanted.get(name) != _form_of(state[name])
        ]:
            raise UsageError(
                f"{path} is from another model, optimizer or choice of weights: they differ in {some(misfits)}"
            )
        with uninterrupted():
            for name, array in state.items():
                self._session.put(name, array)
        now, saved.steps = self._progress.settings, int(state.get(STEP, saved.steps))
        differences = [f"{key} was {was}" for key, was in saved.settings.items() if now.get(key, was) != was]
        self._progress, saved.settings = saved, now
        return differences

    def _end_decay_at(self, steps: int) -> None:
        if TOTAL_STEPS in self._program.state:
            self._session.put(TOTAL_STEPS, np.array(steps, np.int64))
            self._progress.settings["steps"] = steps


def _form_of(held: Any) -> tuple[Any, ...]:
    dtype = held.dtype.numpy() if isinstance(held.dtype, ir.DataType) else np.dtype(held.dtype)
    return dtype, *held.shape
