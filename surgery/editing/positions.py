"""An output of which only the last position is computed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..engine import InterfaceBuilder, Severity, rebuilding
from ..errors import Refusal, UsageError
from ..graph import ancestors, by_name, operator_of, traits
from ..rulekit import Builder, is_derived, require
from ..words import counted
from .draft import Draft

Axes = dict[int, int]
"""For each input of a node that has the positions, the axis on which it has them."""

_OPTION = "--last-position"
_ROWS = -1
"""Stands for the first axis of a tensor, which holds the batch and the positions together."""


def keep_last_position(draft: Draft, names: Sequence[str]) -> None:
    for name in dict.fromkeys(names):
        output = draft.find(_OPTION, name, by_name(draft.graph.outputs), "output")
        draft.require_unpinned(_OPTION, name)
        draft.require_opset(_OPTION, 11)
        declared = output.shape
        with rebuilding(draft.document.model, "last position") as op:
            is_tensor = op.fact(output).dtype or isinstance(output.type, ir.TensorType)
            if not is_tensor or output.is_graph_input() or len(op.fact(output).shape or declared or ()) < 2:
                raise UsageError(f"{_OPTION}: '{name}' is not computed as [batch, position, ...]")
            cut = _Cut(output, op)
            op.replace(output, cut.last(output, 1), readers=False)
        by_name(draft.graph.outputs)[name].shape = declared and ir.Shape([declared[0], 1, *declared[2:]])
        draft.shortened.append(name)
        moved = counted(len(cut.moved), "node")
        draft.edits.append(f"Kept the last position of {name}, on axis 1. For {moved} it is the only one computed.")
        draft.remark(Severity.INFO, "Pad a batch on the left, or the last position of a short row is padding.", name)


class _Cut:
    """Moves up for as long as nothing else needs the other positions."""

    def __init__(self, output: ir.Value, op: InterfaceBuilder) -> None:
        self._op, self._output = op, output
        self.moved: dict[ir.Node, Axes] = {}
        self._drafted: dict[tuple[ir.Value, int], ir.Value] = {}
        nodes = ancestors([output])
        for node in reversed(nodes):
            with contextlib.suppress(Refusal):
                self._move_past(node)
        for node in filter(self.moved.__contains__, nodes):
            self._draft(node)

    def _axis_of(self, value: ir.Value) -> int:
        uses = [(user, index) for user, index in value.uses() if operator_of(user) != "Shape"]
        axes = {self.moved.get(user, {}).get(index) for user, index in uses}
        axes |= {1 if value is self._output else None} if value.is_graph_output() else set()
        axis = axes.pop() if len(axes) == 1 else None
        if axis is None:
            raise Refusal("all its positions are needed")
        return axis

    def _move_past(self, node: ir.Node) -> None:
        op, (result, *others) = self._op, node.outputs
        require(not any(each.uses() or each.is_graph_output() for each in others), "it has other results")
        find = require(_BY_POSITION.get(operator_of(node)), "it mixes positions")
        axes = require(find(node, self._axis_of(result), op), "no input has the positions")
        if node.op_type == "Reshape" and _ROWS in (*axes.values(), self._axis_of(result)):
            apart = op.declared_shape(node.inputs[0] if axes[0] == 1 else result)
            require(apart[0] == op.declared_shape(self._output)[0] and is_derived(apart[0]), "its batch is another")
        # A Shape would keep the whole tensor alive.
        measures = (user.outputs[0] for user in result.consumers() if operator_of(user) == "Shape")
        for old, new in [(sizes, op.dims(*map(op.dim_of, op.items(sizes)))) for sizes in measures]:
            require(old.graph is op.graph, "a subgraph measures it")
            op.replace(old, new)
        self.moved[node] = axes

    def _draft(self, node: ir.Node) -> None:
        op, axes, result = self._op, self.moved[node], node.outputs[0]
        inputs = [self.last(x, axes[index]) if x and index in axes else x for index, x in enumerate(node.inputs)]
        axis = self._axis_of(result)
        if node.op_type == "Reshape":
            last = op.Reshape(inputs[0], [-1, *([] if axis == _ROWS else [1]), *_features(result, axis, op)])
        else:
            last = op.copy(node, *inputs).outputs[0]
        self._drafted[result, axis] = last

    def last(self, value: ir.Value, axis: int) -> ir.Value:
        op = self._op
        if (value, axis) not in self._drafted:
            if axis == _ROWS:
                features = [op.dim(value, each) for each in range(1, op.rank(value))]
                rows = op.Reshape(value, op.dims(op.dim_of(op.declared_shape(self._output)[0]), -1, *features))
                self._drafted[value, axis] = op.Gather(rows, op.constant(-1), axis=1)
            else:
                self._drafted[value, axis] = op.Gather(value, [-1], axis=axis)
        return self._drafted[value, axis]


def _elementwise(node: ir.Node, axis: int, op: Builder) -> Axes:
    """An operand that is broadcast along the positions has one, which is also its last."""
    rank = op.rank(node.outputs[0])
    places = {index: max(axis, 0) - rank + op.rank(x) for index, x in enumerate(node.inputs) if x}
    places = {index: at for index, at in places.items() if at >= 0 and op.shape(node.inputs[index])[at] != 1}
    if axis == _ROWS:
        rows = op.declared_shape(node.outputs[0])[0]
        require(all(op.declared_shape(node.inputs[index])[0] == rows for index in places), "rows are broadcast")
        return dict.fromkeys(places, _ROWS)
    return places


def _along_features(node: ir.Node, axis: int, op: Builder) -> Axes:
    """It works on the axes from its own `axis` on, or on the last."""
    rank = op.rank(node.inputs[0])
    require(axis < op.attr(node, "axis", -1) % rank, "it works along the positions")
    ranks = {index: op.rank(x) for index, x in enumerate(node.inputs) if x}
    require(
        all(each == rank or each < rank - max(axis, 0) for each in ranks.values()), "its gain follows the positions"
    )
    return {index: axis for index, each in ranks.items() if each == rank and _has_several(node, index, axis, op)}


def _has_several(node: ir.Node, index: int, axis: int, op: Builder) -> bool:
    return op.shape(node.inputs[index])[max(axis, 0)] != 1


def _product(node: ir.Node, axis: int, op: Builder) -> Axes:
    rank = op.rank(node.outputs[0])
    require(op.rank(node.inputs[0]) == rank and not op.attr(node, "transA"), "its rows are not those of its input")
    is_weight = operator_of(node) != "MatMul" or op.rank(node.inputs[1]) == 2
    require(axis == rank - 2 or (is_weight and axis < rank - 1), "it sums over the positions")
    if operator_of(node) == "Gemm" and (bias := op.input(node, "C")):
        require(op.shape(bias)[:-1] in ((), (1,)), "its bias differs between positions")
    return {0: axis}


def _reduction(node: ir.Node, axis: int, op: Builder) -> Axes:
    reduced = [each % op.rank(node.inputs[0]) for each in require(op.attr(node, "axes"), "it reduces every axis")]
    require(max(axis, 0) < min(reduced), "it works along the positions, or before them")
    return {0: axis}


def _transpose(node: ir.Node, axis: int, op: Builder) -> Axes:
    require(axis != _ROWS, "its rows become columns")
    return {0: require(op.attr(node, "perm"), "it reverses the axes")[axis]}


def _reshape(node: ir.Node, axis: int, op: Builder) -> Axes:
    """It must keep [batch, position] in front, together or apart."""
    before, after = op.declared_shape(node.inputs[0]), op.declared_shape(node.outputs[0])
    _features(node.outputs[0], axis, op)
    if axis == _ROWS:
        require(len(before) > 2 and before[0] * before[1] == after[0], "its rows are not the positions")
        return {0: 1}
    require(axis == 1, "the positions are not on its second axis")
    if len(before) == 2 and before[0] == after[0] * after[1]:
        return {0: _ROWS}
    return {0: 1} if before[:2] == after[:2] else {}


def _features(value: ir.Value, axis: int, op: Builder) -> list[int]:
    sizes = op.declared_shape(value)[1 if axis == _ROWS else 2 :]
    fixed = [size for size in sizes if isinstance(size, int) and size > 0]
    require(len(fixed) == len(sizes), "its features are not fixed")
    return fixed


def _runtimes(names: str) -> list[str]:
    return [f"com.microsoft::{name}" for name in names.split()]


_BY_POSITION: dict[str, Callable[[ir.Node, int, Builder], Axes]] = {
    **dict.fromkeys((*traits.ELEMENTWISE - {"CastLike"}, *_runtimes("BiasGelu FastGelu Gelu QuickGelu")), _elementwise),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _along_features),
    **dict.fromkeys(_runtimes("SkipLayerNormalization SkipSimplifiedLayerNormalization"), _along_features),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _along_features),
    **dict.fromkeys(("Gemm", "MatMul", *_runtimes("MatMulNBits")), _product),
    **dict.fromkeys(traits.REDUCTIONS, _reduction),
    **{"Reshape": _reshape, "Transpose": _transpose},
}
