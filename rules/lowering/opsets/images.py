"""Revisions of the operators that resample or pool."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from .form import Adapters, Form, becomes, defaults, never
from .shapes import spread

_ROI, _SCALES, _SIZES = 1, 2, 3
_COORDINATES = "coordinate_transformation_mode"
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def _upsample_every_axis(form: Form) -> None:
    form.set("scales", [1.0, 1.0, form.pop("height_scale"), form.pop("width_scale")])
    if form.get("mode") == "bilinear":
        form.set("mode", "linear")


def _resize_only_up(form: Form) -> None:
    require(form.op.array(form.inputs[1]).min() >= 1, "it only enlarges")
    form.op_type = "Upsample"


def _nothing(op: Builder) -> ir.Value:
    return op.constant(np.zeros(0, np.float32))


def _is_given(form: Form, index: int) -> bool:
    return form.input(index) is not None and form.op.fact(form.inputs[index]).shape != (0,)


def _old_rounding(form: Form, scales: ir.Value | None) -> str | None:
    """Opset 10 rounds down on axes that grow, and up on those that shrink. `None` if there may be both."""
    if form.node.op_type == "Upsample":
        return "floor"
    if form.op.fact(scales).constant is None:
        return None
    numbers = form.op.array(scales)
    return "floor" if numbers.min() >= 1 else "ceil" if numbers.max() <= 1 else None


def _resize_with_options(form: Form) -> None:
    op, (x, scales) = form.op, form.inputs
    form.set(_COORDINATES, "asymmetric")
    if form.get("mode") == "nearest":
        rounding = _old_rounding(form, scales)
        if rounding is None:
            shrinking = {_COORDINATES: "asymmetric", "nearest_mode": "ceil"}
            x, scales = op.Resize(x, _nothing(op), op.Min(scales, 1), **shrinking), op.Max(scales, 1)
        form.set("nearest_mode", rounding or "floor")
    form.inputs = [x, _nothing(op), scales]


def _resize_without_options(form: Form) -> None:
    require(form.pop(_COORDINATES) == "asymmetric", "its coordinates are always asymmetric")
    require(not _is_given(form, _SIZES), "it has no input sizes")
    require(form.get("mode") != "cubic", "it has no mode 'cubic'")
    rounding = form.pop("nearest_mode")
    require(
        form.get("mode") != "nearest" or rounding == _old_rounding(form, form.inputs[_SCALES]), "it rounds otherwise"
    )
    for name in ("cubic_coeff_a", "extrapolation_value"):
        form.attributes.pop(name, None)
    form.inputs = [form.inputs[0], form.inputs[_SCALES]]


def _resize_with_optional_inputs(form: Form) -> None:
    if form.get(_COORDINATES) == "tf_half_pixel_for_nn":
        is_floor = (form.get("mode"), form.get("nearest_mode")) == ("nearest", "floor")
        require(is_floor, f"it has no {_COORDINATES} 'tf_half_pixel_for_nn'")
        form.set(_COORDINATES, "half_pixel")  # half a pixel less, and rounding half up adds it again
        form.set("nearest_mode", "round_prefer_ceil")
    for index in (_ROI, _SCALES):
        if not _is_given(form, index):
            form.set_input(index, None)


def _resize_with_required_inputs(form: Form) -> None:
    for index in (_ROI, _SCALES):
        if form.input(index) is None:
            form.set_input(index, _nothing(form.op))


def _resize_every_axis(form: Form) -> None:
    op, x, axes = form.op, form.inputs[0], form.pop("axes")
    if not _is_given(form, _SIZES):
        form.attributes.pop("keep_aspect_ratio_policy", None)
    if not axes:
        return
    rank = op.rank(x)
    places = [axis % rank for axis in axes]
    roi, scales, sizes = (form.inputs[index] if _is_given(form, index) else None for index in (_ROI, _SCALES, _SIZES))
    if roi is not None:
        whole = op.constant([0] * rank + [1] * rank, like=roi)
        form.inputs[_ROI] = spread(op, roi, whole, [*places, *(rank + place for place in places)], 2 * rank)
    if scales is not None:
        form.inputs[_SCALES] = spread(op, scales, op.constant([1.0] * rank), places, rank)
    if sizes is not None:
        form.inputs[_SIZES] = spread(op, sizes, op.Shape(x), places, rank)


def _roi_align_always_unshifted(form: Form) -> None:
    require(form.pop(_COORDINATES) == "output_half_pixel", "it does not shift by half a pixel")


def _grid_sample_any_rank(form: Form) -> None:
    form.set("mode", _GRID_MODES.get(form.get("mode"), form.get("mode")))


def _grid_sample_images(form: Form) -> None:
    require(form.op.rank(form.inputs[0]) == 4, "it only samples images")
    form.set("mode", {new: old for old, new in _GRID_MODES.items()}.get(form.get("mode"), form.get("mode")))


def _pool_keeps_last_window(form: Form) -> None:
    """Opset 22 leaves out a last window that starts in the padding. The older formula counts it."""
    if not form.get("ceil_mode") or form.get("auto_pad") != "NOTSET":
        return
    kernel = form.get("kernel_shape")
    rank = len(kernel)
    strides, dilations = (form.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = form.get("pads") or [0] * 2 * rank
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if all(strides[axis] + pads[rank + axis] <= spans[axis] for axis in range(rank)):
        return
    left_out, overhangs = [], []
    for axis, size in enumerate(form.op.shape(form.inputs[0])[2:]):
        padded = require(size if isinstance(size, int) else None, "it may count one more window") + pads[axis]
        room = padded + pads[rank + axis] - spans[axis]
        left_out.append(-(-room // strides[axis]) * strides[axis] >= padded)
        overhangs.append(room % strides[axis] > 0)
    if any(left_out):
        require(left_out == overhangs, "it counts one more window")
        form.set("ceil_mode", 0)


UP: Adapters = {
    ("GridSample", 20): _grid_sample_any_rank,
    ("Resize", 11): _resize_with_options,
    ("Resize", 13): _resize_with_optional_inputs,
    ("RoiAlign", 16): defaults(coordinate_transformation_mode="output_half_pixel"),
    ("Upsample", 7): _upsample_every_axis,
    ("Upsample", 10): becomes("Resize"),
}
DOWN: Adapters = {
    ("AveragePool", 22): _pool_keeps_last_window,
    ("GridSample", 20): _grid_sample_images,
    ("MaxPool", 22): _pool_keeps_last_window,
    ("Resize", 10): _resize_only_up,
    ("Resize", 11): _resize_without_options,
    ("Resize", 13): _resize_with_required_inputs,
    ("Resize", 18): _resize_every_axis,
    ("Resize", 19): never(_COORDINATES, "half_pixel_symmetric"),
    ("RoiAlign", 16): _roi_align_always_unshifted,
}
