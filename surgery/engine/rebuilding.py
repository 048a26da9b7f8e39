"""Changes to a model that are no rewrites, since it then takes, stores or gives other things."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from ..errors import ModelError, Refusal, SurgeryError
from .drafting.interface import InterfaceBuilder
from .driver import Engine
from .editor import Editor


@contextlib.contextmanager
def rebuilding(
    model: ir.Model, stamp: str, engine: Engine | None = None, failure: type[SurgeryError] = ModelError
) -> Iterator[InterfaceBuilder]:
    """Carry out all that the block plans, or raise `failure` and leave the model as it was. No trace records it.

    `engine` is a new one for this model. It lends its runtime and its kept values, and is out of date afterwards.
    """
    op = InterfaceBuilder(model, engine._op if engine else None)
    try:
        yield op
        if plans := list(op._plans.values()):
            (engine._editor if engine else Editor(model, ())).carry_out(plans, None, stamp, must_change=False)
            op._move_on()
    except Refusal as refusal:
        raise failure(f"cannot build the {stamp}: {refusal}") from refusal
    finally:
        op._discard()
