"""Replace a node by the function that defines it."""

from collections.abc import Callable, Iterable, Iterator

import onnx
import onnx_ir as ir

from surgery.rulekit import (
    ANY,
    ERROR,
    EXACT,
    MODEL,
    ROUNDING,
    Builder,
    Cause,
    Fact,
    Refusal,
    Revision,
    ancestors,
    nested,
    nodes_of,
    require,
    revision_of,
    rule,
    sources_of,
)

from .faults import NEEDS_OTHER_OPERATORS, illegal, objection
from .revision_form import Form, given_inputs
from .revisions import carried, later_revisions, written_in

# Only the newest bodies of these neither overflow nor lose the variance. The revisions that have them:
_SOUND_SINCE = {"MeanVarianceNormalization": 29, "ReduceLogSumExp": 28, "Softplus": 22}
_CANCELS = "takes the variance as the difference of two large numbers"
# What is wrong with a body, and whether that matters for a first input.
_FLAWS: dict[str, tuple[str, Callable[[Fact], bool]]] = {
    "Bernoulli": ("draws 1 with the probability of 0", lambda x: True),
    "Celu": ("turns a scalar into a vector", lambda x: not x.shape),
    "GroupNormalization": (_CANCELS, lambda x: True),
    "LayerNormalization": (_CANCELS, lambda x: True),
    "Range": ("counts in float32", lambda x: x.dtype is None or x.dtype.bitwidth > 16 or x.dtype.is_integer()),
    "ReduceL2": ("takes the root in float32", lambda x: x.dtype != ir.DataType.FLOAT),
    "Shrink": ("rounds its settings to integers", lambda x: x.dtype is None or x.dtype.is_integer()),
}


@rule("expand-function", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def expand_function(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """The target does not take this operator, which ONNX defines as a function of others.

    That function's body takes its place, converted to the model's opset.
    """
    fault = illegal(node, op, *NEEDS_OTHER_OPERATORS)
    results = expanded(node, op)
    op.found(fault.message)
    return results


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
        return Form(node, op, revision, node.op_type, given_inputs(node), dict(node.attributes), len(node.outputs))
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


def _calls_function(node: ir.Node, op: Builder) -> bool:
    return node.op_identifier() in op.model.functions


@rule("inline-function", root=ANY, effect=EXACT, severity=ERROR, last=True, screen=_calls_function)
def inline_function(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The target does not take a node of this local function, with the types and attributes of this call.

    The call is replaced by the body, where those are known and other rules can mend the node.
    """
    function = op.model.functions.get(node.op_identifier())
    if function is None:
        raise Refusal("it calls no local function")
    with op.trial():
        is_at_fault = _call_is_illegal(node, op)
    require(is_at_fault or _body_is_illegal(function, op), "the target takes the body")
    op.remove(function)
    return inlined(node, function, op)


def inlined(call: ir.Node, function: ir.Function, op: Builder) -> list[ir.Value]:
    for node in nested(function):
        own, outer = function.opset_imports.get(node.domain), op.imports.get(node.domain)
        require(outer, f"the caller imports no opset '{node.domain}'")
        revisions = {revision_of(node.op_type, opset, node.domain) for opset in (own, outer) if opset}
        require(len(revisions) == 1, f"the function has another revision of {node.op_type} than its caller")
    return [value for value in op.lower(call) if value]


def _call_is_illegal(call: ir.Node, op: Builder) -> bool:
    function = op.model.functions[call.op_identifier()]
    drafts = list(nested(ancestors(inlined(call, function, op), sources_of(call))))
    calls = [node for node in drafts if node.op_identifier() in op.model.functions]
    return any(_call_is_illegal(node, op) for node in calls) or _any_illegal(drafts, op)


def _body_is_illegal(function: ir.Function, op: Builder) -> bool:
    with op.trial():
        op.graph = function.graph
        return _any_illegal(nested(function), op)


def _any_illegal(nodes: Iterable[ir.Node], op: Builder) -> bool:
    return any((found := objection(node, op)) and found.cause is not Cause.CUSTOM for node in nodes)


@rule("uncalled-function", root=MODEL, effect=EXACT, severity=ERROR, last=True)
def uncalled_function(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The target does not take a node of a local function that nothing calls.

    The function is removed.
    """
    require(model.functions, "the model has no functions")
    called = {node.op_identifier() for node in nodes_of(model)}
    for key, function in list(model.functions.items()):
        if key not in called and _body_is_illegal(function, op):
            op.remove(function)
            yield model
