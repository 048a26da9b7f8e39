"""One dimension name on input axes that have nothing to do with each other."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from surgery.rulekit import (
    EXACT,
    MODEL,
    WARNING,
    Axis,
    Builder,
    Size,
    axes_in,
    in_order,
    is_derived,
    is_used,
    operator_of,
    require,
    rule,
    sources_of,
    traits,
)

from ..common.annotations import claims_of

_BATCH = re.compile(r"n|b|.*batch.*", re.IGNORECASE)
_CACHE = re.compile(r"past|cache|present|state|key|value|(^|[._])[kv]([._]|$)", re.IGNORECASE)
_COMPANION = re.compile(r"mask|padding|position|segment|token_type", re.IGNORECASE)
_TIE_THEIR_OWN_AXES = {"Det", "Einsum", "MatMul", "com.microsoft::Inverse"}


@rule("shared-dimension-name", root=MODEL, effect=EXACT, severity=WARNING)
def shared_dimension_name(model: ir.Model, op: Builder) -> Iterator[ir.Value]:
    """Two input axes have one dimension name, though nothing in the graph makes them equal.

    onnxruntime takes them to be equal when it optimizes, and reuses buffers of the wrong size. The later axis gets a
    name of its own. Axes that meet in some node keep their name. So do those of one cache in several layers, that of a
    mask with no other tensor to cover, one that a constant shape hides, and a batch axis that is not concatenated
    with another.
    """
    # While axes are being made dynamic, the nodes that will tie them may still hold constants.
    require(not op.shapes and not op.right_at, "the names are the user's own")
    inputs = {value.name or "": value for value in model.graph.inputs if is_used(value)}
    stacked = _stacked_axes(op)
    by_name: defaultdict[str, list[Axis]] = defaultdict(list)
    for name, value in inputs.items():
        for axis, claim in enumerate(claims_of(value)):
            if not isinstance(claim, str) or not claim:
                continue
            if not (axis == 0 and by_name[claim] and _BATCH.fullmatch(claim)) or (name, axis) in stacked:
                by_name[claim].append((name, axis))
    shared = {claim: axes for claim, axes in by_name.items() if len(axes) > 1}
    ties = _Ties(require(shared, "no two input axes share a name"), op)
    for claim, axes in shared.items():
        names = {ties.leader(axes[0]): claim}
        for name, axis in axes:
            own = names.setdefault(ties.leader((name, axis)), f"{claim}_{name}_{axis}")
            if own != claim:
                claims = claims_of(inputs[name])
                claims[axis] = own
                op.found(
                    f"Axis {axis} of {name} is named {claim}, like the unrelated axis {axes[0][1]} of {axes[0][0]}."
                )
                op.annotate(inputs[name], inputs[name].dtype, claims)
                yield inputs[name]


def _stacked_axes(op: Builder) -> set[Axis]:
    """The input axes that a Concat lays end to end with others."""
    stacked: set[Axis] = set()
    for node in op.nodes("Concat"):
        if (joined := op.fact(node.outputs[0]).shape) and not all(isinstance(size, int) for size in joined):
            parts = [op.fact(value).shape for value in node.inputs]
            dims = {shape[op.attr(node, "axis", 1)] for shape in parts if shape}
            stacked |= _axes_of(dims) if sum(bool(axes_in(size)) for size in dims) > 1 else set()
    return stacked


class _Ties:
    """Groups the input axes that some node may need to be equal. In doubt, they are tied."""

    def __init__(self, shared: dict[str, list[Axis]], op: Builder) -> None:
        self._op, self._shared = op, [set(axes) for axes in shared.values()]
        self._leaders: dict[Axis, Axis] = {}
        self._lost: dict[ir.Value, set[Axis]] = {}
        """For a value whose shape is not derived, the axes on which it may depend."""
        self._separate = sum(len(axes) - 1 for axes in self._shared)
        for node in in_order(op.model.graph):
            self._visit(node)
            if not self._separate:
                return
        for axes in shared.values():
            self._tie_layers(axes)
            self._tie_companions(axes)

    def _tie_layers(self, axes: Sequence[Axis]) -> None:
        """Each layer reads only its own cache, and all were filled from one sequence."""
        alike: defaultdict[Axis, set[Axis]] = defaultdict(set)
        for name, index in axes:
            if _CACHE.search(name):
                alike[re.sub(r"\d+", "", name), index].add((name, index))
        for layers in alike.values():
            self._tie(layers)

    def _tie_companions(self, axes: Sequence[Axis]) -> None:
        """A mask that is only counted meets nothing, and still has the length of what it covers."""
        flags = {value.name for value in self._op.model.graph.inputs if value.dtype == ir.DataType.BOOL}
        covered: Axis | None = None
        companions = [axis for axis in axes if axis[0] in flags or _COMPANION.search(axis[0])]
        data = [axis for axis in axes if axis not in companions]
        for axis in axes:
            if axis in data:
                covered = axis
            elif self.leader(axis) not in map(self.leader, data):
                self._tie({axis, covered or (*data, *companions)[0]})

    def leader(self, axis: Axis) -> Axis:
        while axis in self._leaders:
            axis = self._leaders[axis]
        return axis

    def _tie(self, axes: set[Axis]) -> None:
        for namesakes in self._shared:
            leaders = sorted({self.leader(axis) for axis in axes & namesakes})
            self._leaders.update((other, leaders[0]) for other in leaders[1:])
            self._separate -= len(leaders[1:])

    def _carried(self, values: Iterable[ir.Value]) -> set[Axis]:
        axes: set[Axis] = set()
        for value in values:
            fact = self._op.fact(value)
            axes |= _axes_of((*(fact.shape or ()), *(fact.items or ()))) | self._lost.get(value, set())
        return axes

    def _tie_hidden(self, node: ir.Node) -> None:
        """Past a target that tracing baked in, nothing shows which axes meet."""
        before, after = (self._op.fact(value).shape for value in (node.inputs[0], node.outputs[0]))
        if before and after is not None and node.outputs[0] not in self._lost:
            hidden = _axes_of(before) - _axes_of(after) - self._carried(filter(None, node.inputs[1:]))
            for namesakes in self._shared:
                self._tie(namesakes if hidden & namesakes else set())

    def _visit(self, node: ir.Node) -> None:
        sources = sources_of(node)
        for output in node.outputs:
            shape = self._op.fact(output).shape
            if shape is None or not all(map(is_derived, shape)):
                self._lost[output] = self._carried(sources)
        if node.op_type == "Reshape":
            self._tie_hidden(node)
        varying = [value for value in sources if self._carried([value])]
        if len(set(varying)) < 2 and operator_of(node) not in _TIE_THEIR_OWN_AXES:
            return
        is_clear = not any(value in self._lost for value in sources)
        aligned = _aligned(node, self._op) if is_clear else None
        for axes in [self._carried(sources)] if aligned is None else map(_axes_of, aligned):
            self._tie(axes)


def _axes_of(sizes: Iterable[Size]) -> set[Axis]:
    return {axis for size in sizes for axis in axes_in(size)}


def _aligned(node: ir.Node, op: Builder) -> list[Sequence[Size]] | None:
    """The sets of sizes that the node needs to be equal, or `None` if that is not known."""
    shapes = [op.fact(value).shape or () for value in sources_of(node)]
    operator, rank = operator_of(node), max(map(len, shapes))
    columns = [[shape[axis] for shape in shapes if len(shape) >= -axis] for axis in range(-rank, 0)]
    if operator in traits.BROADCASTING or operator == "PRelu":
        return list(columns)
    if operator == "Concat" and rank:
        return [column for axis, column in enumerate(columns) if axis != op.attr(node, "axis", 1) % rank]
    if operator == "MatMul" and all(shapes):
        return [*columns[:-2], (shapes[0][-1], shapes[1][-2:][0])]
    return [] if operator == "Gather" else None
