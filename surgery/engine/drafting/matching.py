"""Matches a pattern against the graph, with backtracking. A refusal names the mismatch that came after most nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ...errors import Refusal
from ...facts import attribute
from ...graph import label_of, operator_of, traits
from .pattern import Both, Call, Condition, Either, Operand, OptionalPart, Pattern, Shared, Term, Variable

if TYPE_CHECKING:
    from .reader import Reader

_AXES = ("axis", "axes")


class _State(NamedTuple):
    bound: Mapping[Term, Any]
    nodes: tuple[ir.Node, ...] = ()
    consumed: tuple[ir.Node, ...] = ()
    """The nodes that are to go with the root."""


def match(op: Reader, subject: ir.Node | ir.Value | None, pattern: Pattern) -> Any:
    value = subject.outputs[0] if isinstance(subject, ir.Node) else subject
    search = _Search(op, subject if isinstance(subject, ir.Node) else None)
    state = search.first(pattern._root, value)
    if state is None:
        raise Refusal(search.reason)
    if isinstance(subject, ir.Node) and isinstance(pattern._root, OptionalPart):
        for consumer in subject.successors():
            if (larger := _Search(op, consumer).first(pattern._root, consumer.outputs[0])) and subject in larger.nodes:
                raise Refusal(f"it is part of a larger match, which ends at {label_of(consumer)}")
    return pattern._match(*map(state.bound.get, pattern._variables))


class _Search:
    def __init__(self, op: Reader, root: ir.Node | None) -> None:
        """Without a root, the value that is matched belongs to a node that the caller replaces: its one consumer."""
        self._op, self._root = op, root
        self._depth, self.reason = (-1, -1), ""

    def first(self, term: Operand, value: ir.Value | None) -> _State | None:
        states = self._value(term, value, _State({}), False)
        return next((state for state in states if self._is_self_contained(state, value)), None)

    def _mismatch(self, state: _State, reason: str, is_complete: bool = False) -> None:
        if (depth := (is_complete, len(state.nodes) + len(state.bound))) > self._depth:
            self._depth, self.reason = depth, reason

    def _value(self, term: Operand, value: ir.Value | None, state: _State, is_shared: bool) -> Iterator[_State]:
        if term is None or value is None:
            if value is None and (term is None or (isinstance(term, Either) and None in term.choices)):
                yield state
            else:
                self._mismatch(
                    state, "an input is left out" if value is None else f"{value.name} is one input too many"
                )
        elif not isinstance(term, Term):
            if self._holds(value, term):
                yield state
            else:
                self._mismatch(state, f"{value.name} is not the constant {term}")
        elif term not in state.bound or isinstance(term, Condition):
            for found in self._unbound(term, value, state, is_shared):
                yield found._replace(bound={**found.bound, term: value})
        elif state.bound[term] is value:
            yield state
        else:
            self._mismatch(state, f"{value.name} stands where the pattern has {_name(state.bound[term])} again")

    def _unbound(self, term: Term, value: ir.Value, state: _State, is_shared: bool) -> Iterator[_State]:
        match term:
            case Variable():
                yield state
            case Either(choices):
                for choice in choices:
                    yield from self._value(choice, value, state, is_shared)
            case Both(first, second):
                for found in self._value(first, value, state, is_shared):
                    yield from self._value(second, value, found, is_shared)
            case Shared(inner):
                yield from self._value(inner, value, state, True)
            case Condition(test, reason):
                try:
                    if test(value, self._op):
                        yield state
                    else:
                        self._mismatch(state, f"{value.name} {reason}")
                except Refusal as unknown:
                    self._mismatch(state, str(unknown))
            case Call():
                yield from self._node(term, value, state, is_shared)

    def _node(self, call: Call, value: ir.Value, state: _State, is_shared: bool) -> Iterator[_State]:
        node = value.producer()
        if node is None or operator_of(node) not in call.operators or call.output not in (None, value.index()):
            self._mismatch(state, f"{value.name} does not come from {' or '.join(call.operators)}")
            return
        state = _State(state.bound, (*state.nodes, node), state.consumed + (node,) * (not is_shared))
        try:
            state = self._settings(call, node, state)
        except Refusal as refusal:
            self._mismatch(state, str(refusal))
            return
        named = [self._op.input(node, name) for name in call.settings]
        inputs = [
            None if index >= len(call.inputs) and each in named else each for index, each in enumerate(node.inputs)
        ]
        inputs += [None] * (len(call.inputs) - len(inputs))
        terms = call.inputs + (() if call.is_open else (None,) * (len(inputs) - len(call.inputs)))
        commutes = operator_of(node) in traits.COMMUTATIVE and len(inputs) == 2 and inputs[0] is not inputs[1]
        for order in (inputs, inputs[::-1]) if commutes else (inputs,):
            if not self._is_widened_by_a_number(node, terms, order, state):
                yield from self._values(terms, order, state, is_shared)

    def _values(
        self, terms: Sequence[Operand], values: Sequence[ir.Value | None], state: _State, is_shared: bool
    ) -> Iterator[_State]:
        if not terms:
            yield state
            return
        for found in self._value(terms[0], values[0], state, is_shared):
            yield from self._values(terms[1:], values[1:], found, is_shared)

    def _settings(self, call: Call, node: ir.Node, state: _State) -> _State:
        op, bound = self._op, dict(state.bound)
        for name, wanted in call.settings.items():
            given = op.attr(node, name)
            wanted = bound.setdefault(wanted, given) if isinstance(wanted, Term) else wanted
            if given != wanted and self._plain(node, name, given) != self._plain(node, name, wanted):
                raise Refusal(f"{label_of(node)} has {name}={given}, not {wanted}")
        for name in () if call.is_open else node.attributes:
            if name not in call.settings:
                bare = ir.Node(node.domain, node.op_type, (), num_outputs=0)
                if op.attr(node, name) != attribute(bare, name, op.opset_of(node), None):
                    raise Refusal(f"{label_of(node)} has {name}={op.attr(node, name)}, which the pattern does not")
        return state._replace(bound=bound)

    def _plain(self, node: ir.Node, name: str, setting: Any) -> Any:
        """One spelling for equal settings: attributes hold float32, and axes count from either end."""
        if isinstance(setting, float):
            return np.float32(setting)
        if name not in _AXES or setting is None:
            return list(setting) if isinstance(setting, tuple) else setting
        rank = self._op.rank(node.outputs[0] if node.op_type in ("OneHot", "Unsqueeze") else node.inputs[0])
        axes = [axis + rank if axis < 0 else axis for axis in np.ravel(setting).tolist()]
        return axes if node.op_type not in traits.REDUCTIONS | traits.RESHAPES else sorted(axes)

    def _holds(self, value: ir.Value, wanted: float | list[int] | list[float]) -> bool:
        """As exactly as its type can: 1e-9 is not 0, even where it would round to that."""
        fact, numbers = self._op.fact(value), np.asarray(wanted)
        sizes = fact.shape
        if sizes is None or (sizes != numbers.shape if numbers.ndim else set(sizes) - {1}):
            return False
        try:
            array = self._op.array(value)
        except Refusal:
            return False
        if fact.dtype and fact.dtype.is_floating_point():
            with np.errstate(over="ignore"):
                rounded = numbers.astype(array.dtype)
            is_lost = ((rounded == 0) != (numbers == 0)) | (np.isinf(rounded) != np.isinf(numbers))
            return bool((array == rounded).all() and not is_lost.any())
        return bool((array == numbers).all())

    def _is_widened_by_a_number(
        self, node: ir.Node, terms: Sequence[Operand], values: Sequence[ir.Value | None], state: _State
    ) -> bool:
        """A constant of shape [1, 1] is the number that it holds only beside an operand with two axes or more."""
        if operator_of(node) not in traits.BROADCASTING:
            return False
        numbers = [value for term, value in zip(terms, values, strict=False) if value and _may_be_number(term)]
        others = [len(self._op.fact(value).shape or ()) for value in values if value and value not in numbers]
        for value in numbers:
            sizes = self._op.fact(value).shape or ()
            if set(sizes) == {1} and len(sizes) > max(others, default=0):
                self._mismatch(state, f"{value.name} may add axes to the result of {label_of(node)}")
                return True
        return False

    def _is_self_contained(self, state: _State, result: ir.Value | None) -> bool:
        """Whether the matched nodes go when the root does."""
        if self._root is not None and self._root not in state.nodes:
            self._mismatch(state, f"{label_of(self._root)} is none of the pattern's operators")
            return False
        inside = set(state.consumed)
        for node in state.consumed:
            for value in () if node is self._root else node.outputs:
                outside = sum(use.node not in inside for use in value._uses)
                if outside > (value is result) or value.is_graph_output():
                    self._mismatch(state, f"{value.name} is also used elsewhere", True)
                    return False
                if node.graph is not self._op.graph:
                    self._mismatch(state, f"{value.name} comes from an outer graph", True)
                    return False
        return True


def _may_be_number(term: Operand) -> bool:
    if isinstance(term, Either):
        return any(map(_may_be_number, term.choices))
    if isinstance(term, Both):
        return _may_be_number(term.first) or _may_be_number(term.second)
    return isinstance(term, int | float)


def _name(bound: object) -> object:
    return bound.name if isinstance(bound, ir.Value) else bound
