"""Python's remainder of floats, which ONNX defines only from opset 28."""

import onnx_ir as ir

from surgery.rulekit import ERROR, ROUNDING, Builder, require, rule


@rule("float-remainder", root="Mod", effect=ROUNDING, severity=ERROR)
def float_remainder(node: ir.Node, op: Builder) -> ir.Value:
    """This Mod takes floats without `fmod=1`, so the model loads and then fails when it runs.

    It becomes the remainder with the divisor's sign, as `%` gives in PyTorch and numpy.
    """
    x, divisor = node.inputs
    is_undefined = not op.attr(node, "fmod") and op.opset < 28 and op.dtype(x).is_floating_point()
    require(is_undefined and op.dtype(x) == op.dtype(divisor), "it is not a remainder of floats before opset 28")
    rest = op.Mod(x, divisor, fmod=1)
    return op.Where(op.Less(op.Mul(op.Sign(rest), op.Sign(divisor)), 0), op.Add(rest, divisor), rest)
