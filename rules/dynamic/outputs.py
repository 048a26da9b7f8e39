"""What the file declared of its outputs, held against what the repaired graph gives."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import MODEL, Builder, Size, axes_in, require

from .analysis.traced_dims import TracedDims, is_formula
from .analysis.walks import nearest
from .declaration import dynamic_rule

_ROUND, _ODD = (256, 768), (251,)


@dynamic_rule("contradicted-output", root=MODEL, last=True)
def contradicted_output(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """An output is declared with a number, or with an input's name for a size, that the graph does not give.

    Either the declaration is wrong, or a size was baked in on the way. It is reported as a guess, and nothing is
    changed.
    """
    require(op.wants_dynamic, "no axis was freed")
    dims = TracedDims(op)
    named = {dims.words(size): size for size in dims.dynamic()}
    for value in model.graph.outputs:
        claims, shape = op.declared_outputs.get(value.name or "", ()), op.fact(value).shape or ()
        for axis, (claim, size) in enumerate(zip(claims, map(dims.plain, shape), strict=False)):
            declared = named.get(claim) if isinstance(claim, str) else claim
            if declared is not None and len(claims) == len(shape) and _contradicts(size, declared, value, dims):
                question = f"Is axis {axis} of {value.name} {dims.words(size)} as computed, or {claim} as declared?"
                dims.doubt(question, "as computed", [size, declared], value.producer())
    yield from ()


def _contradicts(size: Size, declared: Size, output: ir.Value, dims: TracedDims) -> bool:
    axes, op = axes_in(size) | axes_in(declared), dims.op
    if not axes or not is_formula(size):
        return False
    if isinstance(declared, int):  # the traced size is accounted for, once it is known
        is_known = axes <= op.right_at.keys() and dims.number(size, op.right_at) == declared
        return declared >= 0 and not is_known and not dims.was_fixed(size)
    # Strides round a size down without anything being wrong, but padding should be cut off again.
    is_padded = any(node.op_type == "Pad" for node in nearest(output))
    # Two lengths with different names may be equal in every valid input, so all axes get one size.
    probes = (dict.fromkeys(axes, length) for length in _ROUND + _ODD * is_padded)
    return any(dims.number(size, at) != dims.number(declared, at) for at in probes)
