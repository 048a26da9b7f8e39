"""Runs models before and after, independently of the rules, and says what it ran."""

from .bench import Bench, Verdict, Verification
from .diagnosis import where_not_finite
from .difference import Tolerance
from .excess import excess_of
from .gpu import check_on_gpu, has_working_gpu
from .inputs import generate
from .models import compare_models
from .readings import settle_unverified
from .steps import StepVerifier, WrongStep

__all__ = [
    "Bench",
    "StepVerifier",
    "Tolerance",
    "Verdict",
    "Verification",
    "WrongStep",
    "check_on_gpu",
    "compare_models",
    "excess_of",
    "generate",
    "has_working_gpu",
    "settle_unverified",
    "where_not_finite",
]
