"""The decompositions of each operator, and the choice among them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import ANY, EXACT, ROUNDING, Builder, Refusal, ancestors, operator_of, require, sources_of

from ..common.nodes import operand
from .parts import widened

Outputs = ir.Value | Sequence[ir.Value | None]
Decomposition = Callable[[ir.Node, Builder], Outputs]
"""Drafts what stands for a node's outputs. It must refuse every node for which it would be wrong."""
Formula = Callable[[ir.Node, Builder, ir.Value], ir.Value]
Accept = Callable[[ir.Node, Builder], object]
"""Whether a drafted node will do. It may also refuse, to give a better reason."""
Needs = str | tuple[str, ...]
"""What a decomposition serves. A new target may add a word of its own, and a rule may ask for `ANY`."""

GENERAL = "general"
"""Any target that lacks the operator."""
TYPE = "type"
"""A target that has the operator, but no kernel for this type."""
CUDA = "cuda"
"""Its operators have CUDA kernels."""
GRADIENT = "gradient"
"""onnxruntime-training differentiates its operators, and gets the gradient right at every point."""


class Candidate(NamedTuple):
    draft: Decomposition
    effect: str
    serves: frozenset[str]


_CANDIDATES: dict[str, list[Candidate]] = {}


def decomposition(*operators: str, effect: str, serves: Needs = GENERAL) -> Callable[[Decomposition], Decomposition]:
    """Declare a decomposition of these operators. Exact ones are tried first, and else the first that is declared."""

    def declare(draft: Decomposition) -> Decomposition:
        for operator in operators:
            _CANDIDATES.setdefault(operator, []).append(Candidate(draft, effect, _as_set(serves)))
            _CANDIDATES[operator].sort(key=lambda each: each.effect != EXACT)
        return draft

    return declare


def formula(*operators: str, serves: Needs = GENERAL) -> Callable[[Formula], Decomposition]:
    """Declare a decomposition for floats. It gets the first input in at least 32 bits, and its result is cast back."""

    def declare(compute: Formula) -> Decomposition:
        def draft(node: ir.Node, op: Builder) -> Outputs:
            x = operand(node)
            require(op.dtype(x).is_floating_point(), "its input is not a float")
            return op.cast(compute(node, op, widened(op, x)), op.dtype(x))

        return decomposition(*operators, effect=ROUNDING, serves=serves)(draft)

    return declare


def _as_set(needs: Needs) -> frozenset[str]:
    return frozenset([needs] if isinstance(needs, str) else needs)


def candidates(operator: str, serves: Needs = ANY, effect: str | None = None) -> list[Candidate]:
    """The operator's decompositions that serve one of these needs, and have this effect if one is given."""
    found = (each for each in _CANDIDATES.get(operator, ()) if effect in (None, each.effect))
    return [each for each in found if serves == ANY or each.serves & _as_set(serves)]


def decomposable(serves: Needs = ANY, effect: str | None = None) -> list[str]:
    """The operators that have such a candidate: the roots of a rule that calls `decompose`."""
    return sorted(operator for operator in _CANDIDATES if candidates(operator, serves, effect))


def decompose(
    node: ir.Node, op: Builder, serves: Needs = ANY, effect: str | None = None, accept: Accept | None = None
) -> Outputs:
    """Draft the first candidate that does not refuse, and whose nodes all pass `accept`."""
    reasons = []
    for candidate in candidates(operator_of(node), serves, effect):
        try:
            outputs = candidate.draft(node, op)
            return accepted(node, op, outputs, accept) if accept else outputs
        except Refusal as refusal:
            reasons.append(str(refusal))
    raise Refusal("; ".join(dict.fromkeys(reasons)) or "it has no decomposition")


def accepted(node: ir.Node, op: Builder, outputs: Outputs, accept: Accept) -> Outputs:
    for draft in drafts_for(node, outputs):
        require(accept(draft, op), f"it would need {draft.op_type}, which has no kernel either")
    return outputs


def drafts_for(node: ir.Node, outputs: Outputs) -> list[ir.Node]:
    """The nodes that compute these outputs from what the node reads."""
    return ancestors([outputs] if isinstance(outputs, ir.Value) else filter(None, outputs), set(sources_of(node)))
