"""Constant indices that stand for a whole dynamic axis, or for its end."""


import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Refusal, Size, require, rule

from .layouts import layout
from .patterns import Array, along, narrowed
from .readings import choose, read_target
from .sizes import Sizes, is_from_the_trace, with_sizes
from .stretching import contents


@rule(
    "baked-index",
    root=("Gather", "GatherND", "ScatterND"),
    effect=CORRECTIVE,
    keeps=Keeps.TRACED,
    default=False,
    severity=WARNING,
)
def baked_index(node: ir.Node, op: Builder) -> ir.Node:
    """This node's constant indices were computed from the traced size of a dynamic axis.

    Indices that count through the whole axis, as advanced indexing makes them, count through its real size. A single
    index of the last position is counted from the end, as a guess.
    """
    require(op.traced and is_from_the_trace(node), "no axis was freed")
    sizes, (data, indices, *rest) = Sizes(op), node.inputs
    shape = sizes.shape(data)
    if indices is None or not op.fact(indices).fixed or not any(map(sizes.is_traced, shape)):
        raise Refusal("it has no constant indices into a dynamic axis")
    if node.op_type != "Gather":
        tuples = _index_tuples(contents(indices, op), shape[op.attr(node, "batch_dims", 0) :], sizes)
        return op.copy(node, data, tuples, *rest)
    size = shape[op.attr(node, "axis")]
    require(sizes.is_traced(size), "it indexes a fixed axis")
    array = contents(indices, op)
    if array.ndim and array.size == sizes.number(size):
        return op.copy(node, data, _whole_axis(array, size, data, sizes))
    return op.copy(node, data, _last_position(node, array, size, sizes))


def _whole_axis(array: Array, size: Size, data: ir.Value | None, sizes: Sizes) -> ir.Value:
    op, counted = sizes.op, np.arange(array.size)
    if array.ndim == 1 and array.size > 1 and (array == counted[::-1]).all():
        return op.Sub(sizes.scalar(size - 1), sizes.positions(size))
    require((array.ravel() == counted).all(), "its indices do not count through the axis")
    if array.size == 1:
        question = f"What does the index {array.tolist()} take of {sizes.words(size)}, traced as 1?"
        require(op.guess(question, {"the first": False, "all": True}), "its index is taken as it is")
    readings = read_target(layout([size], data, sizes), array.shape, sizes)
    return op.Reshape(sizes.positions(size), shape=sizes.vector(choose((size,), array.shape, readings, sizes)))


def _last_position(node: ir.Node, array: Array, size: Size, sizes: Sizes) -> ir.Value:
    op, last = sizes.op, sizes.number(size) - 1
    require(array.size == 1 and array.item() == last > 0, "its index is not the last one")
    siblings = (
        reader for reader in require(node.inputs[0], "it has no data").consumers() if reader.op_type == "Gather"
    )
    is_step = any(op.fact(reader.inputs[1]).items == (last - 1,) for reader in siblings)
    require(not is_step, "it is one step of an unrolled loop")
    options = {"the last": True, "that number": False} if last > 1 else {"that number": False, "the last": True}
    question = f"What is the index {last} along {sizes.words(size)}, traced as {last + 1}?"
    require(op.guess(question, options), "its index is taken as it is")
    return op.constant(np.full_like(array, -1))


def _index_tuples(array: Array, data: tuple[Size, ...], sizes: Sizes) -> ir.Value:
    op, grid = sizes.op, array.shape[:-1]
    components = [array[..., index : index + 1] for index in range(array.shape[-1])]
    counted: dict[int, int] = {}
    for index, (component, size) in enumerate(zip(components, data, strict=False)):
        free = [axis for axis in range(len(grid)) if axis not in counted.values() and sizes.was(size, grid[axis])]
        grids = np.indices(component.shape, sparse=True)
        if (axis := next((axis for axis in free if (component == grids[axis]).all()), None)) is not None:
            counted[index] = axis
    require(counted, "its indices do not count through a dynamic axis")
    wanted = {axis: data[index] for index, axis in counted.items()}
    target, parts = sizes.vector((*with_sizes(grid, wanted), 1)), []
    for index, component in enumerate(components):
        if index in counted:
            part = along(sizes.positions(data[index]), counted[index], array.ndim, sizes)
        else:
            core = narrowed(component, wanted)
            require(all(core.shape[axis] == 1 for axis in wanted), "its other indices differ along that axis")
            part = op.constant(core)
        parts.append(op.Expand(part, target))
    return op.Concat(*parts, axis=-1)
