"""Where an operand is broadcast, and whether onnxruntime-training can tell.

Its builders sum a gradient over the axes that the operand lacks, or that onnx's shape inference shows as 1. They take
any two other sizes as equal. Only where a rank is unknown do they look at the shapes at run time.
"""

from __future__ import annotations

import functools

import onnx_ir as ir

from ...facts import Atom, Facts, Size, atoms_in, is_one_whenever, substitute
from ...facts.symbolic.sizes import axis as input_axis
from ...graph import traits

# Not the trait: a wrong entry would cost a silently wrong gradient, so it has only what the runtime is known to infer.
_ELEMENTWISE_NAMES = """
    Abs Add Cast Clip Cos Div Dropout Erf Exp Gelu Identity LeakyRelu Log LogSoftmax Max Min Mul Neg Pow Reciprocal Relu
    Sigmoid Sin Softmax Sqrt Sub Tanh Where
"""
_ELEMENTWISE = frozenset(_ELEMENTWISE_NAMES.split())
_DEEPEST = 6


class Broadcasts:
    """Axes count from the end, as broadcasting does. Input axes that have one name are taken to be equal."""

    def __init__(self, graph: ir.Graph, facts: Facts) -> None:
        self._graph, self._facts = graph, facts

    def undeclared(self, node: ir.Node, index: int) -> list[int]:
        """The axes on which this operand is always 1 and is stretched, but on which the runtime may not see the 1."""
        value, pairs = node.inputs[index], self._pairs(node, index)
        return [axis for axis, own, full in pairs if own == 1 != full and not self._shows_one(value, axis)]

    def occasional(self, node: ir.Node, index: int) -> list[int]:
        """The axes on which this operand has a dynamic size, and is stretched if that happens to be 1."""
        pairs = self._pairs(node, index)
        return [axis for axis, own, full in pairs if own != 1 and not is_one_whenever(full, own)]

    def is_stretched(self, node: ir.Node, index: int) -> bool:
        """Whether this operand may be smaller than the result."""
        value = node.inputs[index]
        assert value is not None
        own, full = self._facts[value].shape, self._facts[node.outputs[0]].shape
        if own is None or full is None:  # nothing can be proved, so only an Expand is trusted
            source, others = value.producer(), (each for each in node.inputs if each and each is not value)
            return not (source and source.op_type == "Expand") and any(self._facts[x].shape != () for x in others)
        return len(own) < len(full) or not all(is_one_whenever(b, a) for _, a, b in self._pairs(node, index))

    def merges_names(self, node: ir.Node) -> bool:
        """Whether dynamic sizes meet on an axis without one declared name. Inference then leaves the result's blank."""
        operands = [(value, self._facts[value].shape or ()) for value in node.inputs if value]
        for axis in range(-max(len(shape) for _, shape in operands), 0):
            dynamic = [value for value, shape in operands if len(shape) >= -axis and not isinstance(shape[axis], int)]
            names = {_declared_name(value, axis) for value in dynamic}
            if len(set(dynamic)) > 1 and (len(names) > 1 or None in names):
                return True
        return False

    def _pairs(self, node: ir.Node, index: int) -> list[tuple[int, Size, Size]]:
        """Each axis on which the operand's size is not proved to be the result's, with both."""
        value = node.inputs[index]
        own, full = (self._facts[value].shape if value else None) or (), self._facts[node.outputs[0]].shape or ()
        axes = range(-min(len(own), len(full)), 0)
        if node.op_type == "MatMul":
            has_vector = any(len(self._facts[each].shape or ()) == 1 for each in node.inputs if each)
            axes = range(0) if has_vector else axes[:-2]
        named = ((axis, self._named(own[axis]), self._named(full[axis])) for axis in axes if own[axis] != full[axis])
        return [(axis, a, b) for axis, a, b in named if a != b]

    def _named(self, size: Size) -> Size:
        firsts = self._first_namesakes
        known: dict[Atom, Size] = {atom: firsts[atom.source] for atom in atoms_in(size) if atom.source in firsts}
        merged = substitute(size, known)
        return size if merged is None else merged

    @functools.cached_property
    def _first_namesakes(self) -> dict[tuple[str, int] | None, Size]:
        firsts: dict[str, Size] = {}
        return {
            (value.name or "", index): firsts.setdefault(size.value, input_axis(value.name or "", index))
            for value in self._graph.inputs
            for index, size in enumerate(value.shape or ())
            if not isinstance(size, int) and size.value
        }

    def _shows_one(self, value: ir.Value | None, axis: int, depth: int = 0) -> bool:
        """Of an axis that is 1 or absent: whether the file declares that, or onnx's inference is sure to find it."""
        shape = self._facts[value].shape if value else ()
        if value is None or shape is None or len(shape) < -axis:
            return shape is not None
        node = value.producer()
        if node is None or node.op_type == "Constant":
            return True
        if value.shape is not None:
            return len(value.shape) == len(shape) and value.shape[axis] == 1
        if depth == _DEEPEST:
            return False
        if node.op_type in _ELEMENTWISE:
            return all(self._shows_one(each, axis, depth + 1) for each in node.inputs)
        return axis in self._made_ones(node, len(shape))

    def _made_ones(self, node: ir.Node, rank: int) -> list[int]:
        """The axes that a node's constant settings make 1."""
        if node.op_type == "GlobalAveragePool":
            return list(range(2 - rank, 0))
        setting = self._facts[node.inputs[1]] if len(node.inputs) > 1 and node.inputs[1] else None
        numbers = setting.constant.numpy().ravel().tolist() if setting and setting.items and setting.constant else []
        if node.op_type == "Reshape":
            return [axis - rank for axis, size in enumerate(numbers) if size == 1]
        keeps_axes = node.op_type in traits.REDUCTIONS and node.attributes.get_int("keepdims") != 0
        if keeps_axes and setting is None and not {"axes", "noop_with_empty_axes"} & node.attributes.keys():
            return list(range(-rank, 0))
        if keeps_axes or node.op_type == "Unsqueeze":
            return [axis % rank - rank for axis in node.attributes.get_ints("axes") or numbers]
        return []


def _declared_name(value: ir.Value, axis: int) -> str | None:
    size = value.shape[axis] if value.shape is not None and len(value.shape) >= -axis else 0
    return None if isinstance(size, int) else size.value
