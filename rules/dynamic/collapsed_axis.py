"""An axis that strides shrink to one element on purpose, as a text reader does with the height of a line."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import EXACT, MODEL, Axis, Builder, Refusal, axes_in, label_of, require, rule

from .analysis.conditions import Condition, demands
from .analysis.layouts import factors_of
from .analysis.probes import lengths_where
from .analysis.traced_dims import TracedDims, is_formula

_NARROWEST_RANGE = 4


@rule("collapsed-axis", root=MODEL, effect=EXACT)
def collapsed_axis(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
    """Strides shrink a dynamic axis to one element, and the rest of the graph counts on that.

    This is no size that tracing baked in. The range of sizes for which it holds is stated as a limit, in the report
    and in the model's metadata.
    """
    dims = TracedDims(op)
    by_axis: defaultdict[Axis, list[tuple[ir.Node, Condition]]] = defaultdict(list)
    for node, (size, number) in _conditions(dims):
        for factor in factors_of(size):
            for axis in axes_in(factor):
                by_axis[axis].append((node, Condition(factor, number)))
    for axis, found in require(by_axis, "no constant fits only certain sizes").items():
        if axis not in op.traced and all(number == 1 and axes_in(size) == {axis} for _, (size, number) in found):
            ranges = [lengths_where(size, 1) for _, (size, _) in found]
            least, most = max(each.start for each in ranges), min(each.stop for each in ranges) - 1
            if most - least + 1 >= _NARROWEST_RANGE:
                why = f"the strides before {label_of(found[0][0])} must leave one element of it"
                op.limit(axis, most, why, least=least if least > 1 else 0)
                yield found[0][0]


def _conditions(dims: TracedDims) -> Iterator[tuple[ir.Node, Condition]]:
    for node, conditions in demands(dims, traced=False).items():
        yield from ((node, condition) for condition in conditions)
    for node in dims.op.nodes("Squeeze"):
        with contextlib.suppress(Refusal):
            sizes = [dims.shape(node.inputs[0])[axis] for axis in dims.op.attr(node, "axes") or ()]
            yield from ((node, Condition(size, 1)) for size in sizes if axes_in(size) and is_formula(size))
