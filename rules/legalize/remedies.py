"""Nodes that no rule may replace, but that one command of the user's removes."""

import contextlib
import shlex

import onnx_ir as ir

from surgery.rulekit import EXACT, WARNING, Builder, Refusal, axes_in, bodies_of, evaluate, operator_of, require, rule

from ..common.nodes import operand

_LONGEST = 4096


def command_for(node: ir.Node, op: Builder) -> str | None:
    with contextlib.suppress(Refusal):
        return require(_REMEDIES.get(operator_of(node)), "there is none")(node, op)
    return None


def _plain_scores(node: ir.Node, op: Builder) -> str:
    (maps,), outputs = node.outputs, op.model.graph.outputs
    require(maps in outputs and not maps.uses(), "it is no output")
    names = [operand(node).name if value is maps else value.name for value in outputs]
    command = shlex.join(["surgery", "edit", "MODEL", "-o", "OUT.onnx", *(f"--to={name}" for name in names)])
    return f"it only turns scores into dictionaries, and `{command}` returns the scores"


def _pinned_axis(node: ir.Node, op: Builder) -> str:
    operators = sorted([each.op_type for each in body if each.op_type != "Constant"] for body in bodies_of(node))
    require(operators in ([["Identity"], ["Squeeze"]], [[], ["Squeeze"]]), "it does more than squeeze")
    test = op.producer(operand(node), "Equal")
    sizes = [size for side in test.inputs for size in op.items(side) if size != 1]
    require(len(sizes) == 1 and len(axes_in(sizes[0])) == 1, "it does not test one axis of an input")
    ((name, axis),) = axes_in(sizes[0])
    declared = next(value.shape or () for value in op.model.graph.inputs if value.name == name)
    lengths = (n for n in range(1, _LONGEST) if evaluate(sizes[0], {name: [n] * len(declared)}) == 1)
    length = require(next(lengths, None), "it never squeezes")
    words = [str(size if isinstance(size, int) else size.value or f"axis{at}") for at, size in enumerate(declared)]
    words[axis] = str(length)
    option = shlex.join(["--shape", f"{name}={','.join(words)}"])
    return f"it is PyTorch's `squeeze` of a dynamic axis, and goes once that is pinned, as with `{option}`"


_REMEDIES = {"ai.onnx.ml::ZipMap": _plain_scores, "If": _pinned_axis}


@rule("squeeze-if", root="If", effect=EXACT, severity=WARNING, last=True)
def squeeze_if(node: ir.Node, op: Builder) -> None:
    """This If keeps CUDA graphs from being captured, only to squeeze an axis that may not be 1.

    The finding gives the `--shape` that removes it.
    """
    require(op.target.device and not op.objection(node), "it costs nothing on this target")
    remedy = _pinned_axis(node, op)
    op.found(squeeze_if.summary)
    raise Refusal(remedy)
