"""The public API for writing rules. `docs/writing-rules.md` is its manual."""

from .engine.builder import Builder
from .engine.rule import ANY, GRAPH, Effect, Keeps, Refusal, Rule, Severity, require, rule
from .engine.walk import bodies_of, in_order, is_used, operator_of, sources_of
from .facts import Fact, Size, bounds, product
from .files import tensor_digest, tensor_head

EXACT, ROUNDING, NARROWING, CORRECTIVE = Effect.EXACT, Effect.ROUNDING, Effect.NARROWING, Effect.CORRECTIVE
ERROR, WARNING, INFO = Severity.ERROR, Severity.WARNING, Severity.INFO

__all__ = [
    "ANY",
    "CORRECTIVE",
    "ERROR",
    "EXACT",
    "GRAPH",
    "INFO",
    "NARROWING",
    "ROUNDING",
    "WARNING",
    "Builder",
    "Fact",
    "Keeps",
    "Refusal",
    "Rule",
    "Size",
    "bodies_of",
    "bounds",
    "in_order",
    "is_used",
    "operator_of",
    "product",
    "require",
    "rule",
    "sources_of",
    "tensor_digest",
    "tensor_head",
]
