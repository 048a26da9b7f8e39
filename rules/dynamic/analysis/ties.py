"""Which axes of a node's inputs must agree, and which axis of its output they become."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, operator_of, require, traits

from .cuts import sliced_axes


class Tie(NamedTuple):
    members: tuple[tuple[int, int], ...]
    """Each is an input's index and an axis."""
    result: int | None
    """None if the output lacks the axis."""
    broadcasts: bool = False


Labels = Sequence[object]
"""A label for each axis, as in Einsum. An axis labelled None is tied to nothing."""
TieRule = Callable[[ir.Node, Builder], list[Tie]]


def ties_of(node: ir.Node, op: Builder) -> list[Tie]:
    find = TIES.get(operator_of(node))
    return find(node, op) if find else []


def ties_at(value: ir.Value, axis: int, op: Builder) -> list[tuple[ir.Node, int, Tie | None]]:
    """For each use of the value: its consumer, the input's index, and the axis's tie there if one is known."""
    return [
        (node, index, next((tie for tie in ties_of(node, op) if (index, axis) in tie.members), None))
        for node, index in value.uses()
    ]


def _tied(inputs: Iterable[Labels], output: Labels, broadcasting: Collection[object] = ()) -> list[Tie]:
    members: dict[object, list[tuple[int, int]]] = {}
    for index, labels in enumerate(inputs):
        for axis, label in enumerate(labels):
            if label is not None:
                members.setdefault(label, []).append((index, axis))
    return [
        Tie(tuple(found), output.index(label) if label in output else None, label in broadcasting)
        for label, found in members.items()
    ]


def _from_the_end(rank: int) -> list[object]:
    return list(range(-rank, 0))


def _all_but(rank: int, axes: Iterable[int]) -> list[object]:
    skipped = {axis % rank for axis in axes}
    return [None if axis in skipped else axis for axis in range(rank)]


def _elementwise(node: ir.Node, op: Builder) -> list[Tie]:
    require(op.opset >= 7 or not op.attr(node, "broadcast"), "it broadcasts as before opset 7")
    inputs = [_from_the_end(op.rank(value)) for value in node.inputs]
    output = max(inputs, key=len)
    return _tied(inputs, output, output)


def _keeping(changed: Callable[[ir.Node, Builder], Iterable[int]]) -> TieRule:
    """For an operator that passes on the axes of its first input, except for some."""

    def find(node: ir.Node, op: Builder) -> list[Tie]:
        labels = _all_but(op.rank(node.inputs[0]), changed(node, op))
        return _tied([labels], labels)

    return find


def _concat(node: ir.Node, op: Builder) -> list[Tie]:
    require(len({op.rank(value) for value in node.inputs}) == 1, "its inputs differ in rank")  # in a dead branch
    labels = _all_but(op.rank(node.inputs[0]), [op.attr(node, "axis", 1)])
    return _tied([labels] * len(node.inputs), labels)


def _matmul(node: ir.Node, op: Builder) -> list[Tie]:
    left, right = (op.rank(value) for value in node.inputs[:2])
    batch = _from_the_end(max(left, right) - 2)
    inputs = [*_from_the_end(left - 2), *"ik"[-left:]], [*_from_the_end(right - 2), *"kj"[:right]]
    return _tied(inputs, [*batch, *"i"[: left - 1], *"j"[: right - 1]], batch)


def _gemm(node: ir.Node, op: Builder) -> list[Tie]:
    inputs = ["ki" if op.attr(node, "transA") else "ik", "jk" if op.attr(node, "transB") else "kj"]
    if bias := op.input(node, "C"):
        inputs.append("ij"[2 - op.rank(bias) :])
    return _tied(inputs, "ij", "ij")


def _einsum(node: ir.Node, op: Builder) -> list[Tie]:
    left, arrow, right = op.attr(node, "equation").replace(" ", "").partition("->")
    require(arrow, "its equation leaves the output implicit")

    def labels(term: str, value: ir.Value | None) -> list[object]:
        before, _, after = term.partition("...")
        return [*before, *_from_the_end(op.rank(value) - len(before + after)), *after]

    inputs = [labels(term, value) for term, value in zip(left.split(","), node.inputs, strict=True)]
    return _tied(inputs, labels(right, node.outputs[0]), {label for each in inputs for label in each})


def _transpose(node: ir.Node, op: Builder) -> list[Tie]:
    axes = range(op.rank(node.inputs[0]))
    return _tied([axes], op.attr(node, "perm") or axes[::-1])


def _unsqueeze(node: ir.Node, op: Builder) -> list[Tie]:
    output = _all_but(op.rank(node.outputs[0]), op.attr(node, "axes"))
    return _tied([[label for label in output if label is not None]], output)


