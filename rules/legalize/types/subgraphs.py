"""If, Loop and Scan whose bodies do not have the types of what goes in or comes out."""

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, Builder, Refusal, require, rule

from .operands import promoted


@rule("branch-types", root="If", effect=EXACT, severity=ERROR)
def branch_types(node: ir.Node, op: Builder) -> None:
    """The branches of this If return different types.

    Both are declared to return the type that the file declares for the If, or else the promoted one. `output-type`
    then adds the Cast.
    """
    branches = [op.attr(node, name).outputs for name in ("then_branch", "else_branch")]
    for result, *values in zip(node.outputs, *branches, strict=True):
        dtypes = [value.dtype or op.fact(value).dtype for value in values]
        if dtypes[0] and dtypes[1] and dtypes[0] != dtypes[1] and op.fact(values[0]).dtype:
            for value in values:
                op.annotate(value, result.dtype or promoted(dtypes[0], dtypes[1]), None)
            return
    raise Refusal("the branches agree")


@rule("carried-types", root=("Loop", "Scan"), effect=EXACT, severity=ERROR)
def carried_types(node: ir.Node, op: Builder) -> ir.Node:
    """This Loop or Scan is given another type than its body takes, as when a float16 conversion skipped the body.

    What goes in is cast to the body's types.
    """
    require(op.opset >= 9, "Scan has another form before opset 9")
    inputs, first = list(node.inputs), 2 if node.op_type == "Loop" else 0
    for index, (given, taken) in enumerate(zip(node.inputs, op.attr(node, "body").inputs, strict=True)):
        if index >= first and given and op.fact(given).dtype and isinstance(taken.type, ir.TensorType) and taken.dtype:
            inputs[index] = op.cast(given, taken.dtype)
    require(inputs != list(node.inputs), "the types agree")
    return op.copy(node, *inputs)
