"""The end of the account: what meets a dynamic axis, and no rule has rewritten, questioned or shown to be harmless."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from surgery.rulekit import (
    MODEL,
    Builder,
    Refusal,
    Size,
    axes_in,
    nested,
    operator_of,
    product,
    require,
    traits,
    upstream,
)

from .analysis.afterwards import is_fixed_by_weights
from .analysis.contents import traced_contents
from .analysis.customs import has_written_base, is_block_size
from .analysis.ties import ties_of
from .analysis.traced_dims import TracedDims, is_from_the_trace, is_traced_constant
from .analysis.walks import nearest
from .constants.indices import is_a_step
from .declaration import dynamic_rule
from .loops.repeats import repeated_steps

Doubt = tuple[str, Sequence[Size]] | tuple[str, Sequence[Size], int]
"""The question, the sizes that it may follow, and perhaps a length up to which no size can tell."""
_SMALLEST_TELLING = 3
_FEW_COLUMNS = 6
_BY_INDEX = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_WITH_WEIGHTS = {*traits.PRODUCTS, *traits.NORMALIZATIONS, "BatchNormalization", "GRU", "LSTM", "MatMulInteger", "RNN"}
_SCALE_ATTRIBUTES = ("alpha", "scale", "spatial_scale")


@dynamic_rule("unexplained-constant", root=MODEL, last=True)
def unexplained_constant(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """A constant may follow from the traced sizes, and no rule can say how.

    These are stored indices into a dynamic axis, stored tensors and attributes that have a traced size, stored outputs,
    repeated steps, and whatever lies along an axis that was traced at size 1. Each is reported as a guess.
    """
    require(op.wants_dynamic, "no axis was freed")
    dims = TracedDims(op)
    for size in dims.freed():
        if dims.was(size, 1):
            question = f"What did the export leave out because {dims.words(size)} was 1, such as a mask or a loop?"
            dims.doubt(question, "nothing", [size])
    for node in nested(model.graph):
        for find in _FINDERS:
            with contextlib.suppress(Refusal):
                for question, along, *length in find(node, dims):
                    dims.doubt(question, "the same at every size", along, node, *length)
    for node, count, along in repeated_steps(model.graph, dims):
        dims.doubt(f"How often does a step repeat, which it did about {count} times?", "always so often", along, node)
    for value in model.graph.outputs:
        if op.fact(value).fixed and dims.dynamic():
            question = f"What do the shape and the contents of the stored output {value.name} follow?"
            dims.doubt(question, "nothing", dims.dynamic(), value.producer())
    yield from ()


def _stored_indices(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    op = dims.op
    require(operator_of(node) in _BY_INDEX and node.inputs[1], "it has no indices")
    indices, shape = require(node.inputs[1], "it has no indices"), dims.shape(node.inputs[0])
    require(is_traced_constant(indices, node, op), "its indices are computed")
    depth = dims.number(op.shape(indices)[-1]) if node.op_type.endswith("ND") else 0
    sizes = shape[op.attr(node, "batch_dims", 0) :][:depth] if depth else [shape[op.attr(node, "axis")]]
    array = traced_contents(indices, dims).reshape(-1, depth or 1)
    moving = [size for size, each in zip(sizes, array.T, strict=True) if not np.isin(each, (-1, 0)).all()]
    is_asked_already = node.op_type == "Gather" and array.size == 1 and not is_a_step(node, op)
    if (moving := [size for size in moving if not isinstance(size, int)]) and not is_asked_already:
        yield f"Which positions along {dims.listed(moving)} does a {node.op_type} with stored indices mean?", moving


def _combined_indices(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """`x[:, rows, columns]` with stored lists becomes one Gather at `rows * width + columns`."""
    op, indices = dims.op, node.inputs[1] if operator_of(node) == "Gather" else None
    size = dims.shape(node.inputs[0])[op.attr(node, "axis")] if indices and not op.fact(indices).fixed else 0
    if not isinstance(size, int) and not axes_in(product(op.shape(indices))):
        sums = upstream([indices], lambda each: each.op_type in traits.ARITHMETIC | traits.CASTS)
        lists = [x for each in sums for x in each.inputs if x and is_traced_constant(x, each, op)]
        if any(dims.number(product(op.shape(x))) >= _SMALLEST_TELLING for x in lists):
            yield f"Which positions along {dims.words(size)} do the stored lists behind a Gather mean?", [size]


def _sliding_kernel(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """People centre an odd window, and pad for it. `baked-pool` reads the kernels that tile their input."""
    require(operator_of(node) in ("AveragePool", "MaxPool") and is_from_the_trace(node), "it is no pool")
    op, kernel = dims.op, dims.op.attr(node, "kernel_shape")
    is_padded = any(op.attr(node, "pads", ())) or any(
        each.op_type in ("Concat", "Pad") for each in nearest(node.inputs[0], 3)
    )
    steps = op.attr(node, "strides") or [1] * len(kernel)
    for size, length, step in zip(dims.shape(node.inputs[0])[2:], kernel, steps, strict=True):
        is_tiled = dims.number(size) % length == 0 and step == length if dims.is_traced(size) else step == length
        if not isinstance(size, int) and length > _SMALLEST_TELLING and not is_tiled and not (is_padded and length % 2):
            yield f"What is the window of {length} that a pool slides along {dims.words(size)}?", [size], length


def _output_padding(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """`output_size=` leaves only the padding that the traced size needed, which may be none."""
    require(operator_of(node) == "ConvTranspose" and is_from_the_trace(node), "it is no ConvTranspose")
    before, after = (dims.shape(value)[2:] for value in (node.inputs[0], node.outputs[0]))
    for size, result, step in zip(before, after, dims.op.attr(node, "strides") or (), strict=False):
        alike = [each for each in dims.freed() if each != result and dims.was(result, dims.number(each))]
        if alike and step > 1 and result != size * step:
            yield f"Is a ConvTranspose meant to give {dims.words(alike[0])}, and not {dims.words(result)}?", [size]


def _repeats(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """As often as it takes to fill a fixed length."""
    require(operator_of(node) == "Tile" and is_from_the_trace(node), "it is no Tile")
    for size, count in zip(dims.shape(node.inputs[0]), dims.op.items(node.inputs[1]), strict=False):
        if not isinstance(size, int) and isinstance(count, int) and count >= _SMALLEST_TELLING - dims.was_fixed(size):
            yield f"How often does a Tile repeat {dims.words(size)}, which it did {count} times?", [size]


def _rows_as_weights(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """Rows that were cut from a table look like weights, but for their number. Layers have round widths."""
    op, weights = dims.op, node.inputs[1] if operator_of(node) == "MatMul" else None
    if weights and is_traced_constant(weights, node, op) and (width := dims.number(dims.shape(weights)[-1])):
        result = node.outputs[0]
        has_bias = any(each.op_type == "Add" for each in result.consumers())
        is_a_layer = has_bias or is_fixed_by_weights(result, op.rank(result) - 1, op)
        for size in dims.freed() if width > _FEW_COLUMNS else ():
            counts = (size, size + 1, 2 * size - 1, 2 * size + 1) if width % 8 else (size,) * (not is_a_layer)
            if any(dims.was(each, width) for each in counts):
                yield f"What are the {width} columns of the stored operand of a MatMul?", [size]


def _long_kernel(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """A state-space layer computes a kernel as long as its input, from a stored range."""
    require(operator_of(node) == "Conv" and is_from_the_trace(node), "it is no Conv")
    op, kernel = dims.op, node.inputs[1]
    parts = [value for each in nearest(kernel, 30) for value in each.inputs if value]
    stored = [
        op.array(value).ravel() for value in parts if op.fact(value).constant is not None and _is_a_row(value, op)
    ]
    for size, length in zip(dims.shape(node.inputs[0])[2:], dims.shape(kernel)[2:], strict=True):
        if axes_in(size) and isinstance(length, int) and length > _FEW_COLUMNS:
            is_counted = any(np.array_equal(np.sort(array), np.arange(length)) for array in stored)
            if is_counted or any(dims.was(each, length) for each in dims.freed() if axes_in(each) <= axes_in(size)):
                yield f"What is the length {length} of a kernel along {dims.words(size)}?", [size], length


def _blocks(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    require(operator_of(node) in ("Div", "Mod") and is_from_the_trace(node), "it divides no size")
    for size, block in zip(*map(dims.items, node.inputs), strict=False):
        if axes_in(size) and isinstance(block, int) and block > 0 and not is_block_size(block):
            yield f"Into blocks of what size is {dims.words(size)} divided, which were {block} long?", [size]


def _features(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """A layer that is told of a length or a rate computes only with constants, and looks like a bias."""
    op = dims.op
    require(operator_of(node) in traits.PRODUCTS and op.fact(node.outputs[0]).fixed, "it is no layer on constants")
    x = require(node.inputs[0], "it has no data")
    sources = [x, *(value for each in upstream([x]) for value in each.inputs if value)]
    is_learned = any(value.is_initializer() and op.rank(value) > 1 for value in sources)
    has_weights = any(value and value.is_initializer() for value in node.inputs[1:])
    if has_weights and not is_learned and not np.isin(traced_contents(x, dims), (0, 1)).all():
        yield "What are the stored numbers that a layer is given?", dims.dynamic()


def _frequencies(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """Rotary embeddings may grow their base with the length."""
    op = dims.op
    require(operator_of(node) in ("Div", "Einsum", "Expand", "MatMul", "Mul"), "it scales nothing")
    require(not op.fact(node.outputs[0]).fixed, "a later node reads the result")
    for value in filter(None, node.inputs):
        if is_traced_constant(value, node, op) and op.dtype(value) == ir.DataType.FLOAT and _is_a_row(value, op):
            terms = np.unique(traced_contents(value, dims)).astype(float)
            steps = np.diff(np.log(terms)) if len(terms) > _SMALLEST_TELLING and terms[0] > 0 else None
            ratio = steps is not None and np.ptp(steps) < 1e-4 * steps.mean() and float(np.exp(steps.mean()))
            if ratio and not has_written_base(ratio, len(terms)):
                yield f"What is the base {ratio ** len(terms):g} of stored frequencies?", dims.dynamic()


def _is_a_row(value: ir.Value, op: Builder) -> bool:
    return sum(size != 1 for size in op.shape(value)) == 1


def _stored_tensors(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """An axis that is tied to one of the data has been checked against that. Any other is the constant's own."""
    op = dims.op
    require(not all(op.fact(value).fixed for value in node.outputs), "a later node reads the result")
    require(operator_of(node) not in _WITH_WEIGHTS and op.fact(node.outputs[0]).items is None, "those are weights")
    for index, value in enumerate(node.inputs):
        is_table = index == 0 and node.op_type in ("Gather", "Slice")
        if value and not is_table and is_traced_constant(value, node, op) and op.fact(value).items is None:
            free = set(range(op.rank(value))) - _tied_to_data(node, index, dims)
            yield from _with_traced_size(value, sorted(free), dims)