def _removing(node: ir.Node, op: Builder) -> list[Tie]:
    shape = op.shape(node.inputs[0])
    removes_all = node.op_type != "Squeeze" and not op.attr(node, "noop_with_empty_axes")
    default = [axis for axis, size in enumerate(shape) if removes_all or (size == 1 and node.op_type == "Squeeze")]
    axes = [op.attr(node, "axis")] if node.op_type.startswith("Arg") else op.attr(node, "axes") or default
    labels = _all_but(len(shape), axes)
    return _tied([labels], labels if op.attr(node, "keepdims") else [label for label in labels if label is not None])


def _gather(node: ir.Node, op: Builder) -> list[Tie]:
    rank, indices = op.rank(node.inputs[0]), _from_the_end(op.rank(node.inputs[1]))
    axis = op.attr(node, "axis") % rank
    data = _all_but(rank, [axis])
    return _tied([data, indices], [*data[:axis], *indices, *data[axis + 1 :]])


def _by_elements(node: ir.Node, op: Builder) -> list[Tie]:
    axes = range(op.rank(node.inputs[1]))
    data = _all_but(len(axes), [op.attr(node, "axis")])
    return _tied([data, axes], axes) if node.op_type == "GatherElements" else _tied([data, axes, axes], data)


def _indexed(node: ir.Node, op: Builder) -> list[Tie]:
    *leading, depth = op.shape(node.inputs[1])
    if not isinstance(depth, int):
        raise Refusal("the length of its index tuples is unknown")
    places, shared = _from_the_end(len(leading)), op.attr(node, "batch_dims", 0)
    rest = range(op.rank(node.inputs[0]))[shared + depth :]
    data = [*places[:shared], *[None] * depth, *rest]
    if node.op_type == "GatherND":
        return _tied([data, places], [*places, *rest])
    return _tied([data, places, [*places, *rest]], data)


def _recurrent(node: ir.Node, op: Builder) -> list[Tie]:
    x, state, y = ("bs", "b", "bs") if op.attr(node, "layout") else ("sb", (None, "b"), ("s", None, "b"))
    roles: list[Labels] = [x, (), (), (), "b", state, state]
    return _tied([labels if value else () for labels, value in zip(roles, node.inputs, strict=False)], y)


def _attention(node: ir.Node, op: Builder) -> list[Tie]:
    query, key = ((["b", None, each] if op.rank(node.inputs[0]) == 4 else ["b", each]) for each in "qk")
    mask = op.input(node, "attn_mask")
    masked = ["b", None, "q", None if op.input(node, "past_key") else "k"][4 - op.rank(mask) :] if mask else []
    return _tied([query, key, key, masked], query, "bq")


def _rotary(node: ir.Node, op: Builder) -> list[Tie]:
    x = ["b", None, "s"] if op.rank(node.inputs[0]) == 4 else ["b", "s"]
    return _tied([x, (), (), "bs"] if op.input(node, "position_ids") else [x, "bs", "bs"], x)


BROADCASTING = traits.BROADCASTING | {"PRelu"}
# Not all of `traits.SAME_SHAPE`: the other inputs of a ScatterND, for one, depend on the sizes of the first.
_SAME_SHAPE = """
    CumSum DequantizeLinear Dropout EyeLike LayerNormalization QuantizeLinear RMSNormalization RandomNormalLike
    RandomUniformLike Trilu
"""
_PASSING_ON = (traits.ELEMENTWISE - BROADCASTING) | traits.SOFTMAXES | set(_SAME_SHAPE.split())
_BATCHED = "AveragePool BatchNormalization Conv ConvTranspose InstanceNormalization MaxPool"

MEETINGS: dict[str, TieRule] = {
    **dict.fromkeys(sorted(BROADCASTING), _elementwise),
    **dict.fromkeys(("GatherElements", "ScatterElements"), _by_elements),
    **dict.fromkeys(("GatherND", "ScatterND"), _indexed),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    "Attention": _attention,
    "Concat": _concat,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "RotaryEmbedding": _rotary,
}
"""The operators at which axes of several inputs meet."""
TIES: dict[str, TieRule] = {
    **MEETINGS,
    **dict.fromkeys(_PASSING_ON, _keeping(lambda node, op: ())),
    **dict.fromkeys(_BATCHED.split(), _keeping(lambda node, op: range(1, op.rank(node.inputs[0])))),
    **dict.fromkeys(traits.REDUCTIONS | {"ArgMax", "ArgMin", "Squeeze"}, _removing),
    "Gather": _gather,
    "Slice": _keeping(sliced_axes),
    "Split": _keeping(lambda node, op: [op.attr(node, "axis")]),
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
