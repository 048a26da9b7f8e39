"""The public API for writing rules. `docs/writing-rules.md` is its manual."""

from .engine.builder import Builder
from .engine.rule import ANY, GRAPH, MODEL, Effect, Keeps, Refusal, Rule, Severity, require, rule
from .engine.walk import bodies_of, in_order, is_used, label_of, nested, nodes_of, operator_of, sources_of
from .facts import Fact, Size, bounds, product
from .files import tensor_digest, tensor_head
from .targets import Cause, Objection, Revision, revision_of

EXACT, ROUNDING, NARROWING, CORRECTIVE = Effect.EXACT, Effect.ROUNDING, Effect.NARROWING, Effect.CORRECTIVE
ERROR, WARNING, INFO = Severity.ERROR, Severity.WARNING, Severity.INFO

__all__ = [
    "ANY",
    "CORRECTIVE",
    "ERROR",
    "EXACT",
    "GRAPH",
    "INFO",
    "MODEL",
    "NARROWING",
    "ROUNDING",
    "WARNING",
    "Builder",
    "Cause",
    "Fact",
    "Keeps",
    "Objection",
    "Refusal",
    "Revision",
    "Rule",
    "Size",
    "bodies_of",
    "bounds",
    "in_order",
    "is_used",
    "label_of",
    "nested",
    "nodes_of",
    "operator_of",
    "product",
    "require",
    "revision_of",
    "rule",
    "sources_of",
    "tensor_digest",
    "tensor_head",
]
