"""Revisions that changed how axes are given, or what they mean."""

import onnx_ir as ir

from surgery.rulekit import Refusal, bodies_of, require, traits

from .form import Adapters, Form, defaults
from .shapes import reshape_to

_WITH_AXIS = ("ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "ScatterElements", "Split", "TopK")


def _counted(axes: list[int], rank: int) -> list[int]:
    return [axis + rank if axis < 0 else axis for axis in axes]


def _axis_from_the_front(form: Form) -> None:
    if (axis := form.get("axis")) is not None and axis < 0:
        form.set("axis", axis + form.op.rank(form.inputs[0]) + (form.op_type == "OneHot"))


def _axes_from_the_front(form: Form) -> None:
    if (axes := form.get("axes")) and min(axes) < 0:
        added = len(axes) if form.op_type == "Unsqueeze" else 0
        form.set("axes", _counted(axes, form.op.rank(form.inputs[0]) + added))


def _one_hot_axis(form: Form) -> None:
    if form.get("axis") != -1:
        _axis_from_the_front(form)


def _slice_axes(form: Form) -> None:
    op = form.op
    if form.input(3) is not None and min(axes := op.array(form.inputs[3]).tolist(), default=0) < 0:
        form.inputs[3] = op.constant(_counted(axes, op.rank(form.inputs[0])), like=form.inputs[3])


def _scan_axes(form: Form) -> None:
    op, (body,) = form.op, bodies_of(form.node)
    for name, values, added in (("scan_input_axes", form.inputs, 0), ("scan_output_axes", body.outputs, 1)):
        if (axes := form.get(name)) and min(axes) < 0:
            pairs = zip(axes, values[-len(axes) :], strict=True)
            form.set(name, [axis + op.rank(value) + added if axis < 0 else axis for axis, value in pairs])


def _is_last(form: Form, axis: int) -> bool:
    """Whether no size above 1 follows the axis, so that both revisions of a softmax agree."""
    return bool(axis == -1 or all(size == 1 for size in form.op.shape(form.inputs[0])[axis + 1 :]))


def _softmax_over_flattened(form: Form) -> None:
    op, x, axis = form.op, form.inputs[0], form.get("axis")
    if not ((axis == -1 or op.fact(x).shape is not None) and _is_last(form, axis)):
        form.inputs[0] = op.Flatten(x, axis=axis)
        form.set("axis", -1)
        form.afterwards.append(lambda flat: reshape_to(op, flat, op.Shape(x)))


def _softmax_over_one_axis(form: Form) -> None:
    op, x, axis = form.op, form.inputs[0], form.get("axis")
    if not _is_last(form, axis):
        order = list(range(op.rank(x)))
        order[axis], order[-1] = order[-1], order[axis]
        form.inputs[0] = op.Transpose(x, perm=order)
        form.set("axis", -1)
        form.afterwards.append(lambda swapped: op.Transpose(swapped, perm=order))


def _reduce_by_attribute(form: Form) -> None:
    op, axes, is_noop = form.op, form.input(1), form.pop("noop_with_empty_axes")
    if axes is not None and op.fact(axes).shape != (0,):
        if not _is_known(form, axes):
            _reduce_computed_axes(form, axes)
        return
    form.set_input(1, None)
    if is_noop:  # a norm still takes the magnitude, so each element is reduced alone
        form.inputs[0] = op.Unsqueeze(form.inputs[0], axes=[0])
        form.set("axes", [0])
        form.set("keepdims", 0)


def _is_known(form: Form, axes: ir.Value) -> bool:
    items = form.op.fact(axes).items
    return items is not None and all(isinstance(item, int) for item in items)


def _reduce_computed_axes(form: Form, axes: ir.Value) -> None:
    """Each axis in turn becomes the middle one of three. Only ReduceSum took computed axes before opset 18."""
    op, x, count = form.op, form.inputs[0], (form.op.fact(axes).shape or (None,))[0]
    # The others do not compose in this way, and are sums by their function bodies.
    composes = form.op_type in ("ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd")
    if not (isinstance(count, int) and composes and op.opset >= 13):
        raise Refusal("its axes must be constant")
    require(count == 1 or form.op_type != "ReduceMean" or op.dtype(x).is_floating_point(), "its axes must be constant")
    positions = op.constant(list(range(op.rank(x))))
    for index in range(count):
        sizes, axis = op.Shape(x), op.Mod(op.Gather(axes, [index]), op.rank(x))
        parts = (op.Less(positions, axis), chosen := op.Equal(positions, axis), op.Greater(positions, axis))
        folded = op.Concat(*(op.ReduceProd(op.Where(part, sizes, 1), keepdims=1) for part in parts), axis=0)
        reduced = op.node(form.op_type, reshape_to(op, x, folded), axes=[1]).outputs[0]
        x = reshape_to(op, reduced, op.Where(chosen, 1, sizes))
    form.results = [require(x, "its input is left out") if form.get("keepdims") else op.Squeeze(x, axes)]


def _dft_axis_as_attribute(form: Form) -> None:
    if form.input(2) is None:
        form.set("axis", -2)


UP: Adapters = {
    **{(op_type, 13): _softmax_over_flattened for op_type in traits.SOFTMAXES},
    ("DFT", 20): defaults(axis=1),
}
DOWN: Adapters = {
    **{(op_type, 11): _axis_from_the_front for op_type in (*_WITH_AXIS, *traits.SOFTMAXES)},
    **{(op_type, 11): _axes_from_the_front for op_type in (*traits.REDUCTIONS, "Squeeze", "Unsqueeze")},
    **{(op_type, 13): _softmax_over_one_axis for op_type in traits.SOFTMAXES},
    **{(op_type, 18): _reduce_by_attribute for op_type in traits.REDUCTIONS - {"ReduceSum"}},
    ("DFT", 20): _dft_axis_as_attribute,
    ("OneHot", 11): _one_hot_axis,
    ("ReduceSum", 13): _reduce_by_attribute,
    ("Scan", 11): _scan_axes,
    ("Slice", 11): _slice_axes,
}
