"""Draft a node as the function that defines it: ONNX's, or one of the model's own."""

from collections.abc import Callable, Iterable, Mapping

import onnx
import onnx_ir as ir

from surgery.rulekit import Builder, Fact, Revision, nested, require, revision_of, sources_of

from .opsets.form import Form, trimmed
from .opsets.revisions import carried, later_revisions, written_in

# Only the newest bodies of these neither overflow nor lose the variance. The revisions that have them:
_SOUND_SINCE = {"MeanVarianceNormalization": 29, "ReduceLogSumExp": 28, "Softplus": 22}
_CANCELS = "takes the variance as the difference of two large numbers"
# What is wrong with a body, and whether that matters for a first input.
_FLAWS: dict[str, tuple[str, Callable[[Fact], bool]]] = {
    "AffineGrid": ("fails where the batch or an axis has the size 1", lambda x: True),
    "Bernoulli": ("draws 1 with the probability of 0", lambda x: True),
    "Celu": ("turns a scalar into a vector", lambda x: not x.shape),
    "GroupNormalization": (_CANCELS, lambda x: True),
    "LayerNormalization": (_CANCELS, lambda x: True),
    "Range": ("counts in float32", lambda x: x.dtype is None or x.dtype.bitwidth > 16 or x.dtype.is_integer()),
    "ReduceL2": ("takes the root in float32", lambda x: x.dtype != ir.DataType.FLOAT),
    "RotaryEmbedding": ("fails on an empty batch or sequence", lambda x: True),
    "Shrink": ("rounds its settings to integers", lambda x: x.dtype is None or x.dtype.is_integer()),
}


def expanded(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """Draft the body of the function that ONNX defines the operator as."""
    if node.op_type in _FLAWS:
        flaw, matters = _FLAWS[node.op_type]
        require(not matters(op.fact(node.inputs[0])), f"ONNX's function body {flaw}")
    form = _with_body(node, op)
    require(form.results is None and not form.afterwards, "ONNX has no function body for this revision")
    body = _body_of(form)
    wanted = {name: value for name, value in zip(body.output, node.outputs, strict=False) if value.name != ""}
    body.output[:] = wanted  # a body does not compute the outputs that are left out
    results = dict(zip(wanted.values(), op.call(body, *form.inputs, **_settings(form)), strict=True))
    return [results.get(value) for value in node.outputs]


def _settings(form: Form) -> dict[str, ir.Attr]:
    """The attributes to which a body may refer. A subgraph is already built into it."""
    defaults = {name: each.default_value for name, each in form.revision.schema.attributes.items()}
    settings = {name: ir.serde.deserialize_attribute(each) for name, each in defaults.items() if each.type}
    return settings | {name: each for name, each in form.attributes.items() if each.type is not ir.AttributeType.GRAPH}


def _with_body(node: ir.Node, op: Builder) -> Form:
    """The node as the first revision from its own that has a body."""
    require(not any(each.is_ref() for each in node.attributes.values()), "an attribute differs between calls")
    if node.domain:
        revision = op.revision(node)
        require(revision.has_body, "ONNX has no function body for it")
        return Form(node, op, revision, node.op_type, trimmed(node.inputs), dict(node.attributes), len(node.outputs))
    written = require(written_in(node, op), "ONNX has no function body for it")
    revisions = later_revisions(node.op_type, max(written, _SOUND_SINCE.get(node.op_type, 0)))
    revision = require(next((each for each in revisions if each.has_body), None), "ONNX has no function body for it")
    return carried(node, op, written, max(revision.since, written))


def _body_of(form: Form) -> onnx.FunctionProto:
    schema, version = form.revision.schema, _body_version(form.revision, form.op.opset)
    if version in schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    call = onnx.helper.make_node(
        form.op_type,
        [f"input{index}" if value else "" for index, value in enumerate(form.inputs)],
        [f"output{index}" if value.name != "" else "" for index, value in enumerate(form.node.outputs)],
    )
    call.attribute.extend(map(ir.serde.serialize_attribute, form.attributes.values()))
    require(len(sources_of(form.node)) == sum(map(bool, form.node.inputs)), "its subgraph reads values from outside")
    types = [_type_of(value, form.op).SerializeToString() for value in form.inputs]
    try:
        text = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
        text = b""
    body = onnx.FunctionProto.FromString(text)
    require(body.node, "ONNX builds no function body for these types, shapes and attributes")
    return body


def _body_version(revision: Revision, opset: int) -> int:
    """The newest body that needs no later opset, else the oldest."""
    schema = revision.schema
    versions: list[int] = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    if schema.name in _SOUND_SINCE:
        return max(versions)
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(value: ir.Value | None, op: Builder) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    fact = op.fact(value)
    if fact.element_dtype:
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(fact.element_dtype, None))
    shape = None if fact.shape is None else [size if isinstance(size, int) else None for size in fact.shape]
    return onnx.helper.make_tensor_type_proto(op.dtype(value), shape)


def called_function(node: ir.Node, op: Builder) -> ir.Function:
    require(node.op_identifier() in op.model.functions, "it calls no local function")
    return op.model.functions[node.op_identifier()]


def inlined(call: ir.Node, op: Builder) -> list[ir.Value]:
    """Draft the body of a local function. The function goes with its last call."""
    function = called_function(call, op)
    op.remove(function)
    for node in nested(function):
        own, outer = function.opset_imports.get(node.domain), op.imports.get(node.domain)
        require(outer, f"the caller imports no opset '{node.domain}'")
        revisions = {revision_of(node.op_type, opset, node.domain) for opset in (own, outer) if opset}
        require(len(revisions) == 1, f"the function has another revision of {node.op_type} than its caller")
    return [value for value in op.lower(call) if value]


def reshaped_like(op: Builder, x: ir.Value, like: ir.Value) -> ir.Value:
    return reshaped(op, x, op.Shape(like))


def reshaped(op: Builder, x: ir.Value, shape: ir.Value) -> ir.Value:
    """Also if that is empty, where a plain Reshape would take the 0 for a copy of one of its input's sizes."""
    if op.opset >= 14:
        return op.Reshape(x, shape, allowzero=1)
    reshape = one_node_function("Reshape", 2, 1, [ir.AttrInt64("allowzero", 1)], {"": 14})
    return op.call(reshape, x, shape)[0]


def one_node_function(
    operator: str, inputs: int, outputs: int, attributes: Iterable[ir.Attr], imports: Mapping[str, int]
) -> onnx.FunctionProto:
    """For `op.call`, which takes the node from the opsets that it imports to the model's."""
    domain, _, op_type = operator.rpartition("::")
    names = [f"input{index}" for index in range(inputs)], [f"output{index}" for index in range(outputs)]
    node = onnx.helper.make_node(op_type, *names, domain=domain)
    node.attribute.extend(map(ir.serde.serialize_attribute, attributes))
    opsets = [onnx.helper.make_opsetid(*each) for each in imports.items()]
    return onnx.helper.make_function("", "alone", *names, [node], opsets)
