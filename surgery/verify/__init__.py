"""Runs models before and after, independently of the rules, and says what it ran."""

from .bench import Bench, Verdict, Verification
from .difference import Tolerance
from .gpu import check_on_gpu
from .models import compare_models
from .readings import settle_unverified
from .steps import StepVerifier

__all__ = [
    "Bench",
    "StepVerifier",
    "Tolerance",
    "Verdict",
    "Verification",
    "check_on_gpu",
    "compare_models",
    "settle_unverified",
]
