"""If. A branch's inner values do not outlive it, so the gradient's branch computes again those that it needs."""

from collections.abc import Sequence

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....graph import sources_of
from ...shapes import zeros_like
from ...table import Gradients, Site, derivative
from ...tape import backward_from
from .bodies import fitted, require_repeatable, result, tidy

_BRANCHES = ("then_branch", "else_branch")


@derivative("If")
def branch(op: Builder, s: Site) -> Gradients:
    wanted = [value for value in dict.fromkeys(sources_of(s.node)) if s.wants(value)]
    branches = [s.node.attributes[name].as_graph() for name in _BRANCHES]
    condition = op.fact(s.x).items
    if condition in ((0,), (1,)):
        found = _through_branch(op, s, branches[condition == (0,)], wanted)
    else:
        found = _through_either(op, s, branches, wanted)
    for value, gradient in found.items():
        s.send(value, gradient)
    return []


def _through_branch(op: Builder, s: Site, body: ir.Graph, wanted: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
    require_repeatable(op, body)
    outputs = [(y, fitted(op, g, y)) for y, g in zip(op.inline(body), s.gradients, strict=True)]
    return backward_from(op, outputs, wanted, sources_of(s.node))


def _through_either(
    op: Builder, s: Site, branches: Sequence[ir.Graph], wanted: Sequence[ir.Value]
) -> dict[ir.Value, ir.Value]:
    drafts: dict[str, tuple[ir.Graph, dict[ir.Value, ir.Value]]] = {}
    reached: set[ir.Value] = set()
    for name, forward in zip(_BRANCHES, branches, strict=True):
        with op.subgraph(f"{name}_gradient") as body:
            found = _through_branch(op, s, forward, wanted)
            drafts[name] = body, {x: result(op, found.get(x) or zeros_like(op, x), op.dtype(x)) for x in wanted}
        reached.update(found)
    values = [value for value in wanted if value in reached]
    for body, outputs in drafts.values():
        body.outputs.extend(outputs[value] for value in values)
    bodies = {name: tidy(body) for name, (body, _) in drafts.items()}
    return dict(zip(values, op.node("If", s.x, outputs=len(values), **bodies).outputs, strict=True))
