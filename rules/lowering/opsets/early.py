"""Revisions up to opset 12 that changed more than where a setting goes."""

import onnx_ir as ir

from surgery.rulekit import Builder, bodies_of, is_derived, is_used, require

from .form import Adapters, Form, becomes, defaults, without

_BINARY = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")


def _align_second_operand(form: Form, axis: int) -> None:
    op, (first, second) = form.op, form.inputs
    rank = op.rank(second)
    trailing = op.rank(first) - rank - (axis + op.rank(first) if axis < 0 else axis)
    if rank and trailing > 0:
        form.inputs[1] = op.Unsqueeze(second, axes=list(range(rank, rank + trailing)))
    require(not rank or trailing >= 0, "its second operand does not fit at its axis")


def _broadcast_from_the_end(form: Form) -> None:
    axis, broadcasts = form.pop("axis"), form.pop("broadcast")
    if broadcasts and axis is not None:
        _align_second_operand(form, axis)


def _slope_by_channel(form: Form) -> None:
    op, (x, slope) = form.op, form.inputs
    if op.rank(slope) == 1 and op.shape(slope) != (1,) and op.rank(x) > 2:
        _align_second_operand(form, 1)


def _equal_shapes_only(form: Form) -> None:
    require(len(form.inputs) == 1 or len(set(map(form.op.shape, form.inputs))) == 1, "it does not broadcast")


def _type_by_number(form: Form) -> None:
    name = str(form.get("to")).upper()
    require(name in ir.DataType.__members__, f"{name} is no type")
    form.set("to", int(ir.DataType[name]))


def _rename_paddings(form: Form) -> None:
    form.set("pads", form.pop("paddings"))


def _spell_direction(form: Form) -> None:
    if form.get("direction") == "foward":  # the schema's own default
        form.set("direction", "forward")


def _zero_addend(form: Form) -> None:
    if form.input(2) is None:
        form.set_input(2, form.op.constant([0], like=form.inputs[0]))


def _clip_by_inputs(form: Form) -> None:
    op, (x, *limits) = form.op, form.inputs
    are_constant = all(limit is None or op.fact(limit).constant is not None for limit in limits)
    if are_constant and op.fact(x).dtype != ir.DataType.DOUBLE:  # attributes are float32
        return
    for op_type, limit in zip(("Max", "Min"), limits, strict=False):
        x = x if limit is None else op.node(op_type, x, limit).outputs[0]
    require(op.opset >= 8, "its limits must be float32 constants")
    form.results = [require(x, "its input is left out")]


def _plain_constant(form: Form) -> None:
    """An initializer has no revisions."""
    if "value" not in form.attributes or form.op.opset < 9:
        tensor = require(form.op.fact(form.node.outputs[0]).constant, "its value must be a dense tensor")
        if "value" not in form.attributes or not tensor.dtype.is_floating_point():
            form.results = [form.op.constant(tensor)]


def _dropout_in_test_mode(form: Form) -> None:
    require(form.pop("is_test"), "it has no training mode")


def _dropout_without_mask(form: Form) -> None:
    require(not any(map(is_used, form.node.outputs[1:])), "its mask is defined in another way")
    form.outputs = 1


def _dropout_as_copy(form: Form) -> None:
    op, x, training = form.op, form.inputs[0], form.input(2)
    require(training is None or not op.array(training).any(), "it has no training mode")
    form.results = [op.Identity(x)]
    if any(map(is_used, form.node.outputs[1:])):
        form.results = [*form.results, op.Expand(op.constant(True), op.Shape(x))]


def _batch_norm_in_test_mode(form: Form) -> None:
    """Before opset 14, asking for the statistics is what selects the training mode."""
    require(not any(value.name != "" for value in form.node.outputs[1:]), "its training mode has other outputs")
    form.attributes.pop("is_test", None)
    form.outputs = 1


def has_uneven_branches(node: ir.Node, op: Builder) -> bool:
    """Whether something is known of a shape in one branch of an If that need not hold in the other."""
    first, second = ([op.fact(value).shape for value in body.outputs] for body in bodies_of(node))
    for one, other in zip(first, second, strict=True):
        if one is not None and other is not None:
            sizes = zip(one, other, strict=False)
            if len(one) != len(other) or any(a != b and (is_derived(a) or is_derived(b)) for a, b in sizes):
                return True
    return False


def _branches_of_one_shape(form: Form) -> None:
    require(not has_uneven_branches(form.node, form.op), "its branches must give one shape")


def _scan_without_batch(form: Form) -> None:
    op, (lengths, *operands) = form.op, form.inputs
    require(lengths is None, "it has no input sequence_lens")
    require(all(op.shape(value)[:1] == (1,) for value in operands), "it has no batch axis")
    squeezed = [op.Squeeze(value, axes=[0]) for value in operands]
    scan = op.copy(form.node, *squeezed, directions=None, scan_input_directions=form.get("directions"))
    form.results = [op.Unsqueeze(value, axes=[0]) for value in scan.outputs]


def _scan_with_batch(form: Form) -> None:
    require(form.op.opset >= 9, "it needs a batch axis")


UP: Adapters = {
    **{(op_type, 7): _broadcast_from_the_end for op_type in _BINARY},
    ("BatchNormalization", 7): _batch_norm_in_test_mode,
    ("BatchNormalization", 14): _batch_norm_in_test_mode,
    ("Cast", 6): _type_by_number,
    ("Concat", 4): defaults(axis=1),
    ("Dropout", 7): _dropout_in_test_mode,
    ("Dropout", 10): _dropout_without_mask,
    ("Dropout", 12): _dropout_without_mask,
    ("GRU", 3): _spell_direction,
    ("Gemm", 7): without("broadcast"),
    ("PRelu", 7): _slope_by_channel,
    ("Pad", 2): _rename_paddings,
    ("Scan", 9): _scan_without_batch,
    ("Scatter", 11): becomes("ScatterElements"),
}
DOWN: Adapters = {
    **{(op_type, 8): _equal_shapes_only for op_type in ("Max", "Mean", "Min", "Sum")},
    ("BatchNormalization", 14): _batch_norm_in_test_mode,
    ("Clip", 11): _clip_by_inputs,
    ("Constant", 9): _plain_constant,
    ("Constant", 12): _plain_constant,
    ("Dropout", 10): _dropout_without_mask,
    ("Dropout", 12): _dropout_as_copy,
    ("Gemm", 11): _zero_addend,
    ("If", 11): _branches_of_one_shape,
    ("Scan", 9): _scan_with_batch,
    ("ScatterElements", 11): becomes("Scatter"),
}
