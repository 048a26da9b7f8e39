"""The declared opset is not the one that the runtime, the user or a node needs."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, EXACT, MODEL, ROUNDING, Builder, Refusal, require, revision_of, rule

from ...lowering.opsets.conversion import convert
from ...lowering.opsets.revisions import respell, written_in


@rule("unloadable-opset", root=MODEL, effect=ROUNDING, severity=ERROR)
def unloadable_opset(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model's opset is too new or too old for the runtime.

    It is converted to the nearest opset that the runtime loads, or to the one that --opset names.
    """
    current, goal = require(_unloadable(op), "the runtime loads this opset"), op.target.opset_for(op.opset)
    age = "new" if current > goal else "old"
    op.found(f"Opset {current} is too {age} for onnxruntime {op.target.kernels.release}, so it must become {goal}.")
    convert(model, op, goal)
    yield model


@rule("convert-opset", root=MODEL, effect=ROUNDING)
def convert_opset(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model is not at the opset that --opset names.

    Each node is written as that opset has it, with the same meaning.
    """
    require(_is_asked_for(op), "no other opset is wanted")
    convert(model, op, op.target.opset_for(op.opset))
    yield model


@rule("opset-not-reached", root=MODEL, effect=EXACT, severity=ERROR, last=True)
def opset_not_reached(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model cannot be converted to the opset that --opset names.

    The finding names the first node that is in the way.
    """
    require(_is_asked_for(op), "no other opset is wanted")
    goal = op.target.opset_for(op.opset)
    op.found(f"The model is at opset {op.opset}, not {goal}.")
    with op.trial():
        convert(model, op, goal)
    raise Refusal("convert-opset is skipped or was taken back, or a value that would change is known by name")


def _declared(op: Builder) -> list[int]:
    """The opsets of the model and of its functions."""
    return [op.opset, *(function.opset_imports.get("", op.opset) for function in op.model.functions.values())]


def _unloadable(op: Builder) -> int | None:
    return next((opset for opset in _declared(op) if op.target.nearest_loadable(opset) != opset), None)


def _is_asked_for(op: Builder) -> bool:
    return _unloadable(op) is None and any(op.target.opset_for(opset) != opset for opset in _declared(op))


def _misfit(node: ir.Node, op: Builder) -> bool:
    written = require(written_in(node, op), "it fits no revision of a standard operator")
    return written != op.opset or revision_of(node.op_type, written) is None


@rule("other-revision", root=ANY, effect=ROUNDING, severity=ERROR, screen=_misfit)
def other_revision(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This node is written for another opset than the model declares.

    It is read as the nearest revision that it fits, an older one first, and written for the declared opset.
    """
    require(_misfit(node, op), "it fits the declared opset")
    return list(require(respell(node, op, op.opset), "the declared opset has no other spelling of it"))
