"""Einsum, as one MatMul for each pair of operands."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ...common.nodes import operand
from ..parts import axis_positions, filled, merge_axes, transposed, unsqueezed, widened
from ..registry import Outputs, decomposition

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"


class _Term(NamedTuple):
    """An operand, and a label for each axis. Those under the ellipsis are numbered from the right."""

    value: ir.Value
    labels: list[str]


@decomposition("Einsum", effect=ROUNDING)
def _einsum(node: ir.Node, op: Builder) -> Outputs:
    values = [_computable(op, operand(node, index)) for index in range(len(node.inputs))]
    terms, output = _parse(op, op.attr(node, "equation"), values)
    terms = [_diagonals(op, term) for term in terms]
    result, *rest = (_without_broadcast_axes(op, term, terms) for term in terms)
    while rest:
        # An operand that shares no label would make an outer product, so it waits.
        index = next((index for index, term in enumerate(rest) if {*term.labels} & {*result.labels}), 0)
        other = rest.pop(index)
        result = _product(op, result, other, {*output, *(label for term in rest for label in term.labels)})
    return op.cast(_arranged(op, _summed(op, result, output), output), op.dtype(operand(node)))


def _computable(op: Builder, x: ir.Value) -> ir.Value:
    """MatMul has no narrow integers. They wrap around the same way when they are cast back."""
    dtype = op.dtype(x)
    return op.cast(x, ir.DataType.INT32) if dtype.is_integer() and dtype.bitwidth < 32 else widened(op, x)


def _parse(op: Builder, equation: str, values: Sequence[ir.Value]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    is_sound = len(texts) == len(values) and all(re.fullmatch(_TERM, text) for text in (*texts, right))
    require(is_sound, "its equation is malformed")
    terms, widest = [], 0
    for text, value in zip(texts, values, strict=True):
        letters = len(text.replace(".", ""))
        hidden = op.rank(value) - letters if "." in text else 0
        require(hidden >= 0 and letters + hidden == op.rank(value), "its equation does not fit its operands")
        terms.append(_Term(value, _labels(text, hidden)))
        widest = max(widest, hidden)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output, known = _labels(right, widest), {label for term in terms for label in term.labels}
    require(len(known.intersection(output)) == len(output), "its equation is malformed")
    return terms, output


def _labels(text: str, hidden: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    return [*before, *map(str, range(hidden if ellipsis else 0, 0, -1)), *after]


def _diagonals(op: Builder, term: _Term) -> _Term:
    for label in dict.fromkeys(term.labels):
        if len(axes := [axis for axis, each in enumerate(term.labels) if each == label]) > 1:
            others = [axis for axis in range(len(term.labels)) if axis not in axes]
            steps = op.Unsqueeze(axis_positions(op, term.value, axes[0]), axes=[1])
            value = op.GatherND(transposed(op, term.value, axes + others), op.Concat(*[steps] * len(axes), axis=1))
            term = _Term(value, [label, *(term.labels[axis] for axis in others)])
    return term


def _without_broadcast_axes(op: Builder, term: _Term, terms: Sequence[_Term]) -> _Term:
    """Drop axes of size 1 that are longer in another operand, as MatMul does not broadcast what it sums over."""
    long = {label for each in terms for label, size in zip(each.labels, op.shape(each.value), strict=True) if size != 1}
    axes = [axis for axis, size in enumerate(op.shape(term.value)) if size == 1 and term.labels[axis] in long]
    labels = [label for axis, label in enumerate(term.labels) if axis not in axes]
    return _Term(op.Squeeze(term.value, axes=axes), labels) if axes else term


def _summed(op: Builder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    labels = [label for label in term.labels if label in kept]
    if op.dtype(term.value).is_floating_point():
        return _Term(op.ReduceSum(term.value, axes=axes, keepdims=0), labels)
    # onnxruntime's ReduceSum neither wraps integers around nor keeps all 64 bits.
    ones = filled(op, op.dims(*(op.dim(term.value, axis) for axis in axes)), 1, term.value)
    return _product(op, term, _Term(ones, [term.labels[axis] for axis in axes]), labels)


def _product(op: Builder, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    a, b = _summed(op, a, {*kept, *b.labels}), _summed(op, b, {*kept, *a.labels})
    labels = [label for label in dict.fromkeys(a.labels + b.labels) if label in kept]
    inner = [label for label in a.labels if label not in kept]
    if not inner:
        return _Term(op.Mul(_arranged(op, a, labels), _arranged(op, b, labels)), labels)
    # MatMul broadcasts its leading axes without copying, so only the summed axes have to be merged.
    row = next((label for label in reversed(a.labels) if label not in b.labels), "row")
    column = next((label for label in reversed(b.labels) if label not in a.labels), "column")
    batch = [label for label in labels if label not in (row, column)]
    left = _arranged(op, a, [*_from_first_in(a, batch), row, *inner])
    right = _arranged(op, b, [*_from_first_in(b, batch), *inner, column])
    for done in range(1, len(inner)):
        left = merge_axes(op, left, op.rank(left) - (len(inner) - done) - 1)
        right = merge_axes(op, right, op.rank(right) - (len(inner) - done) - 2)
    value, made = op.MatMul(left, right), [*batch, row, column]
    spare = [axis for axis, label in enumerate(made) if label not in labels]
    return _Term(op.Squeeze(value, axes=spare) if spare else value, [label for label in made if label in labels])


def _from_first_in(term: _Term, labels: list[str]) -> list[str]:
    return labels[next((index for index, label in enumerate(labels) if label in term.labels), len(labels)) :]


def _arranged(op: Builder, term: _Term, labels: Sequence[str]) -> ir.Value:
    """The operand with its axes in this order, and one of size 1 for each label that it lacks."""
    value = transposed(op, term.value, [term.labels.index(label) for label in labels if label in term.labels])
    return unsqueezed(op, value, [axis for axis, label in enumerate(labels) if label not in term.labels])
