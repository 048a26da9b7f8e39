"""An onnxscript rule as the function of one of ours. onnxscript matches and builds; the editor does the rest."""

from __future__ import annotations

import copy
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchingTracer, MatchStatus, RewriteRule, RewriteRuleClassBase
from onnxscript.rewriter._matcher import SimplePatternMatcher
from onnxscript.rewriter._pattern_ir import StringConstantPattern

from ...errors import Refusal, UsageError
from ...graph import operator_of
from ..drafting.builder import Builder
from ..rule import ANY, require
from . import mirror
from .drafting import Source, code_of, draft_constant, draft_node, import_domains, refusal, source_of

_DEFAULT_MARGIN = 1e-8  # within which onnxscript takes a constant for a pattern's literal
_one_at_a_time = threading.RLock()  # a matcher keeps state during a match, and so may a rule that is a class


class Rewriting:
    """Tries each of the rules in turn, and refuses with the reason of the one that came closest."""

    def __init__(self, originals: Sequence[RewriteRule]) -> None:
        self.originals = originals
        self._forms = [_Form(each) for each in originals]
        first = self._forms[0]
        self.roots = tuple(dict.fromkeys(form.root for form in self._forms))
        pattern_name = getattr(first.pattern, "__name__", "")
        is_telling = pattern_name.isidentifier() and pattern_name.strip("_") not in ("pattern", "target_pattern")
        self.name = originals[0].name or (pattern_name if is_telling else f"rewrite_{first.root.strip(ANY) or 'any'}")
        if any(each.as_function for each in originals):
            raise UsageError(f"the onnxscript rule {self.name} has as_function=True, but a rule cannot add a function")
        self.doc = first.doc or f"An onnxscript rule rewrites this {' or '.join(self.roots).replace(ANY, 'node')}."

    def __call__(self, node: ir.Node, op: Builder) -> None:
        misses = []
        for form in self._forms:
            if form.root in (ANY, operator_of(node)):
                with _one_at_a_time:
                    miss = form.apply(node, op)
                if miss is None:
                    return
                misses.append(miss)
        raise max(misses, key=lambda miss: miss[0])[1]


