"""Python loops over an axis, which tracing unrolled."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import GRAPH, Builder, Refusal

from ..analysis.traced_dims import InputSizes, TracedDims
from ..declaration import dynamic_rule
from .model import Unrolled, find_loop, has_alike_steps
from .reads import FEWEST_STEPS, Run, find_runs
from .results import Roller, Uses
from .steps import Role
from .terms import series_of, terms_of


@dynamic_rule("unrolled-loop", root=GRAPH)
def unrolled_loop(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """Tracing unrolled a loop over a dynamic axis, so the model holds at one length only.

    One Loop over the real length takes the place of the steps. It carries the states from step to step, and stacks the
    results that were stacked. A first step that the exporter folded stays in front of it.
    """
    tried: set[frozenset[ir.Value]] = set()
    stuck: tuple[str, Refusal] | None = None
    while run := next((each for each in find_runs(op) if frozenset(each.reads) not in tried), None):
        tried.add(frozenset(run.reads))
        series = series_of(terms_of(graph, run.reads, op))
        is_whole = run.traced == run.positions.stop == len(run.positions)
        is_long = len(run.positions) > FEWEST_STEPS
        try:
            loop = find_loop(series, run.positions)
            uses = Uses(loop)
        except Refusal as refusal:
            if series and (is_whole or (is_long and not run.traced and has_alike_steps(series, run.positions))):
                stuck = stuck or (_fault(run, run.traced or run.positions.stop, op), refusal)
            continue
        is_recurrence = not run.traced and loop.having(Role.STATE)
        is_over_rows = not run.traced and run.axis[1] == 0 == run.positions.start
        is_likely = bool(is_whole or is_long or is_recurrence or is_over_rows)
        if (is_likely or op.wants_dynamic) and (length := _length(run, loop, is_likely, op)):
            op.found(_fault(run, length, op))
            Roller(loop, uses, length, op).roll()
            if run.traced is None:
                op.set_traced(run.axis, run.input_size_for(length))
            yield loop.having(Role.READ)[0].last.node
    if stuck:
        op.found(stuck[0])
        raise stuck[1]


def _length(run: Run, loop: Unrolled, is_likely: bool, op: Builder) -> int | None:
    """The length of the axis in the trace, or `None` if the loop does not depend on it."""
    stop, dims = run.positions.stop, TracedDims(op)
    question = f"A loop reads positions {run.positions.start} to {stop - 1} of {_words(run)}. How far does it go?"
    spare = run.traced - stop if run.traced else 0
    options: dict[str, int | None] = {f"to {spare} before the end" if spare else "to the end": stop + spare}
    if run.reads_end and not run.traced:
        short = {"to 1 before the end, which is read apart": stop + 1}
        options = {**short, **options} if loop.positions.step < 0 else {**options, **short}
    # A Split into single entries fails at any other length, so a loop over those had no fixed count.
    is_unbound = any(part.last.node.op_type == "Split" for part in loop.having(Role.READ))
    fixed = {} if is_unbound else {f"always to position {stop - 1}": None}
    options = {**options, **fixed} if is_likely and spare <= 1 else {**fixed, **options}

    def last_stop(length: int | None, at: InputSizes) -> int:
        return stop if length is None else dims.number(run.size, at) - length + stop

    return dims.guess(question, options, along=[run.size], outcome=last_stop, is_doubt=run.traced != stop)


def _words(run: Run) -> str:
    return f"axis {run.axis[1]} of {run.axis[0]}"


def _fault(run: Run, length: int, op: Builder) -> str:
    size = op.traced.get(run.axis) or run.input_size_for(length)
    return (
        f"A loop was unrolled into {len(run.positions)} steps, from {next(iter(run.reads)).name} on, "
        f"so the model holds only where {_words(run)} is {size}."
    )
