"""Which values are the inputs and outputs: cut, expose and drop."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ..engine import Severity, cut
from ..engine.cutting import declare
from ..errors import UsageError
from ..facts import Facts
from ..graph import by_name, defined_in, is_used, label_of
from ..words import counted, some
from .draft import Draft


def choose_ends(
    draft: Draft, inputs: Sequence[str], outputs: Sequence[str], expose: Sequence[str], drop: Sequence[str]
) -> None:
    graph = draft.graph
    values, before = by_name(defined_in(graph)), draft.ports
    starts = [draft.find("--from", name, values, "tensor") for name in inputs]
    ends = [draft.find("--to", name, values, "tensor") for name in outputs] or list(graph.outputs)
    exposed = [draft.find("--expose", name, values, "tensor") for name in expose]
    dropped = [draft.find("--drop", name, before, "input or output") for name in drop]
    if both := [name for name in drop if name in (*inputs, *outputs, *expose)]:
        raise UsageError(f"--drop: '{both[0]}' is also asked for")
    kept = [value for value in dict.fromkeys([*ends, *exposed]) if value not in dropped]
    if not kept:
        raise UsageError("--drop would leave the model without an output")
    draft.inner = list(by_name(value for value in starts if not value.is_graph_input()))
    # Of an input that is also an output, and that nodes read, only the output goes.
    unwanted = list(by_name(v for v in dropped if v.is_graph_input() and not (v.is_graph_output() and v.uses())))
    if inputs or outputs:
        _cut(draft, starts, kept)
    elif any(value.is_graph_output() for value in dropped):
        _cut(draft, [], kept)
        _restore_inputs(draft.graph, graph)
    elif exposed:
        _expose(draft.document.model, exposed)
    for name in unwanted:
        _drop_input(draft, name)
    draft.edits += [f"Exposed {some(expose)}."] * bool(expose) + [f"Dropped {some(drop)}."] * bool(drop)
    for name, port in draft.ports.items():
        if name not in before:
            _require_declared(draft, port)


def _cut(draft: Draft, starts: Sequence[ir.Value], ends: Sequence[ir.Value]) -> None:
    whole = draft.document
    part = cut(whole.model, Facts(whole.model), starts, ends)
    if gradient := next((node for node in part.graph if node.domain == "ai.onnx.preview.training"), None):
        raise UsageError(f"{label_of(gradient)} refers to tensors by name, so a part that holds it cannot be cut out")
    draft.document = whole.with_model(part)
    draft.edits.append(f"Kept {len(part.graph)} of {counted(len(whole.model.graph), 'node')}.")
    if whole.training_infos:
        draft.remark(Severity.WARNING, "The model's training_info describes the whole graph, so it was left out.")
    if idle := [name for name in draft.inner if not is_used(draft.ports[name])]:
        raise UsageError(f"--from: no output depends on '{idle[0]}'")
    others = [value for value in part.graph.inputs[len(set(starts)) :] if not value.is_initializer()]
    if starts and others:
        draft.remark(Severity.INFO, f"The outputs also depend on {some(list(by_name(others)))}, so callers give those.")


def _restore_inputs(part: ir.Graph, whole: ir.Graph) -> None:
    """Callers go on giving every input, though the output that read it is gone."""
    left = by_name(part.inputs)
    part.inputs.clear()
    for name, old in by_name(whole.inputs).items():
        if name not in left:
            left[name] = ir.Value(name=name, type=old.type, shape=old.shape, const_value=old.const_value)
            if old.const_value is not None:
                part.initializers[name] = left[name]
        part.inputs.append(left[name])


def _expose(model: ir.Model, values: Sequence[ir.Value]) -> None:
    facts = Facts(model)
    for value in values:
        if not value.is_graph_output():
            if not value.is_graph_input():
                declare(value, value, facts, model.graph)
            model.graph.outputs.append(value)


def _drop_input(draft: Draft, name: str) -> None:
    value = by_name(draft.graph.inputs).get(name)
    if value is None:  # The cut has left it behind.
        return
    draft.require_unpinned("--drop", name)
    if value.is_initializer():
        draft.defaulted.append(name)
    elif consumers := [label_of(node) for node in value.consumers()]:
        raise UsageError(f"--drop: '{name}' is read by {some(consumers)}; give it a value with --constant {name}=VALUE")
    draft.graph.inputs.remove(value)


def _require_declared(draft: Draft, port: ir.Value) -> None:
    if port.type is None:
        raise UsageError(f"the type of '{port.name}' is neither declared nor can it be inferred")
    if port.shape is None and isinstance(port.type, ir.TensorType):
        message = "The rank of this tensor is unknown. onnxruntime accepts that, but onnx.checker does not."
        draft.remark(Severity.WARNING, message, port.name or "")
