"""The public API for writing rules. `docs/reference/rulekit.md` is its manual."""

from .autodiff import backward
from .engine.adapters import adopt
from .engine.drafting.builder import Builder
from .engine.drafting.dims import Dim
from .engine.drafting.pattern import Term, Terms, pattern
from .engine.editor import made_by
from .engine.groups import Group
from .engine.likeness import Contents, operands_of, signature_of
from .engine.rule import ANY, GRAPH, MODEL, Effect, Keeps, Rule, Severity, require, rule
from .engine.sizing import Axis, namesakes
from .errors import Refusal
from .facts import (
    Atom,
    Fact,
    Revision,
    Size,
    Slot,
    atoms_in,
    axes_in,
    bounds,
    evaluate,
    exact_quotient,
    from_atom,
    is_derived,
    product,
    revision_of,
    terms_of,
)
from .files import tensor_chunks, tensor_digest, tensor_head
from .graph import (
    ancestors,
    bodies_of,
    defined_in,
    downstream,
    in_order,
    is_implied,
    is_used,
    label_of,
    nested,
    nodes_of,
    operator_of,
    origin_of,
    reachable,
    sources_of,
    traits,
    upstream,
)
from .targets import Cause, Copy, GradientFault, Objection, Placement, TargetSpec, Why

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
    "Atom",
    "Axis",
    "Builder",
    "Cause",
    "Contents",
    "Copy",
    "Dim",
    "Fact",
    "GradientFault",
    "Group",
    "Keeps",
    "Objection",
    "Placement",
    "Refusal",
    "Revision",
    "Rule",
    "Size",
    "Slot",
    "TargetSpec",
    "Term",
    "Terms",
    "Why",
    "adopt",
    "ancestors",
    "atoms_in",
    "axes_in",
    "backward",
    "bodies_of",
    "bounds",
    "defined_in",
    "downstream",
    "evaluate",
    "exact_quotient",
    "from_atom",
    "in_order",
    "is_derived",
    "is_implied",
    "is_used",
    "label_of",
    "made_by",
    "namesakes",
    "nested",
    "nodes_of",
    "operands_of",
    "operator_of",
    "origin_of",
    "pattern",
    "product",
    "reachable",
    "require",
    "revision_of",
    "rule",
    "signature_of",
    "sources_of",
    "tensor_chunks",
    "tensor_digest",
    "tensor_head",
    "terms_of",
    "traits",
    "upstream",
]
