"""What the data are that a node combines with a number: a sum, positions, lengths, or just data."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property

import onnx_ir as ir

from surgery.rulekit import Refusal, Size, axes_in, downstream, operator_of, product, reachable, traits

from ..analysis.traced_dims import Shape, TracedDims, is_formula
from ..analysis.walks import chain_to, nearest

_NEAR, _FURTHER, _FAR = 16, 64, 200
FILLS = ("ConstantOfShape", "Expand")
_SUMS = traits.REDUCTIONS - {"ReduceMax", "ReduceMin"}
_COPIES = traits.MOVES_DATA | traits.CASTS
_MULTIPLIES = _COPIES | {"Abs", "Div", "Mul", "Neg", "Pow", "Sqrt"}
_KEEPS_SCALE = (traits.ELEMENTWISE | _COPIES) - traits.COMPARISONS - {"Cos", "Erf", "Exp", "Sigmoid", "Sin", "Tanh"}


class Surroundings:
    def __init__(self, node: ir.Node, dims: TracedDims) -> None:
        self._node, self._dims, self._op = node, dims, dims.op
        self._data = [value for value in node.inputs if value and not dims.op.fact(value).fixed]

    def _sources(self, through: Iterable[str], count: int = _NEAR) -> list[ir.Value]:
        """The data, and the values whose elements they come from by these operators."""

        def operands(value: ir.Value) -> Iterator[ir.Value]:
            node = value.producer()
            if node and operator_of(node) in through:
                is_mixed = node.op_type in traits.BROADCASTING or node.op_type == "Concat"
                inputs = node.inputs[node.op_type == "Where" :] if is_mixed else node.inputs[:1]
                yield from (each for each in inputs if each and not self._op.fact(each).fixed)

        return list(itertools.islice(reachable(self._data, operands), count))

    @cached_property
    def _scaled(self) -> list[ir.Value]:
        return self._sources(_KEEPS_SCALE)

    @cached_property
    def before(self) -> set[str]:
        """The operators that gave the data their scale."""
        return {node.op_type for node in _producers(self._scaled)}

    @cached_property
    def factors(self) -> set[str]:
        """The operators of whose results the data are a multiple."""
        return {node.op_type for node in _producers(self._sources(_MULTIPLIES))}

    @cached_property
    def strides(self) -> set[float]:
        """The numbers by which the data were just multiplied."""
        factors = (x for node in _producers(self._sources(_COPIES)) if node.op_type == "Mul" for x in node.inputs)
        stored = (x for x in factors if self._op.fact(x).constant is not None and self._shape(x) in ((), (1,)))
        return {float(self._op.array(x).flat[0]) for x in stored}

    @cached_property
    def _later(self) -> list[ir.Node]:
        later = downstream(self._node.outputs, lambda each: operator_of(each) in _KEEPS_SCALE)
        return list(itertools.islice(later, 2 * _NEAR))

    @cached_property
    def after(self) -> set[str]:
        """The operators that the result reaches at its scale."""
        return {node.op_type for node in self._later}

    @cached_property
    def summed(self) -> list[Size]:
        """How many terms the sums have that the data come from."""
        return _dynamic(map(self._terms, _producers(self._scaled)))

    @cached_property
    def totals(self) -> list[Size]:
        """Those of the sums that the data are a multiple of, and which still grow with their number of terms."""
        return _dynamic(self._terms(node) for node in _producers(self._sources(_MULTIPLIES)) if not _is_a_mean(node))

    @cached_property
    def normalised(self) -> list[Size]:
        """The sizes of the axes along which the data add up to 1."""
        return _dynamic(self._along(node) for node in _producers(self._scaled) if node.op_type == "Softmax")

    @cached_property
    def averaged(self) -> list[Size]:
        """How many terms the means have that the data are a multiple of."""
        return _dynamic(map(self._terms, self._means))

    @cached_property
    def are_variances(self) -> bool:
        squares = _producers(node.inputs[0] for node in self._means if node.inputs[0])
        return any(node.op_type == "Pow" or (node.op_type == "Mul" and len(set(node.inputs)) == 1) for node in squares)

    @cached_property
    def _means(self) -> list[ir.Node]:
        return [node for node in _producers(self._sources(_MULTIPLIES)) if node.op_type == "ReduceMean"]

    @cached_property
    def summed_later(self) -> list[Size]:
        """How many terms the sums have that the result is a factor in."""
        later = downstream(self._node.outputs, lambda each: operator_of(each) in _MULTIPLIES)
        return _dynamic(self._terms(node) for node in itertools.islice(later, _NEAR) if not _is_a_mean(node))

    def _terms(self, node: ir.Node) -> Size:
        dims, op = self._dims, self._op
        try:
            shape = dims.shape(node.inputs[0] if node.inputs else None)
            if operator_of(node) in _SUMS:
                return product(shape[axis] for axis in op.attr(node, "axes") or range(len(shape)))
            if operator_of(node) == "CumSum":
                return self._along(node)
            if operator_of(node) == "Einsum":
                return product(size for size in shape if size not in dims.shape(node.outputs[0]))
            if operator_of(node) in ("DFT", "Gemm", "MatMul"):
                return shape[-2 if node.op_type == "DFT" or op.attr(node, "transA") else -1]
        except Refusal:
            pass
        return 1

    @cached_property
    def searched(self) -> list[Size]:
        """The sizes of the axes along which the data are positions that were found."""
        found = (node for value in self._scaled if (node := value.producer()) and value is node.outputs[-1])
        return _dynamic(self._along(node) for node in found if node.op_type in ("ArgMax", "ArgMin", "TopK"))

    @cached_property
    def counted(self) -> list[Size]:
        """The same for positions that were counted."""
        ranges = (node for node in _producers(self._scaled) if node.op_type == "Range")
        picks = (node for node in _producers(self._scaled) if node.op_type == "NonZero")
        shapes = [*(self._shape(node.outputs[0]) for node in ranges), *(self._shape(node.inputs[0]) for node in picks)]
        return _dynamic(itertools.chain(*shapes))

    @cached_property
    def indexed(self) -> list[Size]:
        """The sizes of the axes that the result is an index into."""
        results = {value for node in (self._node, *self._later) for value in node.outputs}
        lookups = (node for node in self._later if node.op_type in ("Gather", "GatherElements"))
        return _dynamic(self._along(node) for node in lookups if node.inputs[1] in results)

    @cached_property
    def are_distances(self) -> bool:
        """Between positions, so that they do not depend on where the axis ends."""
        if self._node.op_type in FILLS:  # its number meets the data only at the next node
            return any(Surroundings(node, self._dims).are_distances for node in self._node.successors())
        differences = (node for node in _producers(self._sources(_KEEPS_SCALE, _FURTHER)) if node.op_type == "Sub")
        return any(all(map(_is_counted, node.inputs)) for node in differences)

    @cached_property
    def _integer_inputs(self) -> list[ir.Value]:
        inputs = (value for value in self._scaled if value.is_graph_input())
        return [value for value in inputs if (dtype := self._op.fact(value).dtype) and dtype.is_integer()]

    @property
    def are_lengths(self) -> bool:
        return any(len(self._shape(value)) == 1 for value in self._integer_inputs)

    @property
    def are_ids(self) -> bool:
        return any(len(self._shape(value)) > 1 for value in self._integer_inputs)

    def _shape(self, value: ir.Value | None) -> Shape:
        return self._dims.shape(value) if self._op.fact(value).shape else ()

    def _along(self, node: ir.Node) -> Size:
        shape = self._shape(node.inputs[0])
        return shape[self._op.attr(node, "axis")] if shape else 1

    @cached_property
    def _shapes(self) -> list[Shape]:
        measured = [value for value in self._data if self._op.fact(value).items is not None]
        nodes = dict.fromkeys(node for value in self._data for node in nearest(value, _FAR))
        values = [*self._node.outputs[: bool(measured)], *self._data, *(each for node in nodes for each in node.inputs)]
        shapes = dict.fromkeys(self._op.fact(each).shape for each in (*values, *self._op.model.graph.outputs) if each)
        return [tuple(map(self._dims.plain, shape)) for shape in shapes if shape]

    @cached_property
    def sizes(self) -> list[Size]:
        """Those that the code had at hand, the nearest first: single axes, and then products of neighbouring ones."""
        single = [size for shape in self._shapes for size in reversed(shape)]
        runs = (shape[start:] for shape in self._shapes for start in range(len(shape) - 1))
        joined = [product(run) for run in runs if not any(self._dims.was(size, 1) for size in run)]
        found = _dynamic([*self.summed, *self.indexed, *single, *self._dims.dynamic(), *joined])
        return [size for size in found if axes_in(size) and is_formula(size)]

    @cached_property
    def fixed_sizes(self) -> set[int]:
        return {size for shape in self._shapes for size in shape if isinstance(size, int)}


def _producers(values: Iterable[ir.Value]) -> Iterator[ir.Node]:
    return filter(None, (value.producer() for value in values))


def _dynamic(sizes: Iterable[Size]) -> list[Size]:
    return [size for size in dict.fromkeys(sizes) if not isinstance(size, int)]


def _origin(value: ir.Value | None, through: Iterable[str]) -> str:
    node = list(chain_to(value, set(through)))[-1].producer() if value else None
    return node.op_type if node else ""


def _is_a_mean(node: ir.Node) -> bool:
    return node.op_type == "ReduceMean" or (node.op_type == "MatMul" and _origin(node.inputs[0], _COPIES) == "Softmax")


def _is_counted(value: ir.Value | None) -> bool:
    return _origin(value, _COPIES | {"Add"}) in ("CumSum", "Range")
