"""Recognise the rules of other libraries, and give each a declaration and an id."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, Union, overload

from ...errors import UsageError
from ...graph import Names
from ..groups import BUILT_IN
from ..rule import MODEL, Effect, Keeps, Rule, Severity

if TYPE_CHECKING:
    from onnxscript.rewriter import RewriteRule, RewriteRuleSet

RuleLike: TypeAlias = Union[Rule, "RewriteRule", "RewriteRuleSet", Callable[[Any], Any]]
_SAYS_NOTHING = ("rule", "rules")
_GRAPH_IN_WORDS = ("gs.Graph", "onnx_graphsurgeon.Graph")


@overload
def adopt(foreign: RuleLike, /, **declaration: Any) -> Rule: ...
@overload
def adopt(**declaration: Any) -> Callable[[RuleLike], Rule]: ...
def adopt(foreign: RuleLike | None = None, /, **declaration: Any) -> Rule | Callable[[RuleLike], Rule]:
    """Declare an onnxscript rule or rule set, or a function on a GraphSurgeon graph, as one rule. Also a decorator.

    The keywords are `id`, `effect`, `severity`, `default` and `keeps`, as for `rule`.
    """
    return functools.partial(_declare, **declaration) if foreign is None else _declare(foreign, **declaration)


def _declare(
    foreign: Any,
    *,
    id: str | None = None,
    effect: Effect = Effect.ROUNDING,
    severity: Severity = Severity.INFO,
    default: bool = True,
    keeps: Keeps = Keeps.NOTHING,
) -> Rule:
    function: Any
    if rewrites := _rewrites_in(foreign):
        from .rewriting import Rewriting

        function = Rewriting(rewrites)
        name, roots, doc = function.name, function.roots, function.doc
    elif callable(foreign) and not isinstance(foreign, type):
        from .operation import Operation

        function = Operation(foreign)
        name, roots, doc = function.name, (MODEL,), function.doc
    else:
        raise UsageError(
            f"{foreign!r} is no rule. A rule comes from surgery.rulekit.rule, or is an onnxscript RewriteRule "
            "(of a class: its .rule()) or RewriteRuleSet, or a function on a GraphSurgeon graph."
        )
    promise = Effect(effect), "user", Severity(severity), default, Keeps(keeps)
    return Rule(id or name, roots, *promise, last=False, doc=doc, function=function, once=not rewrites)


def rules_among(names: Iterable[tuple[str, object]], taken: Iterable[str] = ()) -> list[Rule]:
    """The rules among the top-level names of modules, and in the lists that those hold."""
    found = [
        (name if item is value else "", item)
        for name, value in names
        for item in (value if type(value) in (list, tuple) else [value])  # type: ignore[attr-defined]
        if isinstance(item, Rule) or _rewrites_in(item) or (_takes_a_graph(item) and not name.startswith("_"))
    ]
    return _adopt_all(found, taken)


def rules_of(items: Iterable[object], taken: Iterable[str] = ()) -> list[Rule]:
    """Rules from what a caller gave as such, so that any function counts."""
    return _adopt_all([("", item) for item in items], taken)


def _adopt_all(found: Sequence[tuple[str, Any]], taken: Iterable[str]) -> list[Rule]:
    """Each rule once, however many names and sets hold it. A set's members stay apart, to be blamed one by one."""
    declared = [item for _, item in found if isinstance(item, Rule)]
    adopted = {_identity(each) for rule in declared for each in getattr(rule.function, "originals", ())}
    spellings: dict[Hashable, dict[Any, None]] = {}
    variables: dict[Hashable, str] = {}
    for name, item in found:
        for member in () if isinstance(item, Rule) else _rewrites_in(item) or [item]:
            if (identity := _identity(member)) not in adopted:
                spellings.setdefault(identity, {})[member] = None
                if member is item and name and name not in _SAYS_NOTHING:
                    variables.setdefault(identity, name)
    ids = Names([*taken, *BUILT_IN, "all", *(rule.id for rule in declared)])
    return [*dict.fromkeys(declared), *_with_ids(spellings, variables, ids)]


def _with_ids(spellings: dict[Hashable, dict[Any, None]], variables: dict[Hashable, str], ids: Names) -> Iterator[Rule]:
    for identity, (first, *others) in spellings.items():
        rule = _declare(_onnxscript().RewriteRuleSet([first, *others]) if others else first)
        is_named = _rewrites_in(first) and first.name
        yield replace(rule, id=ids.fresh(rule.id if is_named else variables.get(identity, rule.id)))


def _onnxscript() -> Any:
    """Whoever made one of its rules has imported it already."""
    return sys.modules.get("onnxscript.rewriter")


def _rewrites_in(item: Any) -> list[RewriteRule]:
    rewriter = _onnxscript()
    if rewriter and isinstance(item, rewriter.RewriteRuleSet):
        return list(item.rules)
    return [item] if rewriter and isinstance(item, rewriter.RewriteRule) else []


def _identity(item: Any) -> Hashable:
    """The commuted forms of an onnxscript rule share their replacement."""
    return id(item._replacement_pattern if _rewrites_in(item) else item)


def _takes_a_graph(item: object) -> bool:
    """Whether it is a function whose one parameter is annotated as a GraphSurgeon graph."""
    if not inspect.isfunction(item):
        return False
    function = inspect.unwrap(item)
    code = getattr(function, "__code__", None)
    if code is None or code.co_argcount != 1:
        return False
    annotation = function.__annotations__.get(code.co_varnames[0])
    if isinstance(annotation, str):
        if annotation in _GRAPH_IN_WORDS:
            return True
        head, *rest = annotation.split(".")
        annotation = function.__globals__.get(head)
        for name in rest if "onnx_graphsurgeon" in sys.modules else ():
            annotation = getattr(annotation, name, None)
    return isinstance(annotation, type) and annotation.__module__ == "onnx_graphsurgeon.ir.graph"
