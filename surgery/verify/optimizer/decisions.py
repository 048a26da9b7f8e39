"""A last bit can tip a choice, such as which of two equal scores is the best, and so change an output entirely."""

from __future__ import annotations

from ...files import Sample
from ...graph import protos, traits
from ...runtime import Backend, Failure
from ..difference import Tolerance, differences
from ..snapshot import Snapshot

_DECIDING = {*traits.COMPARISONS, "ArgMax", "ArgMin", "Ceil", "Floor", "Hardmax", "NonMaxSuppression", "NonZero"}
_DECIDING |= {"Round", "Sign", "TopK", "Unique"}
_EXACT = Tolerance(rtol=0.0, atol=0.0)


def tipped_by_rounding(snapshot: Snapshot, sample: Sample, tolerance: Tolerance) -> set[str]:
    """The values that follow from a choice which optimizations change, though its operands only round differently."""
    nodes, types = snapshot.proto.graph.node, snapshot.types
    floats = {name for name, dtype in types.items() if dtype.is_floating_point()}
    choices = {
        node.output[-1]: operands
        for node in nodes
        if (node.op_type in _DECIDING or (node.op_type in traits.CASTS and node.output[0] not in floats))
        if (operands := [name for name in node.input if name in floats]) and node.output[-1] in types
    }
    names = [*dict.fromkeys(name for result, operands in choices.items() for name in (result, *operands))]
    if not names:
        return set()
    (plain,), (fast,) = (snapshot.probe(names, [sample], backend) for backend in (Backend.PLAIN, Backend.OPTIMIZED))
    if isinstance(plain, Failure) or isinstance(fast, Failure):
        return set()
    moved, wrong = ({miss.output for miss in differences(fast, plain, each)} for each in (_EXACT, tolerance))
    tipped = {
        result
        for result, operands in choices.items()
        if result in wrong and moved.intersection(operands) and wrong.isdisjoint(operands)
    }
    for node in nodes:
        if not tipped.isdisjoint(protos.sources_of(node)):
            tipped.update(node.output)
    return tipped
