"""The function behind `surgery edit`."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable

import onnx_ir as ir

from ..errors import UsageError
from ..files import ModelLike, Places, SampleSource, load, read_samples
from ..lora import apply_adapters, read_adapters
from ..pipeline.job import for_report
from ..pipeline.options import Options, Progress, listed
from ..pipeline.results import Port
from ..runtime import TIME_LIMIT
from ..verify import Verification
from ..words import counted
from .casts import retype as add_casts
from .checking import check_bytes, verify_edits
from .constants import make_constant
from .draft import Draft, Pairs
from .ends import choose_ends
from .naming import rename as give_names
from .positions import keep_last_position
from .result import Edited
from .weights import is_part_of, put, take_weights

logger = logging.getLogger(__name__)


def edit(
    model: ModelLike,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    expose: Iterable[str] = (),
    drop: Iterable[str] = (),
    last_position: Iterable[str] = (),
    weights: ModelLike | None = None,
    adapter: str | os.PathLike[str] | None = None,
    constants: Pairs = (),
    retype: Pairs = (),
    rename: Pairs = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    verify: bool = True,
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = TIME_LIMIT,
    progress: Progress = logger.debug,
) -> Edited:
    """Edit a copy of the model, in the order of the keywords, and verify it.

    Every name, in the samples too, is that of the model as it is given.
    """
    options, constants = Options.among(locals()), listed(constants)
    with options.runner() as runner:
        if verify:
            runner.warm_up()
        progress("Reading the model")
        places = Places(vars(options), model=model, weights=weights, adapter=adapter, constants=constants)
        draft, donor = Draft(load(model, places)), None if weights is None else load(weights, places)
        given = read_samples(options.samples, draft.document.model)
        signature = _signature(draft.document.model)
        progress("Editing")
        if adapters := adapter is not None and read_adapters(adapter):
            if donor:
                raise UsageError("--weights would undo --adapter; apply the adapter in a second edit")
            merged, beside = apply_adapters(draft.document.model, adapters)
            draft.edits.append(f"Merged {counted(merged, 'adapter')} into weights, and put {beside} beside others.")
        choose_ends(draft, listed(inputs), listed(outputs), listed(expose), listed(drop))
        keep_last_position(draft, listed(last_position))
        transfer = take_weights(draft, donor) if donor else None
        checks, source, subject = Verification(), None, "the original"
        if verify and donor and transfer:
            check_bytes(draft.document.model, donor.model, transfer.taken, checks)
            if _signature(donor.model) == signature and is_part_of(draft.document.model, donor.model):
                source, subject = donor.model, "the donor"
        make_constant(draft, constants)
        add_casts(draft, retype)
        give_names(draft, rename)
        if not draft.edits and not draft.findings:
            raise UsageError("no edit was asked for; `surgery edit --help` lists them")
        if verify:
            progress("Verifying")
            if source is None:
                source = load(model).model
                if adapters:
                    apply_adapters(source, adapters, merges=False)
                    subject = "the original with the adapters as products of their own"
                if donor and transfer:
                    put(source, donor.model, transfer.taken)
                    subject = "the original with the new weights"
                    checks.checked.append("The graphs differ, so the outputs were not compared with the donor's.")
            verify_edits(draft, source, subject, given, options.tolerance, runner, checks)
        else:
            checks.cannot_check(f"verification was turned off{', so the samples were not run' * bool(given)}.")
    return Edited(
        findings=for_report([*draft.findings, *checks.findings]),
        verdict=checks.verdict,
        checked=checks.checked,
        edits=draft.edits,
        inputs=list(map(Port.of, draft.graph.inputs)),
        outputs=list(map(Port.of, draft.graph.outputs)),
        weights=transfer,
        _document=draft.document,
        _strict=strict,
    )


def _signature(model: ir.Model) -> dict[str | None, str]:
    """Equal for models that take the same samples."""
    return {value.name: f"{value.type}{value.shape}" for value in model.graph.inputs}
