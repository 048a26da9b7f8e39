"""Matches a pattern against the graph, with backtracking. A refusal names the mismatch that came after most nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...errors import Refusal
from ...facts import attribute, revision_of
from ...graph import label_of, operator_of, traits
from .pattern import Both, Call, Condition, Either, Operand, OptionalPart, Output, Pattern, Shared, Term, Variable

if TYPE_CHECKING:
    from .reader import Reader

Check: TypeAlias = Callable[[Any, Any], object]
"""Takes a match and `op`, and refuses if the variables do not fit together."""


class _State(NamedTuple):
    bound: Mapping[Term, Any]
    nodes: tuple[ir.Node, ...] = ()
    consumed: tuple[ir.Node, ...] = ()
    """The nodes that are to go with the root."""

    def binding(self, term: Term, meaning: object) -> _State:
        return _State({**self.bound, term: meaning}, self.nodes, self.consumed)


def match(op: Reader, subject: ir.Node | ir.Value | None, pattern: Pattern, check: Check | None) -> Any:
    search = _Search(op, subject, pattern, check)
    state = search.first()
    if state is None:
        raise Refusal(search.reason)
    if isinstance(subject, ir.Node) and any(isinstance(each, OptionalPart) for each in _readings(pattern._root)):
        for consumer in subject.successors():
            larger = _Search(op, consumer, pattern, check).first() if consumer.graph is subject.graph else None
            if larger and subject in larger.consumed:
                raise Refusal(f"it is part of a larger match, which ends at {label_of(consumer)}")
    return pattern._match(state.bound)


class _Search:
    """Each method yields the ways in which the state can be extended, and notes why when there is none."""

    def __init__(self, op: Reader, subject: ir.Node | ir.Value | None, pattern: Pattern, check: Check | None) -> None:
        """A subject that is a value belongs to a node that the caller replaces: its one consumer."""
        self._op, self._subject, self._pattern, self._check = op, subject, pattern, check
        self._depth: tuple[int, ...] = ()
        self._complaint, self._operators = "the node has no output", list[str]()

    @property
    def reason(self) -> str:
        return self._complaint + " or ".join(dict.fromkeys(self._operators))

    def first(self) -> _State | None:
        for value in self._subject.outputs if isinstance(self._subject, ir.Node) else [self._subject]:
            for state in self._value(self._pattern._root, value, _State({}), False):
                if self._is_accepted(state):
                    return state
        return None

    def _mismatch(self, state: _State, complaint: str, operators: Sequence[str] = (), is_whole: bool = False) -> None:
        depth = (len(state.nodes), is_whole, len(state.bound))
        if depth > self._depth:
            self._depth, self._complaint, self._operators = depth, complaint, list(operators)
        elif (depth, complaint) == (self._depth, self._complaint):
            self._operators += operators

    def _value(self, term: Operand, value: ir.Value | None, state: _State, is_shared: bool) -> Iterator[_State]:
        if isinstance(term, Term) and term not in state.bound:
            for found in self._unbound(term, value, state, is_shared):
                yield found if isinstance(term, Condition) else found.binding(term, value)
        elif isinstance(term, Term):
            if state.bound[term] is value:
                yield state
            else:
                self._mismatch(state, f"{_name(value)} stands where the pattern has {_name(state.bound[term])} again")
        elif value is None if term is None else self._holds(value, term):
            yield state
        else:
            complaint = "is one input too many" if term is None else f"is not the constant {term}"
            self._mismatch(state, f"{_name(value)} {complaint}")

    def _unbound(self, term: Term, value: ir.Value | None, state: _State, is_shared: bool) -> Iterator[_State]:
        match term:
            case Either(choices):
                for choice in choices:
                    yield from self._value(choice, value, state, is_shared)
            case Both(first, second):
                yield from self._values((first, second), (value, value), state, is_shared)
            case Shared(inner):
                yield from self._value(inner, value, state, True)
            case Condition(test, reason):
                try:
                    complaint = None if value is None or test(value, self._op) else f"{value.name} {reason}"
                except Refusal as unknown:
                    complaint = str(unknown)
                if complaint is None:
                    yield state
                else:
                    self._mismatch(state, complaint)
            case _ if value is None:
                self._mismatch(state, "an input is left out")
            case Variable():
                yield state
            case Output(call, index, count):
                node = value.producer()
                if node and (value.index(), len(node.outputs)) == (index, count):
                    yield from self._value(call, node.outputs[0], state, is_shared)
                else:
                    self._mismatch(state, f"{value.name} is not output {index} of {count} of ", call.operators)
            case Call():
                yield from self._node(term, value, state, is_shared)

    def _values(
        self, terms: Sequence[Operand], values: Sequence[ir.Value | None], state: _State, is_shared: bool
    ) -> Iterator[_State]:
        if not terms:
            yield state
            return
        for found in self._value(terms[0], values[0], state, is_shared):
            yield from self._values(terms[1:], values[1:], found, is_shared)

    def _node(self, call: Call, value: ir.Value, state: _State, is_shared: bool) -> Iterator[_State]:
        node = value.producer()
        if node is None or operator_of(node) not in call.operators:
            self._mismatch(state, f"{value.name} does not come from ", call.operators)
            return
        if call.output not in (None, value.index()):
            self._mismatch(state, f"{value.name} is not output {call.output} of {label_of(node)}")
            return
        state = _State(state.bound, (*state.nodes, node), state.consumed + (node,) * (not is_shared))
        inputs = self._positional_inputs(call, node)
        terms = call.inputs + (() if call.is_open else (None,) * (len(inputs) - len(call.inputs)))
        # With attributes, it broadcasts in the way of opset 6: the second operand to the first.
        commutes = operator_of(node) in traits.COMMUTATIVE and not node.attributes and len(set(inputs)) == 2
        for found in self._settings(list(self._wanted_settings(call, node).items()), node, state):
            for order in (inputs, inputs[::-1]) if commutes else (inputs,):
                if widening := self._number_with_axes(node, terms, order):
                    self._mismatch(found, f"{widening.name} is no scalar, and may add axes to {value.name}")
                else:
                    yield from self._values(terms, order, found, is_shared)

    def _positional_inputs(self, call: Call, node: ir.Node) -> list[ir.Value | None]:
        """At least as many as the pattern has, without those that it names as settings."""
        inputs = [*node.inputs, *[None] * (len(call.inputs) - len(node.inputs))]
        revision = revision_of(node.op_type, self._op.opset_of(node), node.domain) if call.settings else None
        for index, slot in enumerate(revision.inputs if revision else ()):
            if len(call.inputs) <= index < len(inputs) and slot.name in call.settings:
                inputs[index] = None
        return inputs

    def _wanted_settings(self, call: Call, node: ir.Node) -> Mapping[str, Any]:
        """Those of the pattern, and the default of each attribute that it does not mention."""
        unmentioned = [] if call.is_open else [name for name in node.attributes if name not in call.settings]
        if not unmentioned:
            return call.settings
        bare, opset = ir.Node(node.domain, node.op_type, (), num_outputs=0), self._op.opset_of(node)
        return {**call.settings, **{name: attribute(bare, name, opset) for name in unmentioned}}

    def _settings(self, settings: Sequence[tuple[str, Any]], node: ir.Node, state: _State) -> Iterator[_State]:
        if not settings:
            yield state
            return
        (name, wanted), *rest = settings
        for choice in _readings(wanted):
            if not isinstance(choice, Either) and (found := self._setting(node, name, choice, state)):
                yield from self._settings(rest, node, found)

    def _setting(self, node: ir.Node, name: str, wanted: Any, state: _State) -> _State | None:
        try:
            given = self._op.attr(node, name)
            if isinstance(wanted, Variable):
                if wanted not in state.bound:
                    return state.binding(wanted, given)
                wanted = state.bound[wanted]
            if self._is_same_setting(node, name, given, wanted):
                return state
            expected = "which the pattern does not" if wanted is None else f"not {_name(wanted)}"
            self._mismatch(state, f"{label_of(node)} has {name}={_name(given)}, {expected}")
        except Refusal as unknown:
            self._mismatch(state, str(unknown))
        return None

    def _is_same_setting(self, node: ir.Node, name: str, given: Any, wanted: Any) -> bool:
        """Attributes hold float32, and axes count from either end."""
        if not all(isinstance(each, int | float | str | list | tuple | ir.TensorProtocol) for each in (given, wanted)):
            return given is wanted
        stored, numbers = np.ravel(given), np.ravel(wanted)
        if name in ("axis", "axes") and not node.domain and not np.array_equal(stored, numbers):
            rank = self._op.rank(node.outputs[0] if node.op_type in ("OneHot", "Unsqueeze") else node.inputs[0])
            stored, numbers = (np.where(axes < 0, axes + rank, axes) for axes in (stored, numbers))
            if node.op_type in traits.REDUCTIONS | traits.RESHAPES:
                stored, numbers = np.sort(stored), np.sort(numbers)
        elif stored.dtype == np.float64 and not isinstance(given, ir.TensorProtocol):
            value = self._op.input(node, name)
            stored = stored.astype(self._op.dtype(value).numpy() if value else np.float32)
        return stored.shape == numbers.shape and _are_equal(stored, numbers)

    def _holds(self, value: ir.Value | None, wanted: Operand) -> bool:
        numbers = np.asarray(wanted)
        try:
            shape = self._op.shape(value)
            fits = shape == numbers.shape if numbers.ndim else set(shape) <= {1}
            return fits and _are_equal(self._op.array(value), numbers)
        except Refusal:
            return False

    def _number_with_axes(
        self, node: ir.Node, terms: Sequence[Operand], values: Sequence[ir.Value | None]
    ) -> ir.Value | None:
        """A constant of shape [1, 1] is the number that it holds only if it is broadcast to two axes or more."""
        numbers = [
            value
            for term, value in zip(terms, values, strict=False)
            if any(isinstance(each, int | float) and self._holds(value, each) for each in _readings(term))
        ]
        others = (value for value in values if value and value not in numbers)
        ranks = (len(self._op.fact(value).shape or ()) for value in others)
        most = max(ranks, default=0) if numbers and operator_of(node) in traits.BROADCASTING else 0
        return next((value for value in numbers if self._op.rank(value) > most), None)

    def _is_accepted(self, state: _State) -> bool:
        if isinstance(self._subject, ir.Node) and self._subject not in state.nodes:
            self._mismatch(state, f"{label_of(self._subject)} is none of the pattern's operators")
            return False
        try:
            self._require_self_contained(state)
            if self._check:
                self._check(self._pattern._match(state.bound), self._op)
        except Refusal as refusal:
            self._mismatch(state, str(refusal), is_whole=True)
            return False
        return True

    def _require_self_contained(self, state: _State) -> None:
        """The matched nodes must go when the root does."""
        for node in state.consumed:
            for value in () if node is self._subject else node.outputs:
                outside = sum(use.node not in state.consumed for use in value._uses)
                if outside > (value is self._subject) or value.is_graph_output():
                    raise Refusal(f"{value.name} is also used elsewhere")
                if node.graph is not self._op.graph:
                    raise Refusal(f"{value.name} comes from an outer graph")


def _readings(term: Any) -> Iterator[Any]:
    """The term, and those inside it that stand for the same value."""
    yield term
    match term:
        case Either(parts):
            pass
        case Both(first, second):
            parts = (first, second)
        case Shared(inner):
            parts = (inner,)
        case _:
            return
    for part in parts:
        yield from _readings(part)


def _are_equal(stored: NDArray[Any], numbers: NDArray[Any]) -> bool:
    """As exactly as the stored type can: 1e-9 is not 0, even where it would round to that."""
    is_float = stored.dtype.kind == "f" or "float" in stored.dtype.name  # numpy does not know bfloat16 as one
    if not is_float or numbers.dtype.kind not in "fiu":
        return bool(np.all(stored == numbers))
    with np.errstate(over="ignore"):
        rounded = numbers.astype(stored.dtype)
    is_lost = ((rounded == 0) != (numbers == 0)) | (np.isinf(rounded) != np.isinf(numbers))
    return bool((stored == rounded).all() and not is_lost.any())


def _name(bound: object) -> object:
    if isinstance(bound, ir.Value | ir.Graph):
        return bound.name
    return "nothing" if bound is None else list(bound) if isinstance(bound, tuple) else bound
