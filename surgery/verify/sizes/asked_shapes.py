"""A result that takes no input of the shapes that the user asked for is of no use."""

from __future__ import annotations

from ...runtime import Backend
from ..baseline import Baseline
from ..sample_set import SampleSet
from ..snapshot import Snapshot
from ..verdict import Verification
from .probing import failing_node


def fail_if_it_never_runs(final: Snapshot, original: Snapshot, samples: SampleSet, verification: Verification) -> bool:
    """A model that the runtime did not load before either, as for a custom operator, is reported as that."""
    if samples.no_inputs or (final.load_failure and original.load_failure):
        return False
    runs = Baseline(final, samples.rounds(), Backend.PLAIN, samples.tolerance)
    if runs.samples or runs.is_out_of_time or not runs.failures:
        return False
    _, failure = runs.failures[0]
    verification.fail(
        f"The result {'does not load' if failure.at_load else 'runs on no input'} with the shapes that were asked for: "
        f"{failure.reason.rstrip('.')}. Export the model at such a size, "
        "or give --samples if it needs particular values.",
        failing_node(failure),
    )
    return True
