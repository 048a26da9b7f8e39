"""Runs models before and after, independently of the rules, and says what it ran."""

from .diagnosis.failures import explain
from .diagnosis.not_finite import where_not_finite
from .difference import Tolerance
from .excess import excess_of
from .inputs.generation import generate
from .models import compare_models
from .optimizer.inquiry import Inquiry
from .reference import Reference, ReferenceLike
from .sample_set import SampleSet
from .sizes.evidence import Evidence, answers_at_several_sizes
from .sizes.readings import settle_unverified
from .snapshot import Seeds, Snapshot
from .steps.verifier import StepVerifier, WrongStep
from .verdict import Verdict, Verification