def _tied_to_data(node: ir.Node, index: int, dims: TracedDims) -> set[int]:
    def is_data(member: tuple[int, int]) -> bool:
        value = node.inputs[member[0]]
        return not dims.op.fact(value).fixed and dims.shape(value)[member[1]] != 1

    ties = (tie for tie in ties_of(node, dims.op) if any(map(is_data, tie.members)))
    return {axis for tie in ties for at, axis in tie.members if at == index}


def _with_traced_size(value: ir.Value, axes: range | list[int], dims: TracedDims) -> Iterator[Doubt]:
    fact = dims.op.fact(value)
    for number in (fact.shape[axis] for axis in axes if fact.fixed and fact.shape):
        lengths = [size for size in dims.freed() if dims.number(size) >= _SMALLEST_TELLING]
        matches = [
            size for size in (*lengths, product(lengths[-2:])) if dims.is_traced(size) and dims.was(size, number)
        ]
        if matches:
            yield f"What is the size {number} of the stored tensor {dims.listed(fact.shape or ())}?", matches


def _attributes(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    require(is_from_the_trace(node) and node.op_type != "Constant", "a rule wrote it")
    for name in node.attributes.keys() & {*_SCALE_ATTRIBUTES, "output_shape"}:
        setting = dims.op.attr(node, name)
        for number in np.ravel(setting.numpy() if isinstance(setting, ir.TensorProtocol) else setting).astype(float):
            lengths = (size for size in dims.freed() if dims.number(size) >= _SMALLEST_TELLING)
            matches = [s for s in lengths if np.isclose(dims.number(s) ** np.array([1, -1, 0.5, -0.5]), number).any()]
            if matches or (name == "output_shape" and not dims.op.fact(node.inputs[0]).fixed):
                yield f"What is the {name} {number:g} of a {node.op_type}?", matches or dims.dynamic()


def _scales(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """`scale_factor=224 / h` leaves a scale that nobody would write."""
    require(node.op_type == "Resize" and is_from_the_trace(node), "it is no Resize")
    scales, shape = dims.op.attr(node, "scales") or (), dims.shape(node.inputs[0])
    for axis, scale in zip(dims.op.attr(node, "axes") or range(len(shape)), scales, strict=False):
        if not isinstance(shape[axis], int) and scale * 4 % 1 and 1 / scale % 1:
            yield f"What is the scale {scale:g} of a Resize along {dims.words(shape[axis])}?", [shape[axis]]


def _unseen(node: ir.Node, dims: TracedDims) -> Iterator[Doubt]:
    """The other rules cannot tell which axis a constant meets where the rank is unknown."""
    op = dims.op
    if operator_of(node) in ("Gather", "Pad", "Reshape", "Resize", "Slice", "Split", "TopK") and is_from_the_trace(
        node
    ):
        numbers = {item for value in node.inputs[1:] if value for item in op.fact(value).items or ()}
        matches = [size for size in dims.freed() if dims.number(size) > 1 and dims.number(size) in numbers]
        if matches and op.fact(node.inputs[0]).shape is None:
            yield f"Are the constants of a {node.op_type} traced sizes? The shape of its input is unknown.", matches


_FINDERS: tuple[Callable[[ir.Node, TracedDims], Iterator[Doubt]], ...] = (
    _stored_indices,
    _combined_indices,
    _sliding_kernel,
    _output_padding,
    _repeats,
    _rows_as_weights,
    _long_kernel,
    _blocks,
    _features,
    _frequencies,
    _stored_tensors,
    _attributes,
    _scales,
    _unseen,
)
