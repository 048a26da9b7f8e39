"""Runs models before and after, independently of the rules, and says what it ran."""

from .diagnosis.not_finite import where_not_finite
from .difference import Tolerance
from .excess import excess_of
from .inputs.generation import generate
from .models import compare_models
from .sample_set import SampleSet
from .steps.readings import settle_unverified
from .steps.verifier import StepVerifier, WrongStep
from .verdict import Verdict, Verification
