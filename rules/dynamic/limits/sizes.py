"""The limits that windows, strides, Reshapes and tables put on an axis."""

import bisect
import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import (
    EXACT,
    MODEL,
    Axis,
    Builder,
    Group,
    Refusal,
    Size,
    atoms_in,
    label_of,
    namesakes,
    operator_of,
    require,
    rule,
)

from ..analysis.sweeps import swept
from ..analysis.traced_dims import TracedDims
from ..constants.tables import state_table_limit
from .needs import EQUALITIES, WITH_WINDOWS

Leaders = Mapping[Axis, Axis]
"""For each input axis, the first one with its name."""
_LONGEST_PERIOD = 512
# Far above every window and every size that only broadcasts, so that nothing but the remainders shows.
_LONG = np.arange(2 * _LONGEST_PERIOD).astype(object) + 2**14
_DIVISIBLE = 2**9 * 3**2 * 5 * 7
"""For the other axes, so that they are not the ones to blame."""
_LARGEST_WINDOW = 2**20


@rule("size-limit", root=MODEL, effect=EXACT, group=Group("limits", repairs=True))
def size_limit(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model runs only where a dynamic axis is a multiple of some number, fills a window, or fits a table.

    A Reshape may cut the axis into blocks, or tensors may have to meet again after strides and upsampling. With
    `--dynamic`, or a name in `--shape`, the condition is stated as a limit, in the report and in the model's metadata.
    """
    require(op.wants_dynamic, "no axis was freed")
    axes = [
        (value.name or "", index) for value in model.graph.inputs for index in range(len(op.fact(value).shape or ()))
    ]
    leaders = {axis: namesakes(axis, model.graph)[0] for axis in axes}
    _state_multiples(model, leaders, op)
    _state_windows(model, leaders, op)
    dims = TracedDims(op)
    for node in model.graph:
        if node.op_type in ("Gather", "Slice") and op.fact(node.inputs[0]).fixed:
            with contextlib.suppress(Refusal):
                state_table_limit(node, dims)
    yield model


def _state_multiples(model: ir.Model, leaders: Leaders, op: Builder) -> None:
    reasons: dict[tuple[Size, Size], str] = {}
    for node in model.graph:
        if equalities := EQUALITIES.get(operator_of(node)):
            with contextlib.suppress(Refusal):
                for left, right, why in equalities(node, op):
                    if left != right:
                        reasons.setdefault((left, right), f"{label_of(node)} {why}")
    patterns: defaultdict[Axis, dict[str, NDArray[np.bool_]]] = defaultdict(dict)
    for (left, right), why in reasons.items():
        for axis in _axes_behind((left, right), leaders):
            runs = np.broadcast_to(_at(left, axis, _LONG, leaders) == _at(right, axis, _LONG, leaders), _LONG.shape)
            if _period(runs) > 1:
                patterns[axis][why] = patterns[axis].get(why, True) & runs
    for axis, by_reason in patterns.items():
        runs = np.logical_and.reduce(list(by_reason.values()))
        if (period := _period(runs)) > 1:
            why = min(by_reason, key=lambda each: by_reason[each].sum())
            op.limit(axis, None, why, multiple_of=period, remainders=set(_LONG[runs] % period))


def _period(runs: NDArray[np.bool_]) -> int:
    """0 where it does not repeat, as for a constant that fits a single size. That is a fault, and no limit."""
    return next((each for each in range(1, _LONGEST_PERIOD + 1) if np.array_equal(runs[each:], runs[:-each])), 0)


def _state_windows(model: ir.Model, leaders: Leaders, op: Builder) -> None:
    nodes: dict[Size, ir.Node] = {}
    for node in model.graph:
        if operator_of(node) in WITH_WINDOWS:
            for size in (op.fact(node.outputs[0]).shape or ())[1:]:
                nodes.setdefault(size, node)
    for size, node in nodes.items():
        if len(axes := _axes_behind([size], leaders)) == 1:
            counts = functools.partial(_at, size, axes[0], leaders=leaders)
            least = bisect.bisect_left(range(_LARGEST_WINDOW), 1, 1, key=counts)
            if 1 < least < _LARGEST_WINDOW:
                op.limit(axes[0], None, f"the window of {label_of(node)} does not fit into less", least=least)


def _axes_behind(sizes: Sequence[Size], leaders: Leaders) -> list[Axis]:
    """None, if the sizes depend on the data too."""
    sources = list(_sources(sizes))
    return sorted({leaders[each] for each in sources if each}) if all(each in leaders for each in sources) else []


def _sources(sizes: Sequence[Size]) -> Iterator[Axis | None]:
    for atom in (atom for size in sizes for atom in atoms_in(size) if not atom.operands):
        yield from [atom.source] if atom.usual is None else _sources([atom.usual])


def _at(size: Size, axis: Axis, lengths: Any, leaders: Leaders) -> Any:
    """The size where the axis has this length, or each of an array of them."""
    return swept(size, lambda atom: lengths if atom.source and leaders[atom.source] == axis else _DIVISIBLE, object)