class _Form:
    def __init__(self, original: RewriteRule) -> None:
        self._rule = rule = copy.copy(original)
        self._replace, self._condition = rule._replacement_pattern._function, rule._condition_function
        self._left_at: Source | None = None
        rule._condition_function = self._watched(self._condition)
        rule._replacement_pattern = type(rule._replacement_pattern)(self._watched(self._replace))
        if type(rule._matcher) is SimplePatternMatcher:
            rule._matcher = _Matcher(rule._target_pattern)
        roots = rule._target_pattern.output_nodes
        self.root = _operator_in(roots[0]) if roots else ANY
        owner = getattr(self._replace, "__self__", None)
        is_class = isinstance(owner, RewriteRuleClassBase)
        self.pattern = getattr(owner, "pattern", None) if is_class else self._find_pattern()
        self.doc = inspect.cleandoc((type(owner) if is_class else code_of(self._replace)).__doc__ or "")

    def _find_pattern(self) -> Any:
        """onnxscript does not keep the function. It stands beside the replacement, and names the same things."""
        pattern, others = self._rule._target_pattern, (code_of(self._replace), code_of(self._condition))
        variables, operators = tuple(each.name for each in pattern.inputs), {node.op_type for node in pattern}
        fitting = [
            function
            for function in getattr(others[0], "__globals__", {}).values()
            if inspect.isfunction(function)
            and function not in others
            and (code := function.__code__).co_varnames[1 : code.co_argcount] == variables
            and operators <= set(code.co_names)
        ]
        return fitting[0] if len(fitting) == 1 else None

    def _watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Notes the line at which the function returns, which for a condition is the test that failed."""

        def note(frame: Any, event: str, _: object) -> None:
            if event == "return":
                self._left_at = frame.f_code.co_filename, frame.f_lineno

        def call(*arguments: Any, **bindings: Any) -> Any:
            self._left_at = source_of(function)
            if sys.getprofile():
                return function(*arguments, **bindings)
            sys.setprofile(note)
            try:
                return function(*arguments, **bindings)
            finally:
                sys.setprofile(None)

        return call

    def apply(self, node: ir.Node, op: Builder) -> tuple[int, Refusal] | None:
        """Plans the rewrite; or says how far the match got, and why no further."""
        rule, images, tracer = self._rule, mirror.Mirror(op), _LastOutcome()
        self._left_at = None
        # What a rule keeps between matches would be of another mirror, so each try is a whole visit.
        if rule.graph_pre_visitor:
            rule.graph_pre_visitor()
        try:
            delta = rule.try_rewrite(images.model(), images[op.graph], images[node], tracer=tracer)
        finally:
            if rule.graph_post_visitor:
                rule.graph_post_visitor()
        if delta is None:
            return tracer.closeness, refusal(tracer.reason, self._left_at or source_of(self.pattern or self._replace))
        try:
            _plan(delta, op)
        except Refusal as unfit:
            raise refusal(str(unfit), self._left_at) from None
        return None


def _operator_in(pattern: Any) -> str:
    """Unlike `op_identifier`, this knows it in a commuted pattern too."""
    if not all(isinstance(each, StringConstantPattern) for each in (pattern.domain, pattern.op)):
        return ANY
    return f"{pattern.domain}::{pattern.op}".removeprefix("::")


def _plan(delta: Any, op: Builder) -> None:
    import_domains(op, sorted(delta.used_opsets, key=str))
    values: dict[ir.Value, ir.Value] = {}

    def meet(value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Value):
            raise TypeError(f"the replacement gave {value!r} in place of a value")
        if value not in values:
            values[value] = value.real if isinstance(value, mirror.Value) else draft_constant(op, value)
        return values[value]

    for node in delta.new_nodes:
        for value in filter(None, node.inputs):
            meet(value)
        draft_node(op, node, values)
    for old, new in zip(delta.match.outputs, delta.new_outputs, strict=True):
        op.replace(old.real, meet(require(new, f"the replacement has nothing for {old.name}")))


class _LastOutcome(MatchingTracer):
    closeness, reason = 0, ""

    def log(self, rule: Any, container: Any, node: ir.Node, match_result: Any, status: MatchStatus) -> None:
        unsaid = (
            "The replacement declined" if status is MatchStatus.REPLACEMENT_FAILED else "The pattern does not match"
        )
        self.closeness = 1000 * status + len(match_result.nodes)
        self.reason = match_result.reason.rstrip(".") or unsaid


class _Matcher(SimplePatternMatcher):
    def match(self, model: ir.Model, graph_or_function: Any, node: ir.Node, **options: Any) -> Any:
        wanted = {_operator_in(each) for each in self.pattern.output_nodes[1:]}
        among: Any = graph_or_function if ANY in wanted else _Candidates(graph_or_function, wanted)
        return super().match(model, among, node, **options)

    def _match_constant(self, pattern_constant: Any, value: ir.Value) -> bool:
        """With the default margin, `x + 0` would match the `x + 1e-8` that guards a division."""
        if pattern_constant._abs_tol == _DEFAULT_MARGIN:
            pattern_constant = copy.copy(pattern_constant)
            pattern_constant._abs_tol = 0
        return super()._match_constant(pattern_constant, value)


class _Candidates:
    """For a pattern's further outputs the matcher goes through the graph, which need not be mirrored whole."""

    def __init__(self, graph: mirror.Graph, operators: set[str]) -> None:
        self.graph, self._operators = graph, operators

    def __iter__(self) -> Iterator[ir.Node]:
        return (self.graph._mirror[node] for node in self.graph.real if operator_of(node) in self._operators)
