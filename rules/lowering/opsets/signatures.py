"""What follows from two schemas alone: where a setting goes, and which types are allowed."""

import functools
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Revision, is_used, require

from .form import Form, default_of, trimmed

_SINGLE = onnx.defs.OpSchema.FormalParameterOption.Single
# Attributes that got another name when they became inputs.
_INPUT_NAMES = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}
_ATTRIBUTE_NAMES = {(op_type, name): attribute for (op_type, attribute), name in _INPUT_NAMES.items()}
# Hints to the runtimes of the first opsets.
_MEANINGLESS = ("consumed_inputs", "output_sequence")


def fits(node: ir.Node, revision: Revision) -> bool:
    """Whether the node's attributes and inputs are those of this revision."""
    if not _takes(revision, len(node.inputs), *node.attributes.data):
        return False
    if None in node.inputs and not _has_required_inputs(node.inputs, revision):
        return False
    # What a schema says only in prose.
    if node.op_type == "Split" and revision.since >= 18:
        return len(trimmed(node.inputs)) == 2 or "num_outputs" in node.attributes
    if node.op_type == "GridSample" and (mode := node.attributes.get("mode")):
        return mode.value not in (("bilinear", "bicubic") if revision.since >= 20 else ("linear", "cubic"))
    return node.op_type != "Resize" or revision.since < 13 or len(trimmed(node.inputs)) > 2


@functools.lru_cache(maxsize=4096)
def _takes(revision: Revision, input_count: int, *attributes: str) -> bool:
    return (
        all(name in revision.attributes or name.startswith("__") for name in attributes)
        and revision.required.issubset(attributes)
        and revision.schema.min_input <= input_count <= revision.schema.max_input
    )


def _has_required_inputs(inputs: Sequence[ir.Value | None], revision: Revision) -> bool:
    formals = zip(revision.schema.inputs, inputs, strict=False)
    return all(value is not None or formal.option != _SINGLE for formal, value in formals)


def align(form: Form, new: Revision) -> None:
    """Put each setting where the neighbouring revision wants it, or refuse."""
    old = form.revision
    for name in old.attributes.keys() & new.attributes.keys():
        _keep_meaning(form, name, new)
    for name in [name for name in form.attributes if name not in new.attributes and not name.startswith("__")]:
        _retire_attribute(form, name, new)
    for index, slot in enumerate(old.inputs):
        name = _ATTRIBUTE_NAMES.get((form.op_type, slot.name), slot.name)
        if name in new.attributes and form.input(index) is not None:
            _make_attribute(form, index, name, new.attributes[name])
    _fit_counts(form, new)
    form.revision = new


def _keep_meaning(form: Form, name: str, new: Revision) -> None:
    kind, default = new.attributes[name], default_of(form.revision, name)
    if name in form.attributes:
        if kind is ir.AttributeType.INT and form.attributes[name].type is ir.AttributeType.FLOAT:
            require(form.get(name).is_integer(), f"its {name} must be a whole number")
            form.set(name, int(form.get(name)))
    elif default is not None and default != default_of(new, name):
        form.set(name, default, kind)


def _retire_attribute(form: Form, name: str, new: Revision) -> None:
    names, wanted = [slot.name for slot in new.inputs], _INPUT_NAMES.get((form.op_type, name), name)
    value = form.pop(name)
    if wanted in names:
        index = names.index(wanted)
        if new.inputs[index].variable == new.inputs[0].variable:
            with np.errstate(over="ignore"):  # Clip's bounds are float32, also for float16
                constant = form.op.constant(value, like=form.inputs[0])
        else:
            constant = form.op.constant([value] if name == "k" else value)
        form.set_input(index, constant)
    elif name not in _MEANINGLESS:
        is_neutral = set(value) <= {1} if name == "dilations" else value == default_of(form.revision, name)
        require(is_neutral, f"it has no {name}")


def _make_attribute(form: Form, index: int, name: str, kind: ir.AttributeType) -> None:
    try:
        numbers = form.op.array(form.inputs[index]).ravel().tolist()
    except Refusal:
        raise Refusal(f"its {name} must be constant") from None
    if kind in (ir.AttributeType.INT, ir.AttributeType.FLOAT):
        require(len(numbers) == 1, f"its {name} must be one number")
    if kind is ir.AttributeType.FLOAT:
        require(isinstance(numbers[0], int | float), f"its {name} must be a number")
        with np.errstate(over="ignore"):
            rounded = float(np.float32(numbers[0]))
        require(rounded == numbers[0] or np.isnan(rounded), f"its {name} must fit in float32")
        numbers = [rounded]
    form.set(name, numbers if kind in (ir.AttributeType.INTS, ir.AttributeType.FLOATS) else numbers[0], kind)
    form.set_input(index, None)


def _fit_counts(form: Form, new: Revision) -> None:
    schema = new.schema
    if len(form.inputs) > schema.max_input:
        raise Refusal(f"it has no input {form.revision.input(len(form.inputs) - 1).name}")
    require(len(form.inputs) >= schema.min_input and _has_required_inputs(form.inputs, new), "it needs more inputs")
    if missing := sorted(new.required - form.attributes.keys()):
        raise Refusal(f"it needs the attribute {missing[0]}")
    if form.outputs > schema.max_output:
        require(not any(map(is_used, form.node.outputs[schema.max_output :])), "it has fewer outputs")
        form.outputs = schema.max_output


def type_misfit(node: ir.Node, revision: Revision, op: Builder) -> str | None:
    """Why the known types of the node's inputs and outputs are not those of this revision."""
    bound: dict[str, str] = {}
    schema = revision.schema
    for values, formals, slots in (
        (node.inputs, schema.inputs, revision.inputs),
        (node.outputs, schema.outputs, revision.outputs),
    ):
        for position, value in enumerate(values):
            index = min(position, len(slots) - 1)
            if value is None or value.name == "" or index < 0 or not (kind := _type_name(value, op)):
                continue
            slot = slots[index]
            if op.fact(value).dtype not in slot.dtypes and kind not in formals[index].types:
                return f"it does not take {kind} as {slot.name}"
            if slot.variable and bound.setdefault(slot.variable, kind) != kind:
                return f"it does not mix {bound[slot.variable]} with {kind}"
    return None


def _type_name(value: ir.Value, op: Builder) -> str | None:
    fact = op.fact(value)
    if fact.dtype:
        return f"tensor({fact.dtype.name.lower()})"
    if fact.element_dtype:
        return f"seq(tensor({fact.element_dtype.name.lower()}))"
    # Facts say nothing of optional values, and no conversion of types makes such an annotation stale.
    if isinstance(value.type, ir.OptionalType) and value.dtype:
        tensor = f"tensor({value.dtype.name.lower()})"
        return (
            f"optional(seq({tensor}))" if isinstance(value.type.elem_type, ir.SequenceType) else f"optional({tensor})"
        )
    return None
