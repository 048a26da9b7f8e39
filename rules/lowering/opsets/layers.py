"""Revisions of the operators that stand for a whole layer."""

import onnx_ir as ir

from surgery.rulekit import Refusal, Size, require

from .form import Adapters, Form

PER_CHANNEL_SINCE = 21
_MASK, _KEY, _PAST_KEY = 3, 1, 4


def scales_groups(node: ir.Node, opset: int) -> bool:
    """Whether this is the first GroupNormalization, which ONNX withdrew, so that no opset is said to have it."""
    is_layer = node.op_type == "GroupNormalization" and len(node.inputs) == 3 and "num_groups" in node.attributes
    return is_layer and 18 <= opset < PER_CHANNEL_SINCE


def scale_channels(form: Form) -> None:
    """Repeat the scale and the bias, which had an entry for each group. One that is per channel is repeated once."""
    op = form.op
    channels = op.dim(form.inputs[0], 1)
    for index in (1, 2):
        column = op.Unsqueeze(form.inputs[index], axes=[1])
        repeats = op.dims(channels // op.dim(form.inputs[index], 0))
        form.inputs[index] = op.Reshape(op.Expand(column, repeats), [-1])
    if op.dtype(form.inputs[0]) == ir.DataType.DOUBLE:
        form.set("stash_type", int(ir.DataType.DOUBLE))


def _mask_width(form: Form) -> Size | None:
    shape = form.op.fact(form.inputs[_MASK]).shape
    return shape[-1] if shape else None


def _covers_all_keys(form: Form) -> bool:
    shapes = [form.op.fact(value).shape for value in (form.input(_KEY), form.input(_PAST_KEY)) if value is not None]
    return all(shapes) and _mask_width(form) == sum(shape[-2] for shape in shapes if shape)


def _mask_is_padded(form: Form) -> None:
    """Opset 23 broadcasts a mask that is one wide. onnxruntime fails on that, so an unknown width is not one."""
    if form.input(_MASK) is not None and _mask_width(form) == 1:
        require(_covers_all_keys(form), "a narrow mask hides the other keys")


def _mask_is_broadcast(form: Form) -> None:
    require(form.input(_MASK) is None or _covers_all_keys(form), "its mask must be known to cover all the keys")


def _gemm_of_matrices(form: Form) -> None:
    require(form.op.rank(form.inputs[0]) == 2, "it only multiplies matrices")
    if form.get("beta") == 0:  # the older revisions would still pass on a NaN
        form.set_input(2, None)


def _normalization_without_epsilon(form: Form) -> None:
    """The older revision defines a fixed one, but onnxruntime's kernel divides a constant input by 0."""
    raise Refusal("it adds no epsilon")


UP: Adapters = {("Attention", 24): _mask_is_padded}
DOWN: Adapters = {
    ("Attention", 24): _mask_is_broadcast,
    ("Gemm", 29): _gemm_of_matrices,
    ("MeanVarianceNormalization", 29): _normalization_without_epsilon,
}
