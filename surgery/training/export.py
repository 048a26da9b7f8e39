"""The function behind `surgery grad`."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..autodiff.graph_builder import GraphBuilder
from ..errors import TrainingError, UsageError
from ..files import ModelLike, Places, load
from ..lora import Lora
from ..pipeline import options
from ..pipeline.job import for_report
from ..pipeline.options import listed
from ..pipeline.results import Gradients
from ..runtime import Runner
from ..verify import Verification
from ..workers import GRADIENT, NEXT
from .checkpoints import Progress, encode_checkpoint
from .data import Data
from .draws import POOL, draw_from_pool, pool
from .embedded import OwnTraining, trains_itself
from .losses.catalogue import LossChoice
from .objective import Objective, build_objective
from .optimizers import Optimizer
from .program import NORM, Program, add_update, differentiate, inputs_for, optimizer_state, trained_of
from .session import Session

logger = logging.getLogger(__name__)


def grad(
    model: ModelLike,
    *,
    loss: Any = None,
    prediction: str | None = None,
    ignore_label: int = -100,
    class_axis: int | None = None,
    train: Iterable[str] = (),
    freeze: Iterable[str] = (),
    samples: Data | None = None,
    verify: bool = True,
    strict: bool = False,
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    progress: options.Progress = logger.debug,
    **optimizer: Any,
) -> Gradients:
    """The loss and its gradients as a model of standard operators; with `optimizer`, a whole training step.

    The further keywords are `lora`, `lora_alpha`, `initialize` and those of the optimizer, as for `Trainer`. `samples`
    is a batch on which to check the gradient. Without `loss`, a model's own training algorithm becomes the step.
    """
    lora = Lora.asked(optimizer.pop("lora", None), optimizer.pop("lora_alpha", None))
    initialize = optimizer.pop("initialize", True)
    if optimizer and "optimizer" not in optimizer:
        raise UsageError(f"--{next(iter(optimizer)).replace('_', '-')} needs --optimizer")
    method, globs = Optimizer(**optimizer) if optimizer else None, (listed(train), listed(freeze))
    with Runner(libraries=listed(ops_libraries)) as runner:
        progress("Differentiating")
        document, choice = load(model, Places(locals())), LossChoice(loss, prediction, ignore_label, class_axis)
        is_own = trains_itself(document, choice, [method, *globs, lora])
        if own := OwnTraining(document, runner, initialize) if is_own else None:
            objective, builder, weights = own.objective, own.objective.builder, list(own.gradients)
        else:
            objective = build_objective(document.model, runner, choice, *globs, lora=lora)
            weights = differentiate(objective, builder := objective.builder.fork())
        verification, state = Verification(), None
        if verify and weights:
            progress("Checking the gradient")
            verification = _verify(objective, builder, weights, samples, runner)
        else:
            verification.cannot_check(
                "it has no Gradient node." if verify else "the check of the gradient was turned off."
            )
        if own:
            builder, state = own.as_one_step(), {name: np.array(held.numpy()) for name, held in own.state.items()}
        elif method:
            state = _add_step(builder, method, weights)
        else:
            builder.keep_outputs("gradients", lambda name: name != NORM)
            builder.store(builder.fed, overridable=True)
        builder.tidy()
        builder.declare_like_inputs(GRADIENT, NEXT)
    return Gradients(
        findings=for_report([*objective.findings, *verification.findings]),
        verdict=verification.verdict,
        checked=verification.checked,
        trained=trained_of(objective.parameters),
        frozen=objective.frozen,
        state=state,
        _encode_state=lambda state: encode_checkpoint(state, Progress()),
        _document=document.with_model(builder.model),
        _strict=strict,
    )


def _add_step(builder: GraphBuilder, method: Optimizer, weights: list[str]) -> dict[str, Any]:
    """Returns the initial state: every input that the step renews."""
    slots = optimizer_state(method, weights, builder.fed)
    add_update(builder, method, weights, inputs_for(slots))
    builder.store([name for name in builder.fed if name + NEXT not in builder.outputs])
    inputs = builder.inputs
    return {name: np.array(held.numpy()) for name, held in {**builder.fed, **slots}.items() if name in inputs}


def _verify(
    objective: Objective, builder: GraphBuilder, weights: list[str], given: Data | None, runner: Runner
) -> Verification:
    """On a copy of the graph that draws the same random numbers on every run."""
    draw_from_pool(probe := builder.fork())
    gradients, verification = {name: name + GRADIENT for name in weights}, Verification()
    batches = objective.batches(given)
    if (first := next(batches, None)) is None:
        verification.cannot_check(f"{objective.no_batches}. Give --samples with a batch that works.")
        return verification
    with contextlib.closing(Session(runner, "cpu", 0, is_limited=True)) as session:
        session.load(Program([probe.model], [], builder.fed, [], gradients, lambda: probe.model, objective.form))
        for batch in itertools.chain([first], batches):
            feed = batch | {POOL: pool(0, 0)}
            try:
                if np.isfinite(session.compute(0, feed)).all():
                    return session.check_gradient(feed)
                reason = "the loss or its gradient is not finite"
            except TrainingError as error:
                reason = str(error)
                if not session.is_open:
                    break
    (verification.fail if given else verification.cannot_check)(f"{reason}. Give --samples with a batch that works.")
    return verification
