"""Runs models before and after, independently of the rules, and says what it ran."""

import importlib
from typing import TYPE_CHECKING, Any

from .difference import Tolerance
from .verdict import Verdict, Verification

if TYPE_CHECKING:
    from .diagnosis.failures import explain
    from .diagnosis.not_finite import where_not_finite
    from .excess import excess_of
    from .inputs.generation import generate
    from .inputs.plans import Floats
    from .models import compare_models
    from .optimizer.inquiry import Inquiry
    from .reference import Reference, ReferenceLike
    from .sample_set import SampleSet
    from .sizes.evidence import Evidence, answers_at_several_sizes
    from .sizes.readings import settle_unverified
    from .snapshot import Seeds, Snapshot
    from .steps.verifier import StepVerifier, WrongStep
    from .taps import peaks_of

_HOMES = {
    "diagnosis.failures": ["explain"],
    "diagnosis.not_finite": ["where_not_finite"],
    "excess": ["excess_of"],
    "inputs.generation": ["generate"],
    "inputs.plans": ["Floats"],
    "models": ["compare_models"],
    "optimizer.inquiry": ["Inquiry"],
    "reference": ["Reference", "ReferenceLike"],
    "sample_set": ["SampleSet"],
    "sizes.evidence": ["Evidence", "answers_at_several_sizes"],
    "sizes.readings": ["settle_unverified"],
    "snapshot": ["Seeds", "Snapshot"],
    "steps.verifier": ["StepVerifier", "WrongStep"],
    "taps": ["peaks_of"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Each is imported on first use, so that --no-verify starts sooner."""
        if not (home := next((home for home, names in _HOMES.items() if name in names), None)):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
